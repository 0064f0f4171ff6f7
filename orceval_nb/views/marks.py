"""The glyph and tone of every status, so that no status is ever shown by colour alone."""

from typing import Final, NamedTuple


class Mark(NamedTuple):
    """How a status looks. `tone` is good, bad, warn, info or neutral, and `oe-<tone>` is its CSS class."""

    glyph: str
    tone: str


COLOURS: Final = {
    "good": "#1fa363",
    "bad": "#e5484d",
    "warn": "#d98a0b",
    "info": "#5b6cf0",
    "neutral": "#868b98",
}
"""The stylesheet's hues, for charts. Each can be read on a light and on a dark background."""

_STATUSES: Final = {
    Mark("✓", "good"): ("pass", "consistent_pass", "completed", "done", "yes", "matched", "good"),
    Mark("✕", "bad"): ("fail", "consistent_fail", "failed", "no", "missing", "bad"),
    Mark("!", "warn"): ("error", "timed_out", "interrupted", "live", "warn"),
    Mark("■", "warn"): ("stopped", "canceled", "terminated", "unfinished"),
    Mark("≈", "warn"): ("inconsistent", "inconclusive"),
    Mark("▲", "good"): ("improved", "better"),
    Mark("▼", "bad"): ("regressed", "worse"),
    Mark("+", "bad"): ("extra",),
    Mark("+", "info"): ("added",),
    Mark("−", "neutral"): ("removed",),
    Mark("≠", "info"): ("changed", "changed_test"),
    Mark("=", "neutral"): ("unchanged",),
    Mark("●", "info"): ("running",),
    Mark("★", "good"): ("recommended",),
    Mark("i", "info"): ("info",),
}
_MARKS: Final = {status: mark for mark, statuses in _STATUSES.items() for status in statuses}


def mark_of(status: str) -> Mark:
    """The mark of a row, verdict, run, step, change or tone. Any other word gets a neutral one."""
    return _MARKS.get(status, Mark("○", "neutral"))
