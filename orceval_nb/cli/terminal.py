"""What the commands print. Any text may be a model's, so none reaches the terminal as a control code."""

import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, TextIO

from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.spelling import with_options
from orceval_nb.core.values import ABSENT, Json, shown
from orceval_nb.views.markup import brief, printable

if TYPE_CHECKING:
    import polars as pl

    from orceval_nb.gates.rulings import Ruling
    from orceval_nb.results.diff import Diff
    from orceval_nb.results.run import Run

_MOST_CASES: Final = 15
_WIDTH: Final = 100


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print lines, with no key and no control code in them."""
    print(printable("\n".join(lines)).replace("\r", r"\r"), file=file, flush=True)


def print_error(fault: Exception) -> None:
    """Print an error: the message of an `oe.Error`, or the traceback of any other, which is a bug."""
    if isinstance(fault, Error):
        say(f"orceval: {with_options(str(fault))}", *getattr(fault, "__notes__", ()), file=sys.stderr)
    else:
        say("".join(traceback.format_exception(fault)).rstrip(), file=sys.stderr)


def show_run(run: "Run") -> None:
    """Print a run's totals, and where its outputs came from."""
    from orceval_nb.views.scores import means_in_words

    page = run.page(history=False)
    summary = page.summary
    figures = [f"Mean latency {wording.duration(summary.avg_latency_ms)}"] * bool(summary.avg_latency_ms)
    figures += [f"{wording.count(summary.total_tokens)} tokens"] * bool(summary.total_tokens)
    figures += [f"cost {wording.money(summary.cost_usd)}"] * (summary.cost_usd is not None)
    subset = " It ran a subset of its dataset." * (run.case_ids is not None)
    say(f"{run.title}: {summary}", f"  {page.origin()}{subset}")
    say(
        *(
            f"  {line}"
            for line in (means_in_words(page.scores), figures and f"{', '.join(figures)}.")
            if line
        ),
        "",
    )


def show_failures(run: "Run") -> None:
    """Print the first cases that did not pass, each with its reason."""
    import polars as pl

    rows = run.scan().filter(pl.col("status") != "pass")
    cases = rows.select("case_id", "status", pl.coalesce("error", "reason", "status").alias("why"))
    first = cases.unique("case_id", keep="first", maintain_order=True).collect()
    _show_cases("Did not pass", first, lambda status, why: f"{status}: {brief(why, _WIDTH)}")


def show_diff(diff: "Diff[Run]") -> None:
    """Print the cases that regressed, improved or are unknown, and the verdict."""
    columns = ("case_id", "input", "baseline_output", "actual_output")
    for change, cases in diff.moved_cases().items():
        _show_cases(change.title(), cases.select(columns), _change)
    say(repr(diff), "")


def _change(input: str | None, was: str | None, now: str | None) -> str:
    from orceval_nb.evaluators.structure import differences
    from orceval_nb.paths.json_text import parse_json

    # Two objects that are cut short would look alike, so only the fields that moved are shown.
    before, after = parse_json(was or ""), parse_json(now or "")
    moved = differences(after, before) if isinstance(before, dict) and isinstance(after, dict) else []
    lines = [f"{each.path} was {_part(each.expected)}, now {_part(each.actual)}" for each in moved]
    whole = f"was {brief(was, _WIDTH)}, now {brief(now, _WIDTH)}"
    return f"{brief(input, _WIDTH)}\n      {brief('; '.join(lines), 2 * _WIDTH) if lines else whole}"


def _part(value: Json) -> str:
    return "absent" if value is ABSENT else shown(value, _WIDTH)


def _show_cases(title: str, cases: "pl.DataFrame", describe: Callable[..., str]) -> None:
    if cases.is_empty():
        return
    say(f"{title} ({cases.height:,}):")
    for case_id, *values in cases.head(_MOST_CASES).rows():
        say(f"  - {brief(case_id, 40)}  {describe(*values)}")
    say(*[f"  and {cases.height - _MOST_CASES:,} more"] * (cases.height > _MOST_CASES), "")


def show_ruling(ruling: "Ruling") -> None:
    """Print each requirement, and then the outcome."""
    from orceval_nb.gates.page import status_of

    lines = (f"{status_of(finding).upper():<6}{brief(str(finding), 1000)}" for finding in ruling.findings)
    say(*lines, *(f"Note: {note}" for note in ruling.notes), f"{ruling.headline}.")
