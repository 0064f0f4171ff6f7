"""Plans that start from a stored run: again, resume, regrade and retry."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import structs

from orceval_nb.cases import Case, Source
from orceval_nb.core.chat import simulation_in
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import ABSENT, Absent, Json
from orceval_nb.core.wording import counted
from orceval_nb.evaluators import from_spec
from orceval_nb.functions import CodeChanged, versions
from orceval_nb.functions.shallow import as_shallow, is_shallow
from orceval_nb.library.datasets import Dataset
from orceval_nb.running.context import Context, Originals
from orceval_nb.running.plan import (
    Plan,
    RunSettings,
    Unit,
    checked_grader,
    enabled_cases,
    evaluators_of,
    identity,
    plan_evaluation,
    units_of,
)
from orceval_nb.running.retrying import Retriable, held_back, retry_units
from orceval_nb.running.stopping import StopSettings
from orceval_nb.running.writes import WriteRecord, first_id
from orceval_nb.store import StoredRun
from orceval_nb.store.manifest import Purpose, Selection
from orceval_nb.store.outputs import read_outputs
from orceval_nb.store.surroundings import surroundings_of
from orceval_nb.targets import Target, as_target, target_from_spec
from orceval_nb.targets.conversation import Chat
from orceval_nb.targets.identity import played_as, with_identity_of


def originals_of(context: Context, run: StoredRun) -> Originals:
    """The target and evaluators that a run was given: the same objects, if this process gave them."""
    manifest = run.manifest
    if manifest.id in context.originals:
        return context.originals[manifest.id]
    target = manifest.given_target or manifest.target
    return Originals(target_from_spec(target) if target else None, list(map(from_spec, manifest.evaluators)))


def _target_to_execute(run: StoredRun, originals: Originals) -> Target:
    if originals.target is None:
        newer = "ws.score on newer executions" if run.manifest.window else "ws.record with new outputs"
        raise Error(
            f"{run.label} graded outputs that were made elsewhere, so there is nothing to execute. "
            f"Call {newer}, or regrade these."
        )
    return originals.target


def settings_of(run: StoredRun) -> dict[str, Any]:
    """The settings that running it again keeps, as arguments of `Workspace.evaluate`."""
    manifest, names = run.manifest, RunSettings.model_fields.keys() - {"reuse", "purpose"}
    settings = {name: getattr(manifest, name) for name in sorted(names) if hasattr(manifest, name)}
    return settings | manifest.overrides.model_dump() | {"budget_usd": run.state.budget_usd}


def own_budget(run: StoredRun) -> float | None:
    """The budget that a run had for itself, and not as part of a batch."""
    return None if run.manifest.shares_budget else run.state.budget_usd


def last_executed(runs: Iterable[StoredRun]) -> dict[str | None, StoredRun]:
    """Each dataset's latest run that executed a target, by the dataset's name. Side runs do not count."""
    evaluations = (run for run in runs if run.manifest.purpose == "evaluation" and run.manifest.target)
    return {run.dataset_name: run for run in evaluations}


def plan_as_last_time(
    context: Context, dataset: "Source | None", last: StoredRun | None, /, **changes: Any
) -> Plan:
    """Plan a run of a whole dataset as `last` ran, or with no `last` against its flow's draft.

    A published version stays that version. With no `dataset`, it is that of `last`.
    """
    if last is not None:
        given = {} if dataset is None else {"dataset": dataset}
        # Every case, or someone's last try on a single one would stand for the dataset.
        return plan_again(context, last, **given | {"cases": None} | changes)
    if dataset is None:
        raise Error("Name a dataset to run, or a run to repeat.")
    data = context.datasets.of(dataset)
    if "target" not in changes:
        if data.flow is None:
            raise Error(
                f"The dataset {data.name!r} has never been executed and belongs to no flow. "
                "Evaluate it once, or give it a flow."
            )
        changes["target"] = context.flows.get(data.flow).refreshed()
    return plan_evaluation(context, changes.pop("name", data.name), dataset=data, **changes)


def plan_again(context: Context, run: StoredRun, /, **changes: Any) -> Plan:
    """Plan the next version: the same settings, on the current functions and dataset."""
    manifest, originals = run.manifest, originals_of(context, run)
    stopping = StopSettings.taken_from(changes)
    settings = {"name": manifest.name, "purpose": manifest.purpose, **settings_of(run)}
    if "target" not in changes:
        settings["target"] = _target_to_execute(run, originals).refreshed()
        settings["as_draft"] = is_of_draft(context, run)  # An older run must not move the draft back.
    elif isinstance(originals.target, Chat):  # Who talks to it is part of the test, which is kept.
        given = as_target(changes["target"])
        changes["target"] = given if isinstance(given, Chat) else played_as(given, originals.target)
    if "evaluators" not in changes:
        settings["evaluators"] = [evaluator.refreshed() for evaluator in originals.evaluators]
    if "dataset" not in changes:
        settings["dataset"] = manifest.dataset or run.cases()
    if not changes.keys() & Selection.__struct_fields__:
        asked = selection_of(run)
        settings |= {"tags": asked.tags, "sample": asked.sample}
        if asked.cases and "dataset" not in changes:
            settings["cases"] = _with_parts(asked.cases, run, context.datasets.of(settings["dataset"]))
    return stopping.applied(plan_evaluation(context, **settings | changes), context.store, run)


def is_of_draft(context: Context, run: StoredRun) -> bool:
    """Whether a run's target is a flow that is still the draft of its name."""
    name = str(run.manifest.target_name)
    return name in context.flows and context.flows.get(name).fingerprint == run.manifest.target_hash


