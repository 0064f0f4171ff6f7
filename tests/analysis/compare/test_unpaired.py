import json

import numpy as np
import pytest
from scipy.stats import binom, fisher_exact

import orceval_nb as oe
from orceval_nb.analysis.stats.inference import difference_interval, two_sided_p
from orceval_nb.analysis.stats.unpaired_test import Moments, TwoSamples
from orceval_nb.cli import main
from orceval_nb.core.trace import Trace, Usage
from tests.analysis.outcomes import recorded


def counts(passed, rows, old_passed, old_rows):
    sides = ((passed / rows, rows), (old_passed / old_rows, old_rows))
    return TwoSamples(*(Moments(size, rate, rate * (1 - rate)) for rate, size in sides))


def day(ws, name, outputs, check=None, **fields):
    traces = [Trace(n, each, workflow_id=f"{name}-{n}", **fields) for n, each in enumerate(outputs)]
    return ws.score("live", map(oe.Execution, traces), check or oe.Contains("p"))


@pytest.mark.parametrize(
    "table", [(9, 10, 3, 10), (5, 5, 0, 4), (180, 200, 165, 200), (0, 3, 0, 7), (3, 4, 900, 2000)]
)
def test_on_passes_it_is_fishers_exact_test(table):
    passed, rows, old_passed, old_rows = table
    expected = fisher_exact([[passed, rows - passed], [old_passed, old_rows - old_passed]], "greater").pvalue
    assert counts(*table).p_above(0) == pytest.approx(expected, rel=1e-3)


def test_a_fall_from_90_to_70_is_found_and_equal_days_differ_at_most_5_times_in_100():
    def chance_of_a_verdict(rate, old_rate):
        likely = [[k for k in range(201) if binom.pmf(k, 200, each) > 1e-3] for each in (rate, old_rate)]
        chances = np.outer(binom.pmf(likely[0], 200, rate), binom.pmf(likely[1], 200, old_rate))
        tests = [[counts(k, 200, old, 200) for old in likely[1]] for k in likely[0]]
        found = (chances * [[two_sided_p(each, each) <= 0.05 for each in line] for line in tests]).sum()
        return found, found + 1 - chances.sum()

    assert chance_of_a_verdict(0.7, 0.9)[0] > 0.98
    assert chance_of_a_verdict(0.9, 0.9)[1] < 0.05


def test_equal_skewed_scores_differ_at_most_5_times_in_100():
    draws = np.random.default_rng(1)
    tests = [TwoSamples.between(draws.beta(6, 0.3, 15), draws.beta(6, 0.3, 300)) for _ in range(200)]
    assert sum(two_sided_p(each, each) <= 0.05 for each in tests) <= 10


def test_two_days_are_compared_unpaired_and_say_so(ws, tmp_path):
    monday = day(ws, "mon", "p" * 180 + "f" * 20, latency_ms=100, usage=Usage(cost_usd=0.01))
    tuesday = day(ws, "tue", "p" * 140 + "f" * 60, latency_ms=150, usage=Usage(cost_usd=0.01))
    diff = tuesday.compare()
    assert (diff.verdict, diff.paired, diff.delta_pct, diff.no_worse(3)) == ("worse", False, -20, "no")
    assert diff.interval == difference_interval(*[counts(140, 200, 180, 200)] * 2)
    assert diff.interval == pytest.approx((-28.0, -11.9), abs=0.3)
    assert "200 cases against 200 others, unpaired" in str(diff)
    assert diff.usage_pl.row(0) == ("latency_ms", 100, 150, 50, 400, 0)
    assert "Worse, beyond noise: unpaired" in diff.report(tmp_path / "a.md").read_text()
    assert json.loads(diff.report(tmp_path / "a.json").read_text())["paired"] is False
    assert 'failures="1"' in diff.report(tmp_path / "a.xml").read_text()
    assert "is worse than live v1" in tuesday.report(tmp_path / "b.md").read_text()
    with pytest.raises(oe.Error, match="failed"):
        tuesday.require(0, baseline=monday)
    assert monday.require(0, baseline=tuesday, no_worse_pct=3) == monday
    assert tuesday.regrade().compare(tuesday).paired

    trend = tuesday.trend_pl.filter(measure="pass_pct")
    assert trend["version", "mean", "low", "high"].rows() == [
        (1, 90, *monday.summary.interval),
        (3, 70, *tuesday.summary.interval),
    ]
    lines = tuesday.trend_chart().data
    assert [line.y for line in lines] == [(90, 70), pytest.approx((0.01, 0.01)), (100, 150)]
    assert lines[0].error_y.array[0] == pytest.approx(monday.summary.interval[1] - 90)


def test_a_deciding_score_that_falls_is_found_while_every_row_passes(ws):
    @oe.evaluator(threshold=0.1)
    def quality(output):
        return output

    draws = np.random.default_rng(0)
    first, same, lower = (
        day(ws, f"d{n}", draws.uniform(low, low + 0.3, 150).tolist(), quality)
        for n, low in enumerate((0.6, 0.6, 0.5))
    )
    diff = lower.compare(first)
    [score] = diff.scores_pl.rows(named=True)
    assert (diff.verdict, diff.pass_rate_verdict, score["verdict"]) == ("worse", "inconclusive", "worse")
    assert score["low"] < -0.1 < score["high"] < 0
    assert not diff.no_worse(3)
    assert "the score 'quality' fell from 0.7" in diff.conclusion
    assert same.compare(first).verdict == "inconclusive"
    assert "The score 'quality' went from 0.7" in same.compare(first).conclusion
    means = lower.trend_pl.filter("is_score")
    assert means["mean"].to_list() == pytest.approx([0.75, 0.75, 0.65], abs=0.02)
    assert ((means["low"] < means["mean"]) & (means["mean"] < means["high"])).all()


def test_unknown_rows_and_other_checks_give_no_verdict(ws):
    def run(prefix, letters):
        return recorded(ws, {f"{prefix}{n}": letter for n, letter in enumerate(letters)})

    good = run("a", "p" * 20)
    assert run("b", "f" * 20).compare(good).verdict == "worse"
    unknown = run("c", "p" * 8 + "e" * 12).compare(good)
    assert (unknown.verdict, unknown.unknown_rows, bool(unknown.no_worse(20))) == ("inconclusive", 12, False)
    with pytest.raises(oe.Error, match="tested no case alike"):
        run("d", "p" * 20).require(baseline=good, no_worse_pct=50)
    stricter = day(ws, "tue", "p" * 20, oe.Contains("x")).compare(day(ws, "mon", "p" * 20))
    assert (stricter.verdict, stricter.paired) == ("inconclusive", True)


def test_a_window_with_edited_expectations_is_no_other_sample(ws):
    run = day(ws, "mon", "pp")
    edited = [case.changed(expected="p") for case in run.stored.cases()]
    assert run.regrade(dataset=edited).compare(run).paired


def test_another_test_set_never_shows_that_a_run_is_no_worse(ws):
    hard, easy, other = (recorded(ws, {f"{prefix}{n}": "p" for n in range(200)}) for prefix in "abc")
    diff = easy.compare(hard)
    assert (diff.paired, diff.no_worse(5), diff.cases_needed(5)) == (False, "inconclusive", None)
    assert "run both on the same cases" in str(diff)
    assert main(["compare", other.name, "--no-worse-pct", "5", "--workspace", str(ws.path)]) == 2
    assert day(ws, "tue", "p" * 200).compare(day(ws, "mon", "p" * 200)).no_worse(5) == "yes"
