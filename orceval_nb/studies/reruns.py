"""More work on a stored study, listed before it starts, as `results/reruns.py` has it for a run."""

from collections.abc import Callable

from orceval_nb.core.errors import listed
from orceval_nb.core.values import ABSENT
from orceval_nb.core.wording import counted
from orceval_nb.results.reruns import Rerun, budget_in_words
from orceval_nb.running.plan import RunSettings
from orceval_nb.running.pool import Budget
from orceval_nb.studies.study import Study


def resume(study: Study, budget_usd: Budget = ABSENT) -> Rerun[Study]:
    """`study.resume()`. A budget of None lifts it."""
    finished, planned = study.progress
    lines = [f"At most {planned - finished:,} of {counted(planned, 'row')}, and any that a search adds"]
    return _rerun(
        study, "the rest", lines, budget_usd, lambda: study.resume(budget_usd=budget_usd, wait=False)
    )


def retry(study: Study, budget_usd: Budget = ABSENT, *, release: bool = False) -> Rerun[Study]:
    """`study.retry_errors()`. With `release`, the rows that may have written run too."""
    errors, held = sum(run.totals.errors for run in study.runs), study.held_back
    lines = [f"Tried again: {counted(errors - len(held), 'row')}"] * (errors > len(held))
    if held:
        fate = "Released, so may write a second time" if release else "Held back, and not run"
        lines.append(f"{fate}: {counted(len(held), 'row')} ({listed(dict.fromkeys(held))})")

    def begin() -> Study:
        return study.retry_errors(outcome_unknown=release, budget_usd=budget_usd, wait=False, warn=False)

    return _rerun(study, "the errors", lines, budget_usd, begin)


def _rerun(
    study: Study, what: str, lines: list[str], budget: Budget, begin: Callable[[], Study]
) -> Rerun[Study]:
    def state() -> object:
        return study.status, study.progress, study.runs, study.budget_usd

    first, before = study.runs[0], state()
    cap = study.budget_usd if budget is ABSENT else RunSettings(budget_usd=budget).budget_usd
    lines += [
        f"Target: {first.target_name}, as the study began",
        budget_in_words(cap, study.spent_usd),
    ]
    is_paid = any(run.paid_models for run in study.runs)
    return Rerun(f"{what} of {study.name}", lines, first.live, is_paid, begin, lambda: state() == before)
