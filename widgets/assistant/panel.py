"""The chat panel."""

import functools
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.assistant import Answer, Assistant, Question
from orceval_nb.assistant.focus import Focus
from orceval_nb.assistant.tools.registry import STANDARD_QUESTIONS
from orceval_nb.results.run import Run
from orceval_nb.studies.study import Study

from ..kit.controls import Box, HStack, Html, Stack, empty_state, field, heading, set_visible
from ..kit.panel import DRAWING, Panel
from ..kit.rendering import render
from .chat import Composer, QuestionView

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_LATEST: Final = "The latest run"
_MOST_SHOWN: Final = 30


def _label(study: str, version: int | None) -> str:
    return f"Study {study} v{version}"


class AssistantPanel(Panel):
    """Ask about results. With no `model`, the standard questions are buttons that work all the same.

    `answers` has what was answered so far. The other settings are those of `Workspace.ask`.
    """

    def __init__(
        self, ws: "Workspace", model: str | None = None, api_base: str | None = None, **settings: Any
    ) -> None:
        super().__init__(ws)
        self.assistant = Assistant(ws, model, api_base, **settings)
        self.answers: list[Answer] = []
        self._subjects: dict[str, dict[str, Any]] = {}
        self._baselines: dict[str, Run | None] = {}
        self.about = ipywidgets.Dropdown(options=[_LATEST])
        self.case = ipywidgets.Text(placeholder="The first that failed")
        # These change only once typing is over, since a half-typed name is no model.
        self.model = ipywidgets.Text(model or "", placeholder="openai/gpt-6-luna", continuous_update=False)
        self.api_base = ipywidgets.Text(api_base or "", placeholder="The provider's", continuous_update=False)
        self._provider, self._log = Html(), Stack(classes="oe-answers")
        self._window = Stack(self._log, classes="oe-chat-window")
        self._empty = Html(empty_state("Ask about your results", "Every figure comes from the analysis."))
        self._composer = Composer(self.guarded(self.ask))
        standard = [
            self.button(question, functools.partial(self._put, question, standard=True))
            for question in STANDARD_QUESTIONS
        ]
        clear = self.button("New conversation", self._clear, "quiet")
        clear.add_class("oe-push")
        self.body.show(
            HStack(heading("Assistant", "It starts a run or edits a case only when you approve."), clear),
            Box(
                field("About", self.about),
                field("Case", self.case),
                field("Model", self.watch(self.model, self._use_model)),
                field("Model's address", self.watch(self.api_base, self._use_model)),
                classes="oe-form",
            ),
            self._empty,
            self._window,
            Stack(
                HStack(*standard, classes="oe-standard"), self._composer, self._provider, classes="oe-tight"
            ),
        )
        self.about.observe(lambda _: setattr(self.case, "value", ""), "value")
        self._show_log()
        with self.showing_errors():
            self.visit(**vars(self.assistant.focus))
            self._show_provider()

    def refresh(self) -> None:
        """List what there is to ask about."""
        self._offer(self._subjects.get(self.about.value, {}).get("run"))

    def back_to_list(self) -> None:
        """Let go of what has been removed. The answers so far stay."""
        self._baselines = {}
        self.assistant.open(None)
        self.refresh()

    def _offer(self, opened: Run | None) -> None:
        focus = Focus(self.ws)
        runs = dict.fromkeys([*focus.runs(), *([opened] if opened and opened.exists else [])])
        self._subjects = {
            _LATEST: {},
            **{f"Run {run.title}": {"run": run} for run in runs},
            **{
                _label(*key): {"study": key}
                for key in self.ws.studies_pl.reverse()["study", "version"].rows()
            },
            **{f"Dataset {name}": {"dataset": name} for name in self.ws.datasets.names()},
            **{f"Flow {name}": {"flow": name} for name in focus.flows()},
        }
        if list(self.about.options) != list(self._subjects):
            chosen, case_id = self.about.value, self.case.value
            self.about.options = list(self._subjects)
            if chosen in self._subjects:
                self.about.value, self.case.value = chosen, case_id

    def visit(
        self,
        run: Run | None = None,
        baseline: Run | None = None,
        case_id: str | None = None,
        dataset: str | None = None,
        flow: str | None = None,
        study: Study | None = None,
        question: Question | None = None,
        **_: Any,
    ) -> None:
        """Make a run, study, dataset or flow, and a case, what "this" means. Or show a question."""
        self._offer(run)
        subject = f"Run {run.title}" if run else f"Dataset {dataset}" if dataset else f"Flow {flow}"
        if study and not run:
            subject = _label(study.name, getattr(study, "version", None))
        if question and not any(turn.question is question for turn in self._log.children):
            self._add(question)
        if subject in self._subjects:
            self.about.value, self.case.value = subject, case_id or ""
            self._baselines = {subject: baseline}

    def ask(self, question: str) -> None:
        """Ask as if it had been typed. The answer arrives in the panel, and in `answers`."""
        self._put(question, standard=False)

    def _put(self, question: str, *, standard: bool) -> None:
        if any(turn.is_open and turn.question.text == question for turn in self._log.children):
            self.tell("info", "That question is being answered", "Wait for it, or stop it.")
            return
        about: dict[str, Any] = dict(self._subjects[self.about.value])
        about.update(baseline=self._baselines.get(self.about.value))
        if "study" in about:
            about["study"] = self.ws.open_study(*about["study"])
        self.select(**about, case_id=self.case.value.strip() or None)
        self.assistant.open(self.selection)
        self._add(self.assistant.start(question, standard=standard))

    def _add(self, question: Question) -> None:
        turn, turns = QuestionView(self, question), self._log.children
        kept = [each for each in turns if each.is_open or each in turns[-_MOST_SHOWN:]]
        self._show_log(*kept, turn)
        question.when_done(lambda _: self._settle(turn))

    def _settle(self, turn: QuestionView) -> None:
        with DRAWING, self.showing_errors():
            if turn in self._log.children and not self._closed.is_set():
                self.answers.append(answer := turn.settle())
                if not answer.failed:
                    self._composer.clear(turn.question.text)

    @property
    def busy(self) -> bool:
        """Whether a question is being answered, or a card started. Neither holds up a click."""
        return super().busy or any(turn.is_open for turn in self._log.children)

    def _show_log(self, *exchanges: QuestionView) -> None:
        self._log.show(*exchanges)
        set_visible(self._window, exchanges)
        set_visible(self._empty, not exchanges)

    def _clear(self) -> None:
        for turn in self._log.children:
            turn.question.cancel()
        self.assistant.forget()
        self.answers.clear()
        self._show_log()

    def _use_model(self) -> None:
        try:
            self.assistant.use(self.model.value.strip() or None, self.api_base.value.strip() or None)
            self._show_provider()
        except Exception:
            # Questions must never go to a provider other than the one that is shown.
            self.assistant.use(None)
            self._show_provider()
            raise

    def _show_provider(self) -> None:
        provider = self.assistant.provider
        self._provider.show(render("assistant.html", "provider", provider))
        self._composer.placeholder = (
            "Ask in your own words" if provider else "Set a model to ask in your own words"
        )
