import pytest

import orceval_nb as oe

LIMIT = {"most": 1}


@oe.tool(sample="sample")
def pay(who):
    return "paid"


def shout(input, times=1):
    return input.upper() * min(times, LIMIT["most"])


@pytest.fixture
def letters(ws):
    return ws.datasets.add("letters", [oe.Case(each, each.upper(), id=each) for each in "ab"])


def test_preparing_lists_the_writes_and_stores_nothing(ws, letters):
    flow = oe.Flow("flow", [oe.Call("step", pay, arguments={"who": "{{input}}"})])
    prepared = ws.prepare_evaluation("e", flow, "letters", repeat=3, live=True)
    assert (prepared.rows, prepared.writing_tools, prepared.may_write_more) == (6, ["pay"], False)
    study = ws.prepare_study("s", shout, "letters", params={"times": [1, 2, 3]})
    assert (study.choices, study.rows, study.baseline.may_write_more) == (3, 6, True)
    assert (ws.flows.names(), len(ws.runs_pl), len(ws.studies_pl)) == ([], 0, 0)


@pytest.mark.parametrize("what", ["the dataset 'letters'", "the draft of 'shout'", "its code"])
def test_a_prepared_run_knows_when_it_is_out_of_date(ws, letters, monkeypatch, what):
    prepared = ws.prepare_evaluation("e", shout, "letters")
    prepared.require_current()
    if "dataset" in what:
        letters.add(oe.Case("c", "C"))
    elif "draft" in what:
        ws.flows.publish(oe.App(shout, readonly=["search"]))
    else:
        monkeypatch.setitem(LIMIT, "most", 2)
    with pytest.raises(oe.Error, match=f"because {what} changed"):
        prepared.require_current()


def test_a_prepared_study_runs_the_cases_that_it_listed(ws, letters):
    study = ws.prepare_study("s", shout, letters, params={"times": [1, 2]})
    letters.add(oe.Case("c", "C"))
    assert study.start().progress == (study.rows, study.rows) == (4, 4)
