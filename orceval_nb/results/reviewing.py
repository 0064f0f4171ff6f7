"""What people do with a run's rows: read them, label them, and edit their cases."""

import functools
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from orceval_nb.analysis.explain.remedies import Remedy, remedies
from orceval_nb.core.errors import Error, NotFound, listed
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.values import ABSENT, Json, fingerprint, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.judges.labels import Labels
from orceval_nb.judges.review import context_given, judge_of, judges_of, next_rows
from orceval_nb.library.datasets import Dataset
from orceval_nb.results.tables import Results
from orceval_nb.store import Row

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.judges.report import JudgeReport
    from orceval_nb.results.execution import Execution


class Reviewable(Results):
    """A run's rows, one at a time."""

    labels = AsPandas("The labels that people have given to its rows.")

    def row(self, case_id: str, repeat: int = 1) -> Row:
        """One row whole: its `trace` and its `grade`."""
        rows = {row.repeat: row for row in self.stored.rows_of(case_id)}
        if repeat not in rows:
            raise NotFound(f"The case {case_id!r} has no repeat {repeat!r}. Its repeats are {listed(rows)}.")
        return rows[repeat]

    def execution(self, case_id: str, repeat: int = 1) -> "Execution":
        """The execution behind a row, from the run's own tables."""
        from orceval_nb.results.execution import Execution

        return Execution(self.row(case_id, repeat).trace)

    @property
    def dataset(self) -> Dataset:
        """The latest version of the run's dataset."""
        name = self.dataset_name
        if name is None:
            raise Error(f"{self.title} ran on cases that have no name. Store them with ws.datasets.add.")
        return self.context.datasets[name]

    def remedies(self, row: Row) -> list[Remedy]:
        """The ways on from the error of one of its rows, likeliest first."""
        return remedies(self.stored.manifest, row)

    def expectation_now(self, row: Row) -> tuple[Literal["unchanged", "accepted", "edited", "gone"], Json]:
        """What a row's case now expects, and whether that is as it ran, the row's own output, or an edit."""
        found = self.context.store.case_tables.load(self.dataset.key, [row.case_id])
        if not found:
            return "gone", ABSENT
        now = found[0].expected
        if _is_same(now, self.case(row.case_id).expected):
            return "unchanged", now
        return "accepted" if _is_same(now, row.grade.actual_output) else "edited", now

    def accept(self, case_id: str, repeat: int = 1, *, overwrite: bool = False) -> Dataset:
        """Make a row's output its case's expectation, in a new version of the dataset.

        An expectation that was edited since this run is replaced only with `overwrite`.
        """
        row, dataset = self.row(case_id, repeat), self.dataset
        if row.grade.actual_output is ABSENT:
            raise Error(f"The case {case_id!r} has no output to accept: {row.grade.error}")
        if fingerprint(dataset[row.case_id].input) != fingerprint(self.case(case_id).input):
            raise Error(f"The input of {case_id!r} has changed since {self.title}. Run it again first.")
        same = (pl.col("case_id") == row.case_id) & (pl.col("repeat") == repeat)
        [row] = self.stored.rows(same, with_keys=True)
        refuse_lost(row.grade.actual_output, f"The output of {case_id!r}")
        state, now = self.expectation_now(row)
        if state == "edited" and not overwrite:
            raise Error(
                f"The expectation of {case_id!r} was edited since {self.title}, to "
                f"{'none' if now is ABSENT else shown(now)}. To replace that, give overwrite=True."
            )
        dataset.edit(row.case_id, expected=row.grade.actual_output)
        return dataset

    def split(self, case_id: str) -> Dataset:
        """Split a case that checks several things into a case for each, in a new version of the dataset."""
        dataset = self.dataset
        dataset.split(str(case_id))
        return dataset

    def disable(self, case_id: str) -> Dataset:
        """Leave a case out of later runs, in a new version of the dataset."""
        dataset = self.dataset
        dataset.disable(str(case_id))
        return dataset

    def label(
        self,
        case_id: Any,
        label: str | None = "",
        repeat: int = 1,
        note: str = "",
        *,
        check: str | None = None,
        reviewer: str | None = None,
        header: int | None = None,
        ignore: str | list[str] | None = None,
    ) -> None:
        """Record a person's "pass" or "fail" on a row, to measure a judge against. None takes it away.

        `check` is the evaluator that it is about, and `reviewer` is by default your login name.
        For many rows, give just `{case_id: label}`, or a file or frame with case_id and label.
        `header` and `ignore` read the file as in `datasets.add`.
        """
        labels = Labels(self.context.store, check, reviewer)
        if label == "":
            labels.set_many(self.stored, case_id, header=header, ignore=ignore)
        else:
            labels.set(self.stored, case_id, label, repeat, note)

    def reveal(
        self, case_id: str, repeat: int = 1, *, check: str | None = None, reviewer: str | None = None
    ) -> Verdict:
        """A row's verdict, for a reviewer. A label that they give or change afterwards is `after_verdict`."""
        grade = self.row(case_id, repeat).grade
        Labels(self.context.store, check, reviewer).note_seen(self.stored, str(case_id), repeat)
        status = "skipped" if grade.status == "unchecked" else grade.status
        whole = Verdict(status, reason=grade.reason or grade.error or "")
        return next((each for each in grade.verdicts if each.name == check), whole)

    @property
    def labels_pl(self) -> pl.DataFrame:
        """The polars form of `labels`."""
        return Labels(self.context.store).of(self.stored)

    @property
    def judge_names(self) -> list[str]:
        """The judges that gave a verdict, as `check=` names them."""
        return list(self._final_judges) if self.status == "done" else judges_of(self.stored)

    @functools.cached_property
    def _final_judges(self) -> list[str]:
        return judges_of(self.stored)

    def rubric(self, case_id: str, check: str | None) -> str | None:
        """What the judge of that name was asked of a case, or None if no judge has the name."""
        judge = judge_of(self.stored, self.case(case_id), check)
        return judge.rubric_text if judge else None

    def judge_context(self, row: Row, check: str | None) -> str | None:
        """The documents or policy that the judge of that name was sent for a row, if any were kept."""
        return context_given(row, check)

    def review_pl(self, n: int = 50, check: str | None = None, reviewer: str | None = None) -> pl.DataFrame:
        """The polars form of `review`."""
        return next_rows(self.stored, self.labels_pl, n, check, reviewer)

    def review(self, n: int = 50, check: str | None = None, reviewer: str | None = None) -> "pd.DataFrame":
        """The rows to label next: a random sample, without their verdicts. Fill in `label` for `run.label`.

        It leaves out the cases that anyone has labelled, or with `reviewer`, those that this person has.
        """
        return self.review_pl(n, check, reviewer).to_pandas()

    def judge_report(self, evaluator: str | None = None) -> "JudgeReport":
        """How well a judge agrees with the run's labels, and the pass rate corrected for its errors."""
        from orceval_nb.judges.report import JudgeReport

        return JudgeReport(self.stored, self.labels_pl, evaluator)


def _is_same(one: Json, other: Json) -> bool:
    return one is other if ABSENT in (one, other) else fingerprint(one) == fingerprint(other)
