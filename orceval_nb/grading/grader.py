"""From what an execution did to a row's grade. Executed, recorded and regraded rows all come this way."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import structs

from orceval_nb.capture.patching import Recording
from orceval_nb.cases.case import Case
from orceval_nb.core.chat import is_script
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.reasoning import graded_part
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.trace import ModelCall, Trace, Usage
from orceval_nb.core.values import ABSENT, Json, fingerprint
from orceval_nb.core.verdict import Grade, RowStatus, Verdict
from orceval_nb.evaluators import KINDS, Calls, Equals, Evaluator, Retrieval, as_evaluator
from orceval_nb.evaluators.checking import Check
from orceval_nb.evaluators.context import WAY_OUT
from orceval_nb.evaluators.naming import unique_names
from orceval_nb.evaluators.python import Python
from orceval_nb.evaluators.remote import Remote
from orceval_nb.evaluators.subject import Subject
from orceval_nb.llm import Prices, recorder
from orceval_nb.paths.expressions import check_output, no_such_step, select_output

_EQUALS, _CALLS = Equals(), Calls()


@dataclass(eq=False)
class _CaseChecks:
    evaluators: list[Evaluator]
    checks: list[tuple[Check, str]]
    are_plain: bool

    @functools.cached_property
    def reads_metadata(self) -> bool:
        return any(
            {"metadata", "case"} & part.wants().keys() for each in self.evaluators for part in each.parts()
        )


class Grader:
    """Grades rows by an evaluation's evaluators and output expression, and each case's own metrics.

    `simulation` is the simulated user, who is part of the test of each case that has no script.
    """

    def __init__(
        self, evaluators: Sequence[Evaluator], output: str | None, prices: Prices, simulation: Json = None
    ) -> None:
        self._simulation = simulation
        self._evaluators = [as_evaluator(each) for each in evaluators]
        self._output = output
        self._prices = prices
        self._plans: dict[object, _CaseChecks] = {}
        self._hashes: dict[object, str] = {}

    def check(self, cases: Sequence[Case], step_names: Collection[str] | None) -> None:
        """Refuse what could never be graded. It may block. `step_names` is None where they are not known."""
        if self._output is not None:
            check_output(self._output, step_names)
        owners = dict.fromkeys(self._evaluators, "")
        for case in cases:
            for metric in case.metrics:
                owners.setdefault(metric, f" of case {case.id!r}")
        for evaluator, owner in owners.items():
            refuse_lost(evaluator.spec(), f"A stored evaluator{owner}")
            evaluator.preflight()
            for part in evaluator.parts():
                for step in part.named_steps():
                    if step_names is not None and step not in step_names:
                        place = f"{part.describe()}{owner} cannot be checked: the target"
                        raise no_such_step(place, step, step_names)
        graded = [case for case in cases if not case.metrics_only]
        for evaluator in self._evaluators if graded else ():
            _check_expectations(evaluator, graded)
        for case in cases:
            for metric in case.metrics:
                _check_usable(metric, [case])

    def models(self, cases: Sequence[Case]) -> set[str]:
        """The judge and embedding models that grading these cases calls."""
        return {model for each in self._used(cases) for model in each.models()}

    def remotes(self, cases: Sequence[Case]) -> list[Remote]:
        """The evaluators, at any depth, that can call a model to grade these cases."""
        return [part for each in self._used(cases) for part in each.parts() if isinstance(part, Remote)]

    def refuse_without_messages(self, cases: Sequence[Case]) -> None:
        """Refuse a check that needs the messages of model calls, in a workspace that does not keep them."""
        if needy := next((part for part in self.remotes(cases) if part.reads_messages()), None):
            raise Error(
                f"{needy.describe()} finds its context in what the model was sent, which this workspace "
                f"does not record, as it has keep_messages=False. {WAY_OUT}"
            )

    def described(self, cases: Sequence[Case]) -> list[str]:
        """What is checked, in words, with the checks that nobody had to ask for."""
        used = self._used(cases)
        lines, most = [], len(self._evaluators) + 10
        for each, count in itertools.islice(used.items(), most):
            note = ", by default" if each is _EQUALS or each is _CALLS else ""
            note += f", on {count:,} of {len(cases):,} cases" if count < len(cases) else ""
            lines.append(each.describe() + note)
        if len(used) > most:
            lines.append(f"{len(used) - most:,} more metrics of single cases")
        return lines

    def checks_hash(self, case: Case) -> str:
        """A fingerprint of all that grades the case, apart from its expectations."""
        key = (case.metrics, case.metrics_only) if case.metrics else None
        if key not in self._hashes:
            evaluators = [*(() if case.metrics_only else self._evaluators), *case.metrics]
            prints = sorted(each.fingerprint for each in evaluators)
            self._hashes[key] = fingerprint([prints, case.metrics_only, self._output])
        if self._simulation and not is_script(case.input):
            return fingerprint([self._hashes[key], self._simulation])
        return self._hashes[key]

    def metadata_hash(self, case: Case) -> str | None:
        """A fingerprint of the case's metadata if a check can read it, which makes it part of the test."""
        return fingerprint(case.metadata) if self._plan(case).reads_metadata else None

    def is_plain(self, case: Case) -> bool:
        """Whether grading the case calls no model and no user's code, and so can neither spend nor crash."""
        return self._plan(case).are_plain

    async def grade(self, case: Case, trace: Trace) -> Grade:
        """The row's grade. Checks run one at a time, and it raises only Halt."""
        grade = await self._checked(case, trace)
        if trace.user_calls:  # A simulated user is part of the test, as a judge is.
            grade.model_calls = [*trace.user_calls, *grade.model_calls]
            grade.judge_usage = Usage.total([grade.judge_usage, *(call.usage for call in trace.user_calls)])
        return grade

    async def _checked(self, case: Case, trace: Trace) -> Grade:
        if trace.status != "completed":
            return _ungraded(trace.error or f"The execution ended as {trace.status}.")
        try:
            refuse_lost((trace, case.expected, case.expected_calls, case.metadata), "This row")
            output = trace.output if self._output is None else select_output(self._output, trace)
            answer, reasoning = graded_part(output, case.expected)
        except Error as unresolved:
            return _ungraded(str(unresolved))
        subject = Subject(output, case.expected, case.expected_calls, case.input, trace, self._prices, case)
        verdicts: list[Verdict] = []
        calls: list[ModelCall] = []
        plan = self._plan(case)
        for check, name in plan.checks:
            if plan.are_plain:
                verdicts.append(await check.run(subject, name))
                continue
            with Recording(checking := recorder(self._prices)):
                verdicts.append(verdict := await check.run(subject, name))
            if (seen := checking.close()).model_calls:
                calls += [structs.replace(call, evaluator=name) for call in seen.model_calls]
                verdict.usage = _fuller(seen.usage, verdict.usage)
        grade = _grade(answer, verdicts)
        grade.reasoning, grade.model_calls = reasoning, calls or ()
        return grade

    def _used(self, cases: Sequence[Case]) -> Counter[Evaluator]:
        used: Counter[Evaluator] = Counter()
        for plan, count in Counter(map(self._plan, cases)).items():
            used.update(dict.fromkeys(plan.evaluators, count))
        # Those of the whole evaluation come before the metrics of single cases.
        return Counter(dict(used.most_common()))

    def _plan(self, case: Case) -> _CaseChecks:
        key = (case.expected is ABSENT, case.expected_calls is None, case.metrics, case.metrics_only)
        if (plan := self._plans.get(key)) is None:
            evaluators = self._evaluators_of(case)
            checks = list(zip([each.prepared for each in evaluators], unique_names(evaluators), strict=True))
            plan = self._plans[key] = _CaseChecks(evaluators, checks, all(map(_is_plain, evaluators)))
        return plan

    def _evaluators_of(self, case: Case) -> list[Evaluator]:
        if case.metrics_only:
            return list(case.metrics)
        given = [*self._evaluators, *case.metrics]
        is_covered = any(map(_covers_output, self._evaluators)) or any(map(_expects_ids, given))
        if case.expected is not ABSENT and not is_covered:
            given.insert(0, _EQUALS)
        if case.expected_calls is not None and not any(map(_covers_calls, given)):
            given.append(_CALLS)
        return given


