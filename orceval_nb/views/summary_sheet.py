"""The first sheet of a workbook: a report's opening, figures and method, as labelled lines."""

import textwrap
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from orceval_nb.core.wording import DASH
from orceval_nb.views.blocks import Block, Facts, Named, Pill, Stats, Table
from orceval_nb.views.marks import mark_of
from orceval_nb.views.markup import printable
from orceval_nb.views.pages.opening import BEAR_IN_MIND, Opening

# A row is at most 409 points high, which would hide the end of a longer text.
_MOST_IN_ROW: Final = 1500


class SummaryLine(NamedTuple):
    """A label beside a text. `tone` colours both."""

    label: str
    text: str
    style: Literal["title", "answer", "heading", "text"] = "text"
    tone: str | None = None


def summary_lines(opening: Opening, method: Block) -> Iterator[SummaryLine]:
    """The sheet from top to bottom."""
    for line in _lines(opening, method):
        text = printable(line.text)
        parts = textwrap.wrap(text, _MOST_IN_ROW) if len(text) > _MOST_IN_ROW else [text]
        for place, part in enumerate(parts):
            yield line._replace(label="" if place else printable(line.label), text=part)


def _lines(opening: Opening, method: Block) -> Iterator[SummaryLine]:
    header, answer = opening.header, opening.answer
    tone = mark_of(answer.status).tone
    yield SummaryLine("Report", header.name, "title")
    yield SummaryLine("", " · ".join(_text(label) for label in (*header.labels, header.aside) if label))
    yield SummaryLine("Answer", answer.title, "answer", tone)
    yield from (SummaryLine("", line, tone=tone) for line in answer.text.splitlines())
    for place, caveat in enumerate(opening.caveats):
        yield from [SummaryLine("", "")] * (not place)
        yield SummaryLine("" if place else BEAR_IN_MIND, caveat, tone="warn")
    for block in (*opening.figures, method):
        title, pairs = _pairs(block)
        if pairs:
            yield from (SummaryLine("", ""), SummaryLine(title, "", "heading"))
            yield from (SummaryLine(*pair) for pair in pairs)


def _pairs(block: Block) -> tuple[str, list[tuple[str, str]]]:
    match block:
        case Stats():
            return "Figures", [(stat.label, stat.text.replace("\n", "; ")) for stat in block.stats]
        case Facts():
            return block.title, list(block.pairs)
        case Table():
            pairs = []
            for first, *rest in block.rows:
                cells = zip(block.columns[1:], map(_text, rest), strict=False)
                pairs.append(
                    (_text(first), " · ".join(f"{name}: {text}" for name, text in cells if text != DASH))
                )
            return block.title or block.columns[0], pairs + [("", block.note)] * bool(block.note)
    return "", []


def _text(cell: str | Block) -> str:
    match cell:
        case Named():
            return f"{cell.name} ({_text(cell.note)})" if cell.note else cell.name
        case Pill():
            return cell.text
        case Block():
            return cell.markdown()
    return cell
