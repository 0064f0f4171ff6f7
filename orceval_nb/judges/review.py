"""Which rows people should label next, and which check their labels are about."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Final

import polars as pl

from orceval_nb.cases import Case
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.values import fingerprint
from orceval_nb.evaluators import Judge
from orceval_nb.evaluators.judging import section_in
from orceval_nb.store import Row, StoredRun

_SMALLEST_SAMPLE: Final = 20


def checks_of(run: StoredRun) -> dict[str, str]:
    """The kind of each check that gave a verdict, by name."""
    verdicts = run.scan().select("verdicts").explode("verdicts").unnest("verdicts")
    return dict(verdicts.select("name", "kind").drop_nulls().unique().sort("name").collect().rows())


def judges_of(run: StoredRun) -> list[str]:
    """The names of the judges that gave a verdict."""
    return [name for name, kind in checks_of(run).items() if kind == Judge.kind]


def check_meant(run: StoredRun, wanted: str | None) -> str | None:
    """The check of that name, or else the only judge. None if there is no judge."""
    if wanted is not None:
        if wanted not in (checks := checks_of(run)):
            raise not_found(run.label, "evaluator", wanted, checks)
        return wanted
    if len(judges := judges_of(run)) > 1:
        raise Error(f"Say which evaluator of {run.label} you mean, as check=. They are {listed(judges)}.")
    return next(iter(judges), None)


def judge_of(run: StoredRun, case: Case, check: str | None) -> Judge | None:
    """The judge that gave a case the verdict of this name, if a judge did."""
    found = run.evaluators_of(case).get(check or "")
    return found if isinstance(found, Judge) else None


def context_given(row: Row, check: str | None) -> str | None:
    """The documents or policy that a judge was sent for a row, if its messages were kept."""
    sent = (call.messages[-1] for call in row.grade.model_calls if call.evaluator == check and call.messages)
    found = (section_in(each.get("content"), name) for each in sent for name in ("context", "policy"))
    return next(filter(None, found), None)


def verdict_of(check: str) -> pl.Expr:
    """A row's verdict from one check: null where it was not asked."""
    each = pl.element().struct
    return (
        pl.col("verdicts").list.filter((each["name"] == check) & (each["status"] != "skipped")).list.first()
    )


def labels_about(labels: pl.DataFrame, check: str | None) -> pl.DataFrame:
    """The labels that name a check, and for a row with none, those of its output as a whole."""
    is_named = pl.col("check").eq_missing(check)
    return labels.filter(is_named | (pl.col("check").is_null() & ~is_named.any().over("case_id", "repeat")))


def _place(case_id: str) -> str:
    return fingerprint(["review", case_id])


def picked_by_hand(case_ids: Iterable[str], labelled: Collection[str]) -> list[str]:
    """The labelled cases that lie beyond a random sample, if there is one, and would bias it.

    The sample is the start of the review's order, up to two unlabelled cases in a row. Where most of the
    rest is labelled too, such a start is chance.
    """
    order = sorted(case_ids, key=_place)
    has_label = "".join("x" if each in labelled else " " for each in order)
    sample = has_label.split("  ")[0]
    rest = order[len(sample) :]
    picked = [each for each in rest if each in labelled]
    return picked if sample.count("x") >= _SMALLEST_SAMPLE and 2 * len(picked) < len(rest) else []


def next_rows(
    run: StoredRun, labels: pl.DataFrame, n: int, check: str | None, reviewer: str | None
) -> pl.DataFrame:
    """The first unlabelled cases, one row of each, in a random order that no verdict has a part in.

    The order is the same for everyone and every time, so any number of batches is one random sample.
    """
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise Error(f"n is how many rows to review, 1 or more, not {n!r:.40}.")
    check = check_meant(run, check)
    done = labels_about(labels if reviewer is None else labels.filter(reviewer=reviewer), check)
    rows = run.scan().drop_nulls("actual_output").join(done.lazy(), on="case_id", how="anti")
    rows = rows if check is None else rows.filter(verdict_of(check).is_not_null())
    keys = rows.select("case_id", "repeat").collect().rows()
    # A case's place does not depend on how many repeats it has.
    keys.sort(key=lambda key: (_place(key[0]), fingerprint(key)))
    drawn = pl.DataFrame(keys, rows.select("case_id", "repeat").collect_schema(), orient="row")
    drawn = drawn.unique("case_id", keep="first", maintain_order=True).head(int(n))
    shown = rows.select("case_id", "repeat", "input", "expected", "actual_output")
    blanks = {"check": check, "reviewer": reviewer, "label": None, "note": None}
    found = drawn.lazy().join(shown, on=["case_id", "repeat"], maintain_order="left")
    return found.with_columns(**{name: pl.lit(each, pl.String) for name, each in blanks.items()}).collect()
