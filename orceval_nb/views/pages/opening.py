"""How every report begins, whatever its format: the answer, and what weakens it."""

import dataclasses
import re
from typing import Final

from orceval_nb.core.spelling import names_in_words, plainly
from orceval_nb.views.blocks import Banner, Block, Chips, Facts, Named, Table
from orceval_nb.views.pages.page import Blocks, Page

BEAR_IN_MIND: Final = "Bear in mind"
# Quoted text is matched first, so that it stays as its user wrote it.
_CALL: Final = re.compile(r'"(?:\\.|[^"\\])*"?|(?P<setting>\w+)=|(?P<empty>\(\))|(?<=\w)(?P<open>\()')


class Opening:
    """A page's top for a reader who writes no Python. Warnings among its figures move up into `caveats`."""

    def __init__(self, page: Page) -> None:
        found, figures = page.conclusion(), page.figures()
        warnings = (line for block in figures if isinstance(block, Banner) for line in _lines(block))
        header = page.header()
        labels = [names_in_words(each) if isinstance(each, str) else each for each in header.labels]
        self.header = dataclasses.replace(header, labels=labels)
        self.answer = Banner(found.status, names_in_words(found.title), in_words(found.text))
        self.caveats = list(dict.fromkeys(map(in_words, (*warnings, *page.caveats()))))
        self.figures = without_python([_named(each) for each in figures if not isinstance(each, Banner)])

    @property
    def banners(self) -> list[Banner]:
        """The answer, and then the caveats if there are any."""
        return [self.answer, *[Banner("warn", BEAR_IN_MIND, "\n".join(self.caveats))] * bool(self.caveats)]


def in_words(sentence: str) -> str:
    """One of our sentences as a report words it."""
    return names_in_words(plainly(sentence))


def without_python(blocks: Blocks) -> list[Block]:
    """The blocks that are there, with our own sentences in a report's words."""
    return [_reworded(block) for block in blocks if block]


def check_in_words(described: str) -> str:
    """A check's description without Python's call: `Number(4, rel_tol=1)` is "Number (4, rel tol: 1)"."""

    def reworded(found: re.Match[str]) -> str:
        if found["setting"]:
            return f"{found['setting'].replace('_', ' ')}: "
        return "" if found["empty"] else " (" if found["open"] else found[0]

    return _CALL.sub(reworded, described)


def _reworded(block: Block) -> Block:
    if isinstance(block, Facts):
        return Facts(block.title, [(names_in_words(label), in_words(text)) for label, text in block.pairs])
    if isinstance(block, Table):
        return dataclasses.replace(block, columns=list(map(names_in_words, block.columns)))
    if isinstance(block, Chips) and (checks := block.groups.get("Checked")):
        checks = [check_in_words(check) if isinstance(check, str) else check for check in checks]
        return Chips({**block.groups, "Checked": checks})
    return block


def _named(block: Block | None) -> Block | None:
    """A table of figures, with the choices and scores that it names in words."""
    if not isinstance(block, Table):
        return block
    rows = [
        [Named(names_in_words(cell.name), cell.note) if isinstance(cell, Named) else cell for cell in row]
        for row in block.rows
    ]
    return dataclasses.replace(block, rows=rows)


def _lines(warning: Banner) -> list[str]:
    return (
        warning.text.splitlines() if warning.title == BEAR_IN_MIND else [f"{warning.title}. {warning.text}"]
    )
