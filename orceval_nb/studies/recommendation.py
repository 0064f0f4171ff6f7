"""Which choice a study recommends, and what stands in the way of the others."""

import math
from dataclasses import dataclass
from typing import Final

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.scores import changes_in_words
from orceval_nb.analysis.stats.inference import ALPHA, cases_needed, inferiority_p
from orceval_nb.core.errors import listed
from orceval_nb.core.wording import counted, figure, money, p_text, percent
from orceval_nb.functions.surroundings import as_list
from orceval_nb.store.surroundings import surroundings_of
from orceval_nb.studies.choices import Choice
from orceval_nb.studies.hypotheses import StudyTests
from orceval_nb.targets.params import place_of

_MOST_EXPLAINED: Final = 3

Obstacles = dict[Choice, str | None]
"""What keeps each candidate from being recommended."""


@dataclass(frozen=True)
class RecommendedChoice:
    """The choice to move to, or None. `str()` gives the reason."""

    choice: Choice | None
    text: str

    def __str__(self) -> str:
        return self.text


def recommend(study: StudyTests, obstacles: Obstacles) -> RecommendedChoice:
    """The cheapest or the best of the candidates that have no obstacle."""
    cost, baseline = study.cost_per_case, study.baseline
    free = [choice for choice, found in obstacles.items() if found is None]
    if not free:
        return RecommendedChoice(None, _none_yet(study, obstacles))
    if study.goal == "best":
        best = max(free, key=lambda choice: (*_gains(study.tests[choice]), -cost.get(choice, math.inf)))
    else:
        best = min(free, key=lambda choice: (cost[choice], study.p_adjusted[choice]))
    test = study.tests[best]
    cases = counted(test.compared, "held-out case" if study.searched else "case")
    corrected = f" after correcting for {len(study.tests)} candidates" if len(study.tests) > 1 else ""
    if study.goal == "best":
        priced = best in cost and baseline in cost
        costs = f" It costs {money(cost[best])} against {money(cost[baseline])} a case." if priced else ""
        rivals = " Others beat the baseline too, and it is not shown to beat them." * _has_rival(best, free)
        return RecommendedChoice(
            best,
            f"Use {best.label}: it is shown to beat {baseline.label} ({figure(test.delta_pct, '+')} points "
            f"on {cases}, {p_text(study.p_adjusted[best])}{corrected})."
            f"{score_note(study, best)}{costs}{rivals}",
        )
    saving = min(99, math.floor(round(100 * (1 - cost[best] / cost[baseline]), 6))) if cost[best] else 100
    unnamed = [step for step in study.changed_steps(best) if step in best.unnamed_steps]
    caveat = (
        f" No check names {listed(unnamed)} or a later step, so that change may be untested."
        if unnamed
        else ""
    )
    return RecommendedChoice(
        best,
        f"Use {best.label}: it costs {percent(saving) if saving else 'slightly'} less than {baseline.label} "
        f"({money(cost[best])} against {money(cost[baseline])} a case), and is shown to be no worse "
        f"within {study.margin_pct:g} points ({figure(test.delta_pct, '+')} on {cases}, "
        f"{p_text(study.p_adjusted[best])}{corrected}).{score_note(study, best)}{caveat}",
    )


def _gains(test: Comparison) -> tuple[float, float]:
    return test.delta_pct or 0, sum(change.delta or 0 for change in test.score_changes.deciding)


def score_note(study: StudyTests, choice: Choice) -> str:
    """How a tested choice's scores moved, as a further sentence, or nothing if it has none."""
    changes = study.tests[choice].score_changes.every
    return f" With it, {changes_in_words(changes)}." if changes else ""


def _has_rival(best: Choice, free: list[Choice]) -> bool:
    return any(Comparison(best.run, other.run).verdict != "better" for other in free if other is not best)


def _none_yet(study: StudyTests, obstacles: Obstacles) -> str:
    opening = f"None yet: keep {study.baseline.label}."
    if study.searched and study.searched.finalists is None:
        return f"{opening} The search has not finished: wait for it, or resume() it."
    if not study.tests:
        return f"{opening} The search dropped every other choice; the table's notes say why."
    nearest = sorted(study.tests, key=lambda choice: study.p_adjusted[choice])
    reasons = [f"{choice.label}: {obstacles[choice]}." for choice in nearest[:_MOST_EXPLAINED]]
    if len(nearest) > _MOST_EXPLAINED:
        reasons.append("The table's notes cover the rest.")
    return " ".join([opening, *reasons])


def obstacle(study: StudyTests, choice: Choice) -> str | None:
    """Why a candidate cannot be recommended, with the way out where there is one."""
    if study.searched and choice not in study.tests:
        why = study.searched.dropped.get(study.choices.index(choice))
        return (
            f"dropped after {counted(choice.summary.cases, 'case')}: {why}" if why else "still in the search"
        )
    found = _incomplete(study, choice) or _untried(study, choice) or _critical(choice)
    if study.goal == "best":
        return found or _not_better(study, choice) or _unknown_critical(choice)
    return found or _unproven(study, choice) or _unknown_critical(choice) or _no_saving(study, choice)


