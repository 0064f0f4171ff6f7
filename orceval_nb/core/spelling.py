"""Our messages in the words of a screen or a report."""

import re
from typing import Final

_CLAUSES: Final = {
    "Resume with a larger budget_usd": "Resume with a larger budget",
    "resume() runs the rest": "Resume runs the rest",
    "use retry_errors()": "use Retry errors",
}
_ANY: Final = re.compile("|".join(map(re.escape, _CLAUSES)))


def plainly(message: str) -> str:
    """One of our messages, such as an error, a run's reason or a gate's finding, with no Python in it."""
    return _ANY.sub(lambda found: _CLAUSES[found[0]], message)
