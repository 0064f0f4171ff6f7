import pytest

import orceval_nb as oe


def shout(input, steps):
    return {"loud": input.upper()}


def count(input, steps):
    return len(input)


FLOW = oe.Flow("words", [oe.Code("shout", shout), oe.Code("count", count)])


def test_a_case_that_never_ran_has_nothing_to_pick(embedded_ws):
    embedded_ws.datasets.add("d", [oe.Case("a", id="a")])
    with pytest.raises(oe.Error, match="Run the dataset once"):
        embedded_ws.fields("d", "a")


def test_fields_come_from_the_latest_run_that_has_an_output_for_the_case(embedded_ws):
    ws = embedded_ws
    for name in ("d", "other"):
        ws.datasets.add(name, [oe.Case("a", id="a"), oe.Case("b", id="b")])
    ws.record("first", "d", {"a": 1, "b": 1})
    ws.record("second", "d", {"a": 2})
    ws.record("elsewhere", "other", {"a": 3, "b": 3})
    assert (ws.fields("d", "a"), ws.fields("d", "b")) == ([(None, "$", 2)], [(None, "$", 1)])


def test_the_origin_comes_before_any_run_and_offers_the_output_that_is_graded(ws):
    dataset = ws.datasets.add("d", [ws.execute(FLOW, "hi").to_case(id="a")])
    steps = [("shout", "$.loud", "HI"), ("count", "$", 2)]
    assert ws.fields("d", "a") == [(None, "$", 2), *steps]
    ws.evaluate("e", FLOW, "d", output="{{steps.shout.loud}}")
    assert ws.fields("d", "a") == [(None, "$", "HI"), *steps]
    dataset.edit("a", input="hello")
    with pytest.raises(oe.Error, match="has changed since it last ran"):
        ws.fields("d", "a")
    ws.record("later", "d", {"a": "HELLO"})
    assert ws.fields("d", "a") == [(None, "$", "HELLO")]
