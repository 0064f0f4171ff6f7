"""How every report begins, whatever its format: the answer, and what weakens it."""

import re
from typing import Final

from orceval_nb.core.spelling import plainly
from orceval_nb.views.blocks import Banner, Block, Chips, Facts
from orceval_nb.views.pages.page import Blocks, Page

BEAR_IN_MIND: Final = "Bear in mind"
# Quoted text is matched first, so that it stays as its user wrote it.
_CALL: Final = re.compile(r'"(?:\\.|[^"\\])*"?|(?P<setting>\w+)=|(?P<empty>\(\))|(?<=\w)(?P<open>\()')


class Opening:
    """A page's top for a reader who writes no Python. Warnings among its figures move up into `caveats`."""

    def __init__(self, page: Page) -> None:
        found, figures = page.conclusion(), page.figures()
        warnings = (line for block in figures if isinstance(block, Banner) for line in _lines(block))
        self.header = page.header()
        self.answer = Banner(found.status, found.title, plainly(found.text))
        self.caveats = list(dict.fromkeys(map(plainly, (*warnings, *page.caveats()))))
        self.figures = without_python([block for block in figures if not isinstance(block, Banner)])

    @property
    def banners(self) -> list[Banner]:
        """The answer, and then the caveats if there are any."""
        return [self.answer, *[Banner("warn", BEAR_IN_MIND, "\n".join(self.caveats))] * bool(self.caveats)]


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
        return Facts(block.title, [(label, plainly(text)) for label, text in block.pairs])
    if isinstance(block, Chips) and (checks := block.groups.get("Checked")):
        checks = [check_in_words(check) if isinstance(check, str) else check for check in checks]
        return Chips({**block.groups, "Checked": checks})
    return block


def _lines(warning: Banner) -> list[str]:
    return (
        warning.text.splitlines() if warning.title == BEAR_IN_MIND else [f"{warning.title}. {warning.text}"]
    )
