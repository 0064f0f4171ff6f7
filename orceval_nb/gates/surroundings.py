"""A pass counts only while the packages, variables and files that its target used are as they were."""

from collections.abc import Sequence
from pathlib import Path

from orceval_nb.functions.surroundings import as_list
from orceval_nb.gates.evidence import Pin, rejection_reason
from orceval_nb.gates.gate import SAME_SURROUNDINGS, Finding
from orceval_nb.store import StoredRun
from orceval_nb.store.surroundings import surroundings_of


def judged_run(
    runs: Sequence[StoredRun], pin: Pin, current_key: str, workspace: Path, *, allow_dry: bool
) -> tuple[StoredRun | None, list[str]]:
    """Of a version's runs, newest first, the one that a gate judges, and why it passes over newer ones.

    It is the first that counts and whose surroundings still hold, or else the first that counts.
    """
    passed_over: list[str] = []
    outdated, newer = None, 0
    for run in runs:
        if reason := rejection_reason(run, pin, current_key, allow_dry=allow_dry):
            passed_over.append(f"{run.label} {reason}")
        elif changes := _changes_since(run, workspace):
            if outdated is None:
                outdated, newer = run, len(passed_over)
            passed_over.append(f"{run.label} had other surroundings ({changes})")
        elif outdated is None or _holds_in_place_of(run, outdated, workspace):
            return run, passed_over
    return outdated, passed_over[:newer] if outdated else passed_over


def _changes_since(run: StoredRun, workspace: Path) -> str:
    """What is otherwise here and now than for a run's rows, in words. Empty if nothing is."""
    was = surroundings_of(run)
    return as_list(was.changes(was.now(workspace)))


def _holds_in_place_of(run: StoredRun, outdated: StoredRun, workspace: Path) -> bool:
    """Whether an earlier run is known to have had all that the `outdated` one used as it is now."""
    return surroundings_of(outdated).now(workspace).values.items() <= surroundings_of(run).values.items()


def surroundings_finding(run: StoredRun, workspace: Path, reason: str | None) -> Finding | None:
    """Ask for a new run, or a reason, if the judged run's surroundings no longer hold."""
    if not (changes := _changes_since(run, workspace)):
        return None
    again = "Restart Python and run it again" if surroundings_of(run).needs_restart else "Run it again"
    detail = f"{run.label} does not show what happens now: {changes}. "
    detail += f"The reason: {reason}" if reason else f"{again}, or promote with a reason."
    return Finding(run.manifest.name, SAME_SURROUNDINGS, bool(reason), detail)


def unchecked(run: StoredRun, workspace: Path) -> list[str]:
    """A note on what the judged run used and this process lacks, if there is any."""
    was = surroundings_of(run)
    lacking = as_list(was.lacking_in(was.now(workspace)))
    return [f"Not checked, since this process lacks what {run.label} used: {lacking}."] if lacking else []


def pools(runs: list[StoredRun], judged: StoredRun) -> list[list[StoredRun]]:
    """The sets of a version's runs that must each meet a gate: all, and those alike in surroundings.

    So a failure in other surroundings still counts, and a pass there makes up for none.
    """
    alike = [
        run for run in runs if run is judged or not surroundings_of(run).changes(surroundings_of(judged))
    ]
    return [runs] if alike == runs else [runs, alike]
