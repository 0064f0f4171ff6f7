"""The assistant: a conversation about one workspace."""

from collections import deque
from functools import partial
from typing import Any, Final

from orceval_nb import llm
from orceval_nb.assistant.answers import Answer, size_of
from orceval_nb.assistant.exchange import Exchange, Message
from orceval_nb.assistant.focus import Focus
from orceval_nb.assistant.question import Question
from orceval_nb.assistant.tools.base import error_text
from orceval_nb.assistant.tools.registry import STANDARD_QUESTIONS, standard_call
from orceval_nb.core import secrets
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import Json
from orceval_nb.results.asking import Send
from orceval_nb.workspace import Workspace

_QUESTION_BYTES: Final = 4_000
_REMEMBERED: Final = 10


class Assistant:
    """Answers questions about a workspace, and remembers the latest for follow-ups.

    `model` is any tool-calling model that litellm knows; with none, the standard questions still work.
    `about` is the run, comparison, study, dataset or flow that "this" means. `timeout` is the seconds
    that one reply may take, and the other settings are litellm's.
    """

    def __init__(
        self,
        ws: Workspace,
        model: str | None = None,
        api_base: str | None = None,
        *,
        about: object = None,
        timeout: float = 120,
        **settings: Any,
    ) -> None:
        self.ws = ws
        self.focus = Focus.on(ws, about)
        self._timeout = timeout
        self._exchanges: deque[tuple[str, Answer]] = deque(maxlen=_REMEMBERED)
        self.use(model, api_base, **settings)

    def __repr__(self) -> str:
        return f"Assistant({self.model or 'no model'}, about {self.focus})"

    def use(self, model: str | None, api_base: str | None = None, **settings: Any) -> None:
        """Carry on with another model, or with none."""
        # A key is held for the address that it was given with, so it cannot follow a change of address.
        self._settings = secrets.without_secrets(model, api_base, settings) if model else {}
        self.model, self.api_base = model, api_base

    def open(self, about: object) -> None:
        """Change what "this" means."""
        self.focus = Focus.on(self.ws, about)

    def forget(self) -> None:
        """Start a new conversation."""
        self._exchanges.clear()

    @property
    def provider(self) -> str | None:
        """Where questions, and what the model reads of the workspace, are sent. None with no model."""
        return llm.provider_of(self.model, self.api_base) if self.model else None

    def ask(self, question: str) -> Answer:
        """Ask in plain words. A model that fails gives an answer that says so, with `failed` set."""
        return self._put(question, self.model, wait=True).answer

    def ask_standard(self, question: str) -> Answer:
        """Answer one of the standard questions straight from the analysis. Nothing is sent to a model."""
        return self._put(question, None, wait=True).answer

    def start(self, question: str, *, standard: bool = False) -> Question:
        """Ask without waiting. The result has `answer` and `cancel()`. With `standard`, no model is used."""
        return self._put(question, None if standard else self.model, wait=False)

    def _put(self, question: str, model: str | None, *, wait: bool) -> Question:
        if not isinstance(question, str) or not question.strip():
            raise Error('A question is some text, such as "What changed?"')
        if size_of(question) > _QUESTION_BYTES:
            raise Error(
                f"A question is at most {_QUESTION_BYTES:,} bytes. Name a case instead of pasting it."
            )
        # Taken now, so that a later change of subject or provider cannot reach this question.
        focus, earlier = self.focus, list(self._exchanges.copy())
        asking: dict[str, Any] = {
            "api_base": self.api_base,
            "timeout": self._timeout,
            "settings": self._settings,
        }

        def answer(send: Send) -> Answer:
            if not model:
                return _standard_answer(focus, question)

            def complete(messages: list[Message], tools: list[Json]) -> llm.Reply:
                prices = self.ws.prices.current()
                return send(llm.complete(model, messages, prices=prices, tools=tools, **asking))

            return Exchange(focus, earlier, question).answer(complete)

        return Question(self.ws, question, model, answer, partial(self._keep, question), wait=wait)

    def _keep(self, question: str, answer: Answer) -> None:
        answer.follow_up = self.ask
        self._exchanges.append((question, answer))


def _standard_answer(focus: Focus, question: str) -> Answer:
    try:
        call = standard_call(question, focus)
        if call is None:
            raise Error(
                "That question needs a model, such as 'openai/gpt-6-luna'. Without one, you can ask "
                f"{listed(STANDARD_QUESTIONS)}."
            )
        return call.answer(focus)
    except Error as fault:
        return Answer(error_text(fault), failed=True)


def ask(
    ws: Workspace,
    question: str,
    model: str | None = None,
    api_base: str | None = None,
    *,
    about: object = None,
    **settings: Any,
) -> Answer:
    """Begin a conversation with one question. `answer.ask` carries it on."""
    return Assistant(ws, model, api_base, about=about, **settings).ask(question)
