import pytest

import orceval_nb as oe
from orceval_nb.results import reruns
from orceval_nb.widgets import LaunchPanel, RunPanel, RunsPanel
from tests.widgets.runs.test_runs import record

PAID = "openai/gpt-6-luna"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-sent-anywhere")


def test_a_run_is_graded_again_with_an_accepted_output_or_another_evaluator(embedded_ws):
    panel = RunPanel(embedded_ws, record(embedded_ws, wrong={0}, cases=2))
    panel.open_row("c0")
    panel.press("Accept output").row.answer(True)
    embedded_ws.evaluators.add("has y", oe.Contains("y"))
    accepted = panel.press("Start grading").selection["run"]
    assert (accepted.kind, accepted.dataset_version, accepted.totals.passed) == ("regraded", 2, 2)
    panel.press("Grade again").regrading.checks.pick("stored has y")
    assert list(panel.press("Start grading").selection["run"].rows["status"]) == ["fail", "pass"]


def test_a_paid_judge_is_listed_first_and_cases_edited_since_are_refused(embedded_ws):
    run = record(embedded_ws, cases=1)
    run.dataset.edit("c0", metrics=[oe.Judge("It is polite.", model=PAID)])
    panel = RunPanel(embedded_ws, run).press("Grade again")
    assert f"Models: {PAID} Budget: none" in panel.press("Start grading").text
    run.dataset.edit("c0", expected="no")
    panel.answer(True)
    assert ("no longer what was listed" in panel.wait().error, run.versions) == (True, [run])


def test_running_again_lists_a_judge_that_a_case_has_gained(ws):
    dataset = ws.datasets.add("d", [oe.Case("a", "a", id="a")])
    run = ws.evaluate("e", lambda input: input, dataset)
    assert not reruns.again(run).paid
    dataset.edit("a", metrics=[oe.AllOf(oe.Judge("It is polite.", model=PAID))])
    assert f"Models: {PAID}" in RunPanel(ws, run).press("Run again").text
    assert run.versions == [run]
    run.stored.parts()[0].path.write_bytes(b"cut short")
    assert LaunchPanel(ws).wait().error is None


def test_several_versions_are_deleted_but_not_one_made_after_the_question(embedded_ws):
    *_, third = (record(embedded_ws, cases=1) for _ in range(3))
    with pytest.raises(oe.NotFound, match="no version 0"):
        embedded_ws.delete_run("e", [0, 3])
    panel = RunPanel(embedded_ws, third).press("Manage")
    panel.housekeeping.versions.label = "Every version"
    assert "Delete 3 versions of e?" in panel.press("Delete").text
    fourth = record(embedded_ws, cases=1)
    panel.answer(True)
    assert embedded_ws.list_runs() == [fourth]


@pytest.mark.filterwarnings("ignore:.*is damaged")
@pytest.mark.parametrize("file", ["manifest.json", "rows-*.parquet"])
def test_a_damaged_run_is_found_and_deleted(embedded_ws, file):
    kept, lost = record(embedded_ws, cases=1), record(embedded_ws, cases=1, name="Lost one")
    next(lost.stored.folder.glob(file)).write_bytes(b"cut short")
    runs = RunsPanel(embedded_ws)
    if file != "manifest.json":
        runs.visit(kept)
        runs.visit(lost)
        assert ("is damaged" in runs.run_panel.error, "Pass rate" in runs.text) == (True, False)
        runs.run_panel.answer(True)
    assert list(runs.damaged.table.rows) == ["Lost one v1"]
    runs.damaged.table.act("Lost one v1")
    runs.answer(True)
    assert (embedded_ws.damaged_runs(), embedded_ws.list_runs()) == ([], [kept])
    assert "damaged" not in runs.text
