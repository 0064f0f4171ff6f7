import pytest
from hypothesis import given
from hypothesis import strategies as st

import orceval_nb as oe
from orceval_nb.analysis.browsing import LONGEST_TEXT, Browser


def record(ws, outputs, **columns):
    """A run in which each case expects "yes". `outputs` has each case's repeats."""
    cases = [oe.Case(f"Question {name}", "yes", id=name, tags=[name[0]]) for name in outputs]
    rows = [
        {"case_id": name, "repeat": repeat, "output": output}
        | {column: values[name] for column, values in columns.items() if name in values}
        for name, repeats in outputs.items()
        for repeat, output in enumerate(repeats, 1)
    ]
    return ws.record("e", cases, rows)


def ids(page):
    return page.cases["case_id"].to_list()


@pytest.fixture(scope="module")
def forty(tmp_path_factory):
    with oe.Workspace(tmp_path_factory.mktemp("browsing")) as ws:
        outputs = {f"{'ab'[n % 2]}{n}": ["no" if n % 3 == 0 else "yes"] for n in range(40)}
        latencies = {name: n * 7 % 10 for n, name in enumerate(outputs) if n != 5}
        yield record(ws, outputs, latency_ms=latencies)


@given(
    show=st.sampled_from(["all", "pass", "fail"]),
    tag=st.sampled_from([None, "a", "b"]),
    search=st.sampled_from(["", "QUESTION A1", "3", "nothing like it"]),
    descending=st.booleans(),
    size=st.integers(7, 50),
)
def test_the_pages_hold_each_match_once_and_in_order(forty, show, tag, search, descending, size):
    rows = [
        row
        for row in forty.rows_pl.rows(named=True)
        if show in ("all", row["status"])
        and tag in (None, *row["tags"])
        and search.lower() in row["input"].lower()
    ]
    sign = -1 if descending else 1
    rows.sort(key=lambda row: (row["latency_ms"] is None, sign * (row["latency_ms"] or 0)))
    browser = forty.browse()
    query = {"show": show, "tag": tag, "search": search, "sort": "latency_ms", "descending": descending}
    first = browser.page(**query, size=size)
    pages = [browser.page(number, **query, size=size) for number in range(1, first.pages + 1)]
    assert [each for page in pages for each in ids(page)] == [row["case_id"] for row in rows]
    assert first.matched == len(rows)


def test_a_page_is_found_by_its_case_and_never_lies_past_the_end(forty):
    browser = forty.browse()
    assert [browser.page(number).number for number in (-1, 2, 99)] == [1, 2, 3]
    assert browser.page(holding="b31").number == 3
    assert browser.page(2, holding="absent").number == 2


def test_an_unknown_filter_or_order_is_named(forty):
    with pytest.raises(oe.Error, match="did you mean 'fail'"):
        forty.browse().page(show="failed")
    with pytest.raises(oe.Error, match="did you mean 'latency_ms'"):
        forty.browse().page(sort="latency")


def test_a_search_is_for_text_and_not_a_pattern(embedded_ws):
    run = record(embedded_ws, {"a": ["costs $5 (net)"], "b": ["École"], "c": ["x" * 1000 + "needle"]})
    found = [ids(run.browse().page(search=text)) for text in ("$5 (", "éCOLE", ".*", "needle")]
    assert found == [["a"], ["b"], [], ["c"]]
    assert len(run.browse().page().cases["actual_output"][2]) == LONGEST_TEXT


def test_repeats_are_one_case_shown_by_the_worst(embedded_ws):
    browser = record(embedded_ws, {"a": ["yes", "yes"], "b": ["yes", "maybe"], "c": ["no", "no"]}).browse()
    assert browser.counts == {"all": 3, "pass": 1, "fail": 2, "error": 0, "unchecked": 0, "inconsistent": 1}
    shown = browser.page().cases.select("passed", "repeats", "status", "actual_output").rows()
    assert shown == [(2, 2, "pass", "yes"), (1, 2, "fail", "maybe"), (0, 2, "fail", "no")]
    assert browser.repeats("b")["status"].to_list() == ["pass", "fail"]


def test_a_changed_case_shows_the_outputs_that_tell_of_the_change(embedded_ws):
    before = record(embedded_ws, {"up": ["yes", "no"], "down": ["no", "yes"], "same": ["yes", "yes"]})
    after = record(
        embedded_ws,
        {"up": ["yes", "yes"], "down": ["nay", "nay"], "same": ["yes", "yes"], "new": ["no", "no"]},
    )
    browser = Browser(after.stored, after.compare(before))
    assert browser.page().cases.select("change", "baseline_output", "actual_output").rows() == [
        ("improved", "no", "yes"),
        ("regressed", "yes", "nay"),
        ("unchanged", "yes", "yes"),
        ("added", None, "no"),
    ]
    assert ids(browser.page(show="changed")) == ["up", "down"]
