"""A pass counts only while the packages, variables and files that its code used are as they were."""

from collections.abc import Sequence

from orceval_nb.functions.surroundings import Present, as_list
from orceval_nb.gates.evidence import Pin, rejection_reason
from orceval_nb.gates.gate import SAME_SURROUNDINGS, Finding
from orceval_nb.store import StoredRun
from orceval_nb.store.surroundings import surroundings_of


def judged_run(
    runs: Sequence[StoredRun], pin: Pin, current_key: str, present: Present, *, allow_dry: bool
) -> tuple[StoredRun | None, list[str]]:
    """Of a version's runs, newest first, the one that a gate judges, and why it passes over newer ones.

    It is the first that counts and whose surroundings still hold, or else the first that counts.
    """
    passed_over: list[str] = []
    outdated, newer = None, 0
    for run in runs:
        if outdated and not _holds_in_place_of(run, outdated, present):
            continue
        if reason := rejection_reason(run, pin, current_key, allow_dry=allow_dry):
            passed_over.append(f"{run.label} {reason}")
        elif changes := _changes_since(run, present):
            if outdated is None:
                outdated, newer = run, len(passed_over)
            passed_over.append(f"{run.label} had other surroundings ({changes})")
        else:
            return run, passed_over
    return outdated, passed_over[:newer] if outdated else passed_over


def _changes_since(run: StoredRun, present: Present) -> str:
    """What is otherwise here and now than for a run's rows, in words. Empty if nothing is."""
    was = surroundings_of(run)
    return as_list(was.changes(was.now(present)))


def _holds_in_place_of(run: StoredRun, outdated: StoredRun, present: Present) -> bool:
    """Whether an earlier run is known to have had all that the `outdated` one used as it is now."""
    return surroundings_of(outdated).now(present).values.items() <= surroundings_of(run).values.items()


def surroundings_finding(run: StoredRun, present: Present, reason: str | None) -> Finding | None:
    """Ask for a new run, or a reason, if the judged run's surroundings no longer hold."""
    if not (changes := _changes_since(run, present)):
        return None
    was = surroundings_of(run)
    again = "Restart Python and run it again" if was.needs_restart(present) else "Run it again"
    way_out = f"{again}, or promote with a reason."
    if was.is_mixed:
        way_out += " If it changes by itself, leave it out first with oe.track(fn, ignore=...)."
    detail = f"{run.label} does not show what happens now: {changes}. "
    detail += f"The reason: {reason}" if reason else way_out
    return Finding(run.manifest.name, SAME_SURROUNDINGS, bool(reason), detail)


def unchecked(run: StoredRun, present: Present) -> list[str]:
    """A note on what the judged run used and this process lacks, if there is any."""
    was = surroundings_of(run)
    lacking = as_list(was.lacking_in(was.now(present)))
    return [f"Not checked, since this process lacks what {run.label} used: {lacking}."] if lacking else []


def unlike_baseline(run: StoredRun, baseline: StoredRun) -> list[str]:
    """A note on what differs between the judged run and its baseline besides their versions, if any does."""
    changes = as_list(surroundings_of(baseline).changes(surroundings_of(run)))
    return [f"{baseline.label}, the baseline, had other surroundings: {changes}."] if changes else []


def alike(runs: Sequence[StoredRun], judged: StoredRun) -> list[StoredRun]:
    """Those runs whose rows all had the surroundings of the `judged` one, and that itself."""
    wanted = surroundings_of(judged)
    return [r for r in runs if r.manifest.id == judged.manifest.id or not surroundings_of(r).changes(wanted)]


def pools(runs: list[StoredRun], judged: StoredRun) -> list[list[StoredRun]]:
    """The sets of a version's runs that must each meet a gate: all, those begun alike, and those alike.

    So a failure in other surroundings still counts, and a pass there makes up for none.
    """
    wanted = judged.manifest.surroundings
    begun_alike = [run for run in runs if run is judged or not run.manifest.surroundings.changes(wanted)]
    found = [runs, begun_alike, alike(begun_alike, judged)]
    return list({len(each): each for each in found}.values())
