"""How every report begins, whatever its format: the answer, and what weakens it."""

from typing import Final

from orceval_nb.core.spelling import plainly
from orceval_nb.views.blocks import Banner, Block, Facts
from orceval_nb.views.pages.page import Blocks, Page

BEAR_IN_MIND: Final = "Bear in mind"


class Opening:
    """A page's top for a reader who writes no Python. Warnings among its figures move up into `caveats`."""

    def __init__(self, page: Page) -> None:
        found, figures = page.conclusion(), page.figures()
        warnings = (line for block in figures if isinstance(block, Banner) for line in _lines(block))
        self.header = page.header()
        self.answer = Banner(found.status, found.title, plainly(found.text))
        self.caveats = list(dict.fromkeys(map(plainly, (*warnings, *page.caveats()))))
        self.figures = [block for block in figures if block and not isinstance(block, Banner)]

    @property
    def banners(self) -> list[Banner]:
        """The answer, and then the caveats if there are any."""
        return [self.answer, *[Banner("warn", BEAR_IN_MIND, "\n".join(self.caveats))] * bool(self.caveats)]


def without_python(blocks: Blocks) -> list[Block]:
    """The blocks that are there, with our own sentences in a report's words."""
    return [
        Facts(block.title, [(label, plainly(text)) for label, text in block.pairs])
        if isinstance(block, Facts)
        else block
        for block in blocks
        if block
    ]


def _lines(warning: Banner) -> list[str]:
    return (
        warning.text.splitlines() if warning.title == BEAR_IN_MIND else [f"{warning.title}. {warning.text}"]
    )
