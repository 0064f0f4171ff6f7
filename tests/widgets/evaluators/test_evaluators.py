import threading

import pytest

import orceval_nb as oe
from orceval_nb.evaluators import KINDS
from orceval_nb.evaluators.sample import Sample
from orceval_nb.widgets import EvaluatorsPanel


class Shorter(oe.Evaluator):
    words: int = 50

    def compare(self, actual):
        return oe.Verdict.of(len(actual.split()) < self.words)


def polite(output):
    return "please" in output


EVERY_KIND = [
    oe.Equals(None, path="$.a"),
    oe.Contains(["a", "b"], match="any", ignore_case=True),
    oe.Regex(" x+ "),
    oe.Similar("42", threshold=0.123456789),
    oe.Number(min=0, max=2.5, step="price"),
    oe.Date("2025-01-02", order="day_first"),
    oe.Json({"a": [1]}, ordered=False, ignore=["$..id"]),
    oe.Schema({"type": "object"}),
    oe.Calls(match="only", forbidden=["refund"]),
    oe.Judge("Kind?", model="openai/mock", with_expected=False, temperature=0),
    oe.Retrieval(["a"], k=3, measure="mrr"),
    oe.Fields(checks={"total": oe.Number(tolerance=0.01)}, threshold=0.9),
    oe.MaxLatency(0),
    oe.MaxCost(0.01),
    oe.MaxTokens(9),
    oe.AllOf(oe.Equals(), oe.AnyOf(oe.Regex("a"))),
    oe.AnyOf(oe.Equals(1), oe.Equals("1")),
    oe.evaluator(polite, threshold=0.9),
    Shorter(words=3),
]


@pytest.fixture
def ws(embedded_ws):
    return embedded_ws


def fill(inputs, **texts):
    for name, text in texts.items():
        inputs[name].control.value = text


def making(ws, kind, **texts):
    panel = EvaluatorsPanel(ws)
    panel.form.kind.control.label = kind
    fill(panel.form.inputs, **texts)
    return panel


def test_every_kind_has_an_example():
    assert {each.kind for each in EVERY_KIND} == {*KINDS, "custom"}


@pytest.mark.parametrize("evaluator", EVERY_KIND, ids=lambda each: each.kind)
def test_editing_one_setting_keeps_all_the_others(ws, evaluator):
    ws.evaluators.add("it", evaluator)
    panel = EvaluatorsPanel(ws)
    assert set(panel.form.inputs) == set(type(evaluator).model_fields)
    fill(panel.form.inputs, name="renamed")
    assert panel.press("Save evaluator").error is None
    assert ws.evaluators["it"].spec() == evaluator.changed(name="renamed").spec()


@pytest.mark.parametrize(
    ("kind", "settings", "sample", "status"),
    [
        ("Equals", {}, {"output": "a", "expected": "a"}, "pass"),
        ("Equals", {}, {"output": "a"}, "skipped"),
        ("Equals", {"expected": "USD", "step": "price", "path": "$.c"}, {"output": '{"c": "USD"}'}, "pass"),
        ("Number", {"expected": "10", "tolerance": "0.5"}, {"output": "$10.40"}, "pass"),
        ("Regex", {"pattern": "^a"}, {"output": "ba"}, "fail"),
        ("Schema", {"json_schema": '{"required": ["a"]}'}, {"output": "{}"}, "fail"),
        ("Calls", {"forbidden": "pay\nrefund", "step": "agent"}, {"calls": '[{"name": "refund"}]'}, "fail"),
        ("MaxLatency", {"ms": "100"}, {"latency_ms": "99"}, "pass"),
        ("MaxCost", {"usd": "1"}, {}, "error"),
        ("MaxTokens", {"tokens": "5"}, {"tokens": "6"}, "fail"),
        ("Python", {"function": "os.path:isabs"}, {"output": "a"}, "fail"),
    ],
)
def test_a_new_evaluator_is_tried_on_a_sample(ws, kind, settings, sample, status):
    panel = making(ws, kind, **settings)
    fill(panel.sample, **sample)
    assert (panel.press("Try").error, panel.verdict.status) == (None, status)
    assert not ws.evaluators


def test_a_verdict_goes_when_the_form_changes(ws):
    panel = making(ws, "Regex", pattern="a*").press("Try")
    assert "Pass" in panel.text
    fill(panel.form.inputs, pattern="b")
    assert (panel.verdict, "✓ Pass" in panel.text) == (None, False)


