"""What can be done about a row that errored."""

from typing import TYPE_CHECKING, Literal

from orceval_nb.core.trace import DRY_RUN

if TYPE_CHECKING:
    from orceval_nb.store import Manifest, Row

Remedy = Literal["recorded calls", "settings", "retry", "evaluators", "regrade", "case", "execution"]
"""Edit the case's recorded calls, run with other settings, retry the errors, edit the evaluators, grade the
run again, edit the case, or make a test case of the execution."""


def remedies(run: "Manifest", row: "Row") -> list[Remedy]:
    """The ways on from a row's error, likeliest first. There are none if it did not error."""
    trace = row.trace
    if row.grade.status != "error":
        return []
    found: list[Remedy]
    if trace.status == "completed":
        found = ["retry", "evaluators", "regrade"]
    elif run.target is None:
        found = ["execution" if run.window else "case"]
    elif trace.outage == DRY_RUN:
        found = ["recorded calls", "settings"]
    elif trace.outage == "override":
        found = ["settings"]
    elif trace.status == "timed_out":
        found = ["settings", "retry"]
    else:
        found = ["retry", "settings"]
    barred = {
        "recorded calls": not run.dataset,
        "case": not run.dataset,
        "settings": not (run.dataset and run.target),
        "retry": trace.status != "completed" and run.kind != "executed",
    }
    return [each for each in found if not barred.get(each)]
