"""Starting a run."""

from collections.abc import Iterable
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from orceval_nb.core.errors import Error
from orceval_nb.core.wording import counted

from ..kit.controls import (
    Box,
    Filling,
    HStack,
    Html,
    Stack,
    Widget,
    empty_state,
    field,
    heading,
    offer,
    set_visible,
)
from ..kit.panel import Panel
from ..kit.rendering import render
from .checks import NO_EVALUATOR, EvaluatorList
from .forecast import ForecastPanel
from .limits import LimitsForm
from .prices import PriceForm
from .shortcuts import Shortcuts
from .target import TargetForm

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_WHICH: Final = {
    "All enabled cases": "all",
    "Those with a tag": "tag",
    "A sample": "sample",
    "Listed ids": "ids",
}


class LaunchPanel(Panel):
    """A form for `ws.evaluate`. `arguments()` is what it would be given, and `selection` has the `run`.

    A form that starts something else sets the titles, and overrides `extra_inputs`,
    `show_changes`, `request`, `prepare` and `started`.
    """

    title = "Launch"
    about = "Run a flow, your own function or agent, or a Temporal workflow on a dataset."
    name_title = "Evaluation name"
    changes_title = ("Changes", "They are for this run only.")

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self._filling, self._is_edited = Filling(then=self._changed), False
        self._last: tuple[dict[str, Any], Any] | None = None
        self._named: Run | None = None
        self._choice: object = None
        self._sizes: dict[str | None, int] = {}
        self._runs = pl.DataFrame()
        self._latest: list[Run] = []
        self.checks = EvaluatorList(ws, self.guarded(self._edited))
        self.forecast = (
            self.adopt(ForecastPanel(ws, self.arguments)).add_class("oe-grow").add_class("oe-titled")
        )
        self.target = TargetForm(self, self._target_changed)
        self.shortcuts = Shortcuts(self, self._edited)
        self.dataset, self.tag = ipywidgets.Dropdown(), ipywidgets.Dropdown()
        self.which = ipywidgets.Dropdown(options=_WHICH)
        self.sample = ipywidgets.IntText(20)
        self.ids = ipywidgets.Textarea(rows=2, placeholder="One id a line")
        self.output = ipywidgets.Combobox(placeholder="The last step's output").add_class("oe-mono")
        self.limits = LimitsForm(self, self._edited)
        self.price = PriceForm(self, self._changed)
        self.name = ipywidgets.Text()
        for control in (self.dataset, self.which, self.tag, self.sample, self.ids, self.output, self.name):
            self.watch(control, self._edited)
        self._subsets = {
            "tag": field("Tag", self.tag),
            "sample": field("Sample size", self.sample),
            "ids": field("Case ids", self.ids),
        }
        self._empty = Stack(
            empty_state(
                "There is no dataset to run on", "A run executes a flow once for each case of a dataset."
            ),
            self.button("Add a dataset", lambda: self.go("datasets"), "primary"),
        )
        self._form = self._lay_out()
        self.body.show(heading(self.title, self.about), self._empty, self._form)
        self.guarded(self._open)()

    def extra_inputs(self) -> list[Widget]:
        """Make whatever follows the models and parameters."""
        return []

    def _lay_out(self) -> Stack:
        cases = field("Dataset", self.dataset), field("Cases", self.which), *self._subsets.values()
        parts = {
            ("Target", "What is executed."): [self.target],
            ("Cases", "What it is given."): [Box(*cases, classes="oe-form")],
            ("Grading", "Each case's own metrics apply too."): [
                field("Output to grade", self.output),
                Stack(self.checks, Html(NO_EVALUATOR, classes="oe-label"), classes="oe-tight"),
            ],
            self.changes_title: [self.target.overrides, *self.extra_inputs()],
            ("Dry runs", "What is safe to call. It is kept with the target."): [self.target.dry_run],
            ("Run", "The same name again makes its next version."): [
                field(self.name_title, self.name),
                self.limits,
                self.shortcuts,
                self.price,
            ],
        }
        sections = [
            Box(render("runs.html", "part", *title), Stack(*controls), classes="oe-part")
            for title, controls in parts.items()
        ]
        self._dry_runs = sections[-2]
        live = self.button("Run live", lambda: self.launch(live=True), tooltip="Tools that write really run")
        dry = self.button("Run dry", lambda: self.launch(live=False), "primary", "No tool that writes is run")
        return Stack(*sections, HStack(self.forecast, live, dry, classes="oe-footer"), classes="oe-fitted")

    def _open(self) -> None:
        with self._filling():
            self.refresh()
            self._start_from(self._latest)

    def refresh(self) -> None:
        """Offer the flows, datasets and evaluators that the workspace has now."""
        self._runs = executed = self.ws.runs_pl.filter(purpose="evaluation").drop_nulls("target")
        latest = executed.unique(["evaluation", "target", "dataset"], keep="last", maintain_order=True)
        self._named = self._named if self._named and self._named.exists else None
        self._latest = [self.ws.run(*key) for key in latest["evaluation", "version"].rows()]
        datasets = self.ws.datasets.search()
        self._sizes = {each.name: each.enabled_count for each in datasets}
        set_visible(self._empty, not datasets)
        set_visible(self._form, datasets)
        with self._filling():
            titles = {f"{each.name} · {counted(each.enabled_count, 'case')}": each.name for each in datasets}
            offer(self.dataset, titles)
            self.target.load(self._latest)
            self.checks.refresh()

    def visit(
        self,
        dataset: str | None = None,
        flow: str | None = None,
        cases: list[str] | None = None,
        run: "Run | None" = None,
        workflow: tuple[str, str | None] | None = None,
        version: int | str | None = None,
        evaluation: str | None = None,
        **_: Any,
    ) -> None:
        """Fill the form in from a run, or for a dataset as it last ran, or with a flow or some cases.

        `flow`, or `workflow` as a type and task queue, replaces the target of the dataset's last run.
        With a `version`, that version of `flow` runs on every case with no overrides, as a gate needs it,
        and joins any `evaluation` that is named.
        """
        with self._filling():
            if run is not None:
                self._copy(run)
            elif dataset is not None:
                wanted = workflow[0] if workflow else flow
                earlier = (each for each in self._latest if each.dataset_name == dataset)
                if not self._start_from(each for each in earlier if wanted in (None, each.target_name)):
                    self.target.choose(self.ws.datasets[dataset].flow)
                self.dataset.value, self.which.value = dataset, "all"
            if workflow is not None:
                self.target.address(*workflow)
            self.target.choose(flow, version)
            if version is not None:
                self.target.overrides.undo()
                self.which.value = "all"
            if cases:
                self.which.value, self.ids.value = "ids", "\n".join(cases)
            self._is_edited |= run is not None or dataset is not None
            if evaluation and evaluation != self._default_name(self.target.name):
                self.name.value = evaluation
        if version is not None:
            text = (
                "If it has tools that write, a gate counts only a live run, unless the gate allows dry ones."
            )
            self.tell("info", f"Filled in for version {version} of {flow}, on every case", text)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `ws.evaluate`, but for `live`."""
        target = self.target.target()
        return {
            "name": self.name.value.strip() or self._default_name(target.name),
            "target": target,
            "dataset": self.dataset.value,
            "evaluators": self.checks.chosen,
            "output": self.output.value.strip() or None,
            **self.limits.settings(),
            **self._subset(),
            "reuse": self.shortcuts.reuse.value,
            **self.target.overrides.settings(),
        }

    def _subset(self) -> dict[str, Any]:
        if self.which.value == "sample":
            return {"sample": self.sample.value}
        if self.which.value == "all":
            return {}
        if self.which.value == "tag" and self.tag.value:
            return {"tags": self.tag.value}
        lines = self.ids.value.splitlines() if self.which.value == "ids" else []
        ids = [line.strip() for line in lines if line.strip()]
        if not ids:
            raise Error("No case is chosen. Choose some under Cases, or take all enabled cases.")
        return {"cases": ids}

    def _default_name(self, target: str) -> str:
        pair = (target, self.dataset.value)
        runs = (each for each in [*self._latest, self._named] if each and each.purpose == "evaluation")
        names = [each.name for each in runs if (each.target_name, each.dataset_name) == pair]
        return names[-1] if names else " on ".join(pair)

    def _copy(self, run: "Run") -> None:
        settings = run.settings
        if run.target and run.dataset_name not in self._sizes:
            raise Error(f"The cases of {run.title} are in no dataset here. Run it again from its own page.")
        self.target.copy(run)
        self.dataset.value, self._named, self.name.value = run.dataset_name, run, ""
        self.shortcuts.reset()
        self.which.value = "all" if run.case_ids is None else "ids"
        match run.selection:
            case {"cases": None, "tags": [tag], "sample": None}:
                offer(self.tag, {**dict(self.tag.options), tag: tag}, tag)
                self.which.value = "tag"
            case {"cases": None, "tags": None, "sample": int(size)}:
                self.which.value, self.sample.value = "sample", size
        self.ids.value, self.output.value = "\n".join(run.case_ids or ()), settings["output"] or ""
        self.limits.fill(settings)
        self.checks.copy(run.evaluators)
        self._is_edited = False

    def _edited(self) -> None:
        self._is_edited |= not self._filling
        self._changed()

    def _target_changed(self) -> None:
        """Copy the settings of the chosen flow's last run, unless the user has edited the form."""
        if self._filling:
            return
        if not self._is_edited and self.target.choice.value != self._choice:
            self._start_from(filter(self.target.was_run_by, self._latest))
        self._changed()

    def _start_from(self, runs: "Iterable[Run]") -> bool:
        """Copy the last of these runs whose dataset is stored, or else clear the grading."""
        stored = [each for each in runs if each.dataset_name in self.ws.datasets]
        with self._filling():
            if stored:
                self._copy(stored[-1])
            else:
                self.output.value = self.name.value = ""
                self.checks.copy(())
        return bool(stored)

    def _changed(self) -> None:
        if self.dataset.value is None:
            self.select()
        elif not self._filling:
            self.show_changes()

    def show_changes(self) -> None:
        """Bring the rest of the form, and the forecast, into line with what is chosen."""
        for which, box in self._subsets.items():
            set_visible(box, which == self.which.value)
        if self.which.value == "tag":
            tags = sorted({tag for case in self.ws.datasets[self.dataset.value] for tag in case.tags})
            offer(self.tag, {tag: tag for tag in tags})
        self.output.options = self.target.outputs()
        self._choice = self.target.choice.value
        set_visible(self._dry_runs, self.target.has_dry_settings)
        self.shortcuts.suggest(self.baselines())
        self.name.placeholder = self._default_name(self.target.name or "a target")
        self.select(dataset=self.dataset.value, flow=self.target.flow and self.target.flow.name)
        self.forecast.refresh()

    def baselines(self) -> pl.DataFrame:
        """The runs against which this one could stop early."""
        return self._runs.filter(dataset=self.dataset.value, status="done")

    def launch(self, live: bool) -> None:
        """Start what the form describes. The user is asked first if it is live, or is not what was shown."""
        is_going = self._last and self._last[1] in self.ws.work and not self._last[1].done
        if self._last and is_going and self._last[0] == self.request(live):
            self.started(self._last[1])
            return
        if is_stale := self._is_out_of_date():
            self.refresh()
        request = self.request(live)

        def started(work: Any) -> None:
            self._last, self._is_edited = (request, work), False
            self.started(work)

        def start_listed(prepared: Any) -> None:
            self.start("Starting", lambda: prepared.start(wait=False, if_current=True), started)

        def plan() -> Any:
            return self.prepare(self.request(live))

        what = f"{request['target'].name} on {request['dataset']}"
        if live:
            self.confirm_plan(f"Run {what} live?", plan, methodcaller("listing"), start_listed)
        elif is_stale:
            text = "The flow or the dataset has changed since the form was filled in."
            self.confirm_plan(
                f"Run {what}?", plan, methodcaller("listing"), start_listed, text=text, label="Yes, run dry"
            )
        else:
            self.start("Starting", lambda: self.prepare(request).start(wait=False), started)

    def _is_out_of_date(self) -> bool:
        name = self.dataset.value
        return self.target.is_out_of_date() or self.ws.datasets[name].enabled_count != self._sizes[name]

    def request(self, live: bool) -> dict[str, Any]:
        """All that `prepare` is given."""
        return self.arguments() | self.shortcuts.stopping() | {"live": live}

    def prepare(self, request: dict[str, Any]) -> Any:
        """The work, checked but not started, with its `listing` for a question."""
        return self.ws.prepare_evaluation(**request)

    def started(self, run: Any) -> None:
        """Show the work. A name that was typed now goes with its target and dataset, and with no others."""
        with self._filling():
            self._named, self.name.value = run, ""
        self.select(**self.selection | {"run": run})
        self.go("runs", run=run)
