"""The part of the launcher that says what a dry run does with an app's tools or a workflow's activities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import ipywidgets

from orceval_nb.core.values import ABSENT, Json
from orceval_nb.targets import Code, Flow, Target, Workflow

from ..kit.controls import Stack, field
from ..kit.inputs import Input, OnChange, ValueInput
from ..kit.named import NamedValues

if TYPE_CHECKING:
    from ..kit.panel import Panel


class DryRunForm(Stack):
    """The `readonly` and `samples` of a workflow, or of a flow's one Code step."""

    def __init__(self, panel: "Panel", on_change: OnChange) -> None:
        self._filled: object = None
        self.readonly = panel.watch(ipywidgets.Text(), on_change)
        self.samples = NamedValues(panel, "Sample answers", "Add a sample for…", _sample_input, on_change)
        hint = "With commas between. Only these run: the rest answer from recorded calls, or else a sample."
        super().__init__(field("Tools or activities that change nothing", self.readonly, hint), self.samples)

    def fill(self, target: Target | None, *, anew: bool = False) -> None:
        """Show a target's own settings. What was typed stays for as long as those do."""
        holder = holder_in(target)
        own = (holder.readonly, holder.samples) if holder else ((), {})
        if anew or (target and target.name, own) != self._filled:
            self._filled = target and target.name, own
            self.samples.fill(own[1])
            self.readonly.value = ", ".join(own[0])

    def suggest(self, tools: Sequence[str]) -> None:
        """Offer the tools that it has been seen to call."""
        self.readonly.placeholder = f"None. It has called {', '.join(tools[:5])}" if tools else "None"
        self.samples.suggest(dict.fromkeys(tools, ABSENT))

    def applied(self, target: Target) -> Target:
        """The target with what is typed. A flow that this changes is a new draft."""
        if (holder := holder_in(target)) is None:
            return target
        readonly = tuple(filter(None, map(str.strip, self.readonly.value.split(","))))
        changed = holder.changed(readonly=readonly, samples=self.samples.read())
        if isinstance(changed, Workflow):
            return changed
        assert isinstance(target, Flow)
        edited = target.mapped(lambda step: changed if step is holder else step).changed()
        return target if edited.fingerprint == target.fingerprint else edited


def holder_in(target: Target | None) -> Workflow | Code | None:
    """The part of a target that has these settings, if just one has."""
    if target is None or isinstance(target, Workflow):
        return target
    steps = [place.step for place in target.places() if isinstance(place.step, Code)]
    return steps[0] if len(steps) == 1 else None


def _sample_input(name: str, value: Json, on_change: OnChange) -> Input:
    return ValueInput(f"What {name} answers", value, on_change, modes=("text", "json"), rows=1)
