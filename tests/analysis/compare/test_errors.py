"""Which errored rows are failures and which are unknown, and what a comparison makes of each."""

import re

import pytest
from msgspec import structs

import orceval_nb as oe
from orceval_nb.analysis.browsing import Browser
from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.core.trace import Trace, Usage
from orceval_nb.gates.gate import regression_finding
from orceval_nb.store import Store
from tests.analysis.outcomes import recorded


def with_traces(ws, run, trace, **manifest):
    """A copy of a run in which every row has this trace."""
    stored = run.stored
    copy, writer = Store(ws.path).create_run(structs.replace(stored.manifest, name="copy", **manifest))
    checks_hash = stored.scan().collect()["checks_hash"][0]
    for position, (case, row) in enumerate(zip(stored.cases(), stored.rows(), strict=True)):
        writer.add(position, case, structs.replace(row, trace=trace), checks_hash)
    writer.close("done", None)
    return copy


def crashes(text):
    raise KeyError("answer")


def test_a_candidate_that_crashes_is_worse(ws):
    cases = [oe.Case("a", "a", id=str(n)) for n in range(8)]
    baseline = ws.evaluate("e", lambda text: text, cases)
    diff = ws.evaluate("e", crashes, cases).compare(baseline)
    assert (diff.verdict, diff.p_value, diff.no_worse(3), diff.unknown_rows) == ("worse", 2 / 2**8, "no", 0)
    assert set(diff.regressed["certainty"]) == {"unconfirmed"}
    assert "retry" not in diff.conclusion
    judged = diff.runs[0].pairwise(baseline, "Which is clearer?", model="stand-in/large")
    assert (judged.losses, judged.errors, judged.verdict) == (8, 0, "worse")


@oe.tool
def refund(order):
    return order


def test_a_baseline_that_lacked_samples_is_not_beaten(ws):
    target = oe.Flow("f", oe.Call("pay", refund, {"order": "{{input}}"}))
    cases = [oe.Case("a", "a", id=str(n)) for n in range(6)]
    baseline = ws.evaluate("e", target, cases)
    assert "dry run" in baseline.rows["error"][0]
    diff = ws.record("e", cases, dict.fromkeys(map(str, range(6)), "a")).compare(baseline)
    assert (diff.verdict, diff.unknown_rows, diff.delta_pct) == ("inconclusive", 6, 100)


@pytest.mark.parametrize(
    ("trace", "manifest", "verdict"),
    [
        (Trace(status="failed", workflow_id="w"), {}, "worse"),
        (Trace(status="timed_out", workflow_id="w"), {}, "worse"),
        (Trace(status="timed_out", workflow_id="w", usage=Usage()), {}, "inconclusive"),
        (Trace(status="failed", workflow_id="w", outage="provider"), {}, "inconclusive"),
        (Trace(status="terminated", workflow_id="w"), {}, "inconclusive"),
        (Trace(status="completed", workflow_id="w"), {}, "inconclusive"),
        (Trace(status="failed"), {}, "inconclusive"),
        (Trace(status="failed", workflow_id="w"), {"follows_reads": False}, "inconclusive"),
    ],
    ids=[
        "raised",
        "timed out",
        "slow model",
        "outage",
        "terminated",
        "not graded",
        "not executed",
        "first release",
    ],
)
def test_only_the_targets_own_errors_are_known_failures(embedded_ws, trace, manifest, verdict):
    baseline = recorded(embedded_ws, "p" * 8)
    errored = with_traces(embedded_ws, recorded(embedded_ws, "e" * 8), trace, **manifest)
    assert Comparison(errored, baseline.stored).verdict == verdict


def test_an_error_that_keeps_it_from_being_no_worse_is_named_as_the_obstacle(embedded_ws):
    baseline, candidate = (recorded(embedded_ws, "e" + "p" * 119) for _ in range(2))
    diff = candidate.compare(baseline)
    assert diff.no_worse(3) == "inconclusive"
    assert diff.cases_needed(3) > 0
    assert diff.conclusion.endswith(diff.advice(3))
    assert diff.advice(3).startswith("2 errored or unfinished rows could change the conclusion")
    assert (diff.no_worse(10), diff.cases_needed(10), diff.advice(10)) == ("yes", 0, "")


@pytest.mark.parametrize(("concurrency", "change_pct"), [(2, None), (16, -80), (64, -80)])
def test_latency_under_another_load_is_not_put_down_to_the_target(embedded_ws, concurrency, change_pct):
    run = recorded(embedded_ws, "p" * 8)
    baseline, candidate = (
        with_traces(embedded_ws, run, Trace(latency_ms=latency), target={"kind": "flow"}, concurrency=rows)
        for latency, rows in ((500, 16), (100, concurrency))
    )
    diff = Comparison(candidate, baseline)
    assert diff.usage_pl.row(0)[:4] == ("latency_ms", 500, 100, change_pct)
    assert ("from 16 to 2" in diff.latency_caveat) == (change_pct is None)


def test_a_case_that_moved_only_by_an_outage_is_counted_as_unknown_and_still_fails_a_gate(embedded_ws):
    baseline = recorded(embedded_ws, "pppfe")
    diff = recorded(embedded_ws, "feepp").compare(baseline)
    assert [diff.counts[change] for change in ("regressed", "improved", "unknown")] == [1, 1, 3]
    assert (diff.compared, list(diff.regressed["certainty"])) == (5, ["unconfirmed", "error", "error"])
    assert "1 regressed, 1 improved and 3 unknown through errors" in diff.conclusion
    text = diff.report(embedded_ws.path / "r.md").read_text(encoding="utf-8")
    assert "1 regressed, 1 improved, 3 unknown through errors" in text
    assert re.findall(r"(?i)unknown \| \W*(c\d).*due to errors", text) == ["c1", "c2", "c4"]
    assert Browser(diff.candidate, diff).counts["unknown"] == 3

    down = with_traces(embedded_ws, recorded(embedded_ws, "eeeee"), Trace(status="failed", outage="provider"))
    outage = Comparison(down, baseline.stored)
    assert (outage.counts["regressed"], outage.counts["unknown"]) == (0, 3)
    assert not regression_finding(oe.Gate("e"), outage).passed


def test_a_check_that_errored_has_not_regressed(embedded_ws):
    def judged(output):
        return {"yes": True, "no": False}[output]

    cases = [oe.Case(n, id=str(n)) for n in range(3)]
    before, after = (
        embedded_ws.record("e", cases, dict(zip("012", outputs, strict=True)), [judged])
        for outputs in (["yes", "yes", "?"], ["no", "?", "yes"])
    )
    assert after.compare(before).metrics_pl.select("regressed", "improved").rows() == [(1, 0)]
