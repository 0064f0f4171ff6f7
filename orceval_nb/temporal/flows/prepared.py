"""A flow with the settings of one run, as a worker holds it."""

import asyncio
import functools
import inspect
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw, Struct

from orceval_nb import llm
from orceval_nb.core.errors import Error
from orceval_nb.core.overrides import Models
from orceval_nb.core.swaps import StepSwaps
from orceval_nb.core.values import Json, encode, loads
from orceval_nb.functions.answers import answering
from orceval_nb.targets import Code, Flow, flow_from_spec
from orceval_nb.targets.base import Place
from orceval_nb.targets.conversation import ChatFlow
from orceval_nb.targets.prompted import Prompted
from orceval_nb.targets.specs import spec_of
from orceval_nb.temporal.flows.messages import ActivityResult, FlowRef
from orceval_nb.temporal.flows.served import check_served

_LOOP_PARAMETERS = ("item", "index")

_own_flows: weakref.WeakValueDictionary[str, "PreparedFlow"] = weakref.WeakValueDictionary()


class FlowSettings(Struct, frozen=True):
    """The settings of a run that apply to all of its rows."""

    live: bool
    timeout: float
    prices: dict[str, llm.Price]
    payload_limit: int | None
    keep_messages: bool = True
    models: Models = None
    """Those that are swapped in the calls of its Code steps and tools."""


class CodeFunction(NamedTuple):
    """A Code step's function, and what it asks for beside the input."""

    fn: Callable[..., Any]
    takes_steps: bool
    keywords: tuple[str, ...]


class PreparedFlow:
    """A flow with its run's settings and resolved functions, shared by all of the run's rows."""

    def __init__(self, flow: Flow, settings: FlowSettings, *, received: bool = False) -> None:
        self.flow = flow
        self.settings = settings
        self.places = {place.id: place for place in flow.places()}
        self.code_functions: dict[str, CodeFunction] = {}
        self.swaps: dict[str, StepSwaps] = {}
        self.in_flight: dict[str, dict[str, asyncio.Task[ActivityResult]]] = {}
        """Where the run is this process's own: the work of each row that it still wants, by activity id."""
        self._ready = False
        self._from_elsewhere = received

    def for_this_process(self) -> FlowRef:
        """A reference that holds only here, for as long as this object is kept."""
        key = uuid.uuid4().hex
        _own_flows[key] = self
        return FlowRef(key)

    def for_any_worker(self) -> FlowRef:
        """A reference that carries the flow, without its functions' source."""
        return FlowRef(self.flow.fingerprint, Raw(encode([spec_of(self.flow, ["source"]), self.settings])))

    @classmethod
    def named(cls, ref: FlowRef) -> "PreparedFlow":
        """Look up the prepared flow that a reference names."""
        return cls._received(bytes(ref.content)) if ref.content else _own_flows[ref.key]

    @classmethod
    @functools.lru_cache(maxsize=32)
    def _received(cls, content: bytes) -> Self:
        spec, settings = loads(content)
        return cls(flow_from_spec(spec), msgspec.convert(settings, FlowSettings), received=True)

    @property
    def writes(self) -> bool:
        """Whether a row can execute a tool that must not run twice."""
        tools = (tool for place in self.places.values() if place.active for tool in place.step.used_tools())
        return self.settings.live and any(not (tool.readonly or tool.idempotent) for tool in tools)

    async def get_ready(self) -> None:
        """Find every function and check every model, or raise an Error that names the step."""
        if not self._ready:
            await asyncio.to_thread(self._check_steps)
            self._ready = True

    def _check_steps(self) -> None:
        for place in self.places.values():
            try:
                if place.active:
                    self._check_step(place)
            except Error as refusal:
                raise type(refusal)(f"Step {place.name!r}: {refusal}") from None
        if isinstance(self.flow, ChatFlow) and (user := self.flow.user):
            try:
                llm.check_model(user.model, user.api_base, user.settings)
            except Error as refusal:
                raise type(refusal)(f"The simulated user: {refusal}") from None

    def _check_step(self, place: Place) -> None:
        step = place.step
        for function in step.functions():
            if self._from_elsewhere:
                check_served(function)
            function.verify()
        for tool in () if self.settings.live else step.used_tools():
            tool.check_still_readonly()
        if isinstance(step, Prompted):
            llm.check_model(step.model, step.api_base, step.settings)
        swaps = self.swaps[place.id] = self.flow.swaps_in(place, self.settings.models)
        if isinstance(step, Code):
            offered = _LOOP_PARAMETERS if self.flow.in_loop(place) else ()
            self.code_functions[place.id] = _code_function(
                answering(step.fn.resolve(), step.params),
                step.params,
                (*offered, "thread_id") if isinstance(self.flow, ChatFlow) else offered,
            )
            for model in swaps.new_models():
                llm.check_swap(model)


def _code_function(fn: Callable[..., Any], params: dict[str, Json], offered: tuple[str, ...]) -> CodeFunction:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-in functions have none.
        return CodeFunction(fn, takes_steps=False, keywords=())
    later = list(signature.parameters.values())[1:]
    named = tuple(parameter.name for parameter in later if parameter.name in offered)
    # In `fn(input, threshold=0.5)` the second parameter is a setting, not the steps.
    takes_steps = any(
        second.name == "steps"
        or (second.default is second.empty and second.name not in (*_LOOP_PARAMETERS, *named))
        for second in later[:1]
        if second.kind not in (second.KEYWORD_ONLY, second.VAR_KEYWORD) and second.name not in params
    )
    if "thread_id" in named and "thread_id" in params:
        raise Error("a conversation gives the function its thread_id, so that no two chats share one.")
    arguments: list[Json] = [None] * (1 + takes_steps)
    try:
        signature.bind(*arguments, **dict.fromkeys(named), **params)
    except TypeError as mismatch:
        raise Error(
            f"its function takes {signature}: {mismatch}. It is called as fn(input) or fn(input, steps), "
            "and if it names them also gets item and index in a Loop, and thread_id in a conversation. "
            "Give any other in params=."
        ) from None
    return CodeFunction(fn, takes_steps, named)
