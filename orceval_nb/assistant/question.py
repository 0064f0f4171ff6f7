"""A question that is being answered in the background, and can be stopped."""

from collections.abc import Callable

from orceval_nb.assistant.answers import Answer, cut
from orceval_nb.core import secrets
from orceval_nb.results.asking import Asking, Send
from orceval_nb.workspace import Workspace


class Question(Asking[Answer]):
    """A question on its way to an `answer`. `cancel()` ends it at once, even if the model hangs."""

    def __init__(
        self,
        ws: Workspace,
        text: str,
        model: str | None,
        answer: Callable[[Send], Answer],
        keep: Callable[[Answer], object],
        *,
        wait: bool,
    ) -> None:
        self.text, self.model = text, model
        super().__init__(ws.work, answer, keep, wait=wait)

    @property
    def title(self) -> str:
        """What it is called in a list or a message."""
        return f"The question “{cut(secrets.scrub(self.text), 60)}”"

    @property
    def answer(self) -> Answer:
        """Its answer, which is waited for. That of a stopped question says so, and has `failed` set."""
        return self.wait(progress_bar=False)._result or Answer(self.reason or "", failed=True)

    def result_in_words(self) -> tuple[str, str]:
        """A tone, and the start of its answer."""
        answer = self.answer
        text = f"It waits for a yes: {answer.approval.title}" if answer.approval else cut(answer.body, 200)
        return "warn" if answer.failed else "info", text
