"""What a run, a comparison and a study each provide, from which every display and report is made."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.core.values import Json
from orceval_nb.views.blocks import Banner, Block, Facts, Header
from orceval_nb.views.junit import JUnitCase
from orceval_nb.views.markup import stack, themed

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

Blocks = Sequence[Block | None]

NOTEBOOK_CASES: Final = 5
REPORT_CASES: Final = 50


class Page(ABC):
    """A subject's content, in the order in which a report gives it."""

    @abstractmethod
    def header(self) -> Header:
        """Its name and kind."""

    @abstractmethod
    def conclusion(self) -> Banner:
        """The finding in plain words."""

    @abstractmethod
    def figures(self) -> Blocks:
        """The caveats and figures that go above the charts."""

    @abstractmethod
    def charts(self) -> list["Figure"]:
        """A report's charts: at least one."""

    @abstractmethod
    def details(self, most_cases: int) -> Blocks:
        """The tables that go below the charts."""

    @abstractmethod
    def method(self) -> Facts:
        """What was run, and how the figures were worked out."""

    @abstractmethod
    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """The whole data, as named tables. A format that holds one table gets the first."""

    @abstractmethod
    def data(self) -> dict[str, Json]:
        """The result for a program to read."""

    @abstractmethod
    def outcomes(self) -> Iterator[JUnitCase]:
        """The result as test cases."""

    @abstractmethod
    def caveats(self) -> list[str]:
        """What weakens the conclusion, besides any warning among the figures."""

    def properties(self) -> dict[str, float]:
        """Figures for CI to follow from run to run."""
        return {}

    def notebook_top(self) -> Blocks:
        """What a notebook shows above the charts."""
        return [self.header(), self.conclusion(), *self.figures()]

    def notebook_charts(self) -> list["Figure"]:
        """The charts that a notebook shows."""
        return self.charts()

    def html(self) -> str:
        """The notebook's display without its charts."""
        return themed(stack([*self.notebook_top(), *self.details(NOTEBOOK_CASES)]))

    def show(self) -> None:
        """Display it in a notebook. The outputs need no kernel, so a saved notebook shows them too."""
        from IPython.display import publish_display_data

        from orceval_nb.views.plotting import bundle, combined

        text = f"{self.header().name}: {self.conclusion().text}"
        outputs = [{"text/html": themed(stack(self.notebook_top())), "text/plain": text}]
        if charts := self.notebook_charts():
            outputs.append(bundle(combined(charts)))
        if any(details := self.details(NOTEBOOK_CASES)):
            outputs.append({"text/html": themed(stack(details)), "text/plain": ""})
        for output in outputs:
            publish_display_data(output)  # type: ignore[no-untyped-call]
