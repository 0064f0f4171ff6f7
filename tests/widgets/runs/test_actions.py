import threading

import orceval_nb as oe
from orceval_nb.core.trace import ModelCall, Trace, Usage
from orceval_nb.widgets import ComparePanel, RunPanel, RunsPanel
from tests.running.test_writes import Shop
from tests.waiting import until
from tests.widgets.runs.test_runs import record, shown


def test_held_back_rows_are_named_and_run_only_once_released(ws):
    shop = Shop(fail=["pay A"])
    run = shop.run(ws, "AB")
    panel = RunPanel(ws, run)
    shop.fail.clear()
    panel.press("Retry errors")
    assert "every error is held back A tool that writes ran, or may have, in 1 row (A)" in panel.text
    panel.answer(True)
    assert "Released, so may write a second time: 1 row (A)" in panel.text
    assert (run.versions, shop.paid) == ([run], ["A", "B"])
    run.retry_errors(outcome_unknown=True)
    panel.answer(True)
    assert "no longer what was listed" in panel.wait().error
    panel.answer(True)
    assert "already retried in: e v2" in panel.text
    panel.answer(True)
    assert "Retried: 0 of the 1 error of v1 left" in panel.wait().text
    assert shop.paid == ["A", "B", "A", "A"]


def test_a_live_run_again_refuses_a_dataset_that_grew_after_its_question(ws):
    shop = Shop()
    dataset = ws.datasets.add("orders", [oe.Case("A", "paid", id="A")])
    panel = RunPanel(ws, ws.evaluate("e", shop.flow, dataset, live=True)).press("Run again")
    assert "orders v1 · 1 case · 1 row" in panel.text
    assert "Writes: pay" in panel.text
    dataset.add(oe.Case("B", "paid"))
    panel.answer(True)
    assert ("Nothing was started" in panel.wait().error, shop.paid) == (True, ["A"])


def test_a_spent_budget_says_so_and_can_be_lifted(ws):
    flow = oe.samples.triage()
    run = ws.evaluate("e", flow, [oe.Case(str(n)) for n in range(3)], budget_usd=1e-9, concurrency=1)
    panel = RunPanel(ws, run).press("Resume")
    assert "It stopped again, and no row was added" in panel.text
    assert "budget_usd" not in panel.text
    run.stored.note_decided()
    panel.refresh()
    assert "stopped early, after 0 of 3 rows" in panel.text
    panel.actions.budget.unlimited.value = True
    panel.press("Run the rest")
    assert (run.status, run.settings["budget_usd"]) == ("done", None)


def test_repeats_and_confirmations_stay_where_they_were_asked_for_and_can_be_stopped(ws):
    gate = threading.Event()

    def answer(input, word="yes"):
        gate.wait()
        return word

    gate.set()
    before = ws.evaluate("e", answer, [oe.Case("q", "yes", id="a", critical=True)])
    after = before.again(params={"word": "no"})
    runs = RunsPanel(ws)
    runs.visit(after, case_id="a")
    assert "word: yes → no" in runs.text.replace('"', "").replace("'", "")
    gate.clear()
    runs.press("Repeat 10×", wait=False)
    until(lambda: "0 of 10 rows" in runs.text)
    assert "Repeated: 0 of 0 passed It was cancelled" in runs.press("Stop repeating").text
    gate.set()
    assert "Repeated: 0 of 10 passed" in runs.press("Repeat 10×").text
    assert runs.press("Open the repeats").selection["run"].purpose == "repeat"
    assert runs.press("← The run").selection == {"run": after, "case_id": "a", "repeat": 1}
    assert "1 changed case, 10 times a side: a" in runs.press("Compare with v1").press("Confirm changes").text
    runs.compare_panel.answer(True)
    for panel in (runs.wait(), ComparePanel(ws, ws.run("e"))):
        assert "1 critical case regressed. Reruns confirm 1 regression" in panel.text


def test_a_row_with_no_dry_answer_leads_to_its_recorded_calls(ws):
    def pay():
        return "paid"

    flow = oe.Flow("f", [oe.Call("pay", pay)])
    run = ws.evaluate("e", flow, ws.datasets.add("orders", [oe.Case("A", "paid", id="A")]))
    panel, went = RunPanel(ws, run), []
    assert "Target f Dataset orders v1" in panel.text
    panel.row.go = lambda place, **what: went.append((place, what))
    panel.open_row("A")
    assert not [spelling for spelling in ("live=", "sample=", "retry_errors") if spelling in panel.text]
    panel.press("Edit its recorded calls").press("Run with other settings")
    assert went == [("datasets", {"dataset": "orders", "case_id": "A"}), ("launch", {"run": run})]


