import pytest

import orceval_nb as oe
from orceval_nb.results import reruns
from orceval_nb.widgets import LaunchPanel, RunPanel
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