def selection_of(run: StoredRun) -> Selection:
    """Which cases a run was asked for."""
    return run.manifest.selection or Selection(cases=run.manifest.case_ids)


def _with_parts(case_ids: list[str], run: StoredRun, dataset: Dataset) -> list[str]:
    """Those of a run's listed cases that are still enabled, and the parts split from them since."""
    chosen, known = dict.fromkeys(case_ids), {case.id for case in run.cases()}
    for part, whole in dataset.parts.items():
        if whole in chosen and part not in known:
            chosen[part] = None
    enabled = {case.id for case in dataset.cases if case.enabled}
    return [each for each in chosen if each in enabled] or case_ids


def plan_rerun(
    context: Context, run: StoredRun, case_ids: Sequence[str], repeat: int, purpose: Purpose, live: bool
) -> Plan:
    """Plan a side run of some cases, exactly as `run` had them."""
    if run.manifest.live and not live:
        raise Error(
            f"{run.label} was live, so running its cases again runs tools that write. Pass live=True."
        )
    RunSettings(repeat=repeat)
    plan = _exact_plan(context, run, originals_of(context, run))
    selected = enabled_cases(run.cases(), case_ids)
    manifest = structs.replace(
        run.manifest,
        **identity(),
        name=run.manifest.side_name(purpose),
        kind="executed",
        purpose=purpose,
        parent=None,
        retried=False,
        budget_usd=run.state.budget_usd,
        case_ids=list(case_ids),
        selection=None,
        reuse=False,
        copies_reuse=False,
        early_stop=None,
        repeat=repeat,
        planned=len(selected) * repeat,
    )
    return dataclasses.replace(plan, manifest=manifest, units=lambda: units_of(selected, repeat))


def target_as_it_ran(context: Context, run: StoredRun) -> Target:
    """A run's target with its overrides. It is refused if the code has changed since."""
    _require_one_version(run)
    target = _as_it_ran(run, originals_of(context, run))
    versions.verify([target])
    return target


def _as_it_ran(run: StoredRun, originals: Originals) -> Target:
    given = with_identity_of(_target_to_execute(run, originals), target_from_spec(run.manifest.target or {}))
    return given.with_overrides(run.manifest.overrides)


