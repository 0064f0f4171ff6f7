"""Stands between an app and its model, and keeps back each request for a tool that may write."""

import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Final, NoReturn

from orceval_nb.capture import scope
from orceval_nb.capture.clients.botocore import signed_again
from orceval_nb.capture.dry import offers
from orceval_nb.capture.dry.dialects import dialect_of
from orceval_nb.capture.dry.dialects.base import Dialect, ToolAnswer
from orceval_nb.capture.dry.events import StreamEvent
from orceval_nb.capture.dry.guard import ToolGuard, Withheld
from orceval_nb.capture.dry.strays import StrayGuard
from orceval_nb.capture.dry.turns import Detour, restored, text_of
from orceval_nb.capture.protocols.framing import Events, parse, read_reply
from orceval_nb.capture.tool_calls import calls_asked
from orceval_nb.capture.wire import Guard, HttpRequest, HttpResponse, Interceptor, Send
from orceval_nb.core.values import Json, encode
from orceval_nb.targets import tools

MOST_HIDDEN_TURNS: Final = 20
_RETRY_SECONDS: Final = (0.5, 2, 8)
_UNREADABLE: Final = (
    "its model's reply cannot be read, and may ask for a tool that writes, so a dry run does not hand it to "
    "the app. Use an API whose replies are read, not in the background, or run with live=True."
)


class GuardingInterceptor:
    """The outermost interceptor of a step's calls."""

    def __init__(self, guard: ToolGuard) -> None:
        self.guard = guard
        self._detours: list[Detour] = []

    async def __call__(self, request: HttpRequest, send: Send) -> HttpResponse:
        guard = self.guard
        try:
            if guard.refusal:  # The row is lost, so an app that tries again spends nothing more.
                raise Withheld(guard.refusal)
            # No ledger would count it. But a thread that the step started may be serving other rows.
            if (row := scope.current()) and row.recorder.was_cut_off and row.thread is None:
                raise Withheld("its step has ended unfinished, so it may spend nothing more.")
            if not request.chat.can_call_tools:
                return await send(request)
            self._check_hosted_tools(request)
            if (dialect := dialect_of(request)) is None:
                guard.before_write() if guard.live else guard.refuse(_UNREADABLE)
                return await send(request)
            return await _GuardedCall(guard, request, dialect, send, self._detours).response()
        except Withheld as refusal:
            return HttpResponse.refusal(f"orceval: {refusal}")

    def before_unread_tools(self, refusal: str, readonly_name: str | None) -> None:
        """Refuse, in a dry run, a call whose tools cannot be held back. A live row may now write."""
        if readonly_name in self.guard.readonly:
            return
        if not self.guard.live:
            self.guard.refuse(refusal)
        if not self.guard.wrote:
            self.guard.before_write()

    def for_stray(self, guards: Sequence[Guard], advice: str) -> Interceptor:
        """The guard of a call that may be for any of these guards' rows."""
        rules = [each.guard for each in guards if isinstance(each, GuardingInterceptor)]
        return GuardingInterceptor(StrayGuard(rules, advice))

    def _check_hosted_tools(self, request: HttpRequest) -> None:
        if not (acting := offers.acting_tools(request, self.guard.readonly)):
            return
        if not self.guard.live:
            # Leaving the tool out would pass every check that forbids it.
            self.guard.refuse(
                f"its request has the hosted tool {acting[0]!r}, which the provider itself would run, so a "
                f"dry run does not send it. Use oe.App(fn, readonly=[{acting[0]!r}]) if it changes nothing, "
                "limit it to readonly tools with allowed_tools, or run with live=True."
            )
        self.guard.before_write()


def _dispatcher(tool: tools.Tool) -> Callable[..., Any] | None:
    row = scope.current()
    if row and isinstance(row.guard, GuardingInterceptor) and row.guard.guard.dispatches(tool):
        return functools.partial(row.guard.guard.dispatch, tool)
    return None


tools.dispatchers.append(_dispatcher)


