"""A ruling, such as a gate's, as a report: its requirements, then the runs or comparisons that it judged."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import Json
from orceval_nb.core.wording import counted
from orceval_nb.gates.gate import Finding
from orceval_nb.gates.rulings import Ruling, Unjudgeable
from orceval_nb.views.blocks import Banner, Facts, Header, Pill, Table
from orceval_nb.views.junit import JUnitCase, unversioned
from orceval_nb.views.pages.page import Blocks, Page

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

_STATUSES: Final = {"passed": "pass", "failed": "fail", "broken": "error"}
_PROBLEMS: Final = {"pass": None, "fail": "failure", "error": "error"}


def status_of(finding: Finding) -> str:
    """pass, fail or error, as for a row."""
    return "pass" if finding.passed else "error" if isinstance(finding, Unjudgeable) else "fail"


class RulingPage(Page):
    """A ruling, above the pages of its evidence."""

    def __init__(self, ruling: Ruling, evidence: Sequence[Page]) -> None:
        self.ruling, self.evidence = ruling, evidence

    def header(self) -> Header:
        return Header(self.ruling.subject)

    def conclusion(self) -> Banner:
        ruling = self.ruling
        met = sum(finding.passed for finding in ruling.findings)
        unmet = sorted(
            (finding for finding in ruling.findings if not finding.passed),
            key=lambda finding: finding.requirement != "critical cases",
        )
        text = [
            f"{met} of {counted(len(ruling.findings), 'requirement')} met.",
            *(f"Not met: {finding}" for finding in unmet),
            *(f"{page.header().name}: {page.conclusion().title}." for page in self.evidence),
            *ruling.notes,
        ]
        return Banner(_STATUSES[ruling.outcome], ruling.headline, "\n".join(text))

    def caveats(self) -> list[str]:
        several = len(self.evidence) > 1
        return [
            f"{page.header().name}: {caveat}" if several else caveat
            for page in self.evidence
            for caveat in page.caveats()
        ]

    def figures(self) -> Blocks:
        rows = [
            (Pill(status_of(finding)), finding.evaluation, finding.requirement, plainly(finding.detail))
            for finding in self.ruling.findings
        ]
        table = Table("Requirements", ("Result", "Evaluation", "Requirement", "Detail"), rows)
        blocks = (block for page in self.evidence for block in (page.header(), *page.figures()))
        return [table, *(b for b in blocks if not (isinstance(b, Header) and b.name == self.ruling.subject))]

    def charts(self) -> list["Figure"]:
        return [chart for page in self.evidence for chart in page.charts()]

    def details(self, most_cases: int) -> Blocks:
        several = len(self.evidence) > 1
        return [
            block
            for page in self.evidence
            for block in (page.header() if several else None, *page.details(most_cases))
        ]

    def method(self) -> Facts:
        pairs = (pair for page in self.evidence for pair in page.method().pairs)
        return Facts("Method" if self.evidence else "", list(dict.fromkeys(pairs)))

    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        yield "Requirements", pl.DataFrame(self.ruling.findings)

    def data(self) -> dict[str, Json]:
        ruling = self.ruling
        return {
            "report": "ruling",
            "subject": ruling.subject,
            "outcome": ruling.outcome,
            "requirements": list(map(dataclasses.asdict, ruling.findings)),
            "notes": list(ruling.notes),
            "evidence": [page.data() for page in self.evidence],
        }

    def outcomes(self) -> Iterator[JUnitCase]:
        for finding in self.ruling.findings:
            name = f"({finding.evaluation}, {finding.requirement})"
            yield JUnitCase(name, _PROBLEMS[status_of(finding)], finding.detail)
        for page in self.evidence:
            prefix = f"{unversioned(page.header().name)}: " if len(self.evidence) > 1 else ""
            yield from (outcome._replace(name=prefix + outcome.name) for outcome in page.outcomes())
