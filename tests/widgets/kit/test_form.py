import pytest

import orceval_nb as oe
from orceval_nb.core.values import ABSENT
from orceval_nb.widgets.kit.form import input_for, settings_of
from orceval_nb.widgets.kit.notice import message_of


def form_of(**held):
    fields = oe.Gate.model_fields
    return {name: input_for(name, about, held.get(name, ABSENT), list) for name, about in fields.items()}


def gate_of(**typed):
    form = form_of(evaluation="e")
    for name, text in typed.items():
        form[name].control.value = text
    return oe.Gate(**settings_of(form))


def test_a_form_takes_percentages_and_dollars_as_people_write_them():
    gate = gate_of(min_pass_pct="95%", max_avg_cost_usd="$2.50")
    assert gate == oe.Gate("e", min_pass_pct=95, max_avg_cost_usd=2.5)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ({"min_pass_pct": "120%"}, "Gate, Lowest pass rate (%): it must be less than or equal to 100"),
        ({"min_pass_pct": "0.95"}, "Gate: the lowest pass rate is from 0 to 100; did you mean 95?"),
        ({"min_pass_pct": "most"}, "Lowest pass rate (%) is a number such as 95, not 'most'."),
    ],
)
def test_a_refused_setting_is_named_by_its_label(typed, shown):
    with pytest.raises(oe.Error) as refusal:
        gate_of(**typed)
    assert message_of(refusal.value) == shown
