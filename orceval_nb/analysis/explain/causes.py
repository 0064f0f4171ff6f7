"""The rules that name the likely cause of a case's result, from stored evidence alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, NamedTuple

from orceval_nb.analysis.compare.requests import OutsideChange, is_one_version
from orceval_nb.analysis.explain.history import Record
from orceval_nb.analysis.explain.moved_fields import likely_expression, likely_fields
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.trace import DRY_RUN, Trace
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.core.verdict import Verdict
from orceval_nb.core.wording import counted
from orceval_nb.evaluators import Calls, MaxCost, MaxLatency, MaxTokens, Retrieval, differences, same
from orceval_nb.paths.expressions import references, select_output
from orceval_nb.paths.jsonpath import parse_path

if TYPE_CHECKING:
    from orceval_nb.cases.case import Case
    from orceval_nb.store import Row

_ACCEPT: Final = "If the output is right, accept it as the new expectation."
_RAN_ELSEWHERE: Final = "It ran elsewhere, so it cannot be retried here. Run its input as a test case."
_NOT_OF_ANSWERS: Final = {each.kind for each in (Retrieval, Calls, MaxCost, MaxLatency, MaxTokens)}


@dataclass(frozen=True)
class Evidence:
    """All that is stored about one case."""

    case: "Case"
    row: "Row"
    now: Record
    past: list[Record]
    """Newest first."""
    outside: OutsideChange | None = None
    """How its first model request differs from that of `last_same_pass`, if both are of one version."""

    @property
    def failing(self) -> list[Verdict]:
        """The verdicts that failed or errored."""
        return [verdict for verdict in self.row.grade.verdicts if verdict.status in ("fail", "error")]

    @property
    def last_pass(self) -> Record | None:
        """The latest earlier run in which the case passed."""
        return next((record for record in self.past if record.passed), None)


def last_same_pass(now: Record, past: list[Record]) -> Record | None:
    """The latest earlier run in which the case passed this very test more often than it does now."""
    passes = [record for record in past if record.passed and record.is_same_test(now)]
    better = (record for record in passes if record.passed * now.repeats > now.passed * record.repeats)
    return next(better, None)


class Diagnosis(NamedTuple):
    """A cause. Failures with the same cause and `detail` belong together."""

    cause: str
    detail: str
    text: str
    suggestion: str


def diagnose(evidence: Evidence) -> Diagnosis:
    """The first rule that applies: what the row itself proves comes before what its history suggests."""
    return next(filter(None, (rule(evidence) for rule in _RULES)), None) or _never_passed(evidence)


def _passed(evidence: Evidence) -> Diagnosis | None:
    if evidence.now.passed < evidence.now.repeats:
        return None
    return Diagnosis("passed", "", "The case passed.", "")


def _inconsistent(evidence: Evidence) -> Diagnosis | None:
    now = evidence.now
    if not (now.passed and now.failed):
        return None
    return Diagnosis(
        "flaky",
        "inconsistent repeats",
        f"It passed {now.passed} of {now.repeats} repeats of the same input.",
        "Compare a passing repeat with a failing one, then tighten the prompt or loosen the check.",
    )


def _execution_error(evidence: Evidence) -> Diagnosis | None:
    trace = evidence.row.trace
    if trace.status == "completed":
        return None
    steps = [step.name for step in trace.steps if step.status in ("failed", "timed_out")]
    place = f" in step {steps[-1]!r}" if steps else ""
    return Diagnosis(
        "execution_error",
        f"{trace.status}{place}",
        f"The execution ended as {trace.status}{place}: {trace.error}",
        _after_error(trace) if evidence.now.run.manifest.target else _RAN_ELSEWHERE,
    )


def _after_error(trace: Trace) -> str:
    if trace.may_have_written:
        return "See what it wrote before you run it again with retry_errors(outcome_unknown=True)."
    if trace.outage == DRY_RUN:
        return "Mark the tool as readonly if it only reads. Otherwise give it a recorded or sample answer."
    if trace.outage == "override":
        return "Change the override, or run without it."
    if trace.outage:
        return "This says nothing of the target. Once the cause is gone, use retry_errors()."
    return "Fix the error, or if it was a passing one use retry_errors()."


def _unresolved_output(evidence: Evidence) -> Diagnosis | None:
    trace = evidence.row.trace
    if evidence.row.grade.actual_output is not ABSENT:
        return None
    for reference in references(evidence.now.run.manifest.output):
        try:
            select_output(reference.text, trace)
        except Error as fault:
            step = reference.step
            if step and not any(each.status == "completed" for each in trace.passes_of(step)):
                return _step_skipped(evidence, step, f"The output {reference.text}")
            known = evidence.last_pass.outputs[0] if evidence.last_pass else evidence.case.expected
            moved = likely_expression(trace, step, ".".join(reference.keys), known)
            advice = (
                f"It seems to have moved: use output={moved!r}." if moved else "Change output= or the flow."
            )
            return Diagnosis("dead_path", reference.text, str(fault), advice)
    return None


def _step_skipped(evidence: Evidence, step: str, user: str) -> Diagnosis:
    trace = evidence.row.trace
    ran = dict.fromkeys(each.name for each in trace.steps if each.status == "completed")
    disabled = any(each.status == "disabled" for each in trace.passes_of(step))
    return Diagnosis(
        "step_skipped",
        f"step {step!r}",
        f"{user} needs step {step!r}, which {'is disabled' if disabled else 'did not run'}. "
        f"The steps that ran are {listed(ran)}.",
        "Enable the step, or drop what needs it."
        if disabled
        else "See whether the case took the right branch. If it did, point at a step on that branch.",
    )


def _evaluator_error(evidence: Evidence) -> Diagnosis | None:
    grade = evidence.row.grade
    if grade.status != "error":
        return None
    return Diagnosis(
        "evaluator_error",
        ", ".join(verdict.name for verdict in grade.verdicts if verdict.status == "error"),
        f"The execution completed, but it could not be graded: {grade.error}",
        "Fix the evaluator and use regrade(), or if the error was a passing one use retry_errors().",
    )


def _unchecked(evidence: Evidence) -> Diagnosis | None:
    grade = evidence.row.grade
    if grade.status != "unchecked":
        return None
    text = f"It neither passed nor failed: {grade.reason}"
    return Diagnosis("unchecked", "", text, f"Give the case an expectation or a metric. {_ACCEPT}")


def _missing_value(evidence: Evidence) -> Diagnosis | None:
    for verdict in evidence.failing:
        if verdict.missing == "step" and verdict.step:
            return _step_skipped(evidence, verdict.step, f"The check {verdict.name!r}")
    for verdict in evidence.failing:
        if verdict.missing == "path" and verdict.path:
            return _dead_path(evidence, verdict, verdict.path)
    return None


def _dead_path(evidence: Evidence, verdict: Verdict, path: str) -> Diagnosis:
    def place(step: str | None, path: str) -> str:
        return f"{path} of step {step!r}" if step else path

    known: Json = verdict.expected
    if isinstance(known, dict | list) and len(inner := parse_path(path).find(known)) == 1:
        known = inner[0]
    fields = likely_fields(evidence.row.trace, verdict.step, path, known)
    advice = "Nothing like it is there: restore the field, or drop the check."
    if fields:
        advice = f"It seems to have moved to {place(fields[0].step, fields[0].path)}: point the check there."
    detail = place(verdict.step, path)
    return Diagnosis("dead_path", detail, f"The check {verdict.name!r} finds nothing at {detail}.", advice)


def _edited_test(evidence: Evidence) -> Diagnosis | None:
    last, now = evidence.last_pass, evidence.now
    if last is None or last.is_same_test(now) or not same(evidence.row.grade.actual_output, last.outputs[0]):
        return None
    passed = f"The output is the one that passed in {last.run.label}, but"
    if last.expected_hash != now.expected_hash:
        text = f"{passed} the expectation was edited since."
        return Diagnosis("stale_expectation", "edited expectation", text, f"Review that edit. {_ACCEPT}")
    if last.checks_hash == now.checks_hash:
        text = f"{passed} the metadata that a check reads was edited since."
        return Diagnosis("stale_expectation", "edited metadata", text, "Review that edit.")
    advice = "If the new check is right, the flow was wrong all along; otherwise fix the check."
    return Diagnosis("changed_check", _names(evidence), f"{passed} the checks have changed since.", advice)


def _outgrown_expectation(evidence: Evidence) -> Diagnosis | None:
    if not _only_expected_fails(evidence):
        return None
    gaps = differences(evidence.row.grade.actual_output, evidence.case.expected)
    # A new item in a list is a different answer; a new key is a different shape.
    if not gaps or any(gap.kind != "extra" or gap.path.endswith("]") for gap in gaps):
        return None
    paths = [gap.path for gap in gaps]
    text = f"The output has all that is expected, and also {listed(paths)}."
    advice = f"{_ACCEPT} To ignore new fields, use oe.Json(subset=True)."
    return Diagnosis("stale_expectation", f"new fields {listed(paths)}", text, advice)


def _outside_change(evidence: Evidence) -> Diagnosis | None:
    last = last_same_pass(evidence.now, evidence.past)
    if last is None or evidence.outside is None or not evidence.now.failed:
        return None
    return Diagnosis(
        "outside_change",
        f"since {last.run.label}",
        f"It passed in {last.run.label}, and something outside the code has changed: {evidence.outside}.",
        "Look for a file, a variable or a service that the request is made from. "
        "oe.track(fn, files=...) makes a file part of the version.",
    )


def _retrieval_miss(evidence: Evidence) -> Diagnosis | None:
    for verdict in _of_retrieval(evidence):
        details = verdict.details
        is_short = not (details["met"] and details.get("found", 1))
        if not is_short or not (verdict.status == "fail" or _failed_answers(evidence)):
            continue
        if "missed" not in details:
            text = f"The context lacks what the question needs: {verdict.reason}"
        elif details["missed"]:
            found = f"{details['found']} of {counted(details['relevant'], 'relevant document')}"
            text = f"Retrieval found {found}, and missed {listed(details['missed'])}."
        else:
            continue
        advice = "Work on the retriever, its index or how many it returns, before the prompt."
        return Diagnosis("retrieval_miss", verdict.name, text + _since(evidence), advice)
    return None


def _wrong_answer(evidence: Evidence) -> Diagnosis | None:
    retrievals = _of_retrieval(evidence)
    wrong = _failed_answers(evidence)
    if not (retrievals and wrong):
        return None
    missed = [name for verdict in retrievals for name in verdict.details.get("missed", ())]
    found = (
        f"Retrieval met its check, though without {listed(missed)}"
        if missed
        else "The right documents were retrieved"
    )
    text = f"{found}, and the answer is wrong: {'; '.join(each.reason for each in wrong).rstrip('.')}."
    advice = (
        "Work on the prompt or the model. See first that the documents reached it, in the row's model calls."
    )
    return Diagnosis("wrong_answer", ", ".join(each.name for each in wrong), text + _since(evidence), advice)


def _failed_answers(evidence: Evidence) -> list[Verdict]:
    retrievals = _of_retrieval(evidence)
    # A check of an earlier step, such as the one that writes the query, says nothing of the answer.
    steps = evidence.row.trace.steps
    answering = [*steps[-1:], *[step for step in steps if step.usage][-1:]]
    return [
        each
        for each in evidence.failing
        if each.kind not in _NOT_OF_ANSWERS
        and each not in retrievals
        and (each.step is None or any(step.answers_to(each.step) for step in answering))
    ]


def _of_retrieval(evidence: Evidence) -> list[Verdict]:
    """The verdicts on what was retrieved. A negated one is about documents that must not be found."""
    return [
        each
        for each in evidence.row.grade.verdicts
        if each.kind in ("retrieval", "judge")
        and each.details
        and each.status in ("measured", "pass" if each.details["met"] else "fail")
    ]


def _since(evidence: Evidence) -> str:
    last = last_same_pass(evidence.now, evidence.past)
    return f" It passed the same test in {last.run.label}." if last else ""


def _regression(evidence: Evidence) -> Diagnosis | None:
    now, last = evidence.now, last_same_pass(evidence.now, evidence.past)
    if last is None:
        return None
    label, unchanged = last.run.label, is_one_version(last.run, now.run)
    is_steady = last.passed == last.repeats > 1 and now.repeats > 1
    if unchanged and not is_steady:
        text = f"It passed in {label}, and neither the flow nor the test has changed since."
        advice = "Repeat the case. If it fails every time, something that the flow depends on has changed."
        return Diagnosis("flaky", "nothing changed", text, advice)
    text = f"It passed the same test in {label}. Now: {evidence.row.grade.reason}"
    advice = f"Compare this run with {label} to see what changed. {_ACCEPT}"
    if unchanged:
        advice = "The flow has not changed, so look at what it depends on: a model, a service or a file."
    return Diagnosis("regression", f"since {label}", text, advice)


def _wrong_calls(evidence: Evidence) -> Diagnosis | None:
    for verdict in evidence.failing:
        if verdict.kind == "calls":
            advice = "Look at the missing and extra calls. If the calls made are right, expect those."
            return Diagnosis(
                "tool_call_mismatch", verdict.name, f"The calls differ: {verdict.reason}", advice
            )
    return None


def _doubtful_expectation(evidence: Evidence) -> Diagnosis | None:
    if not (evidence.case.metrics and _only_expected_fails(evidence)):
        return None
    text = "The case's own metrics all pass; only its expected output differs."
    advice = f"{_ACCEPT} To let the metrics decide, set metrics_only."
    return Diagnosis("stale_expectation", "only the metrics pass", text, advice)


def _only_expected_fails(evidence: Evidence) -> bool:
    expected, metrics = evidence.case.expected, {metric.display_name for metric in evidence.case.metrics}
    return expected is not ABSENT and all(
        verdict.kind in ("equals", "json")
        and verdict.step is verdict.path is None
        and verdict.name not in metrics
        and same(verdict.expected, expected)
        for verdict in evidence.failing
    )


def _never_passed(evidence: Evidence) -> Diagnosis:
    history = (
        "It has not passed this test in any earlier version" if evidence.past else "It has no earlier result"
    )
    text = f"{history}, and fails: {evidence.row.grade.reason}"
    advice = "Improve the flow. If you doubt the expectation, check it against its source."
    if held := {step.name: None for step in evidence.row.trace.steps if step.answered_by}:
        advice += (
            f" A recording or a sample answered for {listed(held)}, so no change there was tested."
            " Mark an activity that calls a model as readonly."
        )
    return Diagnosis("never_passed", _names(evidence), text, advice)


def _names(evidence: Evidence) -> str:
    return ", ".join(verdict.name for verdict in evidence.failing)


_RULES: Final[tuple[Callable[[Evidence], Diagnosis | None], ...]] = (
    _passed,
    _outside_change,
    _inconsistent,
    _execution_error,
    _unresolved_output,
    _evaluator_error,
    _unchecked,
    _missing_value,
    _edited_test,
    _outgrown_expectation,
    _retrieval_miss,
    _wrong_answer,
    _regression,
    _wrong_calls,
    _doubtful_expectation,
)
