"""The form that grades past executions, as a run."""

from collections.abc import Callable
from typing import Final, NamedTuple

import ipywidgets

from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.values import clip
from orceval_nb.results.execution import Execution
from orceval_nb.results.production import PreparedScore
from orceval_nb.results.run import Run

from ..kit.clickable import Checklist
from ..kit.controls import Box, HStack, Html, Stack, dollars, field, number_in, offer
from ..kit.panel import Panel
from ..kit.rendering import render

_LISTED: Final = "listed"
_MATCHING: Final = "matching"


class Gradable(NamedTuple):
    """What a list of executions offers to grade."""

    total: int
    fetch: Callable[[], list[Execution]]
    """Reads those of the list that have ended."""
    query: str | None
    """The query that found them on the server, or None if they are from a file."""


class Scoring(Stack):
    """Which executions, by which evaluators, and for how much. It opens the run that it starts."""

    def __init__(self, panel: Panel, on_cancel: Callable[[], object]) -> None:
        self._panel = panel
        self._gradable = Gradable(0, list, None)
        self.name = ipywidgets.Text("production")
        self.which = ipywidgets.Dropdown()
        self.sample, self.budget = ipywidgets.Text(placeholder="All"), ipywidgets.Text(placeholder="No limit")
        self.evaluators = Checklist(lambda: None)
        self._note = Html(classes="oe-label")
        super().__init__(
            render("editors.html", "section", "Grade executions", "nothing is executed again"),
            Box(
                field("Executions", self.which),
                field("Random sample of", self.sample),
                field("Judges' budget (USD)", self.budget),
                field("Name of the run", self.name),
                classes="oe-form",
            ),
            Stack(self._note, self.evaluators, classes="oe-tight"),
            HStack(
                panel.button("Grade", self._ask, "primary"),
                panel.button("New evaluator", lambda: panel.go("evaluators", evaluator=None)),
                panel.button("Cancel", on_cancel),
            ),
            classes="oe-card",
        )

    def offer(self, gradable: Gradable) -> None:
        """Show what there is to grade now, and the evaluators that there are. What was typed is kept."""
        self._gradable, stored = gradable, self._panel.ws.evaluators
        options = {f"The {gradable.total:,} listed that ended": _LISTED}
        if gradable.query is not None:
            options["All that match the query" if gradable.query else "All on the server"] = _MATCHING
        offer(self.which, options)
        items = {name: (name, clip(stored[name].describe(), 200)) for name in stored}
        self.evaluators.fill(items, self.evaluators.ticked)
        how = "Tick evaluators" if items else "There is no evaluator yet. Make one"
        self._note.show(
            f"{how} that can do without an expected output, such as a Judge, Regex or MaxLatency."
        )

    def _ask(self) -> None:
        panel, (_, fetch, query) = self._panel, self._gradable
        name, budget = self.name.value.strip(), dollars(self.budget)
        sample = number_in(self.sample.value, self.sample.description)
        checks = self.evaluators.ticked
        if not name:
            raise Error("Give the run a name.")
        if not checks:
            raise Error("Tick at least one evaluator.")
        query = query if self.which.value == _MATCHING else None

        def prepare() -> PreparedScore:
            executions = fetch() if query is None else query
            return panel.ws.prepare_score(name, executions, checks, sample=sample, budget_usd=budget)

        def ask(prepared: PreparedScore) -> None:
            def start() -> None:
                panel.start("Starting", lambda: prepared.start(wait=False), self._open)

            if not prepared.models:
                start()
                return
            items = [
                *([f"Drawn at random from {prepared.matched:,}"] if sample else []),
                *([f"Query: {clip(query, 300)}"] if query else []),
                f"Evaluators: {', '.join(checks)}",
                "No budget" if budget is None else f"Budget: {wording.money(budget)}",
            ]
            text = f"Inputs and outputs are sent to {', '.join(prepared.models)}, which is paid for."
            title = f"Grade {wording.counted(prepared.rows, 'execution')}?"
            panel.confirm(title, text, "Yes, grade", start, items)

        panel.start("Reading the executions", prepare, ask)

    def _open(self, run: Run) -> None:
        self._panel.go("runs", run=run)
