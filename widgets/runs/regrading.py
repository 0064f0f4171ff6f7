"""Grading a run's stored outputs again."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from orceval_nb.results import reruns

from ..kit.controls import Box, HStack, Html, Stack, dollars, field, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render
from ..launch.checks import NO_EVALUATOR, EvaluatorList
from .asking import start_rerun

if TYPE_CHECKING:
    from orceval_nb.results.run import Run


class RegradeForm(Stack):
    """A form for `run.regrade`. `on_started` is given the version that it makes."""

    def __init__(self, panel: Panel, on_started: Callable[["Run"], object]) -> None:
        self._panel, self._on_started = panel, on_started
        self.checks = EvaluatorList(panel.ws, lambda: None)
        self.output = ipywidgets.Text(placeholder="The whole output").add_class("oe-mono")
        self.budget = ipywidgets.Text(placeholder="No limit")
        self.edited = ipywidgets.Checkbox(description="Use the cases as they are now", indent=False)
        super().__init__(
            render("run.html", "section", "Grade again", "the stored outputs, as the next version"),
            Stack(self.checks, Html(NO_EVALUATOR, classes="oe-label"), classes="oe-tight"),
            Box(
                field("Output to grade", self.output),
                field("Judges' budget, $", self.budget),
                classes="oe-pair",
            ),
            self.edited,
            HStack(
                panel.button("Start grading", self._start, "primary"),
                panel.button("Edit the evaluators", lambda: panel.go("evaluators"), "quiet"),
            ),
            classes="oe-card",
        )

    def load(self, run: "Run") -> None:
        """Begin with how a run was graded."""
        self._run, self._is_edited = run, False
        self.checks.copy(run.evaluators)
        self.output.value, self.budget.value, self.edited.value = run.settings["output"] or "", "", False
        self.refresh()

    def refresh(self) -> None:
        """Offer the evaluators as they are now, and the dataset once it has been edited."""
        run, name = self._run, self._run.dataset_name
        self.checks.refresh()
        is_edited = (
            name is not None and name in self._panel.ws.datasets and run.dataset.key != run.dataset_key
        )
        if is_edited != self._is_edited:
            self.edited.value = self._is_edited = is_edited
        set_visible(self.edited, is_edited)

    def _start(self) -> None:
        asked = self._run, self.checks.chosen, self.output.value.strip() or None
        edited, budget = self.edited.value, dollars(self.budget)
        start_rerun(
            self._panel, lambda: reruns.regrade(*asked, edited=edited, budget_usd=budget), self._on_started
        )
