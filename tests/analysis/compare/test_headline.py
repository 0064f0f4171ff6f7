import json
from pathlib import Path
from xml.etree import ElementTree

import polars as pl

import orceval_nb as oe
from tests.views.pages import text_of


def cases(critical):
    return [oe.Case(n, n, id=f"c{n}", critical=n in critical) for n in range(12)]


def test_critical_regressions_lead_whatever_the_statistics_say(tmp_path):
    with oe.Workspace(tmp_path) as ws:
        right = {f"c{n}": n for n in range(12)}
        before = ws.record("e", cases({0, 1, 2}), right)
        # The candidate no longer marks c1 as critical, and has no output for c2.
        wrong = {key: value for key, value in right.items() if key != "c2"} | {"c0": -1, "c1": -1, "c3": -1}
        diff = ws.record("e", cases({0, 2}), wrong).compare(before)
        said = "2 critical cases regressed: 'c0' and 'c1'. "
        said += "1 critical case errored, and may have regressed: 'c2'."
        assert (diff.verdict, diff.critical_regressed) == ("inconclusive", ["c0", "c1", "c2"])
        assert repr(diff).startswith(f"{said} Inconclusive: ")
        assert "▼ 2 critical cases regressed. 1 critical case errored, and may" in text_of(diff._repr_html_())
        first = ElementTree.parse(diff.report(tmp_path / "r.xml")).find(".//testcase")
        assert (first.get("name"), first[0].tag, first[0].get("message")) == (
            "(critical cases)",
            "failure",
            said,
        )
        assert "critical" not in before.compare(diff.runs[0]).conclusion


def test_confirmations_are_stored_and_a_later_one_erases_none(ws, tmp_path):
    fixed = tmp_path / "fixed"
    marker = str(fixed)

    def candidate(n):
        return -1 if n == 0 and not Path(marker).exists() else n

    before = ws.evaluate("e", lambda n: n, cases({0})[:3])
    diff = ws.evaluate("e", candidate, cases({0})[:3]).compare(before)
    assert "confirmation" not in diff.conclusion
    diff.confirm(repeat=4)
    first = "reran 1 changed case: 1 really regressed (0 of 4 tries passed, against 4 of 4 before)."
    assert diff.conclusion.startswith(f"1 critical case regressed: 'c0'. A confirmation {first} Inconclusive")
    fixed.touch()
    diff.confirm(repeat=7)

    with oe.Workspace(ws.path) as reopened:
        again = reopened.run("e", 2).compare(1)
        assert [each.cases_pl["outcome"].to_list() for each in again.confirmations] == [
            ["regressed"],
            ["noise"],
        ]
        title = (
            "1 critical case regressed. Reruns confirm 1 regression. Overall, not shown to be better or worse"
        )
        assert again.page().conclusion().title.startswith(title)
        assert f"Confirmation 1 {first} Confirmation 2 reran 1 changed case: 1 changed only by" in repr(again)
        assert title in again.report(tmp_path / "r.md").read_text("utf-8").splitlines()[2]
        assert pl.read_csv(again.report(tmp_path / "r.csv"))["confirmed"].to_list() == [
            "regressed",
            None,
            None,
        ]
        stored = json.loads(again.report(tmp_path / "r.json").read_bytes())["confirmations"]
        assert [(each["complete"], each["cases"][0]["passed"]) for each in stored] == [(True, 0), (True, 7)]
        swapped = reopened.run("e", 1).compare(2)
        assert swapped.confirmations[0].improved_pl["case_id"].to_list() == ["c0"]
        other = reopened.record("e", cases({0})[:3], {"c0": 0, "c1": 1, "c2": 2})
        assert again.runs[0].compare(other).confirmations == []
