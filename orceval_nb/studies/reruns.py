"""A prompt search or more work on a study, listed before it starts, as in `results/reruns.py`."""

from collections.abc import Callable

from orceval_nb.core.errors import listed
from orceval_nb.core.values import ABSENT
from orceval_nb.core.wording import counted
from orceval_nb.results.prepared import PreparedRun, budget_in_words, writes_in_words
from orceval_nb.results.reruns import Rerun
from orceval_nb.results.run import Run
from orceval_nb.running import replan
from orceval_nb.running.plan import RunSettings
from orceval_nb.running.pool import Budget
from orceval_nb.studies.prompts.study import ImproveSettings, PromptStudy, start_search
from orceval_nb.studies.stored_study import StoredStudy


def improve(
    run: Run, param: str, model: str, api_base: str | None, budget_usd: float | None, proposals: int
) -> Rerun[PromptStudy]:
    """`ws.improve(run)`, on the dataset and code as they are now."""
    asked = ImproveSettings(step=None, param=param, model=model, api_base=api_base, proposals=proposals)
    plan = replan.plan_again(run.context, run.stored, as_draft=False, live=False, budget_usd=budget_usd)
    trial = PreparedRun(run.context, plan)

    def begin() -> PromptStudy:
        trial.require_current()
        return start_search(run.context, run, asked, budget_usd, False, {})

    lines = trial.listing(f"up to {counted(proposals, 'proposal')} by {model}", [model, *run.paid_models])
    return Rerun(f"a search for a better {param}", lines, False, True, begin)


def resume(study: StoredStudy, budget_usd: Budget = ABSENT) -> Rerun[StoredStudy]:
    """`study.resume()`. A budget of None lifts it."""
    finished, planned = study.progress
    lines = [f"{planned - finished:,} of {counted(planned, 'row')}, and any that a search adds"]
    return _rerun(
        study, "the rest", lines, budget_usd, lambda: study.resume(budget_usd=budget_usd, wait=False)
    )


def retry(study: StoredStudy, budget_usd: Budget = ABSENT, *, release: bool = False) -> Rerun[StoredStudy]:
    """`study.retry_errors()`. With `release`, the rows that may have written run too."""
    errors, held = sum(run.totals.errors for run in study.runs), study.held_back
    lines = [f"Tried again: {counted(errors - len(held), 'row')}"] * (errors > len(held))
    if held:
        fate = "Released, so may write a second time" if release else "Held back, and not run"
        lines.append(f"{fate}: {counted(len(held), 'row')} ({listed(dict.fromkeys(held))})")

    def begin() -> StoredStudy:
        return study.retry_errors(outcome_unknown=release, budget_usd=budget_usd, wait=False, warn=False)

    return _rerun(study, "the errors", lines, budget_usd, begin)


def _rerun(
    study: StoredStudy, what: str, lines: list[str], budget: Budget, begin: Callable[[], StoredStudy]
) -> Rerun[StoredStudy]:
    def state() -> object:
        return study.status, study.progress, study.runs, study.budget_usd

    first, before = study.runs[0], state()
    cap = study.budget_usd if budget is ABSENT else RunSettings(budget_usd=budget).budget_usd
    models = study.paid_models
    lines += [
        f"Target: {first.target_name}, as the study began",
        *([f"Models: {', '.join(models)}"] if models else []),
        budget_in_words(cap, study.spent_usd),
        *([writes_in_words(first.target)] if first.live and first.target else []),
    ]
    return Rerun(f"{what} of {study.name}", lines, first.live, bool(models), begin, lambda: state() == before)
