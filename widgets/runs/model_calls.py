"""A row's model calls, a page at a time, and one of them in full."""

from collections.abc import Sequence
from typing import Final

from markupsafe import Markup

from orceval_nb.core import wording
from orceval_nb.core.trace import ModelCall
from orceval_nb.views.blocks import Header, Pill
from orceval_nb.views.chats import gist
from orceval_nb.views.markup import brief
from orceval_nb.views.traces import call_detail

from ..kit.clickable import Column, Pager, SelectTable
from ..kit.controls import Html, Stack, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render

_PAGE_SIZE: Final = 10
_COLUMNS: Final = (
    Column("#", "number", "1%"),
    Column("Made by", "line", "34%"),
    Column("Reply", "line"),
    *(Column(title, "number", "1%") for title in ("Tokens", "Cost")),
)


class ModelCalls(Stack):
    """The calls of a row's target and of its checks. A click on one shows its messages."""

    def __init__(self, panel: Panel) -> None:
        self._calls: Sequence[ModelCall] = ()
        self._title, self.detail = Html(), Html()
        self.table = SelectTable(_COLUMNS, panel.guarded(self._open))
        self.pager = Pager(panel.guarded(self.turn_to))
        super().__init__(self._title, self.table, self.pager, self.detail, classes="oe-tight")

    def load(self, calls: Sequence[ModelCall]) -> None:
        """Show the first page of these calls, and the first of them in full."""
        self._calls = calls
        set_visible(self, calls)
        if calls:
            reused = sum(call.reused for call in calls)
            note = wording.joined(wording.counted(len(calls), "call"), f"{reused:,} reused" * bool(reused))
            self._title.show(render("run.html", "section", "Model calls", note))
            self.turn_to(1)

    def turn_to(self, page: int) -> None:
        """Show a page of calls, from 1."""
        numbers = range(1, len(self._calls) + 1)[(page - 1) * _PAGE_SIZE :][:_PAGE_SIZE]
        self.table.selected = numbers[0]
        self.table.fill({number: _cells(number, self._calls[number - 1]) for number in numbers})
        self.pager.fill(page, _PAGE_SIZE, len(self._calls))
        self._open(numbers[0])

    def _open(self, number: int) -> None:
        call = self._calls[number - 1]
        tokens = (wording.or_unknown(wording.count, n) for n in (call.prompt_tokens, call.completion_tokens))
        measures = ["{} tokens in, {} out".format(*tokens)] * bool(call.usage)
        measures += [wording.duration(call.latency_ms)] * (call.latency_ms is not None)
        labels: list[str | Pill] = [brief(call.model or "model", 60), *[Pill("warn", "reused")] * call.reused]
        self.detail.show(Header("", f"Call {number}", labels, wording.joined(*measures)), call_detail(call))


def _cells(number: int, call: ModelCall) -> list[str | Markup]:
    maker = f"check {call.evaluator}" if call.evaluator else call.step or ""
    flags = [Pill("error")] * bool(call.error) + [Pill("warn", "reused")] * call.reused
    figures = (wording.count, call.total_tokens), (wording.money, call.cost_usd)
    return [
        str(number),
        brief(wording.joined(maker, call.model or "model"), 80),
        render("run.html", "flagged", flags, gist(call)),
        *(wording.or_unknown(*figure) if call.usage else wording.DASH for figure in figures),
    ]
