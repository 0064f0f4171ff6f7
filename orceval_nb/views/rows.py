"""One row in detail: expected against actual, verdicts, tool calls, steps and the error."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from markupsafe import Markup
from msgspec import structs

from orceval_nb.analysis.tool_calls import paired_calls
from orceval_nb.cases.case import Case
from orceval_nb.core import wording
from orceval_nb.core.chat import is_script
from orceval_nb.core.errors import NotFound, listed
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, clip, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators import differences, same
from orceval_nb.store import Row, StoredRun
from orceval_nb.views.blocks import Banner, Header, Line, Pill, Table
from orceval_nb.views.conversations import apart, conversation
from orceval_nb.views.diffs import pane, side_by_side
from orceval_nb.views.markup import brief, stack
from orceval_nb.views.traces import MOST_CALLS, answer_of, call_table, check_calls, timeline

if TYPE_CHECKING:
    from orceval_nb.analysis.explain.explanation import Explanation


def row_detail(
    run: StoredRun, case_id: str, repeat: int = 1, explanation: "Explanation | None" = None
) -> Markup:
    """All that is known of one row, under its heading."""
    rows = {row.repeat: row for row in run.rows_of(case_id)}
    if repeat not in rows:
        raise NotFound(f"The case {case_id!r} has no repeat {repeat!r}. Its repeats are {listed(rows)}.")
    row, case = rows[repeat], run.case(case_id)
    return stack([row_header(run, row, case), row_evidence(run, row, case, explanation)])


def row_header(run: StoredRun, row: Row, case: Case) -> Header:
    """A row's case, result, tags and measures."""
    trace, repeats = row.trace, run.manifest.repeat
    measures = [wording.duration(trace.latency_ms)] if trace.latency_ms is not None else []
    if trace.usage:
        measures.append(f"{wording.or_unknown(wording.count, trace.total_tokens)} tokens")
        measures.append(f"cost {wording.or_unknown(wording.money, trace.cost_usd)}")
    critical = [Pill("warn", "critical")] if case.critical else []
    labels: list[str | Pill] = [Pill(row.grade.status), *critical, *case.tags]
    place = f"repeat {row.repeat} of {repeats}" if repeats > 1 else ""
    return Header(clip(row.case_id, 80), place, labels, wording.joined(*measures), trace.url)


def row_evidence(
    run: StoredRun,
    row: Row,
    case: Case,
    explanation: "Explanation | None" = None,
    most_steps: int = 60,
    *,
    with_model_calls: bool = True,
) -> Markup:
    """A row's detail without its heading."""
    grade = row.grade
    chat = conversation(row.trace, grade.verdicts)
    calls = row.trace.model_calls if with_model_calls else ()
    label = "The simulated user" if row.trace.user_calls else "Input"
    return stack(
        [
            Banner("error", "Error", clip(grade.error, 2000)) if grade.error else None,
            likely_cause(explanation) if explanation else None,
            None if chat and grade.error is None and is_script(case.input) else pane(label, case.input, 1500),
            pane("Events", list(case.events), 1500) if case.events else None,
            chat,
            None if chat and case.expected is ABSENT else expected_and_actual(row, case),
            _reasoning(row),
            _difference_table(row, case),
            verdict_table(apart(row.trace, grade.verdicts)),
            call_mismatches(run, row, case) or (None if chat else call_table(row.trace.tool_calls or ())),
            timeline(structs.replace(row.trace, model_calls=calls), most_steps),
            check_calls(grade.model_calls, most_steps) if with_model_calls else None,
        ]
    )


def likely_cause(explanation: "Explanation") -> Banner:
    """A banner with the likely cause that `explain` found."""
    text = "\n".join(filter(None, (explanation.text, explanation.suggestion)))
    return Banner("info", f"Likely cause: {explanation.cause.replace('_', ' ')}", clip(text, 2000))


def expected_and_actual(row: Row, case: Case) -> Markup:
    """Both values, with their differences marked if the row did not pass."""
    actual = row.grade.actual_output
    if case.expected is ABSENT:
        return pane("Output", actual)
    labels = ("Expected (for reference only)" if case.metrics_only else "Expected", "Actual")
    differs = row.grade.status != "pass" and not same(actual, case.expected)
    return side_by_side(case.expected, actual, labels, ("good", "bad") if differs else None)


def _reasoning(row: Row) -> Markup | None:
    steps = [f"{step.name}: {step.reasoning}" for step in row.trace.steps if step.reasoning]
    text = "\n\n".join(filter(None, [*steps, row.grade.reasoning]))
    return pane("Reasoning (not graded)", text, 3000) if text else None


def _difference_table(row: Row, case: Case) -> Table | None:
    actual = row.grade.actual_output
    if row.grade.status != "fail" or case.expected is ABSENT or not isinstance(actual, dict | list):
        return None
    found = differences(actual, case.expected)
    rows: list[Line] = [
        (Pill(each.kind), each.path, *(_quoted(side) for side in (each.expected, each.actual)))
        for each in found[:10]
    ]
    columns, styles = ("Difference", "Path", "Expected", "Actual"), ("nowrap", "data", "data", "data")
    return (
        Table("", columns, rows + [("", "and more", "", "")] * (len(found) > 10), "", styles)
        if rows
        else None
    )


def _quoted(value: object) -> str:
    return wording.DASH if value is ABSENT else shown(value)


def _scores(verdict: Verdict) -> str:
    named = (f"{brief(name, 40)} {wording.score(score)}" for name, score in (verdict.scores or {}).items())
    return ", ".join(named) or wording.score(verdict.score)


def verdict_table(verdicts: Sequence[Verdict]) -> Table | None:
    """Each check's result, score and reason."""
    rows = [(Pill(each.status), each.name, _scores(each), clip(each.reason or "", 1000)) for each in verdicts]
    columns = ("Result", "Check", "Score", "Reason")
    return (
        Table(
            "Checks",
            columns,
            rows,
            styles=("nowrap", "wrap", "wrap" if any(each.scores for each in verdicts) else "number"),
        )
        if rows
        else None
    )


def call_mismatches(run: StoredRun, row: Row, case: Case) -> Table | None:
    """The expected calls beside those that were made, paired as the row's `Calls` check pairs them."""
    paired = paired_calls(run, row, case)
    if paired is None:
        return None
    check, _, (matched, missing, extra) = paired
    lacking = Pill("optional", "not made, allowed") if check.match == "only" else Pill("missing")
    surplus = Pill("optional", "extra, allowed") if check.match in ("in_order", "includes") else Pill("extra")
    rows = [
        *((lacking, _call(call), wording.DASH, wording.DASH) for call in missing),
        *((surplus, wording.DASH, _call(call), _answer(call)) for call in extra),
        *((Pill("matched"), _call(wanted), _call(made), _answer(made)) for made, wanted in matched),
    ]
    rule = f"match: {check.match.replace('_', ' ')}, arguments: {check.arguments}"
    note = wording.joined(rule, wording.part_of(MOST_CALLS, len(rows)))
    columns, styles = ("Call", "Expected", "Made", "Answer"), ("nowrap", "data", "data", "data")
    return Table("Tool calls", columns, rows[:MOST_CALLS], note, styles) if rows else None


def _call(call: ToolCall) -> str:
    return f"{call['name']}({brief(call['arguments'], 300) if 'arguments' in call else ''})"


def _answer(call: ToolCall) -> str:
    source = {"recording": " (recorded)", "sample": " (sample)"}.get(call.get("answered_by", ""), "")
    return answer_of(call) + source
