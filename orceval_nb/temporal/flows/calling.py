"""Calls a user's function inside an activity: timed, guarded, and with its model calls recorded."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Final

from msgspec import structs

from orceval_nb import llm
from orceval_nb.capture.dry.guard import ToolGuard
from orceval_nb.capture.dry.interceptor import GuardingInterceptor
from orceval_nb.capture.patching import Recording
from orceval_nb.capture.recorder import Recorder
from orceval_nb.core import stalls
from orceval_nb.core.errors import Error, Halt, describe
from orceval_nb.core.model_calls import advice_on, compacted
from orceval_nb.core.values import Json, to_json
from orceval_nb.functions import call
from orceval_nb.targets.permissions import Permit
from orceval_nb.temporal.flows.guarding import as_guarded
from orceval_nb.temporal.flows.messages import ActivityResult, Task
from orceval_nb.temporal.flows.prepared import PreparedFlow

# Code that retries for ever must still time out.
_LONGEST_RETRYING_SECONDS: Final = 120


async def call_recorded(
    prepared: PreparedFlow, task: Task, run: Callable[[], Any], permit: Permit, guard: ToolGuard | None
) -> ActivityResult:
    """Call a user's function under the run's models, and add the calls that it made, however it ended."""
    swapper = llm.Swapper(prepared.swaps[task.step_id], prepared.settings.prices, task.seconds)
    recorder = llm.recorder(prepared.settings.prices, [swapper])
    try:
        with Recording(recorder, GuardingInterceptor(guard) if guard else None, is_app=True):
            outcome = await _timed(run, task.seconds, permit, recorder)
            recorder.was_cut_off = outcome.fault == "timeout"
    finally:
        if guard:
            guard.has_ended = True
        seen = recorder.close(guard.real_tools if guard else frozenset())
        failure = swapper.close(out_of_sight=recorder.out_of_sight)
    # A 503 from any other service is an error of the flow's own.
    latest_errors = (each.error for each in reversed(seen.model_calls) if not advice_on(each))
    if outcome.outage and not next(latest_errors, None):
        outcome = structs.replace(outcome, outage=None)
    if seen.model_calls:
        outcome = structs.replace(
            outcome,
            usage=seen.usage,
            work_ms=outcome.work_ms + seen.reused_ms,
            wait_ms=seen.wait_ms,
            model_calls=compacted(seen.model_calls),
            tool_calls=seen.tool_calls,
            chatted=seen.chatted,
        )
    return _swapped(as_guarded(outcome, guard) if guard else outcome, swapper.met, failure)


def _swapped(outcome: ActivityResult, met: set[str], failure: Error | None) -> ActivityResult:
    """An outcome under `models=`. A failed swap ends the row, even if the code caught it."""
    outcome = structs.replace(outcome, swaps_met=tuple(sorted(met)))
    if failure is None:
        return outcome
    return structs.replace(
        outcome,
        value=None,
        fault="halt" if isinstance(failure, Halt) else "timeout" if outcome.fault == "timeout" else "refused",
        error=f"{failure} {outcome.error}" if str(failure) not in outcome.error else str(failure),
        outage="provider" if isinstance(failure, llm.Outage) else None,
    )


async def _within(seconds: float, work: Awaitable[ActivityResult], recorder: Recorder) -> ActivityResult:
    """Await work under a time limit that leaves out rate limits and its SDK's retries."""
    running, excused = asyncio.ensure_future(work), 0.0
    try:
        while seconds > 0:
            with contextlib.suppress(TimeoutError):
                async with stalls.timeout(seconds):
                    return await asyncio.shield(running)
            longest = _LONGEST_RETRYING_SECONDS + recorder.queued()
            seconds = min(recorder.waited(so_far=True), longest) - excused
            excused += seconds
        raise TimeoutError
    finally:
        running.cancel()


async def _timed(
    run: Callable[[], Any], seconds: float, permit: Permit, recorder: Recorder
) -> ActivityResult:
    """Call a user's function, and time it in its own thread, so that waits for the loop do not count."""

    def begin() -> ActivityResult | Awaitable[ActivityResult]:
        watch = stalls.Stopwatch()
        try:
            with permit:
                result = run()
        except Exception as fault:
            return _raised(fault, watch)
        return finish(result) if inspect.isawaitable(result) else _returned(result, watch)

    async def finish(pending: Awaitable[Any]) -> ActivityResult:
        watch = stalls.Stopwatch()
        try:
            with permit:
                return _returned(await pending, watch)
        except Exception as fault:
            return _raised(fault, watch)

    try:
        outcome = await _within(seconds, call(begin), recorder)
    except TimeoutError:
        return ActivityResult(fault="timeout", work_ms=seconds * 1000)
    outcome = structs.replace(outcome, work_ms=max(0, outcome.work_ms - recorder.waited() * 1000))
    # Code that holds the interpreter's lock can end late before the timer gets its turn.
    if outcome.work_ms - outcome.held_up_ms > seconds * 1000:
        return ActivityResult(fault="timeout", work_ms=outcome.work_ms)
    return outcome


def _timing(watch: stalls.Stopwatch) -> ActivityResult:
    return ActivityResult(work_ms=watch.seconds * 1000, held_up_ms=watch.held_up * 1000)


def _returned(result: Json, watch: stalls.Stopwatch) -> ActivityResult:
    timing = _timing(watch)
    try:
        return structs.replace(timing, value=to_json(result, "its result"))
    except Error as refusal:
        return structs.replace(timing, fault="refused", error=str(refusal))


def _raised(fault: Exception, watch: stalls.Stopwatch) -> ActivityResult:
    kind = "refused" if isinstance(fault, Error) else "raised"
    status = getattr(fault, "status_code", None)
    outage = "provider" if isinstance(status, int) and (status == 429 or status >= 500) else None
    return structs.replace(_timing(watch), fault=kind, error=describe(fault), outage=outage)
