"""Two runs' cases side by side, and what became of each."""

import functools
from typing import TYPE_CHECKING, Final

import polars as pl
import polars.selectors as cs

from orceval_nb.analysis.counts import COUNTED, case_counts, planned_ids
from orceval_nb.analysis.repeats import repeat_rank
from orceval_nb.analysis.stats.inference import ALPHA, fisher_p
from orceval_nb.core.chat import is_script
from orceval_nb.core.values import fingerprint
from orceval_nb.evaluators import Evaluator, from_spec
from orceval_nb.functions.shallow import as_shallow, is_shallow

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

COMPARED: Final = ("regressed", "improved", "unchanged")
CHANGES: Final = (*COMPARED, "changed_test", "added", "removed", "unfinished", "unchecked")
_PARTS: Final = ("input", "expected", "metadata", "checks")
_SIDES: Final = ("", "baseline_")
_COUNTS: Final = (*COUNTED, "unknown", "repeats")
_SHOWN_COUNTS: Final = ("baseline_passed", "baseline_repeats", "passed", "repeats")


def matched(
    candidate: "StoredRun", baseline: "StoredRun", counts: pl.LazyFrame | None = None
) -> pl.DataFrame:
    """One record a case, in no order: case_id, change, and each side's position and counts.

    The counts are passed, failed, errors, unknown, unchecked, repeats (finished) and unfinished; they are
    null on a side that lacks the case. `edited_input`, `edited_checks` and the like say how a test changed.
    `counts`, by case_id, stand in for the candidate's own, where failures outside its rows count too.
    """
    same_cases = candidate.manifest.cases_key == baseline.manifest.cases_key
    parts = ("checks",) if same_cases else _PARTS
    sides = [_side(candidate, parts, counts), _side(baseline, parts)]
    if any(
        is_shallow(run.manifest.evaluators) or not run.manifest.follows_reads for run in (candidate, baseline)
    ):
        sides = [_with_shallow_checks(sides[0], candidate), _with_shallow_checks(sides[1], baseline)]
    now, before = sides[0], sides[1].rename(lambda name: f"baseline_{name}")
    edits = {
        f"edited_{part}": (pl.col(f"{part}_hash") != pl.col(f"baseline_{part}_hash")).fill_null(False)
        if part in parts
        else pl.lit(False)
        for part in _PARTS
    }
    key = "position" if same_cases else "case_id"  # Numbers are quicker to match.
    table = now.join(before, left_on=key, right_on=f"baseline_{key}", how="full", coalesce=False)
    table = table.with_columns(case_id=pl.coalesce("case_id", "baseline_case_id"), **edits)
    return table.drop("^.*_hash$", "baseline_case_id").with_columns(change=_change()).collect()


def _with_shallow_checks(side: pl.LazyFrame, run: "StoredRun") -> pl.LazyFrame:
    """Identify each case's checks by as much of their fingerprints as release 0.1.0 stored."""

    @functools.cache
    def digest(evaluator: Evaluator) -> str:
        return from_spec(as_shallow(evaluator.spec())).fingerprint

    simulation, hashes = run.manifest.simulation, {}
    for case in run.cases():
        checks = sorted(map(digest, run.evaluators_of(case).values()))
        user = None if is_script(case.input) else simulation
        hashes[case.id] = fingerprint([checks, case.metrics_only, run.manifest.output, user])
    return side.with_columns(checks_hash=pl.col("case_id").replace_strict(hashes, return_dtype=pl.String))


def _side(run: "StoredRun", parts: tuple[str, ...], counts: pl.LazyFrame | None = None) -> pl.LazyFrame:
    rows = run.scan()
    cases = case_counts(run, "case_id", *(f"{part}_hash" for part in parts), rows=rows)
    if counts is not None:
        cases = cases.update(
            counts.select("case_id", cs.by_name(_COUNTS, require_all=False).cast(pl.Int32)), on="case_id"
        )
    if rows.select(pl.len()).collect().item() >= run.manifest.planned:
        return cases.with_columns(unfinished=pl.lit(0, pl.Int32))
    schema = {"case_id": pl.String, "position": pl.Int64}
    positions = {case.id: position for position, case in enumerate(run.cases())}
    planned = pl.LazyFrame([(each, positions[each]) for each in planned_ids(run)], schema, orient="row")
    cases = planned.join(cases.drop("case_id"), on="position", how="left")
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
    """A case's pass fraction if its unknown and unfinished rows had all passed (`lucky`), or none had."""
    passed, unknown, repeats, unfinished = (
        pl.col(f"{side}{name}") for name in ("passed", "unknown", "repeats", "unfinished")
    )
    return (passed + unknown + unfinished if lucky else passed) / (repeats + unfinished)


