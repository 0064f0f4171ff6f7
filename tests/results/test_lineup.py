"""A prepared batch runs exactly what it listed."""

import pytest

import orceval_nb as oe
from orceval_nb.temporal.engine import Engine

PAID = []
PREFIX = "a"


@oe.tool(sample="paid")
def pay(who):
    PAID.append(who)
    return "paid"


def greet(input, steps):
    return PREFIX + input


PAYING = oe.Flow("f", [oe.Call("pay", pay, arguments={"who": "{{input}}"})])


def add(ws, name):
    return ws.datasets.add(name, [oe.Case("x", "paid", id="x")], flow="f")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda ws, _: add(ws, "new"), "new"),
        (lambda ws, _: ws.datasets["d"].edit("x", input="y"), "d"),
        (lambda ws, _: ws.datasets["d"].edit("x", enabled=False), "d"),
        (lambda ws, _: ws.flows.publish(PAYING), "d"),
        (lambda _, patch: patch.setitem(globals(), "PREFIX", "b"), "d"),
    ],
    ids=["a dataset", "a case", "no cases", "the flow", "the code"],
)
def test_it_starts_nothing_once_what_it_listed_has_changed(embedded_ws, monkeypatch, change, named):
    ws = embedded_ws
    ws.flows.publish(oe.Flow("f", [oe.Code("greet", greet)]))
    add(ws, "d")
    prepared = ws.prepare_all().load()
    assert (prepared.datasets["d"][:3], prepared.runs["d"].writing_tools) == ((1, 1, "the draft of f"), [])
    change(ws, monkeypatch)
    with pytest.raises(oe.Error, match=f"what would run for '{named}' has changed"):
        prepared.start(live=True)
    assert (ws.list_runs(), ws.last_batch) == ([], None)


def test_a_stop_while_it_starts_holds_back_the_other_datasets(ws, monkeypatch):
    ws.flows.publish(PAYING)
    for name in "ab":
        add(ws, name)
    prepare = Engine.prepare

    def stopping(*arguments):
        [work] = ws.work
        for job in work._jobs():
            job.cancel()
        return prepare(*arguments)

    monkeypatch.setattr(Engine, "prepare", stopping)
    batch = ws.prepare_all().start()
    assert (batch.status, batch.table_pl["status"].to_list()) == ("stopped", ["done", "waiting"])


def test_retrying_a_live_dataset_never_repeats_a_write(ws):
    PAID.clear()
    ws.flows.publish(oe.Flow("f", [*PAYING.steps, oe.Code("break", lambda input, steps: 1 / 0)]))
    add(ws, "d")
    batch = ws.run_all(live=True)
    with pytest.raises(oe.Error, match="each that errored may have written"):
        batch.retry("d")
    assert (PAID, batch.table_pl["status"].to_list()) == (["x"], ["error"])


def test_only_names_whole_datasets_that_exist(embedded_ws):
    add(embedded_ws, "d"), add(embedded_ws, "dd")
    assert list(embedded_ws.prepare_all("dd").datasets) == ["dd"]
    with pytest.raises(oe.NotFound, match="no dataset 'ddd'"):
        embedded_ws.prepare_all(["ddd"])
