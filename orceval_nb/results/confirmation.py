"""The reruns of a comparison's changed cases, and what they showed."""

from collections.abc import Sequence

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.confirmation import OUTCOMES, changed_since, settle
from orceval_nb.analysis.compare.requests import OutsideChange, in_words
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.wording import counted
from orceval_nb.running.work import RunGroup, RunWork


def _with_outcome(outcome: str) -> property:
    return property(lambda self: self.table.filter(outcome=outcome), doc=f"The polars form of `{outcome}`.")


class Confirmation(RunGroup):
    """What the reruns showed of each changed case. Each table `x` is pandas, and `x_pl` is polars."""

    cases = AsPandas("Every case that was rerun, with its `outcome`.")
    regressed = AsPandas("Cases that the reruns confirm to have regressed.")
    improved = AsPandas("Cases that the reruns confirm to have improved.")
    noise = AsPandas("Cases whose change is shown to be under a third of the repeats.")
    unsettled = AsPandas("Cases that need more repeats, or whose errored rows could decide it.")
    regressed_pl, improved_pl, noise_pl, unsettled_pl = map(_with_outcome, OUTCOMES)

    def __init__(
        self,
        comparison: Comparison,
        reruns: Sequence[RunWork],
        baseline_gone: str | None = None,
        *,
        wait: bool,
    ) -> None:
        super().__init__(f"The confirmation of {comparison.candidate.label}", reruns)
        self.comparison = comparison
        self.baseline_gone = baseline_gone
        """Why the baseline was not rerun, if it was not."""
        self._final_table: pl.DataFrame | None = None
        self._finish(wait)

    @property
    def key(self) -> str:
        """The same for each object that stands for these reruns."""
        return "+".join(["confirmation", *(run.key for run in self._runs())])

    @property
    def table(self) -> pl.DataFrame:
        """case_id, change (as first seen), outcome, p_value, and each side's rerun counts, in polars."""
        if self._final_table is not None:
            return self._final_table
        is_final = self.status == "done"
        table = settle(self.comparison, *(run.stored for run in self._runs()))
        self._final_table = table if is_final else None
        return table

    cases_pl = table

    @property
    def outside_changes(self) -> list[OutsideChange]:
        """The cases whose rerun did not ask the model what the run itself had asked."""
        sides = zip((self.comparison.candidate, self.comparison.baseline), self._runs(), strict=False)
        return [change for run, rerun in sides for change in changed_since(run, rerun.stored)]

    def __repr__(self) -> str:
        note = self._status_note()  # First, or it could end in between and partial counts pass for final.
        table = self.table
        if table.is_empty():
            return "No case changed, so there is nothing to confirm."
        parts = (f"{table.filter(outcome=outcome).height:,} {outcome}" for outcome in OUTCOMES)
        if self.baseline_gone:
            note += (
                f" {self.baseline_gone}, so only the candidate was rerun, against the baseline's stored rows."
            )
        if drifted := table["baseline_drifted"].sum():
            note += (
                f" The baseline no longer reproduces its own results on {counted(int(drifted), 'case')}: "
                "something outside the code has changed, such as a file, a service or a model."
            )
        note += in_words(self.outside_changes)
        return f"Of {counted(table.height, 'changed case')}: {', '.join(parts)}.{note}"
