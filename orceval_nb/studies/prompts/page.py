"""What a prompt search found: its figures, and its display and reports."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from markupsafe import Markup

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.core import wording
from orceval_nb.core.secrets import scrub
from orceval_nb.core.values import Json
from orceval_nb.core.wording import counted, figure
from orceval_nb.store import StoredRun
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.studies.choices import Choice
from orceval_nb.studies.hypotheses import Searched
from orceval_nb.studies.page import StudyPage
from orceval_nb.studies.prompts.record import SearchRecord
from orceval_nb.studies.recommendation import RecommendedChoice, recommend
from orceval_nb.views.blocks import Block, Header, Stat, Stats
from orceval_nb.views.diffs import side_by_side
from orceval_nb.views.pages.page import Blocks


@dataclass(frozen=True)
class PromptDiff(Block):
    """The original prompt beside the one that was tested. `str()` gives a unified diff."""

    before: str
    after: str

    def __str__(self) -> str:
        before, after = scrub(self.before).splitlines(), scrub(self.after).splitlines()
        return "\n".join(difflib.unified_diff(before, after, "original", "proposed", lineterm=""))

    def html(self) -> Markup:
        return side_by_side(self.before, self.after, ("Original", "Proposed"), ("bad", "good"))

    def markdown(self) -> str:
        return "\n".join(["The change:", "", *(f"    {line}" for line in str(self).splitlines())])


class PromptAnalysis(StudyAnalysis):
    """A study whose one test is of the finalist, on the held-out cases."""

    def __init__(
        self, runs: Sequence[StoredRun], name: str, searched: Searched, record: SearchRecord
    ) -> None:
        super().__init__(runs, name=name, searched=searched, goal="best")
        self.record = record
        for number, choice in enumerate(self.choices):
            choice.label = f"proposal {number}" if number else "the original"

    @cached_property
    def p_adjusted(self) -> dict[Choice, float]:
        """The finalist's p-value, multiplied by the number of prompts that have met these held-out cases."""
        return {choice: min(1.0, p * self.record.tested) for choice, p in super().p_adjusted.items()}

    @property
    def test(self) -> Comparison | None:
        """The held-out comparison, once all of its rows are there."""
        finished = (c for c in self.tests if not (c.summary.partial or self.baseline.summary.partial))
        return next((self.tests[choice] for choice in finished), None)

    @cached_property
    def recommendation(self) -> RecommendedChoice:
        """The finalist if it is shown to be better, or why there is none."""
        if self.record.is_decided and self.record.finalist is None:
            asked = len(self.record.proposals)
            why = f"Of {counted(asked, 'proposal')}, none beat it without breaking a critical case"
            why = why if asked else "It fails none of the cases that the search may see"
            return RecommendedChoice(None, f"Keep the original. {why}, so no held-out case was used.")
        found = recommend(self, self.obstacles)
        if self.test is None or self.test.interval is None:
            return found
        low, high = (figure(end, "+") for end in self.test.interval)
        return RecommendedChoice(found.choice, f"{found} The gain's 95% interval is {low} to {high} points.")

    @cached_property
    def answers(self) -> dict[str, str]:
        """The questions about the finalist, once it has been tested."""
        return super().answers if self.test else {}

    @cached_property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the table."""
        notes = []
        if self.candidates:
            notes.append(
                "The table includes cases that the proposer saw. Only the held-out gain is evidence."
            )
        if refused := [each.refusal for each in self.record.proposals if each.refusal]:
            notes.append(f"{counted(len(refused), 'proposal')} could not be tried: {refused[0]}.")
        if self.record.tested > 1:
            notes.append(
                f"{self.record.tested} searches have used these held-out cases, so the p-value is multiplied "
                "by that. New cases make a fresh test."
            )
        return notes


class PromptPage(StudyPage):
    """A prompt search: the held-out gain, the cost and the change, above what any study shows."""

    def __init__(self, study: PromptAnalysis, diff: PromptDiff | None, spent_usd: float) -> None:
        super().__init__(study)
        self._test, self._diff, self._spent_usd = study.test, diff, spent_usd
        self._proposals = len(study.record.proposals)

    def header(self) -> Header:
        return Header(self.study.name, "prompt search", [counted(self._proposals, "proposal"), "dry"])

    def figures(self) -> Blocks:
        stats = [Stat("Spent", wording.money(self._spent_usd), "on trials and the proposer")]
        if (test := self._test) and test.interval:
            low, high = (figure(end, "+") for end in test.interval)
            note = f"{low} to {high}, on {counted(test.compared, 'case')}"
            stats.insert(0, Stat("Held-out gain, points", figure(test.delta_pct, "+"), note))
        return [Stats(stats), self._diff, *super().figures()]

    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        yield from super().sheets()
        if diff := self._diff:
            yield "Prompt", pl.DataFrame({"original": [scrub(diff.before)], "proposed": [scrub(diff.after)]})

    def data(self) -> dict[str, Json]:
        test = self._test
        gain = {"gain_pct": test and test.delta_pct, "interval": test and test.interval}
        return super().data() | gain | {"diff": self._diff and str(self._diff), "spent_usd": self._spent_usd}
