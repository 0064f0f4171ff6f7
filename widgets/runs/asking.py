"""Starting more work on a run: at once if it is dry and free, and else once the user agrees."""

from collections.abc import Callable

import ipywidgets

from orceval_nb.core.values import ABSENT, Absent
from orceval_nb.results.reruns import Rerun, Started

from ..kit.controls import HStack, dollars
from ..kit.panel import LIVE_WARNING, Panel


class NewBudget(HStack):
    """The budget under which to go on: an `amount`, or with `unlimited` none."""

    def __init__(self, panel: Panel) -> None:
        self.amount = ipywidgets.Text(description="New budget", placeholder="New budget")
        self.unlimited = ipywidgets.Checkbox(description="No budget", indent=False)
        panel.watch(self.unlimited, lambda: setattr(self.amount, "disabled", self.unlimited.value))
        super().__init__(self.amount.add_class("oe-short"), self.unlimited)

    def clear(self) -> None:
        """Take neither."""
        self.amount.value, self.unlimited.value = "", False

    def read(self) -> float | Absent | None:
        """The amount, None for no budget, or ABSENT to keep the one that there is."""
        if self.unlimited.value:
            return None
        return ABSENT if (typed := dollars(self.amount)) is None else typed


def start_rerun(
    panel: Panel,
    prepare: Callable[[], Rerun[Started]],
    then: Callable[[Started], object],
    *,
    always_ask: bool = False,
) -> None:
    """Start what `prepare` lists, and give `then` the work that has begun."""

    def begin(rerun: Rerun[Started]) -> None:
        panel.start("Starting", rerun.start, then)

    first = prepare()
    if not (first.live or first.paid or always_ask):
        begin(first)
        return
    unused = [first]
    panel.confirm_plan(
        f"Run {first.what}{' live' * first.live}?",
        lambda: unused.pop() if unused else prepare(),
        lambda rerun: rerun.lines,
        begin,
        text=LIVE_WARNING if first.live else "Model calls are paid for.",
        label="Yes, run live" if first.live else "Yes, run",
    )
