"""A run that is ready to start. Everything that can be refused is refused while the plan is made."""

import dataclasses
import datetime
import functools
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from msgspec import Struct
from pydantic import Field, StrictBool, model_validator

from orceval_nb import llm
from orceval_nb.cases import Case, Source
from orceval_nb.core.chat import simulation_in
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.trace import Trace
from orceval_nb.core.values import Json, fingerprint
from orceval_nb.core.verdict import Grade
from orceval_nb.evaluators import Evaluator, as_evaluator
from orceval_nb.functions import CodeChanged, versions
from orceval_nb.functions.definition import Definition
from orceval_nb.grading.grader import Grader
from orceval_nb.library.datasets import Dataset
from orceval_nb.running.accounts import require_prices
from orceval_nb.running.context import Context, Originals
from orceval_nb.running.scripts import check_scripts
from orceval_nb.store import Manifest, StoredRun
from orceval_nb.store.files import slug
from orceval_nb.store.manifest import Purpose, Selection
from orceval_nb.store.outputs import Output
from orceval_nb.targets import Target, as_target
from orceval_nb.targets.prompted import Prompted


class RunSettings(Overrides):
    """How to run an evaluation."""

    purpose: Purpose = "evaluation"
    output: str | None = None
    repeat: int = Field(default=1, ge=1, le=1000)
    live: StrictBool = False
    cases: Any = None
    tags: str | list[str] | None = None
    sample: int | None = Field(default=None, ge=1)
    concurrency: int | None = Field(default=None, ge=1, le=10_000)
    timeout: float = Field(default=300, gt=0, allow_inf_nan=False)
    budget_usd: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    reuse: StrictBool = False

    @model_validator(mode="after")
    def _live_reuses_nothing(self) -> Self:
        if self.live and self.reuse:
            raise Error(
                "A live run cannot take reuse=True: its tools would write on the strength of old answers. "
                "Leave it out, or pass live=False."
            )
        return self

    @property
    def tag_list(self) -> list[str] | None:
        """`tags`, as a list."""
        return [self.tags] if isinstance(self.tags, str) else self.tags

    @property
    def overrides(self) -> Overrides:
        """Those of the settings that change the target."""
        return Overrides(**self.model_dump(include=set(Overrides.model_fields)))


class Unit(Struct, gc=False):
    """A row to make. One with a trace needs no execution, and one with a grade is kept as it is."""

    position: int
    case: Case
    repeat: int
    trace: Trace | None = None
    grade: Grade | None = None

    @property
    def key(self) -> tuple[int, int]:
        """What tells the row from the others of its run."""
        return self.position, self.repeat


@dataclasses.dataclass(frozen=True)
class Plan:
    """A manifest, with the live objects that carry it out."""

    manifest: Manifest
    originals: Originals
    target: Target | None
    """What to execute, overrides applied. None when the outputs are already there."""
    grader: Grader
    cases: Sequence[Case]
    units: Callable[[], Iterator[Unit]]
    stored: StoredRun | None = None
    """The run to continue, if this is not a new one."""

    def outputs(self) -> Iterator[Output] | None:
        """The outputs to grade, if a resume could get them from nowhere else."""
        if self.manifest.kind != "recorded" or self.manifest.parent is not None:
            return None
        return ((unit.position, unit.repeat, unit.trace) for unit in self.units() if unit.trace)

    def check_code(self) -> None:
        """Refuse, by name, code that is no longer what the manifest says."""
        versions.verify([self.target, self.originals.evaluators])
        try:
            versions.verify(self._code_in_metrics, beside=self.target)
        except CodeChanged as edit:
            raise CodeChanged(
                f"{edit.what}, and a case has it as a metric. Put the earlier code back, or make the "
                "metric again and give it to the case.",
                edit.what,
            ) from None

    @property
    def grading_code(self) -> list[Definition]:
        """The user's code in its evaluators and in its cases' metrics."""
        return [*versions.definitions(self.originals.evaluators), *self._code_in_metrics]

    @functools.cached_property
    def _code_in_metrics(self) -> list[Definition]:
        return list(versions.definitions(list({metric for case in self.cases for metric in case.metrics})))

    def models(self) -> set[str]:
        """The models that its target and evaluators name. Their code may call others."""
        models = {*(self.target.models().values() if self.target else ()), *self.grader.models(self.cases)}
        if self.target and (user := self.manifest.simulation):
            models.add(user["model"])
        return models | (self.manifest.overrides.model_names() if self.target else set())

    def check_prices(self, prices: llm.Prices) -> None:
        """Refuse a budget that could not be kept."""
        steps = [place.step for place in self.target.places() if place.active] if self.target else []
        callers = [step for step in steps if isinstance(step, Prompted)] + self.grader.remotes(self.cases)
        settings = {each.model: each.settings for each in callers}
        if user := self.manifest.simulation:
            settings.setdefault(user["model"], user["settings"])
        require_prices(
            (llm.priced_as(name, settings.get(name, {}), prices) for name in self.models()), prices
        )


