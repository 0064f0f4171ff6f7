"""The form that saves an execution as a test case."""

from collections.abc import Callable
from typing import Any, Final

import ipywidgets

from orceval_nb.cases import Case
from orceval_nb.cases.records import changed_fields
from orceval_nb.core.errors import Error
from orceval_nb.library.dataset import Dataset
from orceval_nb.results.execution import Execution
from orceval_nb.views.blocks import Banner

from ..datasets.editor import changes_in, corrected_calls, expectation_inputs, id_input
from ..datasets.recordings import RecordedCalls
from ..kit.controls import Box, HStack, Html, Stack, field, offer, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render

_NEW: Final = ""


class Capture(Stack):
    """A dataset and the expectations, which begin as what was observed. `replace` puts parts in its place."""

    def __init__(
        self, panel: Panel, execution: Execution, replace: Callable[..., object], *, is_on_temporal: bool
    ) -> None:
        self._is_on_temporal = is_on_temporal
        self._panel, self._execution, self._replace = panel, execution, replace
        self._observed = observed = execution.to_case()
        self._is_corrected = False
        self.recorded = RecordedCalls(panel, observed.recorded_calls, self._changed)
        self.inputs: dict[str, Any] = expectation_inputs(observed, self._changed) | {
            "id": id_input(lambda: None),
            "recorded_calls": self.recorded.calls,
        }
        inputs = self.inputs
        self.dataset = ipywidgets.Dropdown()
        self.name = ipywidgets.Text(placeholder="regressions")
        self._naming = field("New dataset's name", self.name)
        panel.watch(self.dataset, lambda: set_visible(self._naming, self.dataset.value == _NEW))
        super().__init__(
            render("editors.html", "section", "Save as test case", "edit what it should have done"),
            Box(
                field("Dataset", self.dataset), self._naming, inputs["id"], inputs["tags"], classes="oe-form"
            ),
            Box(inputs["expected"], inputs["expected_calls"], classes="oe-pair"),
            self.recorded.missing,
            self.recorded,
            HStack(panel.button("Save case", self._save, "primary"), panel.button("Cancel", replace)),
            classes="oe-card",
        )
        self._changed()
        self.refresh()
        self.dataset.value = next(iter(panel.ws.datasets.names_for(execution.target or "")), _NEW)

    def refresh(self) -> None:
        """Offer the datasets that there are now."""
        offer(self.dataset, {name: name for name in self._panel.ws.datasets.names()} | {"New dataset…": _NEW})

    @property
    def edited(self) -> bool:
        """Whether anything has been typed in it."""
        return bool(self.name.value) or any(each.edited for each in self.inputs.values())

    def _changed(self) -> None:
        calls = self.inputs["expected_calls"]
        # As in `to_case`: a corrected execution is no example to follow.
        if self.inputs["expected"].edited and not self._is_corrected:
            self._is_corrected = True
            if self._observed.expected_calls is not None and not calls.edited:
                calls.mode.pick("none")
                calls.status.show("Not checked, as the output was corrected. Edit them to check them.")
        self.recorded.want((), corrected_calls(self.inputs))

    def _save(self) -> None:
        ws, target = self._panel.ws, self._execution.target
        case = self._observed.changed(**changes_in(self.inputs))
        name = self.dataset.value or self.name.value.strip()
        if not name:
            raise Error("Give the new dataset a name.")
        if self.dataset.value != _NEW:
            self._add(ws.datasets[name], case)
        elif name in ws.datasets:
            raise Error(
                f"There is a dataset named {name!r} already. Choose it under Dataset, or another name."
            )
        else:
            self._add(ws.datasets.add(name, [], flow=target if target and target in ws.flows else None), case)

    def _add(self, dataset: Dataset, case: Case) -> None:
        before, twin = dataset.version, dataset.same_execution(case)
        changes = {name: getattr(case, name) for name in self.inputs if name != "id"}
        if twin and case.id in (None, twin.id) and changed_fields(twin, twin.changed(**changes)):
            self._panel.confirm(
                f"Replace the case {twin.id}?",
                f"{dataset.name} has this execution already. Its expectations, recorded calls and tags are "
                "replaced by these. To keep both, give this one an id of its own.",
                "Replace",
                lambda: self._saved(dataset.edit(str(twin.id), **changes), twin.id),
            )
        elif (twin and case.id is None) or dataset.add(case, again=True).version == before:
            raise Error(f"The dataset {dataset.name!r} already has this case.")
        else:
            self._saved(dataset, dataset.cases[-1].id)

    def _saved(self, dataset: Dataset, case_id: str | None) -> None:
        panel, name, target = self._panel, dataset.name, self._execution.target
        ran: dict[str, Any] = {}
        if target and target in panel.ws.flows and not self._execution.task_queue:
            ran = {"flow": target}
        elif target and self._is_on_temporal:
            ran = {"workflow": (target, self._execution.task_queue)}
        saved = Html(Banner("good", f"Saved to {name} as {case_id}"), classes="oe-grow")
        opener = panel.button("Open the case", lambda: panel.go("datasets", dataset=name, case_id=case_id))
        run = panel.button("Run the dataset", lambda: panel.go("launch", dataset=name, **ran))
        self._replace(HStack(saved, opener, run))
        panel.select(**panel.selection | {"dataset": name, "case_id": case_id})
