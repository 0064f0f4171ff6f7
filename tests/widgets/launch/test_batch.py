import orceval_nb as oe
from orceval_nb.widgets import BatchPanel

PAID = []


@oe.tool(sample="paid")
def pay(who):
    PAID.append(who)
    return "paid"


def test_run_all_live_lists_each_writing_tool_and_runs_only_what_it_listed(ws):
    PAID.clear()
    ws.flows.publish(oe.Flow("f", [oe.Call("pay", pay, arguments={"who": "{{input}}"})]))
    ws.datasets.add("first", [oe.Case("a", "paid")], flow="f")
    panel = BatchPanel(ws).press("Run all live")
    assert "first: 1 case of v1, on the draft of f. Writes: pay" in panel.notice.text
    ws.datasets.add("second", [oe.Case("b", "paid")], flow="f")
    panel.answer(True)
    assert "'second' has changed" in panel.wait().error
    assert (PAID, panel.batch, list(panel.listing.rows)) == ([], None, ["first", "second"])
    panel.press("Run all live").answer(True)
    assert (panel.wait().batch.live, sorted(PAID)) == (True, ["a", "b"])
    ws.datasets.add("third", [oe.Case("c", "paid")], flow="f")
    panel.refresh()
    assert list(panel.listing.rows) == ["first", "second", "third"]


def test_a_dataset_of_errors_says_why_and_is_retried(ws, model_server):
    ws.flows.publish(oe.Flow("f", [oe.LLM("ask", model=model_server.model, api_base=model_server.url)]))
    ws.datasets.add("d", [oe.Case("a", "ok")], flow="f")
    model_server.script([{"status": 400, "text": "No such deployment"}])
    panel = BatchPanel(ws).press("Run all dry")
    assert panel.batch.table_pl["status"].to_list() == ["error"]
    assert ("No such deployment" in panel.table.text, panel.table.offers("do d")) == (True, True)
    panel.table.act("d")
    assert "cost unknown · 1 of 1 row passed" in panel.wait().text


def test_a_budget_is_set_and_lifted(ws):
    ws.flows.publish(oe.samples.triage())
    ws.datasets.add("d", [oe.Case("I was charged twice", "billing")], flow="triage")
    panel = BatchPanel(ws)
    panel.budget.value = "0.000000001"
    assert (panel.press("Run all dry").batch.status, "budget_usd" in panel.text) == ("stopped", False)
    panel.press("Resume with no budget")
    assert (panel.batch.status, panel.batch.budget_usd) == ("done", None)
