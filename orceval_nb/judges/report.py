"""A report on how well a judge's verdicts agree with people's labels."""

from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis.counts import is_own_failure
from orceval_nb.analysis.stats.inference import ALPHA, fisher_p, wilson
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.wording import counted, figure, percent, score
from orceval_nb.judges.agreement import corrected_rate, kappa
from orceval_nb.judges.review import (
    check_meant,
    checks_of,
    judges_of,
    labels_about,
    picked_by_hand,
    verdict_of,
)

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

_FEWEST_OF_EACH: Final = 10
_GOOD_KAPPA: Final = 0.6
# A case weighs 1, which its repeats share, and their reviewers in turn.
_WEIGHT: Final = 1 / (pl.col("repeat").n_unique().over("case_id") * pl.len().over("case_id", "repeat"))
_REVIEWERS: Final = pl.Schema(
    {"reviewer": pl.String(), "other": pl.String(), "cases": pl.Int64()}
    | dict.fromkeys(("agreement_pct", "low_pct", "high_pct", "kappa"), pl.Float64())
)


class JudgeReport:
    """How one evaluator's verdicts compare with people's labels. `str()` says it in plain words.

    Rates are in percent, with 95% intervals, and None where no label bears on them. A case weighs the same
    however many of its repeats are labelled, and by however many people.
    Where the judge errored, it did not agree. Beside a sample from `run.review`, the figures leave out labels
    that were picked by hand.
    """

    disagreements = AsPandas("The labelled rows on which the judge said something else, with its reason.")
    confusion = AsPandas("How many rows have each label and verdict.")
    reviewers = AsPandas("For each two reviewers, how well they agree on the cases that both labelled.")

    def __init__(self, run: "StoredRun", labels: pl.DataFrame, evaluator: str | None = None) -> None:
        self.evaluator = _name_of(run, evaluator)
        """The name of the evaluator that is reported on."""
        labels = labels_about(labels, self.evaluator)
        rows = _verdicts(run, self.evaluator).join(labels, on=["case_id", "repeat"], how="left")
        self._only_measures = (rows["verdict"] == "measured").any()
        rows = rows.clear() if self._only_measures else rows  # It has no pass or fail to agree with.
        self._labelled = rows.drop_nulls(["label", "verdict"]).sort("position", "repeat")
        self.reviewers_pl = _between_reviewers(self._labelled)
        """The polars form of `reviewers`."""
        self._unnamed = self._labelled["check"].null_count() if len(judges_of(run)) > 1 else 0
        picked = picked_by_hand(set(rows.drop_nulls("verdict")["case_id"]), set(self._labelled["case_id"]))
        self.hand_picked = len(picked)
        """How many labelled cases lie outside the random sample, and count in no rate."""
        rows = rows.with_columns(label=pl.when(~pl.col("case_id").is_in(picked)).then("label"))
        labelled = self._sample = rows.drop_nulls(["label", "verdict"]).sort("position", "repeat")
        labelled = labelled.with_columns(weight=_WEIGHT)
        self.after_verdict = int(labelled["after_verdict"].sum())
        """How many of the labels that count were given, or changed, in sight of the verdict."""
        agrees, passes = pl.col("verdict") == pl.col("label"), pl.col("label") == "pass"
        self.labelled: int = labelled["case_id"].n_unique()
        """How many cases have a labelled row that the judge was asked about."""
        self.agreement_pct, self.agreement_interval = _share(labelled, agrees)
        self.sensitivity_pct, self.sensitivity_interval = _share(labelled.filter(passes), agrees)
        """Of the outputs that people passed, those that the judge passed."""
        self.specificity_pct, self.specificity_interval = _share(labelled.filter(~passes), agrees)
        """Of the outputs that people failed, those that the judge failed."""
        self.kappa = kappa(labelled["verdict"], labelled["label"], labelled["weight"])
        """Cohen's: 1 is full agreement, and 0 is what chance would give."""
        self._labels_of = {
            word: labelled.filter(label=word)["case_id"].n_unique() for word in ("pass", "fail")
        }
        self.beats_chance = _beats_chance(labelled)
        """Whether it passes what people pass more often than what they fail (Fisher's test, 5%)."""
        asked = rows.filter(pl.col("verdict").is_not_null() | (pl.col("status") == "error"))
        asked = asked.with_columns(weight=_WEIGHT)
        self.judged_pass_pct, _ = _share(asked, pl.col("verdict") == "pass")
        """What the judge passed. Only here does a row on which it errored count as not passed."""
        corrected = _corrected(asked)
        self.corrected_pass_pct = corrected[0] if corrected else None
        """What people would pass."""
        self.corrected_interval = corrected[1] if corrected else None
        """It allows for the number of labels, as well as for the number of cases."""

    @property
    def disagreements_pl(self) -> pl.DataFrame:
        """The polars form of `disagreements`."""
        shown = ("case_id", "repeat", "label", "verdict", "reason", "note", "input", "actual_output")
        return self._labelled.filter(pl.col("verdict") != pl.col("label")).select(*shown, "reviewer")

    @property
    def confusion_pl(self) -> pl.DataFrame:
        """The polars form of `confusion`."""
        return self._sample.group_by("label", "verdict").len("rows").sort("label", "verdict")

    def __repr__(self) -> str:
        if self._only_measures:
            return f"{self.evaluator!r} only measures. To check it against labels, regrade with it deciding."
        if self.agreement_interval is None:
            return f"No row that {self.evaluator!r} graded has a label. Add some with run.label()."
        text = f"{self.evaluator!r} agrees with {percent(self.agreement_pct)} of the labels on "
        text += f"{counted(self.labelled, 'case')} {_bounds(self.agreement_interval)}"
        figures = {"sensitivity": self.sensitivity_pct, "specificity": self.specificity_pct}
        parts = [] if self.kappa is None else [f"kappa {score(self.kappa)}"]
        parts += [f"{name} {percent(value)}" for name, value in figures.items() if value is not None]
        text = f"{text}: {', '.join(parts)}. {self._trust()} {self._correction()}"
        for one, other, cases, pct, low, high, _ in self.reviewers_pl.rows():
            shared = f"{counted(cases, 'case')} {_bounds((low, high))}"
            text += f" {one} and {other} agree on {percent(pct)} of {shared}."
        if self.hand_picked:
            picked = counted(self.hand_picked, "labelled case")
            text += f" It leaves out {picked} beyond the random sample, which run.review() adds to."
        if self.after_verdict:
            swayed = counted(self.after_verdict, "label")
            text += f" It counts {swayed} given after the verdict was seen, which can overstate agreement."
        if self._unnamed:
            text += f" It counts {counted(self._unnamed, 'label')} of the whole output, as other judges do."
        return text

    def _trust(self) -> str:
        few = [
            f'{_FEWEST_OF_EACH - n} more "{word}"'
            for word, n in self._labels_of.items()
            if n < _FEWEST_OF_EACH
        ]
        if few:
            return (
                f"That is too few labels to say if it can be trusted: it takes at least {' and '.join(few)}."
            )
        if not self.beats_chance:
            return "It is not shown to be better than chance, so do not rely on its verdicts."
        if self.kappa is None or self.kappa < _GOOD_KAPPA:
            return (
                "It is better than chance, but often wrong: read the disagreements, and sharpen the rubric."
            )
        return "It is well above chance."

    def _correction(self) -> str:
        text = f"It passes {percent(self.judged_pass_pct)}"
        if self.corrected_interval is None:
            return f"{text}; to correct that, label some rows that it passed and some that it failed."
        return (
            f"{text}; corrected for its mistakes, that is {percent(self.corrected_pass_pct)} "
            f"{_bounds(self.corrected_interval)}."
        )