def plan_evaluation(
    context: Context,
    /,
    name: str,
    target: object,
    dataset: Source,
    evaluators: object = (),
    *,
    as_draft: bool = True,
    **settings: Any,
) -> Plan:
    """Plan a run that executes `target`, with the settings of `Workspace.evaluate`.

    A flow becomes the draft of its name, unless `as_draft` is false.
    """
    chosen = RunSettings(**settings)
    if chosen.cases is not None:  # It may be an iterator, and is read twice.
        chosen = chosen.model_copy(update={"cases": _named_ids(chosen.cases)})
    data = context.datasets.of(dataset)
    case_ids = select_ids(data, chosen)
    selected = enabled_cases(data.cases, case_ids)
    given = as_target(target)
    versions.refuse_redefined(given)
    given = versions.as_it_is_now(given)
    tracked = context.flows.as_it_runs(given, track=False)
    ran = tracked.with_overrides(chosen.overrides)
    checks = evaluators_of(context, evaluators, beside=tracked)
    cases = [case for _, case in selected]
    check_scripts(ran, cases)
    grader = checked_grader(
        context, checks, chosen.output, cases, ran.step_names(), simulation_in(ran.spec())
    )
    if not context.keep_messages:
        grader.refuse_without_messages(cases)
    manifest = new_manifest(
        name,
        data,
        chosen,
        checks,
        kind="executed",
        target=ran.spec(),
        given_target=None if given.spec() == ran.spec() else given.spec(),
        target_name=tracked.name,
        target_version=tracked.version,
        target_hash=tracked.fingerprint,
        case_ids=case_ids,
        selection=Selection(chosen.cases, chosen.tag_list, chosen.sample),
        planned=len(selected) * chosen.repeat,
        checks=grader.described(cases),
    )
    if as_draft and chosen.purpose != "forecast":
        context.flows.as_it_runs(given, track=True)
    return Plan(
        manifest, Originals(given, checks), ran, grader, cases, lambda: units_of(selected, chosen.repeat)
    )


def new_manifest(
    name: str, dataset: Dataset, settings: RunSettings, checked_by: Sequence[Evaluator], /, **fields: Any
) -> Manifest:
    """The manifest of a run that has no version yet."""
    slug(name)
    return Manifest(
        name=name,
        **identity(),
        follows_reads=True,
        dataset=dataset.id,
        dataset_version=dataset.version,
        cases_key=dataset.key,
        evaluators=[evaluator.spec() for evaluator in checked_by],
        overrides=settings.overrides,
        **settings.model_dump(exclude={*Selection.__struct_fields__, *Overrides.model_fields}) | fields,
    )


def identity() -> dict[str, Any]:
    """The fields of a manifest that no two runs share."""
    return {"id": secrets.token_hex(6), "created_at": datetime.datetime.now(datetime.UTC)}


def evaluators_of(context: Context, given: Any, beside: object = ()) -> list[Evaluator]:
    """Evaluators from one or several evaluators, functions or stored names, fingerprinted as they are now."""
    several = given if isinstance(given, list | tuple) else [] if given is None else [given]
    made = [context.evaluators[item] if isinstance(item, str) else as_evaluator(item) for item in several]
    return versions.as_it_is_now(made, beside)


def checked_grader(
    context: Context,
    evaluators: Sequence[Evaluator],
    output: str | None,
    cases: Sequence[Case],
    step_names: set[str] | None,
    simulation: Json = None,
) -> Grader:
    """Build a grader, and refuse any check that cannot work on these cases."""
    grader = Grader(evaluators, output, context.prices.current(), simulation)
    grader.check(cases, step_names)
    return grader


def select_ids(dataset: Dataset, settings: RunSettings) -> list[str] | None:
    """The ids that `cases`, `tags` and `sample` choose, or None if that is every enabled case."""
    place = f"The dataset {dataset.name!r}" if dataset.name else "The dataset"
    enabled = [str(case.id) for case in dataset.cases if case.enabled]
    if not enabled:
        raise Error(f"{place} has no {'enabled ' if dataset.cases else ''}cases, so there is nothing to run.")
    ids = enabled
    if settings.cases is not None:
        ids = _named_ids(settings.cases)
        if not ids:
            raise Error("cases= is empty, so there is nothing to run. Leave it out to run every case.")
        for case_id in sorted(set(ids).difference(enabled)):
            if any(case.id == case_id for case in dataset.cases):
                raise Error(f"The case {case_id!r} is disabled. Enable it, or leave it out of cases=.")
            raise not_found(place, "case", case_id, enabled)
    if (tags := settings.tag_list) is not None:
        tagged = {case.id for case in dataset.cases if set(tags).intersection(case.tags)}
        if not (ids := [case_id for case_id in ids if case_id in tagged]):
            known = sorted({tag for case in dataset.cases if case.enabled for tag in case.tags})
            raise Error(
                f"{place} has no case to run with the tag {listed(tags)}. Its tags are {listed(known)}."
            )
    if settings.sample is not None:
        # By hash, so that a sample barely changes when the dataset is reordered or grows.
        ids = sorted(ids, key=fingerprint)[: settings.sample]
    return None if len(ids) == len(enabled) else ids


def _named_ids(named: Any) -> list[str]:
    if "case_id" in getattr(named, "columns", ()):  # Such as diff.regressed.
        named = named["case_id"]
    if isinstance(named, str | Case) or not isinstance(named, Iterable):
        named = [named]
    return list(dict.fromkeys(str(item.id if isinstance(item, Case) else item) for item in named))


def enabled_cases(cases: Sequence[Case], case_ids: Iterable[str] | None) -> list[tuple[int, Case]]:
    """The cases to run, each with its position in the dataset."""
    ids = None if case_ids is None else set(case_ids)
    return [
        (place, case) for place, case in enumerate(cases) if case.enabled and (ids is None or case.id in ids)
    ]


def units_of(cases: Sequence[tuple[int, Case]], repeats: int) -> Iterator[Unit]:
    """The rows to make, ordered by repeat, so that a run that stops early covers the most cases."""
    return (Unit(position, case, repeat) for repeat in range(1, repeats + 1) for position, case in cases)
