"""The interceptor that gives an app's calls to the models of a run's `models=`."""

import uuid
from concurrent.futures import Future

from orceval_nb.capture.protocols.common import tool_call
from orceval_nb.capture.swap import TRANSLATORS, rewriting
from orceval_nb.capture.swap.common import NotCarried, SwappedReply, portable
from orceval_nb.capture.wire import HttpRequest, HttpResponse, Send
from orceval_nb.core import background
from orceval_nb.core.errors import Error, describe
from orceval_nb.core.model_calls import advice_on
from orceval_nb.core.swaps import StepSwaps
from orceval_nb.core.trace import ModelCall
from orceval_nb.core.values import Json, encode
from orceval_nb.llm.calls import ENDINGS, Reply, complete
from orceval_nb.llm.loading import wait_for_litellm
from orceval_nb.llm.prices import Prices, listing_of
from orceval_nb.llm.providers import check_model
from orceval_nb.llm.retries import Outage, Unanswered


def check_swap(model: str) -> None:
    """Refuse a model that no app could be given. One that an app's own server may have is let through."""
    if not model.rpartition("/")[2].strip():
        raise Error(f"models= holds {model!r}, which is not the name of a model.")
    if "/" in model and model.partition("/")[0] not in rewriting.SPOKEN:
        check_model(model)


class Swapper:
    """Swaps the calls of one pass through a Code step or a tool. `timeout` limits a call elsewhere."""

    def __init__(self, swaps: StepSwaps, prices: Prices, timeout: float) -> None:
        self.met: set[str] = set()
        """The keys whose new model has answered a call."""
        self._swaps, self._prices, self._timeout = swaps, prices, timeout
        self._refusal: Error | None = None
        self._unanswered: dict[int, Error] = {}
        self._said: dict[str, dict[str, Json]] = {}
        self._asking: list[Future[Reply]] = []

    def close(self, *, out_of_sight: ModelCall | None = None) -> Error | None:
        """Stop the calls still going, and give the reason why a swap failed, if one did.

        An app may have caught that failure and fallen back, and its output is then not the new model's.
        """
        for asking in self._asking:
            asking.cancel()
        if out_of_sight and self._swaps.new_models():
            return Error(
                "models= could not reach a call by a client that is not seen, so the old model may have "
                f"answered. {advice_on(out_of_sight)}"
            )
        return self._refusal or next(iter(self._unanswered.values()), None)

    async def __call__(self, request: HttpRequest, send: Send) -> HttpResponse:
        swap = self._swaps.swap_for(request.chat.model, is_chat=rewriting.is_chat(request))
        if swap is None:
            return await send(request)
        key, model = swap
        failed = f"models= could not put {model!r} in place of {request.chat.model!r}."
        try:
            if (own := self._for_own_server(request, model)) is None:
                response = await self._across(request, model)
                self.met.add(key)
                return response
        except Exception as fault:
            kind = type(fault) if isinstance(fault, Error) and not isinstance(fault, NotCarried) else Error
            self._refusal = self._refusal or kind(f"{failed} {describe(fault)}")
            return HttpResponse.refusal(str(self._refusal))
        return await self._own_answer(key, own, send, failed)

    async def _own_answer(self, key: str, request: HttpRequest, send: Send, failed: str) -> HttpResponse:
        question = hash(encode([key, request.chat.messages]))
        try:
            response = await send(request)
        except Exception as fault:
            self._unanswered[question] = Outage(f"{failed} The call ended in {type(fault).__name__}.")
            raise
        if response.status < 300:
            self.met.add(key)
            self._unanswered.pop(question, None)
        else:
            kind = Outage if response.status in (408, 429) or response.status >= 500 else Error
            self._unanswered[question] = kind(f"{failed} The app's server said HTTP {response.status}.")
        return response

    @staticmethod
    def _for_own_server(request: HttpRequest, model: str) -> HttpRequest | None:
        """The request to send where the app sent it, or None if the model is another provider's."""
        asked = request.chat.model
        provider, slash, name = model.partition("/")
        if not slash:
            listed = listing_of(model).get("litellm_provider", "")
            provider, name = listed if listed in rewriting.SPOKEN else request.protocol.PROVIDER, model
        own = rewriting.own_name(request, provider, name)
        if model == asked or (own is not None and own == asked):
            return request  # As in a study's baseline.
        rewriting.refuse_unless_swappable(request, to_own_server=own is not None)
        return None if own is None else rewriting.with_model(request, own)

    async def _across(self, request: HttpRequest, model: str) -> HttpResponse:
        if not request.chat.can_call_tools:
            raise NotCarried("A request for embeddings")
        translator = TRANSLATORS[request.protocol]
        settings = translator.settings(request.body)
        tools = settings.pop("tools", None)
        messages = [self._as_said(portable(message)) for message in request.chat.messages]
        await wait_for_litellm(request)
        # The task inherits this one's scope, so the call is recorded there, under the model that answers.
        asking = background.start(
            complete(
                model, messages, prices=self._prices, timeout=self._timeout, tools=tools, settings=settings
            )
        )
        self._asking.append(asking)
        reply = await request.wait(asking)
        if reply.finish_reason not in ENDINGS:
            raise Unanswered(f"The provider broke off the reply ({reply.finish_reason!r}).")
        calls = [tool_call(call.id, call.name, call.arguments) for call in reply.tool_calls]
        if calls:
            self._said[calls[0]["id"]] = reply.message
        answer = SwappedReply(
            uuid.uuid4().hex,
            model,
            reply.text,
            calls,
            "tool_calls" if calls and reply.finish_reason == "stop" else reply.finish_reason,
            reply.usage.prompt_tokens or 0,
            reply.usage.completion_tokens or 0,
            reply.refusal,
        )
        return translator.response(request, answer)

    def _as_said(self, message: dict[str, Json]) -> dict[str, Json]:
        """A turn with the reasoning that its model needs back, for which the app's protocol had no place."""
        first: Json = next(iter(message.get("tool_calls", ())), {})
        return self._said.get(first.get("id", ""), {}) | message