def _bounds(interval: tuple[float, float]) -> str:
    return f"(95% interval {figure(interval[0])} to {figure(interval[1])})"


def _name_of(run: "StoredRun", wanted: str | None) -> str:
    names = list(checks_of(run)) if wanted is None and not judges_of(run) else judges_of(run)
    if wanted is None and not names:
        raise Error(f"{run.label} has no verdict to compare with labels.")
    if wanted is None and len(names) > 1:
        raise Error(f"Say which evaluator of {run.label} to report on. They are {listed(names)}.")
    return str(check_meant(run, names[0] if wanted is None else wanted))


def _between_reviewers(labelled: pl.DataFrame) -> pl.DataFrame:
    labels = labelled.select("case_id", "repeat", "label", "reviewer")
    both = labels.join(labels, on=["case_id", "repeat"]).filter(pl.col("reviewer") < pl.col("reviewer_right"))
    lines = []
    for pair, rows in both.group_by("reviewer", "reviewer_right"):
        rows = rows.with_columns(weight=_WEIGHT)
        pct, interval = _share(rows, pl.col("label") == pl.col("label_right"))
        beyond_chance = kappa(rows["label"], rows["label_right"], rows["weight"])
        lines.append((*pair, rows["case_id"].n_unique(), pct, *(interval or ()), beyond_chance))
    return pl.DataFrame(lines, _REVIEWERS, orient="row").sort("reviewer", "other")


def _verdicts(run: "StoredRun", name: str) -> pl.DataFrame:
    """Every row, with the evaluator's `verdict` and `reason`: null where it was not asked."""
    own = verdict_of(name)
    kept = ("case_id", "repeat", "position", "status", "input", "actual_output")
    crashed = is_own_failure(run.manifest).alias("crashed")
    return (
        run.scan().select(*kept, crashed, verdict=own.struct["status"], reason=own.struct["reason"]).collect()
    )


def _share(rows: pl.DataFrame, counts: pl.Expr) -> tuple[float | None, tuple[float, float] | None]:
    if rows.is_empty():
        return None, None
    size = float(rows["weight"].sum())
    rate = min(1.0, float(rows.filter(counts)["weight"].sum()) / size)
    return 100 * rate, wilson(rate, size)


def _beats_chance(labelled: pl.DataFrame) -> bool:
    cases = labelled.unique("case_id", keep="first")
    by_people, by_judge = cases["label"] == "pass", cases["verdict"] == "pass"
    both, people, judge = (int(passes.sum()) for passes in (by_people & by_judge, by_people, by_judge))
    return fisher_p(judge - both, len(cases) - people, both, people) <= ALPHA


def _corrected(asked: pl.DataFrame) -> tuple[float, tuple[float, float]] | None:
    crashed, unjudged = asked.filter("crashed"), asked.filter(pl.col("verdict").is_null(), ~pl.col("crashed"))
    groups, unknown = [], float(unjudged["weight"].sum())
    for verdict in ("pass", "fail", "error"):
        rows = asked.filter(verdict=verdict)
        labelled = rows.drop_nulls("label")
        if verdict == "error" and labelled.is_empty():
            unknown += float(rows["weight"].sum())
            continue
        passes, fails = (float(labelled.filter(label=word)["weight"].sum()) for word in ("pass", "fail"))
        # With repeats, the weights understate the evidence: there is as much of it as there are cases.
        scale = labelled["case_id"].n_unique() / (passes + fails or 1)
        groups.append((float(rows["weight"].sum()), passes * scale, fails * scale))
    return corrected_rate(groups, float(crashed["weight"].sum()), unknown)
