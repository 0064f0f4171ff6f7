"""The changes to a gate's evidence that need a logged reason: deleted runs and weakened cases."""

from collections.abc import Iterator, Sequence

import polars as pl

from orceval_nb.analysis.counts import is_excused
from orceval_nb.core.errors import listed
from orceval_nb.gates.candidate import Candidate
from orceval_nb.gates.evidence import Pin, rows_on
from orceval_nb.gates.gate import KEPT_RUNS, UNWEAKENED, Finding, Gate
from orceval_nb.gates.promotions import Promotion
from orceval_nb.gates.scores import fallen_cases
from orceval_nb.gates.weakening import Weakening, described, weakened_cases
from orceval_nb.gates.withdrawals import Withdrawal, unexplained
from orceval_nb.store import StoredRun


def deletion_findings(
    candidate: Candidate, gate: Gate, pin: Pin, current_key: str, reason: str | None
) -> Iterator[Finding]:
    """Ask for a reason if a run that might have blocked this version was deleted without one."""
    name, there = gate.evaluation, candidate.standing[-1] if candidate.standing else None
    reasons = [
        (each.at, each.version) for each in candidate.events if each.reason and each.action != "rolled back"
    ]
    reads_scores = bool(gate.min_scores or (gate.no_regression and there))

    def was_edited_since(event: Withdrawal) -> bool:
        if there and current_key != there.cases_keys.get(name):
            return True
        if not (pin.dataset and event.dataset == pin.dataset and event.cases_key):
            return False
        load = candidate.store.load_cases
        return bool(weakened_cases([load(event.cases_key)], load(current_key)))

    def matters(event: Withdrawal) -> bool:
        is_own = event.run_id is None or candidate.identity in (event.target_hash, event.target_version)
        # A damaged run could be of any version, so a reason that any has given answers for it.
        if any(
            at > event.at and (version == candidate.version or not event.run_id) for at, version in reasons
        ):
            return False
        is_recent = there is None or event.at > there.at
        if there and is_recent and event.label == f"{name} v{there.evidence.get(name)}":
            return True
        if not (event.had_failures or (event.had_scores and reads_scores)):
            return False
        # A run of any version could have shown that a case had regressed before it was edited.
        return is_own or (is_recent and was_edited_since(event))

    if deleted := [event.label for event in unexplained(candidate.withdrawn) if matters(event)]:
        detail = f"{listed(deleted)} could have blocked this version, and was deleted with no reason. "
        detail += f"The reason: {reason}" if reason else "Promote with a reason."
        yield Finding(name, KEPT_RUNS, bool(reason), detail)


def weakening_findings(
    candidate: Candidate, name: str, pin: Pin, current_key: str, reason: str | None, notes: list[str]
) -> Iterator[Finding]:
    """Add the weakened cases to `notes`, and ask for a reason if one is critical or regressed."""
    key, since = pin.cases_key, "the gate's pin"
    later = candidate.every_run
    if last := next((event for event in reversed(candidate.events) if name in event.cases_keys), None):
        key, since = last.cases_keys[name], "the last promotion"
        later = [run for run in later if run.manifest.created_at > last.at]
    else:
        later = [
            run for run in later if run.manifest.name == name and run.manifest.version >= pin.run_version
        ]
    # A case may have been added, seen to fail and taken out again in the meantime.
    later = [run for run in later if pin.dataset and run.manifest.dataset == pin.dataset]
    keys = dict.fromkeys(
        [key, *(run.manifest.cases_key for run in later if run.manifest.purpose == "evaluation")]
    )
    if list(keys) == [current_key]:
        return
    edits = weakened_cases(map(candidate.store.load_cases, keys), candidate.store.load_cases(current_key))
    notes += [f"{name}: {line}" for line in described(edits, since)]
    regressed = _regressed(candidate, edits, pin, last)
    if serious := [edit for edit in edits if edit.critical or edit.case.id in regressed]:
        detail = f"{' '.join(described(serious, since))} Each is critical, or had regressed. "
        detail += f"The reason: {reason}" if reason else "Undo that, or promote with a reason."
        yield Finding(name, UNWEAKENED, bool(reason), detail)


def _regressed(
    candidate: Candidate, edits: Sequence[Weakening], pin: Pin, last: Promotion | None
) -> set[str]:
    """The edited cases that, as they were, did worse in a run since `last` than the version there has."""
    if not edits or not candidate.standing:
        return set()
    cases, runs = [edit.case for edit in edits], candidate.of_flow(candidate.every_run)

    def rates(runs: list[StoredRun]) -> pl.DataFrame:
        rows = rows_on(cases, runs, pin).filter(~is_excused())
        return rows.group_by("case_id", "run").agg(rate=(pl.col("status") == "pass").mean())

    there = candidate.standing[-1]
    baselines = candidate.of_version(runs, there.version)
    # Of any version, or a trifling edit of the flow would leave the regression behind.
    later = [run for run in runs if not last or run.manifest.created_at > last.at]
    if last:  # The candidate may have run before the version there was promoted.
        later += [run for run in candidate.of_version(runs, candidate.version) if run not in later]
    pairs = rates(later).join(rates(baselines), on="case_id", suffix="_before")
    regressed = set(pairs.filter(pl.col("rate") < pl.col("rate_before"))["case_id"])
    earned = [run for run in baselines if there.evidence.get(run.manifest.name) == run.manifest.version]
    return regressed | fallen_cases(later, earned or baselines, pin)
