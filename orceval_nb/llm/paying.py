"""Reserves the most that a model call can cost before it is sent, whether it is ours or an app's."""

import asyncio
import contextlib
import contextvars
import dataclasses
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from orceval_nb.capture import scope
from orceval_nb.capture.wire import HttpRequest, HttpResponse, Send
from orceval_nb.core import stalls
from orceval_nb.core.errors import Halt
from orceval_nb.core.trace import Usage
from orceval_nb.llm.media import unbilled_bytes
from orceval_nb.llm.prices import Prices, listing_of, price_of, priced_name

_UNLISTED_MOST_TOKENS = 128_000
_LENGTHS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_SECTIONS = ("generationConfig", "generation_config", "inferenceConfig", "extra_body")
# With these, the provider adds to the prompt what the request does not hold.
_KEPT_ELSEWHERE = ("previous_response_id", "conversation", "cachedContent")
_IMPORT = uuid.uuid4().hex  # Processes on two machines can have one id.


class OverBudget(Halt):
    """The budget allows no more calls or rows."""


class Quote(NamedTuple):
    """The most that a call can use and cost. With no price, `usd` is None."""

    model: str
    prompt_tokens: int
    completion_tokens: int
    usd: float | None


Settle = Callable[[Usage | None], None]
"""Ends a reservation, once. None says that the call was not billed, and a usage with no cost keeps it."""


class Caller(NamedTuple):
    """Where a call is made, in terms that hold across processes."""

    thread: str
    task: int | None = None
    """None if the call blocks its thread."""
    activity: str = ""
    attempt: str = ""
    """These two are set on a worker elsewhere."""

    @classmethod
    def here(cls, *, blocking: bool) -> "Caller":
        """The running code."""
        thread = f"{_IMPORT}/{os.getpid()}/{threading.get_ident()}"
        return cls(thread, None if blocking else id(asyncio.current_task()))

    def can_wait_for(self, other: "Caller") -> bool:
        """Whether the other's call can end while this one waits.

        An open stream of its own thread or task cannot, nor can the call of an attempt whose worker died.
        """
        if self.activity == other.activity and self.attempt != other.attempt:
            return False
        return other.thread != self.thread or self.task not in (None, other.task)


class Payer(Protocol):
    """One row's way to its ledger. Any thread may use it."""

    prices: Prices
    waits: stalls.Waits
    is_in_process: bool
    """Whether a step or an activity of the row has run here."""
    is_capped: bool
    """Whether a budget holds, so that its calls may have to wait."""

    def reserve(self, quote: Quote, caller: Caller) -> Future[Settle]:
        """A reservation, once there is money for it. It fails with OverBudget if there never will be."""


payers: dict[str, Payer] = {}
"""The payer of each execution that this process has in flight, by workflow id."""

_payer: contextvars.ContextVar[Payer | None] = contextvars.ContextVar("payer", default=None)


@contextlib.contextmanager
def paid_by(payer: Payer | None) -> Iterator[None]:
    """Have a block's calls reserved by `payer`. Its time limits leave out the waits for that."""
    tokens = _payer.set(payer), stalls.excused.set(payer.waits if payer else None)
    try:
        yield
    finally:
        _payer.reset(tokens[0])
        stalls.excused.reset(tokens[1])


def current_payer() -> Payer | None:
    """The payer of the running code. A thread that an app starts inherits only its recorder."""
    if (payer := _payer.get()) or (row := scope.current()) is None:
        return payer
    return next((each.payer for each in row.recorder.interceptors if isinstance(each, Paying)), None)


def quote(model: str, request: Mapping[str, Any], size: int, prices: Prices, *, replies: bool) -> Quote:
    """Bound a request of `size` bytes, in any provider's form. No token is shorter than a byte."""
    listing = listing_of(model)
    settings = dict(request)
    for section in _SECTIONS:
        if isinstance(request.get(section), Mapping):
            settings |= request[section]

    def count(*names: str) -> int:
        return max((int(n) for name in names if isinstance(n := settings.get(name), int | float)), default=0)

    size -= unbilled_bytes(request)
    window = listing.get("max_input_tokens")
    prompt = min(size, window) if window and replies else size
    if any(request.get(name) for name in _KEPT_ELSEWHERE):
        prompt = window or max(size, _UNLISTED_MOST_TOKENS)
    length = max(0, count(*_LENGTHS)) or listing.get("max_output_tokens") or _UNLISTED_MOST_TOKENS
    completion = length * max(1, count("n", "candidateCount")) if replies else 0
    price = price_of(model, prices, prompt_tokens=prompt, tier=str(request.get("service_tier")))
    return Quote(model, prompt, completion, price.cost(prompt, 0, 0, completion) if price else None)


async def reserved(payer: Payer, call: Quote, *, blocking: bool = False) -> Settle:
    """Wait for a reservation, or raise OverBudget."""
    asked = payer.reserve(call, Caller.here(blocking=blocking))
    if blocking or asked.done():
        return asked.result()
    try:
        return await asyncio.wrap_future(asked)
    except asyncio.CancelledError:
        if not asked.cancel():
            asked.add_done_callback(lambda _: asked.exception() or asked.result()(None))
        raise


class Paying:
    """The innermost interceptor of a recorder: a request that passes it goes to a server."""

    def __init__(self, payer: Payer) -> None:
        self.payer = payer

    async def __call__(self, request: HttpRequest, send: Send) -> HttpResponse:
        """Send a request once its cost is reserved."""
        prices, chat = self.payer.prices, request.chat
        model = priced_name(request.price_names(chat.model), prices) or str(chat.model)
        replies = chat.can_call_tools or "embed" not in urlsplit(request.url).path
        call = quote(model, request.body, len(request.content), prices, replies=replies)
        row = scope.current()
        try:
            with row.recorder.queueing() if row else contextlib.nullcontext():
                settle = await reserved(self.payer, call, blocking=request.blocking)
        except OverBudget as over:
            return HttpResponse.refusal(str(over))

        def on_end(usage: Usage | None) -> None:
            settle(usage)
            if request.on_end:
                request.on_end(usage)

        return await send(dataclasses.replace(request, on_end=on_end))
