"""All that evaluators share: steps, paths, missing expectations, negation and errors."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from orceval_nb.core.chat import turn_of
from orceval_nb.core.errors import Halt, describe
from orceval_nb.core.reasoning import graded_part, names_tag
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import ABSENT, Json, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.subject import (
    INGREDIENTS,
    Subject,
    Unfit,
    narrowed,
    output_of,
    passes_through,
    structured,
    values_at,
    with_sorted_keys,
)
from orceval_nb.llm import Unanswered
from orceval_nb.paths.json_text import json_in
from orceval_nb.paths.jsonpath import parse_path


class Check:
    """An evaluator made ready to run on many rows. `Evaluator.prepared` makes one of its own parts."""

    def __init__(
        self,
        *,
        kind: str,
        step: str | None,
        path: str | None,
        negate: bool,
        decides: bool,
        own_expected: Json,
        wants: Mapping[str, bool],
        grades_output: bool,
        sees_tags: bool,
        takes_list: bool,
        zero_scores: Sequence[str] | None,
        tallies: bool,
        compare: Callable[..., Verdict | Awaitable[Verdict]],
        check_expected: Callable[[Json], None],
    ) -> None:
        self.kind, self.negate, self.step, self.path_text = kind, negate, step, path
        self.decides = decides
        self.path = None if path is None else parse_path(path)
        self.compare, self._check_expected, self.own_expected = compare, check_expected, own_expected
        self.takes_list, self.zero_scores, self.tallies = takes_list, zero_scores, tallies
        self.takes_actual = "actual" in wants
        self.grades_answer = self.takes_actual and grades_output and not sees_tags
        self.looks_at_output = self.takes_actual and self.step is None and grades_output
        self.takes_expected = "expected" in wants
        self.reads_expected = self.takes_expected and self.own_expected is ABSENT
        self.needs_expected = self.reads_expected and wants["expected"]
        self.needs_calls = wants.get("expected_calls", False)
        self.extras = [name for name in wants if name in INGREDIENTS]
        self.whole = self.step is None and self.path is None

    async def run(self, subject: Subject, name: str) -> Verdict:
        """The verdict on one row. It suspends only if the evaluator does, and raises only Halt."""
        expected = subject.expected if self.reads_expected else self.own_expected
        try:
            if self.needs_calls and subject.expected_calls is None:
                verdict = Verdict("skipped", None, "the case has no expected calls", lacks="expected_calls")
            elif not self.whole:
                verdict = await self._on_parts(subject, expected)
            else:
                verdict = await self._on(subject.output, expected, subject)
        except Halt:
            raise
        except Exception as error:
            verdict = _of_exception(error)
            verdict.expected = expected
        if verdict.unfit and self.zero_scores is not None:
            # Left without a score, such a row would raise the mean.
            verdict.score, verdict.scores = 0.0, dict.fromkeys(self.zero_scores, 0.0) or None
            if self.tallies and verdict.details is None:  # With nothing to compare, every field is missing.
                wanted = self.expectations(expected)
                verdict.details = tally([await self._on(None, each, subject) for each in wanted])
        if not self.decides:
            _only_measure(verdict)
        verdict.name, verdict.kind, verdict.step, verdict.path = name, self.kind, self.step, self.path_text
        return verdict

    def check_expected(self, expected: Json) -> None:
        """Refuse a case's expectation if any output would satisfy it."""
        if self.reads_expected:
            for each in self._expectations(expected) or [expected]:
                self._check_expected(each)

    def expectations(self, expected: Json) -> list[Json]:
        """The values that it will be expecting in a case."""
        given = expected if self.reads_expected else self.own_expected
        found = self._expectations(given)
        return found if found is not None else [] if given is ABSENT else [given]

    def _expectations(self, expected: Json) -> list[Json] | None:
        """The case's expectations at the path, or None where one value stands for every match."""
        if self.path is None or not self.reads_expected or (whole := structured(expected)) is ABSENT:
            return None
        if self.takes_list and isinstance(whole, list):
            return None
        found = self.path.find(whole if self.path.singular else with_sorted_keys(whole))
        if self.takes_list:
            return (found if self.path.singular else [found]) if found else None
        return found

    async def _on_parts(self, subject: Subject, expected: Json) -> Verdict:
        path, values, wanted = self.path, [subject.output], self._expectations(expected)
        if expected is ABSENT and self.needs_expected:
            return _skipped("")
        if wanted == []:
            expected, wanted = ABSENT, None
        turns: list[str | None] = [None]
        if self.step is not None:
            passes = passes_through(subject.trace, self.step)
            values = [output_of(each, path, expected) for each in passes]
            turns = [turn_of(each) if self.extras else None for each in passes]
            subject = narrowed(subject, passes) if self.extras else subject
        if not self.takes_actual:
            return await self._on(ABSENT, expected, subject.at(turns[-1]))
        compared: list[tuple[Json, Json, Subject]] = []
        for value, turn in zip(values, turns, strict=True):
            if path and self.grades_answer and isinstance(value, str):
                value, _ = graded_part(value, expected)
            if path and wanted and not path.singular:
                inner = json_in(value) if isinstance(value, str) else ABSENT
                value = with_sorted_keys(value if inner is ABSENT else inner)
            if path and self.takes_list and not path.singular:
                found = [path.per_item(value)]  # Leaving an item out would raise the rank of the rest.
            else:
                found = values_at(path, value) if path else [value]
            if expected is ABSENT and self.needs_expected:
                # Only now, so that a path that is in neither value fails as the dead path that it is.
                return _skipped(f" at {self.path_text}")
            if wanted and len(wanted) != len(found):
                raise Unfit(
                    f"expected {len(wanted)} matches, {shown(wanted)}, got {len(found)}: {shown(found)}"
                )
            seen = subject.at(turn)
            compared += [(*pair, seen) for pair in zip(found, wanted or [expected] * len(found), strict=True)]
        verdict = _combine(verdicts := [await self._on(*each) for each in compared])
        if self.tallies:
            verdict.details = tally(verdicts)
        return verdict

    async def _on(self, actual: Json, expected: Json, subject: Subject) -> Verdict:
        if expected is ABSENT and self.needs_expected:
            return _skipped("")
        try:
            if self.grades_answer and (type(actual) is not str or names_tag(actual)):
                actual, _ = graded_part(actual, expected)
            result: Verdict | Awaitable[Verdict]
            if self.extras or not self.takes_actual or (expected is ABSENT and self.takes_expected):
                result = self.compare(**self._arguments(actual, expected, subject))
            elif self.takes_expected:
                result = self.compare(actual=actual, expected=expected)
            else:
                result = self.compare(actual=actual)
            verdict = result if isinstance(result, Verdict) else await result
        except Halt:
            raise
        except Exception as error:
            verdict = _of_exception(error)
        if self.negate:
            _reverse(verdict, actual if self.takes_actual else verdict.actual)
        if self.takes_actual and verdict.actual is ABSENT:
            verdict.actual = actual
        if expected is not ABSENT:
            verdict.expected = expected
        return verdict

    def _arguments(self, actual: Json, expected: Json, subject: Subject) -> dict[str, Any]:
        arguments = {name: INGREDIENTS[name](subject) for name in self.extras}
        if self.takes_actual:
            arguments["actual"] = actual
        if self.takes_expected and expected is not ABSENT:
            arguments["expected"] = expected
        return arguments