def test_a_judge_is_really_asked(ws, model_server):
    model_server.script(['{"reason": "It is curt.", "score": 0.2, "verdict": "fail"}'])
    panel = making(ws, "Judge", rubric="Is it kind?", model="openai/mock", api_base=model_server.url)
    assert "Fail · score 0.20 It is curt." in panel.press("Try").text


def test_a_try_during_a_check_is_taken_if_it_is_of_another_sample(ws, monkeypatch):
    free, check = threading.Event(), Sample.verdict_of
    monkeypatch.setattr(Sample, "verdict_of", lambda *both: free.wait() and check(*both))
    panel = making(ws, "Regex", pattern="yes").press("Try", wait=False)
    assert "being checked already" in panel.press("Try", wait=False).text
    panel.sample["output"].control.value = "yes"
    panel.press("Try", wait=False)
    free.set()
    assert panel.wait().verdict.status == "pass"


def test_checks_are_combined_and_saved_by_name(ws):
    panel = making(ws, "AnyOf").press("Add a check").press("Add a check").press("Remove check")
    fill(panel.form.inputs["evaluators"].forms[0].inputs, expected="yes")
    assert panel.press("Save evaluator").error == "Give the evaluator a name."
    panel.name.value = "agrees"
    assert panel.press("Save evaluator").selection == {"evaluator": "agrees"}
    assert ws.evaluators["agrees"] == oe.AnyOf(oe.Equals("yes"))


@pytest.mark.parametrize(
    ("kind", "name", "text", "words"),
    [
        ("Number", "tolerance", "1,5", "Tolerance is a number"),
        ("Similar", "threshold", "80", "less than or equal to 1"),
        ("Python", "function", "nowhere", "no function 'nowhere'"),
    ],
)
def test_a_wrong_setting_is_named_and_kept(ws, kind, name, text, words):
    panel = making(ws, kind, **{name: text})
    assert words in panel.press("Try").error
    assert panel.form.inputs[name].control.value == text


def test_a_judge_needs_a_model_and_is_tried_on_the_retrieved_text(ws, model_server):
    panel = making(ws, "Judge", rubric="Is it grounded?", context="{{steps.find}}", api_base=model_server.url)
    panel.name.value = "grounded"
    assert "needs a model" in panel.press("Save evaluator").error
    fill(panel.form.inputs, model="openai/mock")
    fill(panel.sample, output="Ten days", context="Returns take a month")
    model_server.script(['{"reason": "No.", "score": 0, "verdict": "fail"}'])
    assert panel.press("Try").verdict.status == "fail"
    assert "Returns take a month" in str(model_server.requests[-1])


def test_a_field_is_given_a_check_of_its_own_that_only_measures(ws):
    panel = making(ws, "Fields", decides=False).press("Add a field's check")
    assert "Name the field" in panel.press("Try").error
    inputs = panel.form.inputs["checks"].cards[0].inputs
    inputs["check"].kind.control.label = "Number"
    fill(inputs, field="total")
    fill(inputs["check"].inputs, tolerance="0.01")
    assert panel.evaluator == oe.Fields(checks={"total": oe.Number(tolerance=0.01)}, decides=False)


def test_an_evaluator_is_renamed_and_deleted_here_or_elsewhere(ws):
    for name in "abc":
        ws.evaluators.add(name, oe.Regex(name))
    panel = EvaluatorsPanel(ws).press("Rename")
    panel.naming.new_name.value = "z"
    assert (panel.press("Save name").selection, ws.evaluators["z"]) == ({"evaluator": "z"}, oe.Regex("a"))
    panel.press("Delete").answer(True)
    ws.evaluators.remove("b")
    assert "'b' is no longer here" in panel.press("Save evaluator").text
    assert (panel.selection, ws.evaluators.names) == ({"evaluator": "c"}, ["c"])


def test_someone_elses_change_is_replaced_only_when_asked(ws):
    ws.evaluators.add("it", oe.Regex("a"))
    panel = EvaluatorsPanel(ws)
    fill(panel.form.inputs, pattern="mine")
    ws.evaluators.add("it", oe.Regex("theirs"))
    assert 'It is now Regex("theirs")' in panel.press("Save evaluator").text
    panel.answer(True)
    assert ws.evaluators["it"] == oe.Regex("mine")