class _GuardedCall:
    """One request of the app, and as many of the model's replies as it takes to get one that it may have."""

    def __init__(
        self, guard: ToolGuard, request: HttpRequest, dialect: Dialect, send: Send, detours: list[Detour]
    ) -> None:
        self._guard, self._request, self._dialect, self._send = guard, request, dialect, send
        self._detours = detours
        self._harmless = guard.readonly | (offers.devices_in(request.chat) - guard.real_tools)
        self._body = request.body
        self._detour: Detour | None = None
        self._hidden_turns = 0
        self._reply: HttpResponse

    async def response(self) -> HttpResponse:
        """What the app gets."""
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # The provider refuses those.
            self._body = restored(self._request, self._dialect, self._detours)
        first = self._reply = await self._send(self._next_request())
        if first.status >= 300:
            return first
        kind = first.header("content-type")
        if "event" in kind or (self._body.get("stream") and "json" not in kind):
            return dataclasses.replace(first.with_chunks(self._streamed()), close=lambda: self._reply.close())
        return await self._whole()

    def _writes(self, name: str) -> bool:
        return name not in self._harmless

    def _hides(self, name: str) -> bool:
        return self._writes(name) and not self._guard.answers_itself(name)

    def _next_request(self) -> HttpRequest:
        if self._body is self._request.body:
            return self._request
        return signed_again(self._request.rewritten(self._body))

    async def _ask_again(self) -> None:
        """Retry here, since the app's SDK would start over, and the model make its calls a second time."""
        request = self._next_request()
        for seconds in (*_RETRY_SECONDS, None):
            reply = self._reply = await self._send(request)
            if seconds is None or not (reply.status in (408, 409, 429) or reply.status >= 500):
                return
            await reply.close()
            with contextlib.suppress(ValueError):
                seconds = max(seconds, min(float(reply.header("retry-after")), 60))
            await request.sleep(seconds)

    async def _whole(self) -> HttpResponse:
        while (reply := self._reply).status < 300:
            try:
                content = await reply.read()
            finally:
                await reply.close()
            said = self._read(content)
            if self._check(said) or self._detour:
                with self._readable():
                    body = parse(content)
                    goes_on = self._answer(said, body, "")
                    if not goes_on and self._detour and self._detour.owed:
                        content = encode(self._dialect.without(body, self._hides))
                if goes_on:
                    await self._ask_again()
                    continue
            chunks = HttpResponse.made_up(reply.status, content).chunks
            if not self._detour:
                return dataclasses.replace(reply, chunks=chunks)
            return dataclasses.replace(reply.with_chunks(chunks), native=None)
        return reply

    async def _streamed(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._passed_on() if self._guard.live else self._filtered():
                yield chunk
        except Exception:
            await self._reply.close()
            raise

    async def _passed_on(self) -> AsyncIterator[bytes]:
        """A live run's stream, whole. The write is on record before the app sees its first fragment."""
        self._guard.has_chatted = True
        async for event in self._events():
            if not self._is_harmless(event):
                self._guard.before_write()
            yield event.raw

    async def _filtered(self) -> AsyncIterator[bytes]:
        """A dry run's stream, less the hidden calls, and followed by the replies to their results."""
        self._guard.has_chatted, text = True, ""
        while True:
            events: list[StreamEvent] = []
            held: list[StreamEvent] = []
            async for event in self._events():
                events.append(event)
                # A detour must be noted before the app can stop reading.
                if held or not self._is_harmless(event) or (self._detour and event.is_ending):
                    held.append(event)
                elif chunk := self._shown(event, is_last=True, as_sent=not self._detour):
                    yield chunk
            if not held and not self._detour:
                return
            if any(not isinstance(each.value, dict) and not each.is_empty for each in held):
                self._unreadable()
            said = self._read(b"".join(each.raw for each in events))
            goes_on = False
            if self._check(said) or self._detour:
                with self._readable():
                    values = parse(encode([each.value for each in events if each.value is not None]))
                    goes_on = self._answer(said, self._dialect.assembled(values), text)
            elif any(self._hides(name) for each in held for name in self._names(each) or ()):
                self._unreadable()  # Its events ask for something that its end leaves out.
            for event in held:
                if chunk := self._shown(event, is_last=not goes_on, as_sent=not self._detour):
                    yield chunk
            if not goes_on:
                return
            text += text_of(said)
            self._dialect.next_reply()
            await self._ask_again()
            if self._reply.status >= 300:
                self._guard.refuse(
                    f"its model, given a tool's answer, replied with HTTP {self._reply.status}."
                )

    async def _events(self) -> AsyncIterator[StreamEvent]:
        kind = self._reply.header("content-type")
        events, is_amazons = Events(kind), "amazon" in kind
        async for chunk in self._reply.chunks:
            for raw, value in events.feed(chunk):
                yield StreamEvent.of(raw, value, is_amazons)
        if rest := events.rest:
            found = [] if is_amazons else events.feed(b"\n\n")
            yield StreamEvent(rest, found[0][1] if found else None, is_amazons)

    def _names(self, event: StreamEvent) -> list[str] | None:
        """The tools that an event asks for, or None if it cannot be read."""
        try:
            return [] if event.is_empty else self._dialect.names(event.value)
        except (LookupError, TypeError, AttributeError):
            return None

    def _is_harmless(self, event: StreamEvent) -> bool:
        names = self._names(event)
        return names is not None and not any(map(self._writes, names))

    def _shown(self, event: StreamEvent, *, is_last: bool, as_sent: bool) -> bytes:
        if event.value is None:
            return event.raw if is_last else b""
        with self._readable():
            value = self._dialect.shown(event.value, self._hides, is_last)
        if as_sent:
            return event.raw
        return b"" if value is None else event.holding(value)

    def _read(self, content: bytes) -> Json:
        """The reply in the common form, or None."""
        try:
            return read_reply(self._request.protocol, content, self._reply.header("content-type")).message
        except Exception:
            return None

    def _check(self, said: Json) -> bool:
        """Refuse a reply that the app may not have in any form. True if it has calls to hide."""
        guard = self._guard
        guard.has_chatted = True
        writing = [call for _, call in calls_asked(said) if self._writes(call["name"])]
        if guard.live:
            if writing or said is None:
                guard.before_write()
            return False
        if said is None:
            self._unreadable()
        for call in writing:
            guard.admit(call)
        hidden = [call["name"] for call in writing if self._hides(call["name"])]
        if hidden and "other_choices" in said:
            guard.refuse(
                f"one of its model's several choices asks for the tool {hidden[0]!r}, which is not readonly, "
                "and a dry run cannot know which the app would take. Ask for one choice, make the tool an "
                "@oe.tool, or run with live=True."
            )
        if hidden and self._hidden_turns == MOST_HIDDEN_TURNS:
            guard.refuse(
                f"its model still asked for the tool {hidden[0]!r} after {MOST_HIDDEN_TURNS} recorded "
                "or sample answers in a row. Give an answer that satisfies it, make the tool an @oe.tool "
                "if the app forces the call, or run with live=True."
            )
        return bool(hidden)

    def _answer(self, said: Json, reply: Json, earlier_text: str) -> bool:
        """Answer a reply's hidden calls. True if it has no others, so that the model is to be asked again."""
        dialect, calls = self._dialect, calls_asked(said)
        if self._detour is None:
            asked = (self._request.chat.messages or [{}])[-1]
            self._detour = Detour(type(dialect), len(dialect.history()), asked)
        detour, turn = self._detour, dialect.turn(reply)
        answers = [
            ToolAnswer(call_id, call["name"], *self._guard.answer(call))
            for call_id, call in calls
            if self._hides(call["name"])
        ]
        results = dialect.results(answers) if answers else []
        detour.reply_ids += [reply["id"]] if reply.get("id") else []
        if answers and len(answers) == len(calls):
            self._hidden_turns += 1
            detour.hidden += [*turn, *results]
            self._body = dialect.continued(self._body, turn, results)
            return True
        detour.turn, detour.owed, detour.text = turn, results, earlier_text + text_of(said)
        detour.calls = [each for each in calls if not self._hides(each[1]["name"])]
        self._detours.append(detour)
        return False

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as fault:
            if isinstance(fault, Withheld):
                raise
            self._unreadable()

    def _unreadable(self) -> NoReturn:
        self._guard.refuse(_UNREADABLE)
