"""From stored verdicts to each named score's value on each case.

A row that a deciding evaluator failed without a score, or whose target failed, scores 0. Any other row that
should have had a score is unknown. A row that was skipped, or given only other scores, is left out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

import polars as pl

from orceval_nb.analysis.counts import is_own_failure
from orceval_nb.analysis.stats.means import Limits
from orceval_nb.evaluators import from_spec
from orceval_nb.evaluators.naming import score_names, unique_names
from orceval_nb.functions.shallow import as_shallow
from orceval_nb.store import StoredRun

UNIT: Final = (0.0, 1.0)
_EXECUTION: Final = ("case_id", "repeat", "workflow_id", "started_at")
_LONE: Final = ""


@dataclass(frozen=True)
class Score:
    """One named score in one run."""

    name: str
    decides: bool
    limits: Limits | None
    """What a case's value lies between, if that is known."""
    cases: pl.DataFrame
    """case_id, the `mean` of its `known` rows, and how many rows were `scored` and are `unknown`.

    An evaluator's also has the known rows' `values`, by repeat.
    """
    evaluator: str | None = None
    """None for macro-F1, which is worked out from all the rows."""

    @property
    def mean(self) -> float | None:
        """The mean over the cases on which it is known."""
        mean: float | None = self.cases.select(pl.col("mean").mean().round_sig_figs(13)).item()
        return mean


def extreme(limit: float, side: str = "") -> pl.Expr:
    """A case's mean if all its unknown rows were at the `limit`."""
    mean, known, unknown = (pl.col(side + name) for name in ("mean", "known", "unknown"))
    return (mean.fill_null(0) * known + limit * unknown) / (known + unknown)


def has_deciding_scores(run: StoredRun) -> bool:
    """Whether any row has a deciding score. It is quick, since it reads no verdict."""
    return bool(run.scan().select(pl.col("score").count()).collect().item())


def readings(run: StoredRun, named_as: StoredRun | None = None) -> pl.LazyFrame:
    """One record for each score of each row, and for each verdict or errored row that gave none.

    Evaluators are called what they are in `named_as`, so that renaming one hides no change.
    """
    rows = run.scan().select(
        *_EXECUTION, "checks_hash", "verdicts", "status", own=is_own_failure(run.manifest)
    )
    verdicts = rows.filter((pl.col("verdicts").list.len() > 0) | (pl.col("status") == "error"))
    verdicts = verdicts.explode("verdicts", empty_as_null=True)
    verdict = pl.col("verdicts").struct
    flat = verdicts.select(
        *_EXECUTION,
        "checks_hash",
        "own",
        verdict.field("status").fill_null("error"),
        verdict.field("score").fill_nan(None),
        verdict.field("scores"),
        evaluator=verdict.field("name").replace(_new_names(run, named_as) if named_as else {}),
    ).explode("scores", empty_as_null=True)
    named, status = pl.col("scores").struct, pl.col("status")
    flat = flat.with_columns(
        key=named.field("name").fill_null(_LONE),
        value=pl.when(status != "error").then(pl.coalesce(named.field("value"), "score")),
    )
    wanted = (status != "skipped") & (pl.col("value").is_not_null() | (status != "pass"))
    return flat.filter(wanted).drop("score", "scores")


def _new_names(run: StoredRun, other: StoredRun) -> dict[str, str]:
    if run.manifest.evaluators == other.manifest.evaluators:
        return {}

    def names(run: StoredRun) -> dict[tuple[str, int], str]:
        prints = [from_spec(as_shallow(spec)).fingerprint for spec in run.manifest.evaluators]
        return {
            (prints[n], prints[:n].count(prints[n])): name
            for n, name in enumerate(unique_names(run.evaluators))
        }

    new = names(other)
    return {name: new[key] for key, name in names(run).items() if key in new}


def scores_of(*sides: Sequence[pl.LazyFrame], run: StoredRun) -> list[tuple[Score, ...]]:
    """Each score that any side has, as it is on every side. A side is the `readings` of one run or several.

    `run` says which evaluators grade every case.
    """
    given = pl.concat(each for side in sides for each in side).drop_nulls("value")
    kinds = given.group_by("evaluator", "key", maintain_order=True).agg(
        decides=(pl.col("status") != "measured").all(),
        is_unit=pl.col("value").is_between(*UNIT).all(),
        checks=pl.col("checks_hash").unique(),
    )
    if (found := kinds.collect()).is_empty():
        return []
    tables = [[each.collect() for each in side] for side in sides]
    shared, scores = unique_names(run.evaluators), []
    names = score_names(found.select("evaluator", "key").rows())
    for name, (evaluator, key, decides, is_unit, checks) in zip(names, found.rows(), strict=True):
        graded = None if evaluator in shared else checks
        cases = [_by_case(side, evaluator, key, decides, graded) for side in tables]
        scores.append(
            tuple(Score(name, decides, UNIT if is_unit else None, each, evaluator) for each in cases)
        )
    return scores


def _by_case(
    runs: Iterable[pl.DataFrame], evaluator: str, key: str, decides: bool, checks: list[str] | None
) -> pl.DataFrame:
    value = pl.col("value")
    ungraded = pl.col("evaluator").is_null() & (checks is None or pl.col("checks_hash").is_in(checks))
    own = (pl.col("evaluator") == evaluator) & ((pl.col("key") == key) | value.is_null())
    has_failed = (pl.col("own") | (pl.col("status") == "fail")) & decides
    tables = [
        each.lazy()
        .filter(own | ungraded)
        .select(*_EXECUTION, value.fill_null(pl.when(has_failed).then(0.0)), scored=value.is_not_null())
        for each in runs
    ]
    rows = pl.concat(tables)
    if len(tables) > 1:  # Retries and regrades copy rows. An execution counts once, at its worst.
        rows = rows.group_by(_EXECUTION).agg(value.min(), pl.col("scored").any())
    return (
        rows.sort("repeat", "started_at")
        .group_by("case_id")
        .agg(
            pl.col("scored").sum(),
            mean=value.mean(),
            known=value.count(),
            unknown=value.null_count(),
            values=value.drop_nulls(),
        )
        .collect()
    )
