"""What a question lists before live or paid work starts."""

from orceval_nb.core.wording import counted, joined, money
from orceval_nb.results.prepared import PreparedRun


def listing(run: PreparedRun, rows: str = "") -> list[str]:
    """A line each for the target, the cases, the spending and the tools that write."""
    changed = f"with other {' and '.join(run.overrides.in_use)}" if run.overrides.in_use else ""
    dataset = f"{run.dataset_name} v{run.dataset_version}" if run.dataset_name else "Its own cases"
    return [
        joined(f"{run.target.name}, {run.target_label}", changed),
        joined(dataset, counted(len(run.cases), "case"), rows or counted(run.rows, "row")),
        f"Budget: {money(run.budget_usd) if run.budget_usd else 'none'}",
        *([writes(run)] if run.live else []),
    ]


def writes(run: PreparedRun) -> str:
    """What a live run of it may write."""
    others = ["whatever its own code does"] if run.may_write_more else []
    return f"Writes: {', '.join([*run.writing_tools, *others]) or 'it has no tool that writes'}"
