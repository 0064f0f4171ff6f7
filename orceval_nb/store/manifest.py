"""What a run set out to do, and how far it got."""

import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct, ValidationError, convert, structs

from orceval_nb.core.chat import simulation_in
from orceval_nb.core.errors import Damaged, Error
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.values import Json
from orceval_nb.functions.surroundings import Surroundings
from orceval_nb.store.files import read_json, write_json

RunStatus = Literal["running", "done", "stopped", "interrupted"]
Purpose = Literal["evaluation", "study", "confirm", "forecast", "repeat"]

_OVERRIDES = tuple(Overrides.model_fields)


class Selection(Struct, frozen=True):
    """Which cases were asked for, as arguments of `Workspace.evaluate`."""

    cases: list[str] | None = None
    tags: list[str] | None = None
    sample: int | None = None


class EarlyStop(Struct, frozen=True):
    """The baseline against which a run may stop early, and the seed of the order of its cases."""

    baseline: str
    baseline_version: int
    baseline_id: str
    seed: str
    margin_pct: float | None = None


class Window(Struct, frozen=True):
    """The executions from which a run of `Workspace.score` drew its rows."""

    key: str
    """The name under which the catalog lists them all."""
    query: str | None
    sample: int | None
    seed: int
    matched: int
    """How many there were to draw from."""
    since: datetime.datetime | None
    first_closed_at: datetime.datetime
    last_closed_at: datetime.datetime
    budget_usd: float | None = None
    """As it was asked for. The run's own is less by what an earlier window took, and a resume raises it."""


class Confirms(Struct, frozen=True):
    """The comparison for which a side run reruns changed cases."""

    id: str
    """Shared by the two sides of one confirmation."""
    run_id: str
    """The run whose cases it reruns."""
    other_id: str
    """The run with which that one was compared."""
    baseline_gone: str | None = None
    """Why the other was not rerun, if it was not."""


class Manifest(Struct, frozen=True, kw_only=True):
    """The exact target, cases and evaluators of a run. It is written first, and never changes."""

    name: str
    version: int = 0
    id: str
    """Random, so that no two runs share a workflow id on one cluster."""
    created_at: datetime.datetime
    kind: Literal["executed", "recorded", "regraded"]
    purpose: Purpose = "evaluation"
    """Anything but `evaluation` is a side run, made in aid of another."""
    parent: int | None = None
    """The version whose rows this one regrades or retries."""
    retried: bool = False
    """Whether it keeps its parent's rows, but for the errors."""
    retry_of: str | None = None
    """For a retry, the id of the run that began its line of retries."""
    repeats_writes: bool = False
    """For a retry, whether it was told to run rows that may have written."""
    target: dict[str, Json] | None = None
    """As it ran, with any overrides."""
    given_target: dict[str, Json] | None = None
    """As it was given, where that differs."""
    target_name: str | None = None
    target_version: int | str | None = None
    target_hash: str | None = None
    """The fingerprint before overrides."""
    follows_reads: bool = False
    """False in runs of release 0.1.0, whose fingerprints saw no helper or global."""
    surroundings: Surroundings = Surroundings({})
    """As its first row found them."""
    dataset: str | None
    dataset_version: int | None
    cases_key: str
    case_ids: list[str] | None = None
    """None stands for every enabled case."""
    selection: Selection | None = None
    """The rule that chose them, which running again applies anew. Without one, they are a list."""
    planned: int
    evaluators: list[dict[str, Json]]
    checks: list[str]
    output: str | None = None
    repeat: int = 1
    live: bool = False
    overrides: Overrides = Overrides()
    """In the file, its fields stand beside the others."""
    concurrency: int | None
    """None lets the run find its own."""
    timeout: float = 300
    budget_usd: float | None = None
    shares_budget: bool = False
    """Whether the budget was a batch's, and so not the evaluation's own."""
    reuse: bool = False
    """Whether its calls are answered from stored ones, where they can be."""
    copies_reuse: bool = False
    """Whether it regrades or retries the rows of such a run."""
    ledger: str | None = None
    """The ledger that it draws on, with its retries and the rest of its study or batch."""
    window: Window | None = None
    confirms: Confirms | None = None

    def side_name(self, purpose: Purpose) -> str:
        """The name of the side runs that are made in aid of this one."""
        return f"{self.name} ({purpose})"

    @property
    def has_reuse(self) -> bool:
        """Whether its rows may hold reused calls, and so are no fresh evidence."""
        return self.reuse or self.copies_reuse

    early_stop: EarlyStop | None = None
    """Its regrades and retries never stop early, but keep this, since their rows need the same test."""

    @property
    def simulation(self) -> Json:
        """Its simulated user and turn limit, if any. Like the evaluators, they are part of the test."""
        return simulation_in(self.target)


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write a run's manifest."""
    fields = structs.asdict(manifest)
    overrides = fields.pop("overrides")
    write_json(path, fields | overrides.model_dump())


def read_manifest(path: Path | str) -> Manifest:
    """Read what `write_manifest` wrote."""
    fields = read_json(path, dict[str, Json])
    try:
        manifest = convert(fields, Manifest)
        given = {name: fields[name] for name in _OVERRIDES if fields.get(name) is not None}
        return structs.replace(manifest, overrides=Overrides(**given)) if given else manifest
    except (ValidationError, Error) as fault:
        raise Damaged(path, fault) from None


class Totals(Struct, frozen=True):
    """Counts that a list of runs can show without opening their tables."""

    rows: int = 0
    passed: int = 0
    failed: int = 0
    errors: int = 0
    unchecked: int = 0
    cost_usd: float | None = None
    """None when any part is unknown, or nothing reported usage."""
    spent_usd: float = 0
    """The known part, judges included: what counts against a budget."""


class Load(Struct, frozen=True):
    """The level that a run found for itself."""

    rows: float
    """The mean number of rows that were calling models at once."""
    queued: bool
    """Whether latency was seen to rise with that number."""


class State(Struct, frozen=True):
    """The one file of a run that is replaced as it goes."""

    status: RunStatus
    reason: str | None = None
    totals: Totals | None = None
    """Set when the run stops."""
    budget_usd: float | None = None
    """The latest, which a resume can raise."""
    load: Load | None = None
