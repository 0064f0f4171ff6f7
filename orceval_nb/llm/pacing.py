"""The interceptor that gives an app's calls their turn at a model, and asks again when one is refused."""

import dataclasses
import itertools
import time
from concurrent.futures import Future

from orceval_nb.capture import scope
from orceval_nb.capture.recorder import Recorder
from orceval_nb.capture.wire import HttpRequest, HttpResponse, Send, may_be_billed
from orceval_nb.core import background
from orceval_nb.core.stalls import Waits
from orceval_nb.core.trace import Usage
from orceval_nb.llm import retries
from orceval_nb.llm.faults import Kind, kind_of, retry_after
from orceval_nb.llm.media import likely_tokens
from orceval_nb.llm.paying import Payer
from orceval_nb.llm.throttle import Throttle, limited_as, throttle_of


class Pacing:
    """Paces the calls of one recorder. In a run, a refusal that our own load may have caused is waited out.

    An SDK gives up after a few retries, and the row would be an error of our making.
    """

    def __init__(self, payer: Payer | None) -> None:
        self._is_in_a_run, self._waits = payer is not None, payer.waits if payer else Waits()
        self._streams: set[_Turn] = set()

    async def __call__(self, request: HttpRequest, send: Send) -> HttpResponse:
        """Send a request once its model has room. The time until then is waiting, and not work."""
        if (row := scope.current()) is None:
            return await send(request)
        first_refusal = None
        for failures in itertools.count(1):
            turn = await self._turn(request, row.recorder)
            if row.recorder.closed:
                turn.end()
                break
            outcome, kind, is_billed = await self._attempt(request, send, turn)
            is_refusal = kind and retries.is_refusal(kind, turn.throttle, may_be_billed=is_billed)
            seconds = retries.pause(failures, retry_after(turn.headers)) if is_refusal else 0
            if kind:
                if is_refusal:
                    turn.throttle.refused()
                turn.end()
                first_refusal = first_refusal or time.monotonic()
            if not (is_refusal and first_refusal and self._may_pass(turn, first_refusal, seconds)):
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
            if isinstance(outcome, HttpResponse):
                await outcome.close()
            with row.recorder.queueing(), self._waits.waiting():
                await request.sleep(seconds)
        return HttpResponse.refusal("Its row ended while the call waited.")

    def _may_pass(self, turn: "_Turn", first_refusal: float, seconds: float) -> bool:
        """Whether a refusal may be down to our other calls: those in flight, or those answered lately."""
        then = time.monotonic() + seconds
        last_sign = max(turn.throttle.last_answer, first_refusal if turn.had_company else -float("inf"))
        is_lately = then - last_sign < retries.SILENCE_SECONDS
        return self._is_in_a_run and is_lately and then - first_refusal < retries.PATIENCE_SECONDS

    async def _turn(self, request: HttpRequest, recorder: Recorder) -> "_Turn":
        # A step that has a stream open may be waiting for this call, and so cannot wait for that slot.
        needs_room = self._is_in_a_run and not self._streams
        throttle, tokens = _throttle_for(request), likely_tokens(request.content)
        if throttle.enter_now(tokens, needs_room=needs_room):
            return _Turn(throttle, tokens)
        # It is handed over in `taken`, since the task's own future may be cancelled by then.
        taken: Future[_Turn] = Future()

        async def take() -> None:
            await throttle.enter(tokens, self._waits, needs_room=needs_room)
            taken.set_result(_Turn(throttle, tokens))

        waiting = background.start(take())
        try:
            with recorder.queueing():
                await request.wait(waiting)
        except BaseException:
            taken.add_done_callback(lambda _: taken.result().end())
            raise
        return taken.result()

    async def _attempt(
        self, request: HttpRequest, send: Send, turn: "_Turn"
    ) -> tuple[HttpResponse | Exception, Kind | None, bool]:
        """What came of a request, its kind if it failed, and whether it may have been billed."""
        used: Future[Usage | None] = Future()
        try:
            response = await send(dataclasses.replace(request, on_end=used.set_result))
            turn.headers = response.headers
            if response.status >= 300 or response.native is None:
                return await _failed(response)
        except Exception as fault:
            return fault, Kind.UNREACHABLE, not used.done() or used.result() is not None
        except BaseException:
            turn.end()
            raise
        self._streams.add(turn)
        used.add_done_callback(lambda _: self._streams.discard(turn))
        used.add_done_callback(lambda _: turn.answered(used.result()))
        return response, None, True


async def _failed(response: HttpResponse) -> tuple[HttpResponse, Kind, bool]:
    if response.status not in (429, 503, 529):
        return response, Kind.REQUEST, may_be_billed(response.status)
    content = await response.read()
    chunks = HttpResponse.made_up(response.status, content).chunks
    return response.with_chunks(chunks), kind_of(response.status, content.decode(errors="replace")), False


class _Turn:
    """A slot of a throttle, which any thread may end."""

    def __init__(self, throttle: Throttle, tokens: int) -> None:
        self.throttle, self._tokens = throttle, tokens
        self.headers: list[tuple[str, str]] = []
        self.had_company = throttle.in_flight > 1

    def answered(self, usage: Usage | None) -> None:
        used = (usage and usage.total_tokens) or self._tokens  # With no count, the estimate stands.
        self.throttle.answered(used - self._tokens, self.headers)
        self.end()

    def end(self) -> None:
        self.had_company |= self.throttle.in_flight > 1
        self.throttle.leave()


def _throttle_for(request: HttpRequest) -> Throttle:
    asked = request.chat.model or ""
    limited = limited_as(asked, request.protocol.PROVIDER)
    address = None if limited else request.url.partition("?")[0]
    return throttle_of(limited or asked, address, background.event_loop())
