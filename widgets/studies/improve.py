"""Starting a search for a better prompt."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.values import clip
from orceval_nb.studies import reruns
from orceval_nb.studies.prompts.study import improvable

from ..kit.controls import Box, HStack, Html, Stack, dollars, empty_state, field, heading, offer, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.studies.stored_study import StoredStudy
    from orceval_nb.workspace import Workspace

_MOST_OFFERED: Final = 50
_ABOUT: Final = (
    "A model rewrites a prompt from the cases that it fails. The best is tested on cases it never saw."
)


class ImproveForm(Panel):
    """A form for `ws.improve`."""

    def __init__(self, ws: "Workspace", on_started: Callable[["StoredStudy"], object]) -> None:
        super().__init__(ws)
        self._on_started = on_started
        self._texts: dict[str, str] = {}
        self.run = self.watch(ipywidgets.Dropdown(), self._chosen)
        self.prompt = self.watch(ipywidgets.Dropdown(), self._show_prompt)
        self.model = ipywidgets.Combobox(placeholder="openai/gpt-6-sol")
        self.api_base = ipywidgets.Text(placeholder="The provider's own")
        self.budget = ipywidgets.Text(placeholder="No limit")
        self.proposals = ipywidgets.IntText(10)
        self._text = Html()
        self._form = Stack(
            Box(field("Run", self.run), field("Prompt to improve", self.prompt), classes="oe-pair"),
            self._text,
            Box(
                field("Model that rewrites it", self.model),
                field("Its server address", self.api_base),
                field("Budget, $", self.budget, "For the trials and that model."),
                field("Most proposals", self.proposals),
                classes="oe-form",
            ),
            HStack(self.button("Start the search", self._ask, "primary")),
        )
        self._none = Stack(
            empty_state("There is no run to improve on", "A search starts from the failures of a run."),
            self.button("Launch a run", lambda: self.go("launch"), "primary"),
        )
        self.body.show(heading("Improve a prompt", _ABOUT), self._none, self._form)
        self.guarded(self.refresh)()

    def refresh(self, chosen: "Run | None" = None) -> None:
        """Offer the latest runs that executed something."""
        runs = self.ws.runs_pl.drop_nulls("target").reverse()
        key = (chosen.name, chosen.version) if chosen else self.run.value
        keys = runs.filter(purpose="evaluation").head(_MOST_OFFERED)["evaluation", "version"].rows()
        keys += [key] * (key in runs["evaluation", "version"].rows())
        offer(self.run, {f"{name} v{version}": (name, version) for name, version in keys}, key)
        set_visible(self._none, not keys)
        set_visible(self._form, keys)

    def visit(self, run: "Run | None" = None, **_: Any) -> None:
        """Start from a run."""
        self.refresh(run)

    def _chosen(self) -> None:
        target = self.ws.run(*self.run.value).target if self.run.value else None
        self._texts = improvable(target) if target else {}
        self.model.options = sorted(set(target.models().values())) if target else []
        offer(self.prompt, {key: key for key in self._texts})
        self._show_prompt()

    def _show_prompt(self) -> None:
        text = self._texts.get(self.prompt.value)
        why = "Its target has no model step, and no function with a keyword that holds text."
        self._text.show(
            render("launch.html", "prompt", clip(text, 2000)) if text else empty_state("No prompt", why)
        )

    def _ask(self) -> None:
        run, key, model = self.ws.run(*self.run.value), self.prompt.value, self.model.value.strip()
        if key is None:
            raise Error(f"{run.title} has no prompt to improve. Choose another run.")
        if not model:
            raise Error("Give the model that is to rewrite the prompt.")
        asked = key, model, self.api_base.value.strip() or None, dollars(self.budget), self.proposals.value
        self.confirm_plan(
            f"Search for a better {key}?",
            lambda: reruns.improve(run, *asked),
            lambda search: search.lines,
            lambda search: self.start("Starting", search.start, self._on_started),
            text="Every trial is dry, and its model calls are paid for.",
            label="Yes, search",
        )