def _fuller(seen: Usage | None, reported: Usage | None) -> Usage | None:
    """What a check used. Its own report is of the same calls, and counts only where it shows more."""
    if seen and reported and seen.cost_usd is not None and (reported.cost_usd or 0) > seen.cost_usd:
        return reported
    return seen or reported


def _is_plain(evaluator: Evaluator) -> bool:
    kinds = {type(part) for part in evaluator.parts()}
    return kinds <= {*KINDS.values()} - {Python} and not evaluator.models()


def _covers_output(evaluator: Evaluator) -> bool:
    # A check of a step says nothing of the output, unless it shows that `expected` was meant for that step.
    check = evaluator.prepared
    if not check.decides:
        return check.reads_expected and not check.looks_at_output
    return check.looks_at_output or check.reads_expected


def _expects_ids(evaluator: Evaluator) -> bool:
    return any(isinstance(part, Retrieval) and part.prepared.reads_expected for part in evaluator.parts())


def _covers_calls(evaluator: Evaluator) -> bool:
    parts = evaluator.parts() if evaluator.decides else ()
    return any(isinstance(part, Calls) or "expected_calls" in part.wants() for part in parts)


def _check_expectations(evaluator: Evaluator, cases: list[Case]) -> None:
    for part in evaluator.parts():
        if part.prepared.needs_calls and all(case.expected_calls is None for case in cases):
            raise _lacking(part, "expected_calls", cases)
        is_needed = part.prepared.needs_expected and evaluator.prepared.reads_expected
        if is_needed and all(case.expected is ABSENT for case in cases):
            raise _lacking(part, "expected", cases)
    _check_usable(evaluator, cases)


