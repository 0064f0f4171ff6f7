"""A flow's environments: their versions and gates, promotion, rollback and the log."""

from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.gates.gate import Gate, GateResult
from orceval_nb.gates.promotions import Promotion
from orceval_nb.views import blocks
from orceval_nb.views.blocks import Pill

from ..kit.clickable import Clickable
from ..kit.controls import HStack, Html, Stack, empty_state, field, heading, offer, set_visible
from ..kit.notice import offering
from ..kit.panel import Panel
from ..kit.rendering import render
from .findings import Findings, version_label
from .form import GateForm, demands

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_LOGGED: Final = 30
_TONES: Final = {
    "promoted": "good",
    "forced": "warn",
    "rolled back": "removed",
    "set aside": "warn",
    "deleted": "warn",
}


class GatesPanel(Panel):
    """See each environment's version and gates, set gates, and check, promote or roll back a version.

    `result` is the last check, while it stands for the version and environment that are chosen.
    """

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.result: GateResult | None = None
        self.form: GateForm | None = None
        self._actions: list[tuple[str, Gate | None]] = []
        self._held: dict[str, list[Any]] = {}
        self._flow = ""
        self.flow = self.watch(ipywidgets.Dropdown(description="Flow"), self._draw)
        self.version = self.watch(ipywidgets.Dropdown(), self._forget)
        self.environment = self.watch(ipywidgets.Dropdown(), self._forget)
        self.reason = ipywidgets.Text(placeholder="Why it should go ahead. This goes in the log.")
        self.cards = Clickable(self.guarded(self._clicked))
        self._holder, self._log = Stack(), Html()
        self.findings = Findings(self, self.reason.focus)
        self._publish = self.button("Publish the draft", self._publish_draft, "quiet").add_class("oe-push")
        self._forcer = self.button("Force promotion", self._force, "danger")
        self._explainer = self.button("Promote with this reason", self._explain, "primary")
        self.run_to_set_aside = ipywidgets.Dropdown()
        self._setting_aside = HStack(
            field("Run to set aside", self.run_to_set_aside),
            self.button("Set aside", self._set_aside),
            classes="oe-end",
        )
        reason = field("Reason", self.reason).add_class("oe-grow").add_class("oe-titled")
        self._forcing = HStack(reason, self._setting_aside, self._explainer, self._forcer, classes="oe-end")
        choices = HStack(
            field("Version", self.version),
            field("Environment", self.environment),
            self.button("Check", self._check),
            self.button("Promote", self._promote, "primary"),
            self._publish,
            classes="oe-end oe-filters",
        )
        promotion = Stack(
            render("editors.html", "section", "Promote a version"),
            choices,
            self.findings,
            self._forcing,
            classes="oe-card",
        )
        how = "A gate says what a version must show before it goes to an environment. Run a flow first."
        launch = self.button("Launch a run", lambda: self.go("launch"), "primary")
        self._none = Stack(empty_state("No flows yet", how), launch)
        self._setter = self.button("Set a gate", lambda: self._edit(self.environment.value, None))
        self._content = Stack(self.cards, self._holder, promotion, self._log)
        title = Html(
            heading("Gates", "What is in each environment, and what it takes to get there."),
            classes="oe-grow oe-titled",
        )
        self.body.show(
            HStack(title, self.flow, self._setter, classes="oe-filters"), self._none, self._content
        )
        self.guarded(self.refresh)()

    def refresh(self) -> None:
        """Read the flows, their gates and the log again."""
        ws = self.ws
        deployed = ws.runs_pl.drop_nulls("target_version")["target"]
        names = sorted({*ws.flows.names(), *deployed, *ws.gates.table_pl["flow"], *ws.flows.log_pl()["flow"]})
        for part in (self.flow, self._setter, self._content):
            set_visible(part, names)
        set_visible(self._none, not names)
        gated = next((name for name in names if ws.gates.environments(name)), None)
        offer(self.flow, {name: name for name in names}, self.flow.value or gated)
        self._draw()

    def visit(self, flow: str | None = None, **_: Any) -> None:
        """Open a flow's environments."""
        if flow is not None:
            if flow not in dict(self.flow.options):
                self.ws.flows.get(flow)
            self.flow.value = flow

    def _draw(self) -> None:
        if (flow := self.flow.value) is None:
            return
        ws, is_new = self.ws, flow != self._flow
        held = ws.flows.environments(flow)
        places = list(dict.fromkeys([*ws.gates.environments(flow), *held]))
        if is_new:
            self._flow, self.form = flow, None
            self._holder.show()
        offer(
            self.environment,
            {place: place for place in ws.gates.suggested(flow)},
            places[0] if is_new and places else None,
        )
        versions: list[Any] = [*ws.flows.versions(flow)]
        if flow not in ws.flows:
            versions = ws.runs_pl.filter(target=flow)["target_version"].drop_nulls().to_list()
        offered = [version for _, version in self.version.options]
        newest = versions[-1] if versions and (is_new or versions[-1] not in offered) else None
        offer(self.version, {version_label(version): version for version in reversed(versions)}, newest)
        set_visible(self._publish, flow in ws.flows and ws.flows.get(flow).version is None)
        self._show_cards({place: held.get(place) for place in places})
        self._log.show(_log_table(ws.flows.log_pl(flow).reverse().rows(named=True)))
        self._forget()

    def _show_cards(self, held: dict[str, Any]) -> None:
        self._actions, cards = [], []
        self._held = {place: self.ws.flows.history(self._flow, place) for place in held}

        def key(place: str, gate: Gate | None) -> int:
            self._actions.append((place, gate))
            return len(self._actions) - 1

        for place, version in held.items():
            gates = [(key(place, gate), gate, demands(gate)) for gate in self.ws.gates.get(self._flow, place)]
            cards.append((place, version and version_label(version), gates, key(place, None)))
        how = "Set a gate on one, such as prod. Then a version gets there only by passing it."
        self.cards.show(
            render("editors.html", "environments", cards)
            if cards
            else empty_state("No environments yet", how)
        )

    def _clicked(self, key: str) -> None:
        place, gate = self._actions[int(key)]
        if gate:
            self._edit(place, gate)
        else:
            self._ask_to_roll_back(place)

    def _edit(self, environment: str, gate: Gate | None) -> None:
        def done(changed: str | None) -> None:
            self.form = None
            self._holder.show()
            if changed:
                self._draw()
                offer(self.environment, dict(self.environment.options), changed)

        self.form = GateForm(self, self._flow, environment, gate, done)
        self._holder.show(self.form)

    def _forget(self) -> None:
        self.result = None
        self.findings.draw(None)
        set_visible(self._forcing, False)
        self.select(flow=self._flow or None, version=self.version.value, environment=self.environment.value)

    def _chosen(self) -> tuple[str, Any, str]:
        if self.version.value is None:
            raise Error(f"{self._flow!r} has no version yet. Publish its draft first.")
        return self._flow, self.version.value, self.environment.value

    def _check(self, *, then_promote: bool = False) -> None:
        chosen = self._chosen()

        def show(result: GateResult) -> None:
            if then_promote and result:
                self._put(result)
            elif chosen == self._chosen():
                self.result = result
                self.findings.draw(result)
                set_visible(self._forcing, not result)
                set_visible(self._explainer, result.needs_only_reason)
                set_visible(self._forcer, not result.needs_only_reason)
                runs = reversed(self.ws.list_runs(target=self._flow, side_runs=True))
                counted = (run for run in runs if run.is_evidence)
                offer(self.run_to_set_aside, {run.title: run for run in counted})
                set_visible(self._setting_aside, self.run_to_set_aside.options)

        self.start("Checking", lambda: self.ws.gates.check(*chosen), show)

    def _promote(self) -> None:
        flow, version, environment = chosen = self._chosen()
        if environment not in self.ws.gates.environments(flow):
            title = f"Promote {version_label(version)} to {environment}?"
            text = "It has no gate, so nothing is checked."
            self.confirm(title, text, "Promote", lambda: self._done(self.ws.flows.promote(*chosen)))
        elif self.result:
            self._put(self.result)
        else:
            self._check(then_promote=True)

    def _given_reason(self, action: str) -> str:
        if reason := str(self.reason.value).strip():
            return reason
        raise Error(f"Give the reason for {action}, for the log.")

    def _explain(self) -> None:
        assert self.result is not None
        self._put(self.result, reason=self._given_reason("those changes"))

    def _set_aside(self) -> None:
        run, reason = self.run_to_set_aside.value, self._given_reason("setting it aside")

        def set_aside() -> None:
            run.set_aside(reason)
            self.reason.value = ""
            self._draw()
            self._check()

        text = "It will no longer be evidence at any gate. The log keeps your reason."
        self.confirm(f"Set {run.title} aside?", text, "Set it aside", set_aside)

    def _force(self) -> None:
        result, reason = self.result, self._given_reason("forcing it")
        assert result is not None
        title = f"Force {version_label(result.version)} into {result.environment}?"
        unmet = [f"{each.evaluation}: {each.requirement}" for each in result.findings if not each.passed]
        text = "It does not pass the gates. The log keeps your reason, and what was not met."
        self.confirm(title, text, "Force it", lambda: self._put(result, force=reason), unmet)

    def _put(self, result: GateResult, **grounds: str) -> None:
        checked = result.flow, result.version, result.environment
        with offering("Check again", self._check):
            event = self.ws.flows.promote(*checked, checked=result, **grounds)
        self._done(event)

    def _ask_to_roll_back(self, environment: str) -> None:
        flow, (*earlier, current) = self._flow, self._held[environment]
        if not earlier:
            raise Error(f"{environment} held no version before {version_label(current)}.")

        def roll_back() -> None:
            try:
                event = self.ws.flows.rollback(flow, environment, current=current, to=earlier[-1])
            finally:
                self._draw()  # A refusal means that the card is out of date.
            self._done(event)

        title = f"Roll {environment} back from {version_label(current)} to {version_label(earlier[-1])}?"
        self.confirm(title, "No gate is checked.", "Roll back", roll_back)

    def _done(self, event: Promotion) -> None:
        self.reason.value = ""
        self._draw()
        title = f"{event.action.capitalize()}: {version_label(event.version)} is in {event.environment}"
        self.tell("warn" if event.unmet else "good", title, "\n".join([*event.unmet, *event.notes]))

    def _publish_draft(self) -> None:
        published = self.ws.flows.publish(self._flow)
        self._draw()
        self.version.value = published.version
        self.tell("good", f"Published {self._flow} v{published.version}")


def _log_table(events: list[dict[str, Any]]) -> blocks.Table | None:
    rows = [
        (
            wording.moment(event["at"]),
            event["environment"] or "",
            Pill(_TONES[event["action"]], event["action"]),
            " → ".join(
                version_label(version) for version in (event["previous"], event["version"]) if version
            ),
            render("editors.html", "grounds", event),
        )
        for event in events[:_LOGGED]
    ]
    columns = ("When", "Environment", "Action", "Version", "Reason and evidence")
    note = wording.part_of(len(rows), len(events))
    return (
        blocks.Table("Log", columns, rows, note, ("nowrap", "nowrap", "nowrap", "nowrap")) if rows else None
    )
