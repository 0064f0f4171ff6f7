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


def test_an_evaluator_is_renamed_and_removed_without_changing_its_runs(embedded_ws):
    ws = embedded_ws
    for name in ("short", "other"):
        ws.evaluators.add(name, oe.Regex(name))
    run = ws.record("e", [oe.Case("a", id="a")], {"a": "long"}, "short")
    with pytest.raises(oe.Error, match="named 'other' already"):
        ws.evaluators.rename("short", "other")
    ws.evaluators.remove("other")
    ws.evaluators.rename("short", "other")
    assert (ws.evaluators.names, ws.evaluators["other"]) == (["other"], oe.Regex("short"))
    assert run.regrade().summary.failed == 1
    with pytest.raises(oe.Error, match="no evaluator 'short'"):
        ws.evaluators["short"]