def _incomplete(study: StudyTests, choice: Choice) -> str | None:
    for side, whose in ((choice, "its"), (study.baseline, "the baseline's")):
        if side.run.mixed:
            return f"{whose} code changed while it ran; run it again"
        if (found := surroundings_of(side.run)).is_mixed:
            return f"{whose} rows had unlike surroundings: {as_list(found.changes(found))}; run it again"
        if side.summary.partial:
            done = f"{side.summary.total:,} of {whose} {counted(side.summary.planned, 'row')}"
            return f"only {done} have finished; wait, or resume()"
    if not choice.comparison.compared:
        return "it has no checked case in common with the baseline; run both on the same cases and evaluators"
    if not choice.shares_enough:
        shared = f"{choice.comparison.compared:,} of the baseline's {choice.baseline_cases:,} cases"
        return f"it was tested alike on only {shared}; run both on the same cases and evaluators"
    if not choice.summary.passed + study.baseline.summary.passed and choice.summary.failed:
        return "neither it nor the baseline passes any case; look at the checks and the output expression"
    return None


def _untried(study: StudyTests, choice: Choice) -> str | None:
    # Models that are swapped as a target runs are checked then, and need not be named for its steps.
    declared = choice.target.models().keys() - choice.steps_run if choice.target else ()
    if untried := [step for step in study.changed_steps(choice) if step in declared]:
        return f"no case reached {listed(untried)}, so its model is untested; add cases that do"
    for key in study.changed_params(choice):
        place = place_of(choice.target, key) if choice.target else None
        if place and place.active and place.name not in choice.steps_run:
            return f"no case reached {place.name!r}, so {key!r} is untested; add cases that do"
    return None


def _critical(choice: Choice) -> str | None:
    if broken := choice.critical_ids("broken"):
        return (
            f"it fails {counted(len(broken), 'critical case')} where the baseline passes ({listed(broken)})"
        )
    return None


def _unknown_critical(choice: Choice) -> str | None:
    if unknown := choice.critical_ids("unknown"):
        cases = f"{counted(len(unknown), 'critical case')} ({listed(unknown)})"
        return f"{cases} errored or could not be compared; run them again on both"
    return None


def _unproven(study: StudyTests, choice: Choice) -> str | None:
    answer, test, margin = study.no_worse(choice), study.tests[choice], study.margin_pct
    if answer == "yes":
        return None
    if fallen := test.score_changes.fallen(margin):
        return f"{changes_in_words(fallen)}, which is more than the margin of {margin / 100:g}"
    if test.delta_pct is None:
        return "none of the held-out cases is checked"
    seen = f"{figure(test.delta_pct, '+')} points on {counted(test.compared, 'case')}"
    if answer == "no":
        return f"it is worse by more than the margin of {margin:g} ({seen})"
    level = ALPHA / len(study.tests)
    needed = cases_needed(*test.rates(), margin, level)
    could_pass = inferiority_p(*test.extreme_rates(lucky=True), margin) <= level
    if test.unknown_rows and (could_pass or needed == 0 or test.unknown_rows * 100 >= margin * test.compared):
        return f"{counted(test.unknown_rows, 'errored row')} could change the conclusion; use retry_errors()"
    if test.delta_pct <= -margin or not needed:
        return (
            f"it is not shown to be within {margin:g} points ({seen}), and more cases are unlikely to show it"
        )
    return f"about {counted(needed, 'more case')} like these would show it within {margin:g} points ({seen})"


def _not_better(study: StudyTests, choice: Choice) -> str | None:
    answer, test = study.better(choice), study.tests[choice]
    if answer == "yes":
        return None
    if test.delta_pct is None:
        return "none of the held-out cases is checked"
    seen = f"{figure(test.delta_pct, '+')} points on {counted(test.compared, 'case')}"
    if fallen := test.score_changes.fallen(0):
        return changes_in_words(fallen)
    if answer == "no":
        return f"it is worse ({seen})"
    level = ALPHA / len(study.tests)
    if test.unknown_rows and inferiority_p(*test.extreme_rates(lucky=True), 0) <= level / 2:
        return f"{counted(test.unknown_rows, 'errored row')} could change the conclusion; use retry_errors()"
    if test.delta_pct > 0 and (needed := cases_needed(*test.rates(), None, level)):
        return f"about {counted(needed, 'more case')} like these would show it to be better ({seen})"
    return f"it is not shown to be better ({seen})"


def _no_saving(study: StudyTests, choice: Choice) -> str | None:
    cost = study.cost_per_case
    for side, whose in ((choice, "its"), (study.baseline, "the baseline's")):
        if not side.is_priced:
            way_out = (
                "record cost_usd" if side.run.manifest.target is None else "use ws.prices.set() and run again"
            )
            return f"it is no worse, but {whose} cost is unknown; {way_out}"
    if choice not in cost:
        return "it is no worse, but errors leave too few cases on which to compare costs; use retry_errors()"
    return "it is no worse, but no cheaper" if cost[choice] >= cost[study.baseline] else None
