"""A table's columns as a workbook shows them: headed in words, with a format for each kind of number."""

from typing import Final

import polars as pl
import polars.selectors as cs

from orceval_nb.analysis.scores.macro_f1 import MACRO_F1
from orceval_nb.views.pages.opening import in_words

_HEADINGS: Final = {
    "case_id": "Case",
    "status": "Result",
    "actual_output": "Output",
    "repeats": "Tries",
    "repeat": "Try",
    "unknown": "Result unknown",
    "pass_pct": "Pass rate",
    "low_pct": "Interval from",
    "high_pct": "Interval to",
    "low": "Interval from",
    "high": "Interval to",
    "delta": "Change",
    "delta_pct": "Change, points",
    "p_value": "p-value",
    "p_adjusted": "Corrected p-value",
    "metric": "Check",
    "stand_ins": "Recorded or sample answers",
    "tool_calls_pct": "Tool calls right",
    "critical_failed": "Critical cases not passed",
    "frontier": "Unbeaten on cost and pass rate",
    "decides": "Decides the verdict",
    "confirmed": "Outcome of reruns",
    "excluded": "Cases left out",
}
# The first ending that a name has decides. Values stay as they are, so a percentage is from 0 to 100.
_FORMATS: Final = {
    "delta_pct": "+0.0;-0.0;0",
    "change_pct": '+0.0"%";-0.0"%";0"%"',
    "_pct": '[=100]0"%";[>99.9]0.000"%";0.0"%"',
    "_usd": '"$"#,##0.00######',
    "_ms": "[<10]0.0;#,##0",
    "p_value": '[<0.001]"under 0.001";0.000',
    "p_adjusted": '[<0.001]"under 0.001";0.000',
    "delta": "+0.000;-0.000;0",
    "baseline": "[<1]0.00######;#,##0.0",
    "candidate": "[<1]0.00######;#,##0.0",
}
_OUR_NAMES: Final = ("change", "consistency", "outcome")
_OUR_SENTENCES: Final = ("note", "answer", "choice")


def heading(name: str) -> str:
    """A column's name in words, such as "Baseline pass rate" or "Average latency, ms"."""
    if name in _HEADINGS:
        return _HEADINGS[name]
    if (rest := name.removeprefix("baseline_")) != name:
        words = heading(rest)
        return f"Baseline {words if words[1:2].isdigit() else words.lower()}"
    words = (
        name.removesuffix("_pct").replace("_usd", ", $").replace("_ms", ", ms").replace("avg_", "average ")
    )
    return words.replace("_", " ").capitalize()


def number_format(column: pl.Series) -> str:
    """The Excel format of a column's cells."""
    if not column.dtype.is_numeric():
        return "General"
    usual = "#,##0" if column.dtype.is_integer() else "#,##0.000"
    return next((shown for ending, shown in _FORMATS.items() if column.name.endswith(ending)), usual)


def worded(table: pl.DataFrame) -> pl.DataFrame:
    """The table with yes and no, and with our own names and sentences free of Python. Users' text is kept."""
    return table.with_columns(
        cs.boolean().replace_strict({True: "yes", False: "no"}, default=None, return_dtype=pl.String),
        (cs.by_name(_OUR_NAMES, require_all=False) & cs.string()).str.replace_all("_", " "),
        cs.by_name(_OUR_SENTENCES, require_all=False).map_elements(in_words, pl.String),
        cs.by_name("name", require_all=False).replace(MACRO_F1, in_words(MACRO_F1)),
        cs.by_name("measure", require_all=False).map_elements(heading, pl.String),
    )
