"""Decides which tools one step's code may be asked to run, and answers for the others."""

import copy
import inspect
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NoReturn

from orceval_nb.core.equality import same
from orceval_nb.core.errors import Error, describe
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, Json, shown, to_json
from orceval_nb.targets.permissions import Permit
from orceval_nb.targets.recordings import RecordedAnswer, Recordings
from orceval_nb.targets.tools import Tool


class Withheld(Error):
    """Why the app does not get a reply."""


class ToolGuard:
    """The rules for one call of a user's function, and what was answered or refused under them.

    `tools` are the `@oe.tool`s that the function dispatches to, which can answer for themselves.
    """

    def __init__(
        self,
        permit: Permit,
        readonly: Collection[str] = (),
        samples: Mapping[str, Json] | None = None,
        recorded_calls: Sequence[Mapping[str, Json]] = (),
        tools: Mapping[str, Tool] | None = None,
    ) -> None:
        self._permit, self._tools, self._samples = permit, tools or {}, samples or {}
        declared = {name: tool.readonly for name, tool in self._tools.items()}
        self.readonly = {name for name in (*readonly, *declared) if declared.get(name, True)}
        recorded = (str(call.get("name")) for call in recorded_calls)
        self.real_tools = frozenset((*self._samples, *self._tools, *recorded))
        """Those that the user has shown to be tools, however much they look like a framework's device."""
        self.live = permit.live
        self.refusal: str | None = None
        """Why the row is an Error, whatever the app made of it."""
        self.wrote = self.has_chatted = self.has_ended = False
        self._recordings = Recordings(recorded_calls)
        self._handed: list[ToolCall] = []
        self._answered: list[ToolCall] = []
        self._lock = threading.Lock()

    def refuse(self, why: str) -> NoReturn:
        """Make the row an Error, and stop what asked."""
        if not self.has_ended:
            self.refusal = self.refusal or why
        raise Withheld(why)

    def before_write(self) -> None:
        """Put on record that the code of a live row may now write."""
        self._check_running()
        try:
            self._permit.record()
        except Error as refusal:
            self.refuse(str(refusal))
        self.wrote = True

    def answers_itself(self, name: str) -> bool:
        """Whether the app can be handed a call, since its own `@oe.tool` will not run."""
        return name in self._tools

    def admit(self, call: ToolCall) -> None:
        """Refuse a dry run's call that nothing can answer."""
        self._check_running()
        with self._lock:
            self._find(call, Recordings(self._recordings.remaining), self._tools.get(call["name"]))
            if self.answers_itself(call["name"]):
                self._handed.append(call)

    def answer(self, call: ToolCall, tool: Tool | None = None) -> RecordedAnswer:
        """Take the recorded or sample answer to a call."""
        with self._lock:
            source, answer = self._find(call, self._recordings, tool)
            self._note(call, source, answer)
        return answer

    def dispatches(self, tool: Tool) -> bool:
        """Whether code that calls this writing tool is an app at work for its model."""
        return not self.has_ended and (self.has_chatted or tool.name in self._samples)

    def dispatch(self, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a writing `@oe.tool` in a live run, and answer for it in a dry one."""
        fn = tool.function.resolve()
        call = self._as_asked(ToolCall(name=tool.name, arguments=_arguments(fn, args, kwargs)))

        def begin() -> Any:
            if self.live:
                self.before_write()
                return fn(*args, **kwargs)
            result, error = self.answer(call, tool)
            if error:
                raise RuntimeError(error)
            return copy.deepcopy(result)

        def run() -> Any:
            with _Outcome(self, call) as outcome:
                return outcome.of(begin())

        async def run_async() -> Any:
            with _Outcome(self, call) as outcome:
                return outcome.of(await begin() if self.live else begin())

        return run_async() if inspect.iscoroutinefunction(fn) else run()

    def ran(self, call: ToolCall, answer: RecordedAnswer) -> None:
        """Note what a tool did in a live run."""
        if self.live and not self.refusal:
            self._note(call, "tool", answer)

    def completed(self, seen: Sequence[ToolCall]) -> list[ToolCall]:
        """The calls that the replies show, with who answered each, and then any that no reply shows."""
        calls, free = list(seen), list(range(len(seen)))
        for answered in list(self._answered):
            named = [at for at in free if seen[at]["name"] == answered["name"]]
            exact = [at for at in named if same(seen[at].get("arguments"), answered["arguments"])]
            if named:
                free.remove(at := (exact or named)[0])
                calls[at] = answered | {"arguments": seen[at].get("arguments")}
            else:
                calls.append(answered)
        return calls

    def _check_running(self) -> None:
        if self.has_ended:
            self.refuse("its step has ended, so it may no longer be asked to run a tool that writes.")

    def _as_asked(self, call: ToolCall) -> ToolCall:
        """The model's call that a dispatch carries out. An app may add arguments of its own."""
        with self._lock:
            named = [each for each in self._handed if each["name"] == call["name"]]
            if not named:
                return call
            self._handed.remove(asked := call if call in named else named[0])
            return asked

    def _note(
        self, call: ToolCall, source: Literal["tool", "recording", "sample"], answer: RecordedAnswer
    ) -> None:
        noted = call | {"answered_by": source}
        self._answered.append(
            noted | {"error": answer.error} if answer.error else noted | {"result": answer.result}
        )

    def _find(
        self, call: ToolCall, recordings: Recordings, tool: Tool | None
    ) -> tuple[Literal["recording", "sample"], RecordedAnswer]:
        name, arguments = call["name"], call["arguments"]
        if recorded := recordings.answer(name, arguments):
            return "recording", recorded
        sample = self._samples.get(name, tool.sample if tool else ABSENT)
        if sample is not ABSENT:
            return "sample", RecordedAnswer(sample, None)
        others = recordings.arguments_of(name)
        hint = f" (only with {shown(others)})" if others else ""
        mark = "mark it @oe.tool(readonly=True)" if tool else f"oe.App(fn, readonly=[{name!r}])"
        return self.refuse(
            f"the tool {name!r} is not readonly, so a dry run does not let the app run it, and the case has "
            f"no recorded call with the arguments {shown(arguments)}{hint}. Give it an answer with "
            f"oe.App(fn, samples={{{name!r}: ...}}), {'' if tool else 'use '}{mark} if it changes nothing, "
            "or run with live=True."
        )


class _Outcome:
    """Tells a guard what a tool returned or raised."""

    def __init__(self, guard: ToolGuard, call: ToolCall) -> None:
        self._guard, self._call = guard, call

    def __enter__(self) -> "_Outcome":
        return self

    def of(self, result: Any) -> Any:
        self._guard.ran(self._call, RecordedAnswer(_plain(result), None))
        return result

    def __exit__(self, _: object, fault: BaseException | None, __: object) -> None:
        if isinstance(fault, Exception):
            self._guard.ran(self._call, RecordedAnswer(None, describe(fault)))


def _arguments(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Json:
    signature = inspect.signature(fn)
    signature.bind(*args, **kwargs)
    named = dict(zip(signature.parameters, args, strict=False)) | dict(kwargs)
    return {name: _plain(value) for name, value in named.items()}


def _plain(value: object) -> Json:
    try:
        return to_json(value, "a tool's value")
    except Error:
        return repr(value)