def _check_usable(evaluator: Evaluator, cases: list[Case]) -> None:
    check = evaluator.prepared
    for case in cases if check.reads_expected else ():
        try:
            check.check_expected(case.expected)
        except Error as unusable:
            raise Error(f"Case {case.id!r}: {unusable}") from None
    evaluator.check_cases(cases)


def _lacking(evaluator: Evaluator, field: str, cases: list[Case]) -> Error:
    columns = dict.fromkeys(column for case in cases[:100] for column in case.metadata)
    hint = f" The dataset's other columns are {listed(columns)}." if columns else ""
    return Error(
        f"{evaluator.describe()} needs {field!r}, which no case has.{hint} "
        f"Add it to the cases, or give the evaluator a value of its own."
    )


def _ungraded(error: str) -> Grade:
    return Grade("error", ABSENT, [], error, error)


def _grade(output: Json, verdicts: list[Verdict]) -> Grade:
    scores, usages, others = [], [], []
    for verdict in verdicts:
        if verdict.score is not None and verdict.status != "measured":
            scores.append(verdict.score)
        elif verdict.scores and verdict.status != "measured":
            scores.append(sum(verdict.scores.values()) / len(verdict.scores))
        if verdict.usage is not None:
            usages.append(verdict.usage)
        if verdict.status != "pass":
            others.append(verdict)
    status, reason = _outcome(others, len(verdicts)) if others or not verdicts else ("pass", None)
    return Grade(
        status,
        output,
        verdicts,
        reason,
        reason if status == "error" else None,
        sum(scores) / len(scores) if scores else None,
        Usage.total(usages) if usages else None,
    )


def _outcome(others: list[Verdict], total: int) -> tuple[RowStatus, str | None]:
    """The status of a row whose verdicts are passes, but for `others`, and why."""
    status: RowStatus
    for status in ("error", "fail"):
        if deciding := [verdict for verdict in others if verdict.status == status]:
            return status, _reasons(deciding, total)
    if len(others) < total and all(verdict.lacks != "expected" for verdict in others):
        return "pass", None
    if not total:
        return "unchecked", "the case has no expectation, and no evaluator was given"
    skipped = [verdict for verdict in others if verdict.status != "measured"]
    return "unchecked", _reasons(skipped, total) or "its evaluators only measure, with decides=False"


def _reasons(verdicts: list[Verdict], total: int) -> str:
    return "; ".join(f"{each.name}: {each.reason}" if total > 1 else each.reason for each in verdicts)
