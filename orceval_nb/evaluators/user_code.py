"""Checks that users write: a time limit, no writes, and a strict reading of what they return."""

import contextlib
import copy
import math
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any

from orceval_nb.capture import scope
from orceval_nb.core import stalls
from orceval_nb.core.equality import is_number
from orceval_nb.core.errors import Error, encodable
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import clip
from orceval_nb.core.verdict import Verdict
from orceval_nb.functions import call
from orceval_nb.functions.lending import Loan
from orceval_nb.targets.permissions import Permit

TIMEOUT = 30.0
THRESHOLD = 0.5
_LARGEST = 1e100  # Its cube, which a skewness needs, is still finite.
_ANY_NUMBER = " To measure any finite number, set decides=False."


def guarded(
    fn: Callable[..., Any],
    name: str,
    timeout: float,
    threshold: float,
    readonly: Collection[str],
    decides: bool,
) -> Callable[..., Awaitable[Verdict]]:
    """Wrap a user's check in a time limit, and give it copies so that it cannot alter the row."""

    async def compare(**arguments: Any) -> Verdict:
        with _without_writing_tools(name, readonly), Loan() as loan:
            result = await within(timeout, name, lambda: loan.call(fn, **copy.deepcopy(arguments)))
        return _as_verdict(result, name, threshold, decides)

    return compare


@contextlib.contextmanager
def _without_writing_tools(name: str, readonly: Collection[str]) -> Iterator[None]:
    """Keep from a check any model's request for a tool that may write, since grading is repeated."""
    from orceval_nb.capture.dry.guard import ToolGuard
    from orceval_nb.capture.dry.interceptor import GuardingInterceptor

    row, guard = scope.current(), ToolGuard(Permit(writes=False, live=False), readonly)
    try:
        with scope.within(row and row._replace(guard=GuardingInterceptor(guard))):
            yield
    finally:
        guard.has_ended = True
        if guard.refusal:  # Even if the check caught it, and went on to give a verdict.
            raise Error(
                f"The model that {name} calls may run a tool, and an evaluator must not write. "
                "Name the tools that change nothing in its setting readonly=[...]."
            ) from None


async def within(seconds: float, name: str, work: Callable[[], Any]) -> Any:
    """Run `work` off the event loop with a time limit, after which it is abandoned."""
    try:
        async with stalls.timeout(seconds) as limit:
            with Permit(writes=False, live=False):  # Grading is repeated, even in a live run.
                return await call(work)
    except TimeoutError:
        if limit.expired():
            if row := scope.current():
                row.recorder.was_cut_off = True
            raise Error(f"{name} timed out after {seconds:g} s. Its limit is the setting timeout.") from None
        raise


def _as_verdict(result: Any, name: str, threshold: float, decides: bool) -> Verdict:
    result = _plain(result)
    if isinstance(result, bool):
        return Verdict.of(result, f"expected {name} to return True, got {result}")
    if is_number(result) and (0 <= result <= 1 or not decides):
        value = _score(result, name, decides)
        wanted = f"expected a score of {threshold:g} or more, " if decides else ""
        return Verdict.of(value >= threshold, f"{wanted}got {value:g}", value)
    if isinstance(result, Mapping) and result:
        return _of_scores(_scores(result, name, decides), threshold, decides)
    if not isinstance(result, Verdict) or result.status not in ("pass", "fail", "error", "skipped"):
        raise Error(
            f"{name} returned {clip(repr(result), 80)}. "
            "It must return True or False, a score from 0 to 1, a dict of scores, or an oe.Verdict."
            + (_ANY_NUMBER if is_number(result) else "")
        )
    score = _plain(result.score)
    if isinstance(score, float) and math.isnan(score):
        score = None
    return Verdict(
        result.status,
        None if score is None else _score(score, name, decides),
        reason=encodable(str(result.reason)) or f"{name} gave {result.status}",
        usage=result.usage if isinstance(result.usage, Usage) else None,
        unfit=bool(result.unfit),
        # Otherwise the row could pass on its other checks, with this one never made.
        lacks="expected" if result.status == "skipped" else None,
        scores=_scores(result.scores, name, decides) if result.scores else None,
    )


def _of_scores(scores: dict[str, float], threshold: float, decides: bool) -> Verdict:
    low = {key: score for key, score in scores.items() if decides and score < threshold}
    got = ", ".join(f"{key} {score:g}" for key, score in (low or scores).items())
    if not decides:
        return Verdict.of(True, f"got {got}", scores=scores)
    mean = sum(scores.values()) / len(scores)
    return Verdict.of(not low, f"expected scores of {threshold:g} or more, got {got}", mean, scores)


def _scores(given: Any, name: str, decides: bool) -> dict[str, float]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key.strip() for key in given):
        raise Error(f"{name} gave the scores {clip(repr(given), 80)}. Each must be named by a text.")
    if decides and any(isinstance(_plain(value), bool) for value in given.values()):
        # {"toxic": True} would pass.
        raise Error(
            f"{name} returned {clip(repr(given), 80)}. Give numbers from 0 to 1, higher being better."
        )
    return {encodable(key): _score(value, name, decides, f" for {key!r}") for key, value in given.items()}


def _score(given: Any, name: str, decides: bool, place: str = "") -> float:
    score = _plain(given)
    is_finite = isinstance(score, int | float) and abs(score) < _LARGEST
    if is_finite and (0 <= score <= 1 or not decides):
        return float(score)
    rule = "a number from 0 to 1" if decides else f"a finite number, below {_LARGEST:g} in size"
    hint = _ANY_NUMBER if is_finite else ""
    raise Error(f"{name} gave the score {clip(repr(score), 80)}{place}. A score is {rule}.{hint}")


def _plain(value: Any) -> Any:
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value
