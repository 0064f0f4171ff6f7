"""The part of the launcher that chooses what to run: a flow's version, an app or a Temporal workflow."""

import collections
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.analysis.observed import Observed
from orceval_nb.core.errors import Error
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.values import ABSENT
from orceval_nb.targets import Flow, Target, Workflow
from orceval_nb.targets.base import Place
from orceval_nb.targets.lookup import notebook_targets, target_named
from orceval_nb.targets.prompted import Prompted
from orceval_nb.views.blocks import Chips
from orceval_nb.views.flows import diagram

from ..kit.controls import Box, Filling, Html, Stack, field, offer, set_visible
from .conversation import ConversationForm
from .dry_run import DryRunForm, holder_in
from .overrides import OverridesForm

if TYPE_CHECKING:
    from orceval_nb.results.run import Run

    from ..kit.panel import Panel

_ANOTHER: Final = ("another", "")
_CODE: Final = ("code", "")


class TargetForm(Stack):
    """The inputs that choose a target. Its owner lays out `overrides` and `dry_run`."""

    def __init__(self, panel: "Panel", on_change: Callable[[], object]) -> None:
        self._panel, self._on_change = panel, on_change
        self._workflows: dict[str, Workflow] = {}
        self._runs: dict[str | None, Run] = {}
        self._observed: dict[Run, Observed] = {}
        self._shown: Target | None = None
        self._filling = Filling()
        self.choice = panel.watch(ipywidgets.Dropdown(), self._chosen)
        self.version = panel.watch(ipywidgets.Dropdown(), self._chosen)
        # Read on Enter and not as it is typed, because reading it may import a module.
        code = ipywidgets.Combobox(continuous_update=False, placeholder="answer, or support_bot:answer")
        self.code = panel.watch(code, self._chosen)
        self.workflow_type, self.task_queue, self.deployment = (
            panel.watch(ipywidgets.Text(placeholder=example), self._edited)
            for example in ("RefundWorkflow", "support", "deployment.build_id")
        )
        self.conversation = ConversationForm(panel, self._edited)
        self.dry_run = DryRunForm(panel, self._edited)
        self.overrides = OverridesForm(panel, self._edited, self._publish)
        self.readonly, self.model = self.dry_run.readonly, self.overrides.model
        self._version = field("Version", self.version)
        self._code = field("Its name", self.code, "In this notebook, or as module:name.")
        self._address = Box(
            field("Workflow type", self.workflow_type),
            field("Task queue", self.task_queue, "A dry run needs our plugin on its worker."),
            field("Deployment version", self.deployment, "Blank for the current one."),
            classes="oe-form",
        )
        self._diagram = Html(classes="oe-outline")
        choices = field("Flow, app or workflow", self.choice), self._version, self._code
        top = Box(*choices, field("Each case is", self.conversation.mode), classes="oe-form")
        super().__init__(top, self._address, self.conversation, self._diagram)

    @property
    def flow(self) -> Flow | None:
        """The flow or app that is shown."""
        return self._shown if isinstance(self._shown, Flow) else None

    @property
    def steps(self) -> dict[str, tuple[Any, Any]]:
        """Each model step's two inputs: its model and its prompt."""
        return self.overrides.steps

    @property
    def name(self) -> str:
        """The name of the flow or app, or the workflow's type."""
        if self._has_address:
            return str(self.workflow_type.value.strip())
        return self._shown.name if self._shown else ""

    @property
    def has_dry_settings(self) -> bool:
        """Whether `dry_run` applies to what is chosen."""
        return self._has_address or holder_in(self._shown) is not None

    @property
    def _has_address(self) -> bool:
        return self.choice.value == _ANOTHER or bool(getattr(self._shown, "task_queue", None))

    def load(self, runs: "list[Run]") -> None:
        """Offer the stored flows, the notebook's functions, and these runs' workflows and models."""
        targets = [run.target for run in runs if run.target]
        self._runs = {run.target_name: run for run in runs}
        self._workflows |= {_title(each): each for each in targets if isinstance(each, Workflow)}
        models = {model for target in targets for model in target.models().values()}
        models.update(*(run.overrides.model_names() for run in runs))
        self.overrides.known_models = self.conversation.model.options = sorted(models)
        self.code.options = notebook_targets()
        self._offer()

    def _offer(self, chosen: tuple[str, str] | None = None) -> None:
        options = {name: ("flow", name) for name in self._panel.ws.flows}
        options |= {title: ("workflow", title) for title in self._workflows}
        with self._filling():
            offer(
                self.choice,
                options | {"Another Temporal workflow…": _ANOTHER, "A function or agent…": _CODE},
                chosen,
            )
        self._chosen()

    def choose(self, flow: str | None, version: int | str | None = None) -> None:
        """Choose a stored flow, if there is one of that name, or a workflow's deployment version."""
        if flow and flow in self._panel.ws.flows:
            self._offer(("flow", flow))
            offer(self.version, dict(self.version.options), version)
        elif version and flow == self.name:
            self.deployment.value = str(version)

    def address(self, workflow_type: str, task_queue: str | None) -> None:
        """Choose a workflow: as it ran before on that queue, or on any if none is given, or else afresh."""
        known = (each for each in reversed(self._workflows.values()) if each.name == workflow_type)
        if found := next((each for each in known if not task_queue or each.task_queue == task_queue), None):
            self._offer(("workflow", _title(found)))
        else:
            self._offer(_ANOTHER)
            self.dry_run.fill(None, anew=True)
            self.deployment.value = ""
        self.workflow_type.value = workflow_type
        self.task_queue.value = task_queue or (found and found.task_queue) or ""

    def copy(self, run: "Run") -> None:
        """Choose what a run ran, with its overrides."""
        if (given := run.given_target) is None:
            raise Error(f"{run.title} graded outputs that were made elsewhere, so it has nothing to run.")
        if isinstance(given, Workflow):
            self._workflows[_title(given)], self._shown = given, None
            self._offer(("workflow", _title(given)))
        else:
            self.choose(given.name, run.flow_version)
        with self._filling():
            self.dry_run.fill(self._shown, anew=True)
            self.conversation.fill(given, anew=True)
            self.overrides.copy(given, run.overrides)
        self._edited()

    def was_run_by(self, run: "Run") -> bool:
        """Whether a run is of the flow or workflow that is picked in the menu."""
        target = run.target
        ran = ("workflow", _title(target)) if isinstance(target, Workflow) else ("flow", run.target_name)
        return bool(ran == self.choice.value)

    def is_out_of_date(self) -> bool:
        """Whether the stored flow is no longer the one that is shown."""
        is_stored = self.choice.value[0] == "flow"
        return is_stored and len({each and each.fingerprint for each in (self._found(), self._shown)}) > 1

    def _found(self) -> Target | None:
        kind, name = self.choice.value
        if kind == "flow":
            return self._panel.ws.flows.get(name, self.version.value)
        if kind == "code" and (typed := self.code.value.strip()):
            return target_named(typed)
        return self._workflows[name] if kind == "workflow" else None

    def target(self) -> Target:
        """What is chosen, with functions as their cells now define them."""
        found = self._found()
        return self._as_typed(found and found.refreshed())

    def _as_typed(self, target: Target | None) -> Target:
        if self._has_address:
            typed: dict[str, Any] = {"task_queue": self.task_queue.value.strip()}
            typed["version"] = self.deployment.value.strip() or None
            if not (self.name and typed["task_queue"]):
                raise Error("Give the workflow's type, and the task queue that its worker polls.")
            if not isinstance(target, Workflow):
                target = Workflow(self.name, **typed)
            else:
                target = target.changed(
                    **typed, workflow=target.workflow if target.name == self.name else self.name
                )
        if target is None:
            raise Error("Give the name of the function or agent.")
        return self.conversation.applied(self.dry_run.applied(target))

    def outputs(self) -> list[str]:
        """Output expressions to suggest."""
        steps = self.flow.places() if self.flow else []
        return ["{{output}}", *(expression for place in steps for expression in _expressions(place))]

    def _chosen(self) -> None:
        if self._filling:
            return
        kind, name = self.choice.value
        with self._filling():
            if kind == "flow":
                self._offer_versions(name)
            found = None
            with contextlib.suppress(Error):  # The forecast says what is wrong with a typed name.
                found = self._found()
            self._show(found)
        set_visible(self._version, kind == "flow")
        set_visible(self._code, kind == "code")
        set_visible(self._address, self._has_address)
        self._edited()

    def _offer_versions(self, name: str) -> None:
        flows = self._panel.ws.flows
        environments = {f"{place} (v{version})": place for place, version in flows.environments(name).items()}
        numbers = {f"v{number}": number for number in reversed(flows.versions(name))}
        same = self.flow is not None and self.flow.name == name
        offer(self.version, {"Draft": "draft"} | environments | numbers, None if same else "draft")

    def _show(self, target: Target | None) -> None:
        before, self._shown, flows = self._shown, target, self._panel.ws.flows
        if isinstance(target, Workflow) and target != before:
            self.workflow_type.value, self.task_queue.value = target.name, target.task_queue or ""
            self.deployment.value = target.version or ""
        seen = self._seen_of(target)
        holder = holder_in(target)
        # A bare function is the app of that name, which may have been told of its tools before.
        is_bare = self.choice.value == _CODE and holder and not (holder.readonly or holder.samples)
        self.dry_run.fill(flows.get(target.name) if is_bare and target and target.name in flows else target)
        self.dry_run.suggest(seen.tools)
        self.conversation.fill(target)
        self.overrides.fill(target, seen.models)

    def _seen_of(self, target: Target | None) -> Observed:
        run = self._runs.get(target.name) if target else None
        if run is None or run.status == "running":
            return Observed([], [])
        if run not in self._observed:
            with contextlib.suppress(Error):  # Its rows only suggest names, and may be damaged.
                self._observed[run] = run.observed
        return self._observed.get(run, Observed([], []))

    def _edited(self) -> None:
        if self._filling:
            return
        drawn: Target | None = self.flow
        labels = []
        with contextlib.suppress(Error):  # The forecast says what is wrong.
            overrides, own = Overrides(**self.overrides.settings()), self.overrides.parameters
            labels = overrides.labels(collections.defaultdict(lambda: ABSENT, own))
            if self.flow:
                # Any other parameter would have to import its function.
                known = {key: value for key, value in (overrides.params or {}).items() if key in own}
                drawn = self._as_typed(self.flow).with_overrides(overrides.changed(params=known))
        self._diagram.show(drawn and diagram(drawn), Chips({"For this run": labels}) if labels else None)
        self._on_change()

    def _publish(self) -> None:
        overrides = Overrides(**self.overrides.settings())
        published = self._panel.ws.flows.publish(self.target().with_overrides(overrides))
        self.choose(published.name, published.version)
        self.overrides.undo()
        title = f"Published {published.name} v{published.version}"
        self._panel.tell("good", title, "Run it, and then it can be checked and promoted under Gates.")


def _title(workflow: Workflow) -> str:
    return (
        f"{workflow.name} on {workflow.task_queue}" if workflow.task_queue else f"{workflow.name} (a class)"
    )


def _expressions(place: Place) -> list[str]:
    step = place.step
    keys = [""]
    if isinstance(step, Prompted):
        fields = [f".{name}" for name in (step.reply_schema or {}).get("properties", ())]
        keys = ["", *fields] if step.reply_schema else [".text"]
    return [f"{{{{steps.{place.name}{key}}}}}" for key in keys]
