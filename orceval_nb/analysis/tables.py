"""What the analyses share: the per-case counts, and the pandas form of a polars table."""

from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.store import StoredRun

COUNTED = {"passed": "pass", "failed": "fail", "errors": "error", "unchecked": "unchecked"}


def status_counts() -> list[pl.Expr]:
    """Aggregates for the rows that passed, failed, errored and went unchecked."""
    return [(pl.col("status") == status).sum().cast(pl.Int32).alias(name) for name, status in COUNTED.items()]


def case_counts(run: "StoredRun", *kept: str, rows: pl.LazyFrame | None = None) -> pl.LazyFrame:
    """One record a case, in no order: position, `kept`, passed, failed, errors, unchecked and repeats.

    Give `rows` to count the same scan as elsewhere, since a run may be growing.
    """
    rows = run.scan() if rows is None else rows
    if run.manifest.repeat == 1:  # Each row is a case already, and grouping a million of them is slow.
        flags = [(pl.col("status") == status).cast(pl.Int32).alias(name) for name, status in COUNTED.items()]
        return rows.select("position", *kept, *flags, repeats=pl.lit(1, pl.Int32))
    firsts = [pl.col(column).first() for column in kept]
    # A case's position in the dataset is as good as its id within a run, and far quicker to group by.
    return rows.group_by("position").agg(*firsts, *status_counts(), repeats=pl.len().cast(pl.Int32))


def planned_ids(run: "StoredRun") -> list[str]:
    """The ids of the cases that the run set out to do, finished or not."""
    chosen = run.manifest.case_ids
    return [str(case.id) for case in run.cases() if case.enabled] if chosen is None else list(chosen)


def counted(count: int, noun: str) -> str:
    """For example: 1 case, or 1,319 cases."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None, sign: str = "") -> str:
    """A percentage or points to one decimal, or to more where that would read as exactly 0 or 100."""
    if value is None:
        return "unknown"
    digits = next((n for n in range(1, 8) if abs(round(value, n)) not in (0, 100)), 1)
    return f"{value:{sign}.{digits}f}"


def p_text(p_value: float) -> str:
    """For example: p = 0.031, or p < 0.001."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


class AsPandas:
    """An attribute `x` that is the pandas form of the polars table `x_pl`."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._source = f"{name}_pl"

    def __get__(self, instance: object, owner: type | None = None) -> "pd.DataFrame":
        found: Any = self if instance is None else getattr(instance, self._source).to_pandas()
        frame: pd.DataFrame = found
        return frame
