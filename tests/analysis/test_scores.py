"""Scores as results: of a run, of a comparison, and wherever those are shown."""

import json
from xml.etree import ElementTree

import polars as pl
import pytest

import orceval_nb as oe

CASES = [oe.Case(n, id=f"c{n}", tags=["odd" if n % 2 else "even"]) for n in range(60)]


@oe.evaluator
def quality(output):
    return output


def scored(ws, outputs, checks=(quality,), name="e"):
    outputs = outputs if isinstance(outputs, list) else [outputs] * len(CASES)
    rows = [
        {"case_id": f"c{n}", "output": each, "cost_usd": 1 / (1 + len(name))}
        for n, each in enumerate(outputs)
    ]
    return ws.record(name, CASES[: len(rows)], rows, list(checks))


def by_name(table):
    return {row["name"]: row for row in table.rows(named=True)}


def test_a_fall_in_a_score_counts_though_every_case_passes(ws, tmp_path):
    before, now = scored(ws, 0.95), scored(ws, 0.55, name="cheaper")
    diff = now.compare(before)
    assert (diff.delta_pct, diff.verdict, diff.no_worse(5)) == (0, "worse", "no")
    [(name, delta, low, high, verdict)] = diff.scores_pl["name", "delta", "low", "high", "verdict"].rows()
    assert (name, delta, verdict) == ("quality", -0.4, "worse")
    assert low < -0.4 < high < -0.2
    assert "'quality' fell from 0.95 to 0.55" in diff.conclusion
    assert "quality" in diff.page().conclusion().title
    assert (diff.no_worse(35), diff.no_worse(45)) == ("inconclusive", "yes")
    assert before.compare(now).verdict == "better"
    with pytest.raises(oe.Error, match="'quality' fell"):
        now.require(baseline=before)
    diff.report(tmp_path / "diff.xml")
    failed = [case.get("name") for case in ElementTree.parse(tmp_path / "diff.xml").iterfind(".//failure/..")]
    assert failed == ["(verdict)", "(score quality)"]

    steady = scored(ws, 0.94, name="cheap")
    study = oe.Study.of([before, now, steady], margin_pct=10)
    assert study.recommendation.run == steady
    assert "from 0.95 to 0.94" in str(study.recommendation)
    assert study.table_pl["no_worse"].to_list() == [None, "no", "yes"]
    assert "'quality' fell" in study.table_pl["note"][1]
    assert study.scores_pl["delta"].to_list() == [None, -0.4, -0.01]


@pytest.mark.parametrize(("cases", "now"), [(6, 0.55), (12, 0.94), (60, 0.9)])
def test_a_fall_on_every_case_is_shown_and_its_interval_agrees(ws, cases, now):
    before, after = scored(ws, [0.95] * cases), scored(ws, [now] * cases)
    for diff, sign, word in ((after.compare(before), -1, "worse"), (before.compare(after), 1, "better")):
        [(low, high, verdict)] = diff.scores_pl["low", "high", "verdict"].rows()
        assert (diff.verdict, verdict) == (word, word)
        assert min(sign * low, sign * high) > 0
        assert low < sign * (0.95 - now) < high


def test_more_repeats_of_a_skewed_score_are_no_change(ws):
    rows = [
        {"case_id": f"c{n}", "repeat": r, "output": 0.5 if n < 12 and r == 1 else 0.95}
        for n in range(60)
        for r in range(1, 6)
    ]
    assert scored(ws, 0.95).compare(ws.record("r", CASES, rows, [quality])).verdict == "inconclusive"


def test_the_best_choice_can_win_by_its_score(ws):
    runs = [scored(ws, value, name=name) for value, name in ((0.6, "a"), (0.7, "cheapest"), (0.9, "b"))]
    assert oe.Study.of(runs, goal="best").recommendation.run == runs[2]


def test_neither_a_new_name_nor_errors_hide_a_fall(ws):
    before = scored(ws, 0.95)
    renamed = scored(ws, 0.55, [quality.changed(name="merit")])
    assert renamed.compare(before).verdict == "worse"
    assert renamed.page().conclusion().title == "e v2 passed every test, but a score fell"
    patchy = scored(ws, [0.55] * 10 + ["no score"] * 50)
    [score] = patchy.scores_pl.rows(named=True)
    assert (score["mean"], score["scored"], score["unknown"]) == (0.55, 10, 50)
    assert score["low"] < 0.55 / 6 < (0.55 + 5) / 6 < score["high"]
    diff = patchy.compare(before)
    assert diff.scores_pl["verdict"].item() == "inconclusive"
    assert [change.name for change in diff.score_changes.fallen(5)] == ["quality"]
    assert "could change that" in diff.conclusion


