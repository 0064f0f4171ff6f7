"""The table of runs."""

import warnings
from collections.abc import Iterable

import polars as pl

from orceval_nb.core.errors import Damaged
from orceval_nb.store.stored_run import StoredRun

_COLUMNS = pl.Schema(
    {
        "evaluation": pl.String(),
        "version": pl.Int64(),
        "created_at": pl.Datetime("us", "UTC"),
        "status": pl.String(),
        "pass_pct": pl.Float64(),
        **dict.fromkeys(["total", "passed", "failed", "errors", "unchecked", "planned"], pl.Int64()),
        "cost_usd": pl.Float64(),
        **dict.fromkeys(["kind", "purpose", "target", "target_version", "dataset"], pl.String()),
        "dataset_version": pl.Int64(),
        "repeat": pl.Int64(),
        "live": pl.Boolean(),
    }
)


def table_of(runs: Iterable[StoredRun]) -> pl.DataFrame:
    """A line for each run. A damaged one is named in a warning."""
    lines = []
    datasets: dict[str | None, str | None] = {}  # Each name takes a look at the disk.
    for run in runs:
        try:
            if (id := run.manifest.dataset) not in datasets:
                datasets[id] = run.dataset_name
            lines.append(_line(run, datasets[id]))
        except Damaged as damage:
            warnings.warn(str(damage), stacklevel=2)
    return pl.DataFrame(lines, _COLUMNS, orient="row")


def _line(run: StoredRun, dataset: str | None) -> tuple[object, ...]:
    manifest, state = run.manifest, run.state
    totals = state.totals or run.totals
    return (
        manifest.name,
        manifest.version,
        manifest.created_at,
        state.status,
        100 * totals.passed / totals.rows if totals.rows else None,
        totals.rows,
        totals.passed,
        totals.failed,
        totals.errors,
        totals.unchecked,
        manifest.planned,
        totals.cost_usd,
        manifest.kind,
        manifest.purpose,
        manifest.target_name,
        None if manifest.target_version is None else str(manifest.target_version),
        dataset,
        manifest.dataset_version,
        manifest.repeat,
        manifest.live,
    )
