"""A scheduled job on production."""

from datetime import UTC, datetime

import orceval_nb as oe
from orceval_nb.core.trace import Trace
from orceval_nb.temporal.production import Closed

SINCE = "2020-01-01"


def day(number, reply, inputs=range(12)):
    start = datetime(2020, 1, number, tzinfo=UTC)
    return [oe.Execution(Trace(n, reply, workflow_id=f"{number}-{n}", started_at=start)) for n in inputs]


def test_a_window_that_was_graded_another_way_is_no_pass_until_it_is_regraded(ws):
    first = ws.monitor("e", day(2, "thanks"), oe.Contains("thank"), since=SINCE)
    assert first
    second = ws.monitor("e", day(3, "no"), oe.Contains("thanks"), since=SINCE)
    assert (bool(second), second.ruling.outcome) == (False, "broken")
    assert "e v1 was graded another way" in repr(second)

    first.runs[0].regrade(oe.Contains("thanks"))
    again = ws.monitor("e", day(3, "no"), since=SINCE)
    assert (again.runs, again.ruling.outcome) == (second.runs, "failed")
    assert ws.monitor("e", day(4, "thanks"), since=SINCE)


def test_an_execution_that_holds_a_nan_is_one_error_and_the_rest_are_graded(ws):
    result = ws.monitor("e", day(2, "thanks", [1, float("nan"), 2]), oe.Contains("thanks"))
    [run] = result.runs
    assert (run.summary.passed, run.summary.errors, result.ruling.outcome) == (2, 1, "broken")
    assert "nan" in run.rows["error"].dropna().item()


def test_a_margin_must_be_shown_and_the_comparison_can_be_turned_off(ws):
    ws.monitor("e", day(2, "thanks"), oe.Contains("thank"))
    result = ws.monitor("e", day(3, "thanks"), no_worse_pct=1)
    assert result.ruling.outcome == "failed"
    assert "no worse within 1 points: inconclusive" in repr(result)
    assert ws.monitor("e", day(4, "no"), no_regression=False)


def test_a_query_goes_on_from_the_last_window_so_that_no_fall_is_diluted(ws, monkeypatch):
    traces = {}

    async def closed(query, since):
        return [each for each in traces if since is None or each.closed_at >= since]

    async def read(executions, *_):
        return {each: traces[each] for each in executions}

    monkeypatch.setattr(ws._context.engine, "closed", closed)
    monkeypatch.setattr(ws._context.engine, "traces", read)
    for number, reply, count, passes in [
        (2, "thanks", 30, True),
        (3, "thanks", 9, True),
        (4, "no", 4, False),
    ]:
        for trace in (each.trace for each in day(number, reply, range(count))):
            traces[Closed(trace.started_at, trace.workflow_id, trace.workflow_id)] = trace
        result = ws.monitor("e", "WorkflowType = 'Support'", oe.Contains("thank"))
        assert (bool(result), result.runs[0].summary.total) == (passes, count)