def _exact_plan(context: Context, run: StoredRun, originals: Originals, *, execute: bool = True) -> Plan:
    manifest = run.manifest
    _require_one_version(run)
    target = _as_it_ran(run, originals) if execute else None
    selected = enabled_cases(run.cases(), manifest.case_ids)
    cases = [case for _, case in selected]
    grader = checked_grader(context, originals.evaluators, manifest.output, cases, None, manifest.simulation)
    return Plan(manifest, originals, target, grader, cases, lambda: units_of(selected, manifest.repeat))


def plan_resume(context: Context, run: StoredRun, target: object = None, evaluators: object = None) -> Plan:
    """Plan the rest of a run, with the very target and evaluators that it began with."""
    manifest, originals = run.manifest, originals_of(context, run)
    if target is not None:
        originals = Originals(versions.as_it_is_now(as_target(target)), originals.evaluators)
    if evaluators is not None:
        originals = Originals(originals.target, evaluators_of(context, evaluators, beside=originals.target))
        _require_same("evaluators", run, originals.evaluators, list(map(from_spec, manifest.evaluators)))
        originals = Originals(originals.target, _like(originals.evaluators, manifest.evaluators, from_spec))
    plan = _exact_plan(context, run, originals, execute=manifest.kind == "executed")
    if plan.target and target is not None:
        _require_same("target", run, [plan.target], [target_from_spec(manifest.target or {})])
        given, stored = plan.target.spec(), manifest.target or {}
        if (given["kind"], simulation_in(given)) != (stored["kind"], manifest.simulation):
            raise Error(
                f"{run.label} began as another kind of conversation, or with another simulated user or turn "
                "limit. Give the original target, or start a new version with again()."
            )
    units = plan.units
    if manifest.parent is not None:
        parent = context.store.run(manifest.name, manifest.parent)
        if manifest.retried:
            # The record is left to the job, which can tell this run's own writes and read their results.
            is_held = held_back(parent, None, released=manifest.repeats_writes)
            units = functools.partial(retry_units, parent, is_held)
        else:
            units = functools.partial(_regrade_units, parent, run.cases())
    elif manifest.kind == "recorded":
        units = functools.partial(_recorded_units, run)
    return dataclasses.replace(plan, units=units, stored=run)


def _recorded_units(run: StoredRun) -> Iterator[Unit]:
    cases = run.cases()
    for position, repeat, trace in read_outputs(run.folder):
        yield Unit(position, cases[position], repeat, trace)


def _like(given: Sequence[Any], stored: Json, load: Callable[[Any], Any]) -> Sequence[Any]:
    """Targets or evaluators with as much of their fingerprints as was stored."""
    return [load(as_shallow(each.spec())) for each in given] if is_shallow(stored) else given


def _require_same(what: str, run: StoredRun, given: Sequence[Any], stored: Sequence[Any]) -> None:
    given = _like(
        given, [each.spec() for each in stored], target_from_spec if what == "target" else from_spec
    )
    if [each.fingerprint for each in given] != [each.fingerprint for each in stored]:
        pairs = zip(versions.definitions(given), versions.definitions(stored), strict=False)
        parts = "".join(dict.fromkeys(now.changes_in_words(was) for now, was in pairs))
        raise Error(
            f"{run.label} began with other {what} than given{parts}, and one version never mixes two. "
            f"Give the original {what}, or start a new version with again()."
        )


def _require_one_version(run: StoredRun) -> None:
    if run.mixed:
        raise CodeChanged(f"{run.label}: {run.mixed}")


def _require_ended(run: StoredRun) -> None:
    _require_one_version(run)
    if run.status == "running":
        raise Error(f"{run.label} is still running. Wait for it, or cancel it.")
    if not run.totals.rows:
        raise Error(f"{run.label} has no rows yet. Resume it first.")