def presented(cases: pl.DataFrame, *kept: str) -> pl.DataFrame:
    """Format matched cases for display: in the dataset's order, with `certainty` and `edited` in words."""
    parts = (pl.when(f"edited_{part}").then(pl.lit(part)) for part in _PARTS)
    edited = pl.concat_str(parts, separator=", ", ignore_nulls=True).replace("", None).alias("edited")
    cases = _with_certainty(cases.sort("position", "baseline_position", nulls_last=True))
    counts = (*_SHOWN_COUNTS, "baseline_errors", "errors", "baseline_unknown", "unknown")
    return cases.select("case_id", pl.col("change").cast(pl.String), "certainty", edited, *counts, *kept)


def listing(
    cases: pl.DataFrame, candidate: "StoredRun", baseline: "StoredRun", change: str, *extra: str
) -> pl.DataFrame:
    """Matched cases of one change, each with its input, expectation, and both sides' output and reason."""
    cases = presented(cases, "position", "baseline_position")
    result, described = ["actual_output", "reason"], ["input", "expected", "tags", "critical"]
    old = _representative_rows(baseline, cases["baseline_position"], prefer_pass=change == "regressed")
    new = _representative_rows(candidate, cases["position"], prefer_pass=change == "improved")
    old = old.select(
        *(described if change == "removed" else []),
        baseline_position="position",
        baseline_output="actual_output",
        baseline_reason="reason",
    )
    new = new.select("position", *result, *([] if change == "removed" else described))
    table = cases.lazy().join(old, on="baseline_position", how="left", maintain_order="left")
    table = table.join(new, on="position", how="left", maintain_order="left")
    texts = ("input", "expected", "baseline_output", "actual_output", "baseline_reason", "reason")
    return table.select("case_id", *extra, *_SHOWN_COUNTS, *texts, "tags", "critical").collect()


def _representative_rows(run: "StoredRun", positions: pl.Series, *, prefer_pass: bool) -> pl.LazyFrame:
    """The row that represents each of the cases at these positions."""
    rows, chosen = run.scan(), positions.to_frame("position").lazy()
    if run.manifest.repeat > 1:
        cases = rows.join(chosen, on="position", how="semi").group_by("position")
        chosen = cases.agg(pl.col("repeat").min_by(repeat_rank(prefer_pass)))
    rows = rows.join(chosen, on=chosen.collect_schema().names(), how="semi")
    return rows.with_columns(reason=pl.coalesce("error", "reason"))


def _with_certainty(table: pl.DataFrame) -> pl.DataFrame:
    """Add `certainty`: how far the repeats of a case that regressed or improved support that change.

    clear: beyond chance. flaky: it also passes and fails within one run. unconfirmed: too few repeats
    to tell. error: rows whose result is unknown make the difference.
    """
    keys = [f"{side}{name}" for side in _SIDES for name in ("passed", "unknown", "repeats")]
    kinds = table.filter(pl.col("change").is_in(["regressed", "improved"])).select(keys).unique()
    words = pl.Series("certainty", [_certainty(kind[:3], kind[3:]) for kind in kinds.rows()], pl.String)
    table = table.join(kinds.with_columns(words), on=keys, how="left", maintain_order="left")
    return table.with_columns(pl.when(pl.col("change").is_in(COMPARED)).then("certainty"))


def _certainty(*sides: tuple[int, ...]) -> str:
    (few, unknown, repeats), (many, _, other_repeats) = sorted(sides, key=lambda side: side[0] / side[2])
    if (few + unknown) * other_repeats >= many * repeats:
        return "error"
    # One row a side can never be significant, and the test needs scipy.stats, which is slow to import.
    if repeats + other_repeats > 2 and fisher_p(few + unknown, repeats, many, other_repeats) <= ALPHA:
        return "clear"
    return "flaky" if few > 0 or many < other_repeats else "unconfirmed"