def test_accepting_asks_before_it_replaces_an_edit_and_shows_what_is_accepted(embedded_ws):
    run = record(embedded_ws, wrong={0}, cases=1)
    run.dataset.edit("c0", expected="maybe")
    panel = RunPanel(embedded_ws, run)
    panel.open_row("c0")
    assert "Replace that edit?" in panel.press("Accept output").text
    run.dataset.edit("c0", expected="never")
    panel.row.answer(True)
    assert run.dataset["c0"].expected == "never"
    panel.press("Accept output").row.answer(True)
    panel.open_row("c0")
    assert (run.dataset["c0"].expected, "already accepted" in panel.text) == ("no", True)


def test_a_run_is_renamed_and_deleted_by_mouse_and_one_deleted_elsewhere_leads_to_the_list(embedded_ws):
    first, second = (record(embedded_ws, cases=2) for _ in range(2))
    runs = RunsPanel(embedded_ws)
    runs.visit(first)
    runs.run_panel.cases.search.value = "q1"
    runs.visit(second)
    assert shown(runs.run_panel) == ["c0", "c1"]
    runs.press("Manage").press("Rename").run_panel.housekeeping.naming.new_name.value = "f"
    assert "f v2 of 2" in runs.press("Save name").text
    runs.press("Manage").press("Delete").run_panel.answer(True)
    assert (list(runs.table.rows), "Deleted f v2" in runs.text) == ([("f", 1)], True)
    runs.table.pick(("f", 1))
    embedded_ws.delete_run("f", 1)
    runs.run_panel.cases.filter.pick("all")
    assert (runs.selection, runs.error, "f v1 is no longer here" in runs.text) == ({}, None, True)


def test_evidence_is_set_aside_or_deleted_only_with_a_reason(ws):
    run = ws.evaluate("e", Shop().flow, [oe.Case("A", "paid")])
    ws.gates.set(run.target_name, "prod", oe.Gate("e"))
    panel = RunPanel(ws, run).press("Manage")
    for button in ("Delete", "Set aside"):
        assert "Type the reason first" in panel.press(button).error
    panel.housekeeping.reason.value = "no recordings yet"
    panel.press("Set aside").answer(True)
    assert "counts at no gate no recordings yet" in panel.text


def test_cases_are_sorted_and_filtered_by_a_named_score_or_a_field(embedded_ws):
    cases = [oe.Case("q", {"x": 1, "y": 2}, id=name) for name in "abc"]
    outputs = {"a": {"x": 1}, "b": {"x": 1, "y": 2}, "c": {"x": 0, "y": 0}}
    panel = RunPanel(embedded_ws, embedded_ws.record("e", cases, outputs, [oe.Fields()]))
    table = panel.cases
    table.score.value = "recall"
    table.sort_by("score")
    assert (shown(panel), table.page.cases["score"].to_list()) == (["c", "a", "b"], [0, 0.5, 1])
    table.below.value = "1"
    assert shown(panel) == ["c", "a"]
    table.field.value = "x"
    assert shown(panel) == ["c"]
    panel.press("Versions").versions.measure.value = "Mean recall by version"
    assert panel.versions.trend.figure["data"][0]["y"] == [0.5]


def test_model_calls_are_paged_and_production_is_compared_with_the_window_before(embedded_ws):
    calls = [
        ModelCall(
            "m",
            [{"role": "user", "content": f"ask {n}."}],
            {"content": "ok"},
            Usage(7, 2, 9, 0.5),
            reused=n == 11,
        )
        for n in range(1, 201)
    ]
    executions = [oe.Execution(Trace(n, "ok", model_calls=calls, workflow_id=f"w{n}")) for n in range(2)]
    first, second = (embedded_ws.score("live", [each], oe.Contains("ok")) for each in executions)
    runs = RunsPanel(embedded_ws)
    runs.visit(second.regrade(), case_id="w1")
    paged = runs.run_panel.row.calls
    assert "200 calls · 1 reused" in runs.text
    paged.pager.pick(2)
    assert list(paged.table.rows) == list(range(11, 21))
    assert "reused 7 tokens in, 2 out user ask 11. reply ok" in paged.detail.text
    assert runs.press("Compare with the window before").selection["baseline"] == first
