"""A case's metrics as cards, beside the output that they are picked from."""

from collections.abc import Callable, Sequence

from orceval_nb.cases import Case
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, clip, shown
from orceval_nb.evaluators import Equals, Evaluator
from orceval_nb.library.observation import Observation
from orceval_nb.views.blocks import Banner

from ..evaluators.form import EvaluatorForm
from ..kit.clickable import Clickable
from ..kit.controls import Box, Html, Stack, empty_state, set_visible
from ..kit.inputs import OnChange
from ..kit.notice import message_of
from ..kit.panel import Panel
from ..kit.rendering import render
from .pick import Picker


class MetricCard(Stack):
    """One metric: its step, path and comparison, and how the observed value fares. It unfolds into a form."""

    def __init__(
        self,
        panel: Panel,
        metric: Evaluator,
        seen: Observation | None,
        on_change: OnChange,
        on_remove: Callable[["MetricCard"], object],
    ) -> None:
        self._panel, self._metric, self._seen, self._on_change = panel, metric, seen, on_change
        self._step = metric.step
        self.form: EvaluatorForm | None = None
        self.unfolded = False
        self.head = Clickable(
            panel.guarded(lambda key: on_remove(self) if key == "remove" else self.fold(not self.unfolded))
        )
        super().__init__(self.head, classes="oe-metric")
        self._describe()

    @property
    def edited(self) -> bool:
        """Whether its form has been changed."""
        return bool(self.form and self.form.edited)

    def read(self) -> Evaluator:
        """The metric as it stands."""
        return self.form.read() if self.form else self._metric

    def try_on(self, seen: Observation | None) -> None:
        """Show how it fares on another execution."""
        self._seen = seen
        self._describe()

    def fold(self, unfolded: bool) -> None:
        """Show or hide the form, which is only made when it is first wanted."""
        if unfolded and self.form is None:
            self.form = EvaluatorForm(
                self._panel, self._metric, self._changed, self._seen.steps if self._seen else ()
            )
            self.show(self.head, self.form)
        if self.form and unfolded != self.unfolded:
            self.unfolded = unfolded
            set_visible(self.form, unfolded)
            self._describe()

    def _changed(self) -> None:
        if (
            self.form
            and self._seen
            and self._seen.steps
            and (step := self.form.inputs["step"].read()) != self._step
        ):
            path, before, self._step = self.form.inputs["path"].control, self._step, step
            path.value = self._seen.path_after_move(before, path.value or None, step) or ""
        self._describe()
        self._on_change()

    def _describe(self) -> None:
        try:
            metric = self.read()
        except Error as fault:
            self.head.show(
                render("editors.html", "metric", self.unfolded, problem=clip(message_of(fault), 300))
            )
            return
        observed = self._seen.value_at(metric.step, metric.path) if self._seen else ABSENT
        comparison = metric.changed(step=None, path=None).describe()
        self.head.show(
            render(
                "editors.html",
                "metric",
                self.unfolded,
                metric=metric,
                comparison=clip(comparison, 200),
                observed=""
                if observed is ABSENT or (self._seen and self._seen.is_outdated)
                else shown(observed, 160),
                verdict=self._seen.verdict_of(metric) if self._seen else None,
            )
        )


class Metrics(Box):
    """The picker and the `cards`. `run_dataset` is offered where the case has no output to pick from."""

    def __init__(
        self,
        panel: Panel,
        metrics: Sequence[Evaluator],
        seen: Observation | None,
        on_change: OnChange,
        run_dataset: Callable[[], object],
    ) -> None:
        self._panel, self._on_change = panel, on_change
        self._run_dataset = run_dataset
        self._pick_from, self._list, self._none = Stack(classes="oe-tight"), Stack(classes="oe-tight"), Html()
        self.offer(seen)
        self._list.show(*map(self._card, metrics))
        self._start = self.cards
        self._show_if_none()
        add = panel.button("Add a metric", lambda: self.add(Equals()))
        super().__init__(
            Stack(render("editors.html", "section", "Pick from output"), self._pick_from, classes="oe-tight"),
            Stack(
                render("editors.html", "section", "Metrics"), self._none, self._list, add, classes="oe-tight"
            ),
            classes="oe-metrics",
        )

    def offer(self, seen: Observation | None) -> None:
        """Show an execution to pick from."""
        self.seen = seen
        self.picker = Picker(self._panel, seen, lambda field: self.add(field.to_metric())) if seen else None
        for card in self.cards:
            card.try_on(seen)
        if seen and seen.is_outdated:
            why = "This output is of the case's earlier input. Save the case and run it, to get a new one."
            run = self._panel.button("Run the dataset", self._run_dataset)
            self._pick_from.show(Banner("warn", "Out of date", why), run, self.picker)
        elif self.picker:
            self._pick_from.show(self.picker)
        else:
            why = "Run the dataset once. Then click any field of its output here to check it."
            run = self._panel.button("Run the dataset", self._run_dataset)
            self._pick_from.show(empty_state("No output to pick from yet", why), run)

    def compare_with(self, case: Case) -> None:
        """Mark the execution as out of date while this edit of its case has another input."""
        if self.seen and (seen := self.seen.of(case)).is_outdated != self.seen.is_outdated:
            self.offer(seen)

    @property
    def cards(self) -> tuple[MetricCard, ...]:
        """A card for each metric."""
        return tuple(self._list.children)

    @property
    def edited(self) -> bool:
        """Whether a metric was added, removed or changed."""
        return self.cards != self._start or any(card.edited for card in self.cards)

    def read(self) -> list[Evaluator]:
        """The metrics as they stand."""
        return [card.read() for card in self.cards]

    def add(self, metric: Evaluator) -> None:
        """Unfold the card of a metric: a new one, unless it is there already."""
        twin = next((card for card in self.cards if not card.edited and card.read() == metric), None)
        chosen = twin or self._card(metric)
        if twin is None:
            self._list.show(*self.cards, chosen)
        for card in self.cards:
            card.fold(card is chosen)
        self._show_if_none()
        self._on_change()

    def _card(self, metric: Evaluator) -> MetricCard:
        return MetricCard(self._panel, metric, self.seen, self._on_change, self._remove)

    def _remove(self, card: MetricCard) -> None:
        self._list.show(*(each for each in self.cards if each is not card))
        self._show_if_none()
        self._on_change()

    def _show_if_none(self) -> None:
        text = "A metric checks one field of the output, or of a step, for this case alone."
        self._none.show(None if self.cards else empty_state("No metrics", text))
