"""Two runs' cases side by side, and what became of each."""

from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis.statistics import ALPHA, fisher_p
from orceval_nb.analysis.tables import COUNTED, case_counts, planned_ids

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

COMPARED: Final = ("regressed", "improved", "unchanged")
CHANGES: Final = (*COMPARED, "changed_test", "added", "removed", "unfinished", "unchecked")
SIDES: Final = ("", "baseline_")
"""The prefixes of the candidate's and of the baseline's columns."""

_COUNTS: Final = (*COUNTED, "repeats")


def matched(candidate: "StoredRun", baseline: "StoredRun") -> pl.DataFrame:
    """One record a case, in no order: case_id, change, and each side's position and counts.

    The counts are passed, failed, errors, unchecked, repeats (finished) and unfinished; they are null on a
    side that lacks the case. `edited_input`, `edited_expected` and `edited_checks` say how a test changed.
    """
    same_cases = candidate.manifest.cases_key == baseline.manifest.cases_key
    parts = ("checks",) if same_cases else ("input", "expected", "checks")
    now = _side(candidate, parts)
    before = _side(baseline, parts).rename(lambda name: name if name == "case_id" else f"baseline_{name}")
    edits = {
        f"edited_{part}": (pl.col(f"{part}_hash") != pl.col(f"baseline_{part}_hash")).fill_null(False)
        if part in parts
        else pl.lit(False)
        for part in ("input", "expected", "checks")
    }
    table = now.join(before, on="case_id", how="full", coalesce=True).with_columns(**edits)
    return table.drop("^.*_hash$").with_columns(change=_change()).collect()


def _side(run: "StoredRun", parts: tuple[str, ...]) -> pl.LazyFrame:
    rows = run.scan()
    cases = case_counts(run, "position", *(f"{part}_hash" for part in parts), rows=rows)
    if rows.select(pl.len()).collect().item() >= run.manifest.planned:
        return cases.with_columns(unfinished=pl.lit(0, pl.Int32))
    planned = pl.LazyFrame({"case_id": planned_ids(run)}, {"case_id": pl.String})
    cases = planned.join(cases, on="case_id", how="full", coalesce=True)
    unfinished = (run.manifest.repeat - pl.col("repeats")).clip(0).cast(pl.Int32)
    return cases.with_columns(pl.col(*_COUNTS).fill_null(0)).with_columns(unfinished=unfinished)


def _change() -> pl.Expr:
    gain = pl.col("passed") * pl.col("baseline_repeats") - pl.col("baseline_passed") * pl.col("repeats")
    cannot_pass = (pl.col("passed") + pl.col("baseline_passed") == 0) & (
        pl.col("unchecked") + pl.col("baseline_unchecked") > 0
    )
    rules = {
        "added": pl.col("baseline_repeats").is_null(),
        "removed": pl.col("repeats").is_null(),
        "changed_test": pl.any_horizontal("^edited_.*$"),
        # Two runs that check nothing would otherwise count as agreeing, which is evidence of "no worse".
        "unchecked": cannot_pass,
        "unfinished": (pl.col("repeats") == 0) | (pl.col("baseline_repeats") == 0),
        "regressed": gain < 0,
        "improved": gain > 0,
    }
    kind = pl.Enum(CHANGES)
    change = pl.lit("unchanged", kind)
    for name, applies in reversed(rules.items()):
        change = pl.when(applies).then(pl.lit(name, kind)).otherwise(change)
    return change


def rate(side: str) -> pl.Expr:
    """A case's pass fraction over its finished rows."""
    return pl.col(f"{side}passed") / pl.col(f"{side}repeats")


def possible_rate(side: str, *, lucky: bool) -> pl.Expr:
    """A case's pass fraction if its errored and unfinished rows had all passed (`lucky`), or none had."""
    passed, errors, repeats, unfinished = (
        pl.col(f"{side}{name}") for name in ("passed", "errors", "repeats", "unfinished")
    )
    return (passed + errors + unfinished if lucky else passed) / (repeats + unfinished)


def with_certainty(table: pl.DataFrame) -> pl.DataFrame:
    """Adds, for a case that regressed or improved, how far its own repeats bear that out.

    clear: beyond chance. flaky: it also passes and fails within one run. unconfirmed: too few repeats
    to tell. error: errored rows make the difference.
    """
    keys = [f"{side}{name}" for side in SIDES for name in ("passed", "errors", "repeats")]
    kinds = table.filter(pl.col("change").is_in(["regressed", "improved"])).select(keys).unique()
    words = pl.Series("certainty", [_certainty(kind[:3], kind[3:]) for kind in kinds.rows()], pl.String)
    table = table.join(kinds.with_columns(words), on=keys, how="left", maintain_order="left")
    return table.with_columns(pl.when(pl.col("change").is_in(COMPARED)).then("certainty"))


def _certainty(*sides: tuple[int, ...]) -> str:
    (few, errors, repeats), (many, _, other_repeats) = sorted(sides, key=lambda side: side[0] / side[2])
    if (few + errors) * other_repeats >= many * repeats:
        return "error"
    if fisher_p(few + errors, repeats, many, other_repeats) <= ALPHA:
        return "clear"
    return "flaky" if few > 0 or many < other_repeats else "unconfirmed"
