import pytest

import orceval_nb as oe


@pytest.fixture
def labelled(ws):
    """Two recorded versions: `a` regresses, `b` improves, `c` always passes and `d` never does."""
    cases = [oe.Case(f"ticket {name}", "refund", id=name, critical=name == "d") for name in "abcd"]
    ws.datasets.add("tickets", cases, flow="triage")
    ws.record("triage", "tickets", {"a": "refund", "b": "billing", "c": "refund", "d": "other"})
    return ws.record("triage", "tickets", {"a": "shipping", "b": "refund", "c": "refund", "d": "other"})


@pytest.fixture
def paid(ws):
    """The orders that a tool that writes has paid, after one dry run of `refunds`."""
    orders = []

    class Till:
        def pay(self, order: str) -> str:
            orders.append(order)
            return "paid"

    pay = oe.tool(sample="paid")(Till().pay)
    flow = oe.Flow("refund", [oe.Call("pay", pay, arguments={"order": "{{input}}"})])
    ws.datasets.add("orders", [oe.Case("o1", "paid", id="o1"), oe.Case("o2", "paid", id="o2")])
    ws.evaluate("refunds", flow, "orders")
    return orders


@pytest.fixture
def ask(ws, model_server):
    """Asks a model that gives these replies in order. A (tool, arguments) pair is a call."""

    def asked(*replies, question="Well?", **settings):
        model_server.script(
            {"tool_calls": [{"name": reply[0], "arguments": reply[1]}]} if isinstance(reply, tuple) else reply
            for reply in replies
        )
        return ws.ask(question, model=model_server.model, api_base=model_server.url, **settings)

    return asked
