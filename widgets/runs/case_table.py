"""The table of a run's cases, with its filters and pages, and room beside it for one of them."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import ipywidgets
import polars as pl
from markupsafe import Markup
from rapidfuzz.distance import Prefix

from orceval_nb.analysis.browsing import PAGE_SIZE, Browser, CasePage
from orceval_nb.core import wording
from orceval_nb.core.values import clip
from orceval_nb.views.blocks import Pill
from orceval_nb.views.markup import brief, short_id

from ..kit.clickable import Column, Pager, SelectTable, Tabs, action
from ..kit.controls import Box, HStack, Stack, Widget, empty_state, number_in, offer, search_box, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render

Key = tuple[str, int | None]
"""A case id, and one of its repeats or None for the case as a whole."""

_FILTER_NAMES: Final = {"pass": "Passed", "fail": "Failed", "error": "Errors", "changed_test": "Test changed"}
_SHARED_SHOWN: Final = 10
_MOST_TAGS: Final = 200
_MOST_REPEATS: Final = 50
_RESULT: Final = Column("Result", "nowrap", "1%", "status")
_CASE: Final = Column("Case", "nowrap", "1%", "case_id")
_LONGEST_ID: Final = 20
_MEASURES: Final[dict[str, tuple[str, Callable[[float | None], str]]]] = {
    "score": ("Score", wording.score),
    "latency_ms": ("Latency", wording.duration),
    "cost_usd": ("Cost", wording.money),
}


class CaseTable(Stack):
    """One page of cases. While one is open, the table narrows to a list and `detail` is shown beside it."""

    def __init__(self, panel: Panel, on_open: Callable[[str, int | None], object], detail: Widget) -> None:
        self._browser: Browser | None = None
        self._detail, self._repeats = detail, 1
        self._unfolded: set[str] = set()
        self.page: CasePage | None = None
        self.filter = Tabs({"all": "All"}, panel.guarded(lambda _: self.turn_to(1)), segmented=True)
        self.search = search_box("Search ids, inputs, outputs and reasons")
        self.tag = ipywidgets.Dropdown(description="Tag")
        self.field = ipywidgets.Dropdown(description="Field")
        self.score = ipywidgets.Dropdown(description="Score")
        self.below = ipywidgets.Text(description="Score under", placeholder="Score under").add_class(
            "oe-short"
        )
        for control in (self.search, self.tag, self.field, self.score, self.below):
            panel.watch(control, lambda: self.turn_to(1))
        self.table = SelectTable(
            [],
            panel.guarded(lambda key: on_open(*key)),
            on_sort=panel.guarded(self.sort_by),
            on_action=panel.guarded(self.unfold),
        )
        self.pager = Pager(panel.guarded(self.turn_to))
        self._split = Box(Stack(self.table, self.pager, classes="oe-tight"), detail, classes="oe-cases")
        super().__init__(
            HStack(
                self.filter,
                self.search,
                self.tag,
                self.field,
                self.score,
                self.below,
                classes="oe-case-filters",
            ),
            self._split,
            classes="oe-fitted",
        )
        set_visible(detail, False)

    def reset(self) -> None:
        """Forget the cases that are shown, with their search, filters, order and page."""
        self._browser, self._unfolded = None, set()
        self.search.value = self.below.value = ""
        for menu in (self.tag, self.field, self.score):
            menu.options = []
        self.filter.selected, self.table.order, self.pager.number = "all", (None, False), 1

    def load(
        self, browser: Browser, repeats: int, show: str | None = None, scores: Sequence[str] = ()
    ) -> None:
        """Show a run's cases under the same filters, as far as they apply to it, or else under `show`."""
        self._browser = None  # Setting the tags must not draw the table that is being replaced.
        tags = {f"# {clip(tag, 60)}": tag for tag in browser.tags[:_MOST_TAGS]}
        offer(self.tag, {"All tags": None} | tags)
        fields = list(browser.faults)[:_MOST_TAGS] if scores else []
        offer(self.field, {"All fields": None} | {f"Faults in {clip(name, 60)}": name for name in fields})
        offer(self.score, {clip(name, 60): name for name in scores[:_MOST_TAGS]})
        for control, choices in (
            (self.tag, tags),
            (self.field, fields),
            (self.score, scores[1:]),
            (self.below, scores),
        ):
            set_visible(control, choices)
        counts = {name: count for name, count in browser.counts.items() if count or name == "all"}
        show = show or self.filter.selected
        self.filter.selected = show if show in counts else "all"
        labels = {name: _FILTER_NAMES.get(name, name.title()) for name in counts}
        self.filter.fill(
            {name: render("runs.html", "counted", labels[name], counts[name]) for name in counts}
        )
        self._browser, self._repeats = browser, repeats
        self.turn_to(self.pager.number)

    def mark(self, key: Key | None) -> None:
        """Turn to a case and make room for its detail, or with None give the table its width back."""
        self.table.selected = key
        set_visible(self._detail, key)
        (self._split.add_class if key else self._split.remove_class)("oe-split")
        if key and key[1] is not None:
            self._unfolded.add(key[0])
        self.turn_to(self.pager.number, key[0] if key else None)

    def sort_by(self, column: str) -> None:
        """Sort by a column: ascending, then descending, then as in the dataset."""
        again = self.table.order[0] == column
        self.table.order = (None, False) if again and self.table.order[1] else (column, again)
        self.turn_to(1)

    def unfold(self, case_id: str) -> None:
        """Show or hide the repeats of a case."""
        self._unfolded ^= {case_id}
        self.turn_to(self.pager.number)

    def turn_to(self, number: int, holding: str | None = None) -> None:
        """Show a page, by its number or by a case that it holds."""
        if (browser := self._browser) is None:
            return
        sort, descending = self.table.order
        self.page = page = browser.page(
            number,
            show=self.filter.selected or "all",
            search=self.search.value,
            tag=self.tag.value,
            field=self.field.value,
            score=self.score.value,
            below=number_in(self.below.value, "Score under"),
            sort=sort or "position",
            descending=descending,
            holding=holding,
        )
        texts, measures = self._columns(browser, page)
        rows: dict[Key, list[object]] = {}
        for case in page.cases.iter_rows(named=True):
            case_id = case["case_id"]
            rows[case_id, None] = [_result(case), self._name(case), *_cells(case, texts, measures)]
            if case_id in self._unfolded and self._can_unfold(case):
                for row in browser.repeats(case_id).head(_MOST_REPEATS).iter_rows(named=True):
                    name = render("runs.html", "repeat_name", row["repeat"])
                    if len(self.score.options) > 1:  # A row's own score is none of the named ones.
                        row["score"] = None
                    rows[case_id, row["repeat"]] = [Pill(row["status"]), name, *_cells(row, texts, measures)]
        self.table.empty = (
            empty_state("No case matches", "Clear the search and the filters.")
            if browser.counts["all"]
            else empty_state("No row has finished yet")
        )
        self.table.fill(rows)
        self.pager.fill(page.number, PAGE_SIZE, page.matched)

    def _columns(self, browser: Browser, page: CasePage) -> tuple[list[str], list[str]]:
        """Set the table's columns, and give the names of its texts and its measures."""
        texts = {"input": "Input", "expected": "Expected", "actual_output": "Output"}
        measures = [name for name in _MEASURES if page.cases[name].count()]
        if browser.comparison is not None:
            texts, measures = {"input": "Input", "baseline_output": "Before", "actual_output": "After"}, []
        elif not page.cases["expected"].count():
            del texts["expected"]
        if self.table.selected:
            self.table.columns = [_RESULT, _CASE._replace(width="")]
            return [], []
        # An id gets the room that it needs, and the texts share the rest by how much each has to show.
        name, *longest = page.cases.select(pl.col("case_id", *texts).str.len_chars().max().fill_null(0)).row(
            0
        )
        name_width = 30 + 7 * min(name, _LONGEST_ID) + 15 * (self._repeats > 1)
        needs = [min(length, 45) + 10 for length in longest]
        spare = 86 - 10 * len(measures) - name_width // 8
        titles = {"score": clip(self.score.value or "", 14)}
        self.table.columns = [
            _RESULT,
            _CASE,
            *(
                Column(title, "line", f"{spare * need // sum(needs)}%")
                for title, need in zip(texts.values(), needs, strict=True)
            ),
            *(Column(titles.get(name) or _MEASURES[name][0], "number", "1%", name) for name in measures),
        ]
        return list(texts), measures

    def _can_unfold(self, case: dict[str, Any]) -> bool:
        return case["repeats"] > 1 and "change" not in case

    def _name(self, case: dict[str, Any]) -> Markup:
        case_id, name, toggle = case["case_id"], brief(case["case_id"], 200), ""
        if self._can_unfold(case):
            toggle = action("▾" if case_id in self._unfolded else "▸", case_id, f"Repeats of {name}")
        return render("run.html", "case_name", short_id(name, _LONGEST_ID), name, case["critical"], toggle)


