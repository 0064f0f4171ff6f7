import pytest

import orceval_nb as oe
from orceval_nb.widgets import DatasetsPanel

ORDER = {"total": 12.5, "lines": [{"sku": "A-1", "in stock": True}]}


def price(input, steps):
    return {"currency": "USD", "amount": 12.5}


def order(input, steps):
    return ORDER


FLOW = oe.Flow("shop", [oe.Code("price", price), oe.Code("order", order)])


@pytest.fixture
def panel(ws):
    ws.datasets.add("orders", [oe.Case("boots", id="a")])
    panel = DatasetsPanel(ws)
    panel.visit(dataset="orders", case_id="a")
    return panel


@pytest.fixture
def metrics(ws, panel):
    ws.evaluate("shop", FLOW, "orders")
    panel.refresh()
    return panel.editor.metrics


def test_a_case_that_never_ran_says_to_run_the_dataset_and_keeps_its_edits(ws, panel):
    assert "Run the dataset once" in panel.text
    panel.editor.inputs["tags"].control.value = "typed"
    assert "Launch" in panel.press("Run the dataset").text
    ws.evaluate("shop", FLOW, "orders")
    assert "From shop v1" in panel.press("← Back").text
    assert panel.editor.inputs["tags"].control.value == "typed"


def test_an_input_that_was_typed_is_saved_before_it_is_run(ws, panel):
    panel.editor.inputs["input"].put("another order")
    assert "Save the case first?" in panel.press("Run the dataset").text
    panel.answer(True)
    assert ("Launch" in panel.wait().text, ws.datasets["orders"].cases[0].input) == (True, "another order")


def test_clicked_fields_become_metrics_that_pass(ws, panel, metrics):
    for step, path in [(None, '$.lines[0]["in stock"]'), ("price", "$.currency"), ("price", "$.currency")]:
        metrics.picker.pick(step, path)
    assert metrics.cards[1].head.text == 'step price $.currency Equals("USD") ✓ pass ✕ Observed "USD"'
    assert panel.press("Save case").case.metrics == (
        oe.Equals(True, path='$.lines[0]["in stock"]'),
        oe.Equals("USD", path="$.currency", step="price"),
    )
    assert ws.run("shop").again().summary.passed == 1


def test_a_card_changes_its_comparison_and_keeps_its_value(panel, metrics):
    metrics.picker.pick(None, "$.total")
    form = metrics.cards[0].form
    form.kind.control.label = "Number"
    form.inputs["op"].control.label = ">"
    assert 'Number(12.5, op=">") ✕ fail' in metrics.cards[0].head.text
    assert panel.press("Save case").case.metrics == (oe.Number(12.5, op=">", path="$.total"),)


def test_a_card_moves_to_another_step_and_follows_its_value(metrics):
    metrics.picker.pick("price", "$.amount")
    (card,) = metrics.cards
    card.form.inputs["step"].control.label = "Final output"
    assert card.read() == oe.Equals(12.5, path="$.total")
    card.form.inputs["step"].control.label = "order"
    assert card.read() == oe.Equals(12.5, path="$.total", step="order")


def test_a_bad_path_shows_on_its_card_until_the_card_is_removed(ws, panel, metrics):
    metrics.picker.pick(None, "$.total")
    metrics.cards[0].form.inputs["path"].control.value = "$["
    assert "Not complete" in panel.text
    assert panel.press("Save case").error
    metrics.cards[0].head.pick("remove")
    assert "Nothing has changed" in panel.press("Save case").text


def test_a_judge_is_not_asked_while_its_card_is_typed_in(metrics, model_server):
    metrics.add(oe.Judge("Is it an order?", model="openai/mock", api_base=model_server.url))
    metrics.cards[0].form.inputs["rubric"].control.value = "Is it a large order?"
    assert (model_server.requests, metrics.read()[0].rubric) == ([], "Is it a large order?")