def _skipped(where: str) -> Verdict:
    return Verdict("skipped", None, f"the case has no expected value{where}", lacks="expected")


def _of_exception(error: Exception) -> Verdict:
    if isinstance(error, Unfit):
        return Verdict("fail", None, str(error), missing=error.missing, unfit=True)
    unknown = Usage() if isinstance(error, Unanswered) else None
    return Verdict("error", None, describe(error), usage=unknown)


def _reverse(verdict: Verdict, actual: Json) -> None:
    if verdict.status == "pass":
        got = "" if actual is ABSENT else f"got {shown(actual)}: "
        verdict.status, verdict.reason = "fail", f"expected the opposite, but {got}{verdict.reason}"
    elif verdict.status == "fail" and not verdict.unfit:
        verdict.status, verdict.reason = "pass", f"the opposite holds: {verdict.reason}"
    if verdict.score is not None:
        verdict.score = 1 - verdict.score
    if verdict.scores:
        verdict.scores = {name: 1 - score for name, score in verdict.scores.items()}


def _only_measure(verdict: Verdict) -> None:
    """Take away a verdict's say. A check that gives no score is measured as 1 for a pass and 0 for a fail."""
    if verdict.status in ("pass", "fail"):
        if verdict.score is None and not verdict.scores and not verdict.unfit:
            verdict.score = float(verdict.status == "pass")
        verdict.status = "measured"
    verdict.lacks = None


def worst(verdicts: list[Verdict]) -> Verdict:
    """The verdict that decides when all must pass."""

    def rank(verdict: Verdict) -> tuple[int, bool, bool]:
        order = ("error", "fail", "skipped", "pass").index(verdict.status)
        return order, not verdict.unfit, verdict.lacks != "expected"

    return min(verdicts, key=rank)


def tally(verdicts: list[Verdict]) -> dict[str, list[int]] | None:
    """The sum of these verdicts' counts by field. It is unknown if one of them could not be graded."""
    counted = [each.details for each in verdicts if each.details is not None]
    if not counted or any(each.status == "error" for each in verdicts):
        return None
    fields = dict.fromkeys(field for counts in counted for field in counts)
    return {
        field: list(map(sum, zip(*(counts[field] for counts in counted if field in counts), strict=True)))
        for field in fields
    }


def _combine(verdicts: list[Verdict]) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    verdict = worst(verdicts)
    if verdict.status == "pass":
        verdict.reason = f"all {len(verdicts)} values pass"
        verdict.actual = [each.actual for each in verdicts]
    else:
        place = next(place for place, each in enumerate(verdicts, 1) if each is verdict)
        verdict.reason = f"value {place} of {len(verdicts)}, all of which must pass: {verdict.reason}"
    verdict.score = min((each.score for each in verdicts if each.score is not None), default=None)
    named = [each.scores for each in verdicts if each.scores]
    verdict.scores = {
        name: min(each[name] for each in named if name in each) for scores in named for name in scores
    } or None
    verdict.usage = Usage.total(each.usage for each in verdicts)
    return verdict