def plan_regrade(
    context: Context,
    run: StoredRun,
    evaluators: object,
    output: Any,
    dataset: "Source | None",
    budget_usd: float | None,
    concurrency: int | Absent | None,
    reuse: bool = False,
) -> Plan:
    """Plan a version that grades the stored executions of `run` anew."""
    _require_ended(run)
    originals = originals_of(context, run)
    given = (
        [evaluator.refreshed() for evaluator in originals.evaluators] if evaluators is None else evaluators
    )
    checks = evaluators_of(context, given, beside=originals.target)
    settings = RunSettings(
        output=run.manifest.output if output is ABSENT else output,
        budget_usd=budget_usd,
        reuse=reuse,
        concurrency=run.manifest.concurrency if concurrency is ABSENT else concurrency,
    )
    all_cases, changes = run.cases(), dict[str, Any]()
    cases = [case for _, case in enabled_cases(all_cases, run.manifest.case_ids)]
    if dataset is not None:
        data = context.datasets.of(dataset)
        all_cases, cases = data.cases, _same_inputs(run, cases, data)
        changes = {"dataset": data.id, "dataset_version": data.version, "cases_key": data.key}
        if len(cases) < sum(case.enabled for case in all_cases):
            changes["case_ids"] = [case.id for case in cases]
    step_names = target_from_spec(run.manifest.target).step_names() if run.manifest.target else set()
    grader = checked_grader(context, checks, settings.output, cases, step_names, run.manifest.simulation)
    manifest = structs.replace(
        run.manifest,
        **identity(),
        **changes,
        kind="regraded",
        surroundings=surroundings_of(run),
        parent=run.manifest.version,
        retried=False,
        evaluators=[evaluator.spec() for evaluator in checks],
        checks=grader.described(cases),
        output=settings.output,
        budget_usd=settings.budget_usd,
        concurrency=settings.concurrency,
        reuse=settings.reuse,
        copies_reuse=run.manifest.has_reuse,
    )
    originals = Originals(originals.target, checks)
    return Plan(manifest, originals, None, grader, cases, lambda: _regrade_units(run, all_cases))


def _same_inputs(run: StoredRun, cases: Sequence[Case], dataset: Dataset) -> list[Case]:
    now = {case.id: case for case in dataset.cases if case.enabled}
    changed = [case.id for case in cases if case.id not in now or now[case.id].input_hash != case.input_hash]
    if changed:
        raise Error(
            f"The outputs of {run.label} do not fit this dataset: the cases {listed(changed)} are gone, "
            "disabled or have another input. Run it again instead."
        )
    return [now[case.id] for case in cases]


def _regrade_units(parent: StoredRun, cases: Sequence[Case]) -> Iterator[Unit]:
    positions = {case.id: position for position, case in enumerate(cases)}
    for case_id, repeat, trace in parent.traces():
        position = positions[case_id]
        yield Unit(position, cases[position], repeat, trace)


def plan_retry(context: Context, run: StoredRun, *, outcome_unknown: bool, warn: bool = True) -> Plan | None:
    """Plan a version with the rows of `run`, in which its errors are tried again. None if none can be."""
    _require_ended(run)
    if run.status != "done":
        raise Error(f"{run.label} is {run.status}. Resume it first, and then retry its errors.")
    manifest = structs.replace(
        run.manifest,
        **identity(),
        parent=run.manifest.version,
        retried=True,
        surroundings=surroundings_of(run),
        retry_of=first_id(run.manifest),
        repeats_writes=outcome_unknown,
        reuse=False,
        copies_reuse=run.manifest.has_reuse,
        budget_usd=run.state.budget_usd,
    )
    is_held = held_back(run, WriteRecord(context.store, manifest), released=outcome_unknown)
    rows = Retriable.of(run, is_held)
    if rows.held_back and warn:
        cases = listed(dict.fromkeys(case_id for case_id, _ in rows.held_back))
        warnings.warn(
            f"{counted(len(rows.held_back), 'row')} of {run.label} will not run again, because a tool that "
            f"writes ran or may have ({cases}). If it is safe to repeat, call "
            "retry_errors(outcome_unknown=True).",
            stacklevel=3,
        )
    if not (rows.executed or rows.regraded):
        return None
    plan = _exact_plan(context, run, originals_of(context, run), execute=bool(rows.executed))
    return dataclasses.replace(plan, manifest=manifest, units=lambda: retry_units(run, is_held))
