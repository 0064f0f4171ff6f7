import pytest

import orceval_nb as oe
from orceval_nb.library.evaluators import Evaluators
from orceval_nb.store.folder import Store


def test_evaluators_are_kept_by_name_and_a_change_makes_a_version(tmp_path):
    store = Store(tmp_path)
    for tolerance in (1, 1, 2):
        Evaluators(store).add("close", oe.Number(tolerance=tolerance))
    Evaluators(store).add("short", lambda output: len(output) < 3)

    reopened = Evaluators(Store(tmp_path))
    assert store.catalog("evaluator").versions("close") == [1, 2]
    assert (list(reopened), len(reopened), "close" in reopened) == (["close", "short"], 2, True)
    assert reopened["close"] == oe.Number(tolerance=2)
    assert reopened["short"].check("long").status == "fail"
    with pytest.raises(oe.NotFound, match="did you mean 'close'"):
        reopened["clos"]
