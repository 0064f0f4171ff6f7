"""Finding the runs that cannot be read, so that they can be deleted."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orceval_nb.core.errors import Damaged
from orceval_nb.store.case_tables import CaseTables
from orceval_nb.store.files import slug
from orceval_nb.store.manifest import read_manifest
from orceval_nb.store.renaming import names_of
from orceval_nb.store.stored_run import MANIFEST, StoredRun, versions_in


class DamagedRun(NamedTuple):
    """A run that cannot be read, and why."""

    name: str | None
    """None if no file of its evaluation still says."""
    version: int
    title: str
    fault: str


def damaged_in(runs: Path, case_tables: CaseTables, *, read_rows: bool) -> Iterator[DamagedRun]:
    """The runs that do not open, and with `read_rows` those whose rows or cases fail their checksum."""
    for evaluation in sorted(runs.glob("*/")):
        for version in versions_in(evaluation):
            try:
                run = StoredRun(evaluation / str(version), case_tables)
                if read_rows:
                    run.scan()
                    case_tables.path(run.manifest.cases_key)
            except Damaged as damage:
                name = next((each for each in _names_in(evaluation) if slug(each) == evaluation.name), None)
                yield DamagedRun(name, version, f"{name or evaluation.name} v{version}", damage.fault)


def _names_in(evaluation: Path) -> Iterator[str]:
    """What the files of an evaluation's folder call it."""
    with contextlib.suppress(Damaged):
        yield from names_of(evaluation)
    for path in evaluation.glob(f"*/{MANIFEST}"):
        with contextlib.suppress(Damaged):
            yield read_manifest(path).name
    for path in evaluation.glob("*/rows-*.parquet"):
        with contextlib.suppress(pl.exceptions.PolarsError, OSError):
            yield from pl.read_parquet(path, columns=["evaluation"], n_rows=1, glob=False)["evaluation"]
