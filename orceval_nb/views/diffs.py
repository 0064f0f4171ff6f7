"""Two values side by side, with what differs marked. Of long values, only a window is compared."""

import re
from typing import Final, NamedTuple

import msgspec
from markupsafe import Markup
from rapidfuzz.distance import Indel, Postfix, Prefix

from orceval_nb.core.attachments import labelled
from orceval_nb.core.equality import typed
from orceval_nb.core.secrets import scrub_json
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.core.wording import counted
from orceval_nb.views.attachments import previews
from orceval_nb.views.markup import macro

_WINDOW: Final = 3000
_LEAD: Final = 300
_LINE_LEAD: Final = 20
_WORDS: Final = re.compile(r"\w+|.", re.DOTALL)
# A line's break, indent and key are one word, so that keys line up rather than punctuation.
_JSON_WORDS: Final = re.compile(r',?\n *(?:"(?:[^"\\\n]|\\.)*": )?|\w+|.')


class Piece(NamedTuple):
    """A stretch of a value's text. `kind` is same, changed, or gap for a note on what is left out."""

    kind: str
    text: str


def pretty(value: Json, *, quoted: bool = False) -> str:
    """Format a value for display: text as it is, unless `quoted`, and the rest as sorted, indented JSON."""
    value = scrub_json(labelled(value))  # Before a diff cuts a key into words.
    if isinstance(value, str) and not quoted:
        return value
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str, order="sorted"), indent=2).decode()


def excerpt(value: Json, width: int = _WINDOW) -> list[Piece]:
    """The start of one value."""
    if value is ABSENT:
        return [Piece("gap", "none")]
    text = pretty(value, quoted=value == "")
    return [Piece("same", text[:width]), *_gap(len(text) - width)]


def text_diff(left: str, right: str, *, is_json: bool = False) -> tuple[list[Piece], list[Piece]]:
    """A word-by-word diff of two texts. A long text is shown from just before the first difference."""
    shared = Prefix.similarity(left, right)
    start = max(0, shared - _LEAD) if max(len(left), len(right)) > _WINDOW and left != right else 0
    pattern, layout = (_JSON_WORDS, ",\n ") if is_json else (_WORDS, "")
    words = [pattern.findall(text[start : start + _WINDOW]) for text in (left, right)]
    sides: tuple[list[Piece], list[Piece]] = (_gap(start), _gap(start))
    edits = list(Indel.opcodes(*([word.replace(",\n", "\n") for word in side] for side in words)))
    if min(len(left), len(right)) > start + _WINDOW:
        # An insertion shifts what falls inside the window, so its ragged end is no sign of a difference.
        while len(edits) > 2 and edits[-1].tag != "equal" and Postfix.similarity(left, right):
            edits.pop()
    for edit in edits:
        kind = "same" if edit.tag == "equal" else "changed"
        spans = words[0][edit.src_start : edit.src_end], words[1][edit.dest_start : edit.dest_end]
        for side, span in zip(sides, spans, strict=True):
            for word in span:
                content = word.lstrip(layout) if "\n" in word else word
                _extend(side, "same", word.removesuffix(content))
                _extend(side, kind, content)
    for side, text in zip(sides, (left, right), strict=True):
        side += _gap(len(text) - start - sum(len(piece.text) for piece in side if piece.kind != "gap"))
    return sides


def from_difference(left: Json, right: Json) -> tuple[Json, Json]:
    """Cut a long common prefix from two texts, so that one line of each shows the difference."""
    if not (isinstance(left, str) and isinstance(right, str)):
        return left, right
    shared = re.sub(r"\s", " ", left[: Prefix.similarity(left, right)])
    start = shared.rfind(" ") + 1 if len(shared) > _LINE_LEAD else 0
    return (f"…{left[start:]}", f"…{right[start:]}") if start else (left, right)


def value_diff(left: Json, right: Json) -> tuple[list[Piece], list[Piece]]:
    """`text_diff` for JSON values. Text is quoted where it faces a value of another type."""
    if left is ABSENT or right is ABSENT:
        return excerpt(left), excerpt(right)
    left = left if isinstance(right, str) else typed(left)
    quoted = not (isinstance(left, str) and isinstance(right, str) and left and right)
    return text_diff(pretty(left, quoted=quoted), pretty(right, quoted=quoted), is_json=quoted)


def side_by_side(
    left: Json,
    right: Json,
    labels: tuple[str, str] = ("Expected", "Actual"),
    tones: tuple[str, str] | None = ("good", "bad"),
    width: int = _WINDOW,
) -> Markup:
    """Two values in two panes. What differs is marked in `tones`; with None, each is only cut to `width`."""
    sides = value_diff(left, right) if tones else (excerpt(left, width), excerpt(right, width))
    files = previews(left), previews(right)
    return macro(
        "values.html", "panes", zip(labels, tones or ("neutral", "neutral"), sides, files, strict=True)
    )


def pane(label: str, value: Json, width: int = _WINDOW) -> Markup:
    """One value under a label, with its files."""
    return macro("values.html", "pane", label, "neutral", excerpt(value, width), previews(value))


def _extend(side: list[Piece], kind: str, text: str) -> None:
    if text and side and side[-1].kind == kind:
        side[-1] = Piece(kind, side[-1].text + text)
    elif text:
        side.append(Piece(kind, text))


def _gap(characters: int) -> list[Piece]:
    return [Piece("gap", f"… {counted(characters, 'character')} not shown …")] if characters > 0 else []