def _result(case: dict[str, Any]) -> Pill:
    passes = f"{case['passed']}/{case['repeats']}"
    if (change := case.get("change")) not in (None, "unchanged"):
        has_moved = change in ("regressed", "improved", "unknown")
        counted = has_moved and case["repeats"] + case["baseline_repeats"] > 2
        return Pill(
            change, f"{case['baseline_passed']}/{case['baseline_repeats']} → {passes}" if counted else None
        )
    if case["repeats"] == 1:
        return Pill(case["status"])
    return Pill("inconsistent" if 0 < case["passed"] < case["repeats"] else case["status"], passes)


def _cells(row: dict[str, Any], texts: list[str], measures: list[str]) -> list[str]:
    values = row | {"actual_output": row["error"]} if row["actual_output"] is None else row
    if len(texts) == 3:
        values = values | dict(
            zip(texts[1:], _from_difference(*(values[name] for name in texts[1:])), strict=True)
        )
    written = [wording.DASH if values[name] is None else brief(values[name]) for name in texts]
    return written + [_MEASURES[name][1](row[name]) for name in measures]


def _from_difference(one: str | None, other: str | None) -> tuple[str | None, str | None]:
    """Shorten two texts by their common prefix, so that they look different in narrow cells."""
    if one is None or other is None or one == other:
        return one, other
    start = Prefix.similarity(one, other) - _SHARED_SHOWN
    return (f"…{one[start:]}", f"…{other[start:]}") if start > _SHARED_SHOWN else (one, other)
