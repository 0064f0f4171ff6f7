"""A run's surroundings: as its manifest has them, but for those that changed before its last row."""

from orceval_nb.functions.surroundings import Present, Surroundings
from orceval_nb.store.files import read_json, write_json
from orceval_nb.store.stored_run import StoredRun

_DRIFTED = "drifted.json"


def surroundings_of(run: StoredRun) -> Surroundings:
    """The packages, variables and files that a run's target and evaluators used."""
    return run.manifest.surroundings.mixed_in(_noted(run))


def note_drift(run: StoredRun, *, is_elsewhere: bool) -> None:
    """Record for good those that its rows may now find otherwise than its first did."""
    begun = run.manifest.surroundings
    has_moved = is_elsewhere and not begun.omits_target
    drifted = set(begun.values) if has_moved else begun.drifted(Present(run.folder.parents[2]))
    if drifted and not drifted <= (noted := _noted(run)):
        write_json(run.folder / _DRIFTED, sorted(noted | drifted))


def _noted(run: StoredRun) -> set[str]:
    return read_json(run.folder / _DRIFTED, set[str]) if (run.folder / _DRIFTED).exists() else set()