def test_a_measure_is_compared_and_decides_nothing(ws):
    checks = [oe.evaluator(lambda output: {"words": output}, decides=False), oe.Number(100, tolerance=50)]
    before, now = (scored(ws, [base + n % 3 for n in range(30)], checks) for base in (120, 80))
    assert (now.summary.passed, now.summary.avg_score) == (30, None)
    [(mean, low, high)] = now.scores_pl["mean", "low", "high"].rows()
    assert 80 < low < mean == 81 < high < 82
    diff = now.compare(before)
    assert diff.scores_pl["name", "delta", "verdict", "decides"].rows() == [("words", -40, "worse", False)]
    assert (diff.verdict, diff.no_worse(10)) == ("inconclusive", "yes")
    assert diff.metrics_pl["metric"].to_list() == ["Number"]


def test_scores_are_named_sliced_queried_and_exported(ws, tmp_path):
    first = oe.evaluator(lambda output: {"recall": output, "precision": 1}, name="first")
    second = oe.evaluator(lambda output: {"recall": 0.5}, name="second", decides=False)
    run = scored(ws, [0.6, 0.8] * 3, [first, second, quality])
    means = {"first.recall": 0.7, "precision": 1, "second.recall": 0.5, "quality": 0.7}
    assert dict(run.scores_pl["name", "mean"].rows()) == means
    assert dict(ws.sql_pl("SELECT name, avg(value) FROM scores GROUP BY name").rows()) == pytest.approx(means)
    assert dict(run.slices_pl()["tags", "quality"].rows()) == pytest.approx({"even": 0.6, "odd": 0.8})
    for ending in ("xlsx", "xml", "json"):
        run.report(tmp_path / f"run.{ending}")
    sheet = pl.read_excel(tmp_path / "run.xlsx", sheet_name="Scores")
    assert dict(sheet["Name", "Mean"].rows()) == means
    properties = ElementTree.parse(tmp_path / "run.xml").iterfind(".//property")
    assert {each.get("name").removeprefix("score."): float(each.get("value")) for each in properties} == means
    assert len(json.loads((tmp_path / "run.json").read_text())["scores"]) == 4
    assert "first.recall 0.70" in str(ws.ask("summarize the run"))
    run.require(min_scores={"first.precision": 1, "second.recall": 0.5})
    with pytest.raises(oe.Error, match=r"the mean is 0\.70\. The minimum is 0\.8"):
        run.require(min_scores={"quality": 0.8})
    with pytest.raises(oe.Error, match="did you mean 'precision'"):
        run.require(min_scores={"precission": 0.8})


def test_the_case_is_the_unit(ws):
    outputs = [
        {"case_id": f"c{n}", "repeat": r, "output": 0.6 + n / 10} for n in range(3) for r in range(1, 21)
    ]
    repeated, once = ws.record("r", CASES[:3], outputs, [quality]), scored(ws, [0.6, 0.7, 0.8])
    assert repeated.scores_pl["mean", "low", "high"].row(0) == pytest.approx(once.scores_pl.row(0)[1:4])


def test_macro_f1_shows_a_lost_rare_label(ws):
    labels = ["common"] * 150 + ["rare"] * 50
    cases = [oe.Case(n, label, id=str(n)) for n, label in enumerate(labels)]
    before = ws.record("labels", cases, {str(n): label for n, label in enumerate(labels)})
    now = ws.record("labels", cases, {str(n): "common" if n < 190 else "rare" for n in range(200)})
    truth = (300 / 340 + 20 / 60) / 2
    assert by_name(now.scores_pl)["macro_f1"]["mean"] == pytest.approx(truth)
    change = by_name(now.compare(before).scores_pl)["macro_f1"]
    assert (change["delta"], change["verdict"]) == (pytest.approx(truth - 1), "worse")
    with pytest.raises(oe.Error, match="macro_f1"):
        now.require(min_pass_pct=80, min_scores={"macro_f1": 0.7})


def test_an_interval_that_ends_at_0_says_0(embedded_ws):
    @oe.evaluator
    def quality(output):
        return output

    low, high = (
        embedded_ws.record("e", CASES[:3], {case.id: score for case in CASES[:3]}, [quality])
        for score in (0.0, 1.0)
    )
    assert "interval 0 to +1.00" in high.compare(low).conclusion
    assert "interval −1.00 to 0)" in low.compare(high).conclusion
