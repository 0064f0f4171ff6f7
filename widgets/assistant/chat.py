"""The parts of the chat: the box to type in, a question, an answer with its links, and an approval card."""

from collections.abc import Callable

import anywidget
import traitlets

from orceval_nb.assistant import Answer, Approval, Question
from orceval_nb.core import wording
from orceval_nb.results.run import Run

from ..kit.clickable import Clickable
from ..kit.controls import HStack, Html, Stack, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render, static


class Composer(anywidget.AnyWidget):
    """A box for a question, which Enter or its button gives to `on_ask`."""

    _esm = static("assistant.js")
    placeholder = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_ask: Callable[[str], object]) -> None:
        super().__init__(_dom_classes=["oe-composer"])
        self.on_msg(lambda _, message, __: on_ask(message["question"]))

    def clear(self, question: str) -> None:
        """Empty the box, if it still holds this question."""
        self.send({"taken": question})


class AnswerView(Clickable):
    """An answer, under a line that says where it came from. Its references are links."""

    def __init__(self, panel: Panel, answer: Answer, source: str) -> None:
        super().__init__(panel.guarded(self._follow), "oe-reply")
        self._panel = panel
        self.links = {str(each): each for found in (answer, *answer.evidence) for each in found.references}
        self.show(render("assistant.html", "answer", answer, source, str))

    def _follow(self, key: str) -> None:
        link = self.links[key]
        if link.kind == "run":
            self._panel.go("runs", run=self._panel.ws.run(link.name, link.version), case_id=link.case_id)
        else:
            self._panel.go("datasets", dataset=link.name, case_id=link.case_id)


class ApprovalCard(Stack):
    """An approval card. Once it is approved it follows the run, and ends with its outcome."""

    def __init__(self, panel: Panel, approval: Approval) -> None:
        self._panel, self._approval = panel, approval
        self._facts, self._progress = Html(), Html()
        self._choice = HStack(
            panel.button("Approve", self._approve, "danger" if approval.live else "primary"),
            panel.button("Reject", self._reject),
        )
        self._running = HStack(self._progress, panel.stop_button("Stop", self._stop, self._update))
        self._box = Stack(self._facts, self._choice, self._running, classes="oe-card oe-approval")
        super().__init__(self._box)
        self._update()

    def _approve(self) -> None:
        def follow(_: object) -> None:
            if self._update():
                self._panel.follow(self._update)

        self._panel.start("Starting", lambda: self._approval.approve(wait=False), follow)

    def _reject(self) -> None:
        self._approval.reject()
        self._update()

    def _stop(self) -> None:
        if isinstance(run := self._approval.result, Run):
            run.cancel()

    def _update(self) -> bool:
        """Show the card as it stands, and say whether its run is still going."""
        if self.comm is None:  # The chat was cleared.
            return False
        approval, run = self._approval, self._approval.result
        outcome = approval.outcome
        is_running = isinstance(run, Run) and outcome is None
        self._facts.show(render("assistant.html", "card", approval))
        set_visible(self._choice, approval.status == "pending")
        set_visible(self._running, is_running)
        if isinstance(run, Run) and is_running:
            done = wording.joined("{:,} of {:,} rows".format(*run.progress), run.spend_in_words())
            self._progress.show(render("controls.html", "working", f"Running {run.title}: {done}"))
        if outcome:
            self.show(self._box, AnswerView(self._panel, outcome, "From the analysis"))
            self._panel.refresh()
        return is_running


class QuestionView(Stack):
    """A question with its Stop button, and then with its answer and any card."""

    def __init__(self, panel: Panel, question: Question) -> None:
        self.question, self._panel, model = question, panel, question.model
        self.is_open = True
        self._asked = Html(render("assistant.html", "question", question.text))
        waiting = Html(render("controls.html", "working", f"Asking {model}" if model else "Reading"))
        super().__init__(self._asked, HStack(waiting, panel.stop_button("Stop", question.cancel)))

    def settle(self) -> Answer:
        """Show the answer in place of the Stop button."""
        self.is_open, answer, model = False, self.question.answer, self.question.model
        source = wording.joined(model, self.question.spend_in_words()) if model else "From the analysis"
        card = ApprovalCard(self._panel, answer.approval) if answer.approval else None
        self.show(self._asked, AnswerView(self._panel, answer, source), card)
        return answer
