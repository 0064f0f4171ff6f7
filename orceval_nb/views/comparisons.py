"""The parts of a comparison's display: its banner, stat row, changed cases and metrics."""

from collections import Counter
from collections.abc import Callable
from typing import Final

import polars as pl
from markupsafe import Markup

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.deltas import first_difference
from orceval_nb.analysis.compare.headline import standing_outcomes
from orceval_nb.analysis.compare.matching import COMPARED
from orceval_nb.cases.case import Case
from orceval_nb.core import wording
from orceval_nb.core.chat import is_script
from orceval_nb.core.errors import listed
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.core.wording import counted
from orceval_nb.store import Row
from orceval_nb.targets import target_from_spec
from orceval_nb.targets.params import moved
from orceval_nb.views.blocks import Banner, Folds, Line, Pill, Stat, Stats, Table
from orceval_nb.views.conversations import conversations
from orceval_nb.views.diffs import pane, side_by_side
from orceval_nb.views.markup import brief, stack
from orceval_nb.views.rows import verdict_table

_MOST_METRICS: Final = 20
_MOST_IN_TITLE: Final = 3
_MOST_RERUNS: Final = 20
_CONFIRMED: Final = {"regressed": "regression", "improved": "improvement"}
_MEASURES: Final[dict[str, tuple[str, Callable[[float], str]]]] = {
    "latency_ms": ("Avg latency", wording.duration),
    "cost_usd": ("Cost per row", wording.money),
    "total_tokens": ("Tokens per row", wording.count),
}
_CERTAINTY: Final = {
    "clear": "clear",
    "flaky": "could be flakiness",
    "unconfirmed": "unconfirmed",
    "outside": "changed outside the code",
    "error": "due to errors",
}


def compare_banner(comparison: Comparison) -> Banner:
    """Critical cases and what confirmations found, and then whether the rest is more than noise."""
    regressed, failing = len(comparison.critical_regressed), _critical_failing(comparison)
    outcomes = Counter(standing_outcomes(comparison.confirmed()).values())
    titles = list(comparison.critical_falls())
    lines = comparison.leading_sentences()
    if failing:
        said = (
            f"{counted(len(failing), 'other critical case' if regressed else 'critical case')} did not pass"
        )
        titles.append(said)
        lines.insert(bool(regressed), f"{said} in {comparison.candidate.label}: {listed(failing)}.")
    if outcomes:
        titles.append(_reruns_title(outcomes))
    verdict = _verdict_title(comparison)
    titles.append(f"Overall, {verdict[0].lower()}{verdict[1:]}" if titles else verdict)
    status: str = "warn" if failing and comparison.verdict == "better" else comparison.verdict
    if regressed or (outcomes["regressed"] and comparison.verdict != "better"):
        status = "regressed"
    lines += [*_meaning(comparison), comparison.verdict_in_words]
    return Banner(status, ". ".join(titles), "\n".join(lines))


def _critical_failing(comparison: Comparison) -> list[str]:
    """The critical cases that the candidate did not pass, though they are no regression."""
    cases = comparison.table.filter(
        pl.col("case_id").is_in(comparison.critical_ids),
        pl.col("passed") < pl.col("repeats"),
        pl.col("change") != "regressed",
    )
    return cases["case_id"].to_list()


def _reruns_title(outcomes: Counter[str]) -> str:
    if found := [
        counted(outcomes[outcome], noun) for outcome, noun in _CONFIRMED.items() if outcomes[outcome]
    ]:
        return f"Reruns confirm {' and '.join(found)}"
    if outcomes["unsettled"]:
        return f"Reruns leave {counted(outcomes['unsettled'], 'change')} unsettled"
    return f"Reruns put {counted(outcomes['noise'], 'change')} down to chance"


def _meaning(comparison: Comparison) -> list[str]:
    """The verdict with no statistics in it."""
    sides = comparison.rates()
    if not comparison.paired or not (cases := len(sides[0])):
        return []
    now, before = (wording.percent(100 * side.mean()) for side in sides)
    rates = (
        f"On the {counted(cases, 'case')} compared, {comparison.candidate.label} passed {now}, "
        f"and {comparison.baseline.label} passed {before}."
    )
    if comparison.verdict == "inconclusive":
        return [f"{rates} That does not show which is better overall, if either."]
    if comparison.verdict != comparison.pass_rate_verdict:
        return [f"{rates} The verdict rests on a score, not on that."]
    return [f"{rates} A gap of that size is unlikely to be chance."]


def critical_caveats(comparison: Comparison) -> list[str]:
    """The critical cases that the banner does not name, and that yet are not known to pass."""
    named = [*comparison.critical_regressed, *_critical_failing(comparison)]
    rest = pl.col("case_id").is_in(comparison.critical_ids) & ~pl.col("case_id").is_in(named)
    found = {"could not be compared": comparison.table.filter(rest, ~pl.col("change").is_in(COMPARED))}
    if (reruns := confirmed_cases(comparison)) is not None:
        found["did not always pass in reruns"] = reruns.filter(rest, pl.col("passed") < pl.col("repeats"))
    ids = {words: cases["case_id"].unique(maintain_order=True) for words, cases in found.items()}
    return [
        f"{counted(len(each), 'critical case')} {words}: {listed(each)}."
        for words, each in ids.items()
        if len(each)
    ]


def _verdict_title(comparison: Comparison) -> str:
    verdict, counts = comparison.verdict, comparison.counts
    if comparison.paired and not comparison.compared:
        return "Nothing to compare"
    finding = (
        "Not shown to be better or worse" if verdict == "inconclusive" else f"{verdict.title()}, beyond noise"
    )
    moves = [", ".join(comparison.moves_in_words())]
    if not comparison.paired:
        moves = ["unpaired, on different cases"]
    if leading := comparison.score_changes.leading(verdict, comparison.pass_rate_verdict):
        names = ", ".join(brief(change.name, 40) for change in leading[:_MOST_IN_TITLE])
        names += f" and {len(leading) - _MOST_IN_TITLE} more" * (len(leading) > _MOST_IN_TITLE)
        moves = moves if comparison.compared > counts["unchanged"] or not comparison.paired else []
        moves.insert(0, f"{names} {'fell' if verdict == 'worse' else 'rose'}")
    return f"{finding}: {'; '.join(moves)}"


def confirmed_cases(comparison: Comparison) -> pl.DataFrame | None:
    """A record for each case that each confirmation reran, critical ones and regressions first."""
    tables = [
        each.cases.drop_nulls("repeats").select(pl.lit(number).alias("confirmation"), pl.all())
        for number, each in enumerate(comparison.confirmed(), start=1)
    ]
    if not tables:
        return None
    cases = pl.concat(tables).with_columns(critical=pl.col("case_id").is_in(comparison.critical_ids))
    return cases.sort(~pl.col("critical"), pl.col("outcome") != "regressed", maintain_order=True)


def confirmation_table(comparison: Comparison) -> Table | None:
    """What the reruns of every stored confirmation showed of each case."""
    cases = confirmed_cases(comparison)
    if cases is None or cases.is_empty():
        return None
    rows: list[Line] = [
        (
            Pill(case["outcome"]),
            wording.joined(brief(case["case_id"], 60), "critical" * case["critical"]),
            *(f"{case[f'{side}passed']:,} of {case[f'{side}repeats']:,}" for side in ("baseline_", "")),
            str(case["confirmation"]),
        )
        for case in cases.head(_MOST_RERUNS).iter_rows(named=True)
    ]
    columns = ("Outcome", "Case", "Passed before", "Passed now", "Confirmation")
    note = wording.part_of(len(rows), len(cases))
    return Table("Reruns", columns, rows, note, ("nowrap", "data", *["number"] * 3))


def moved_params(comparison: Comparison) -> list[str]:
    """The `params=` of either run whose values differ between the two, as "k: 3 → 1"."""
    old, new = comparison.baseline.manifest, comparison.candidate.manifest
    keys = (old.overrides.params or {}) | (new.overrides.params or {})
    if not (keys and old.target and new.target):
        return []
    return moved(keys, target_from_spec(old.target), target_from_spec(new.target))


def compare_stats(comparison: Comparison) -> Stats:
    """The difference with its interval, the changed cases, and latency and cost on shared cases."""
    bounds = comparison.interval
    note = f"95% interval {wording.points(bounds[0])} to {wording.points(bounds[1])}" if bounds else ""
    stats = [
        Stat(
            "Change in pass rate", wording.points(comparison.delta_pct) + (" points" if bounds else ""), note
        )
    ]
    stats += [
        Stat(change.title(), wording.count(comparison.counts[change]), status=change)
        for change in ("regressed", "improved", "unchanged")
        if comparison.paired
    ]
    if comparison.paired and (unknown := comparison.counts["unknown"]):
        stats.append(Stat("Unknown", wording.count(unknown), "through errors", "error"))
    if comparison.paired and comparison.counts["changed_test"]:
        stats.append(
            Stat("Test changed", f"{comparison.counts['changed_test']:,}", "not compared", "changed_test")
        )
    known = comparison.usage_pl.drop_nulls("candidate")
    # Tokens are shown only in place of a cost or a latency that is unknown.
    for measure, before, now, change, _, excluded in known.head(2).rows():
        label, written = _MEASURES[measure]
        moved = "" if change is None else f"{wording.points(change)}% "
        omitted = f"\n{counted(excluded, 'case')} left out" if excluded else ""
        if measure == "latency_ms" and comparison.latency_caveat:
            omitted += f"\n{comparison.latency_caveat}"
        stats.append(Stat(label, written(now), f"{moved}from {written(before)}{omitted}"))
    return Stats(stats)


def changed_cases(comparison: Comparison, change: str, most: int) -> Folds | None:
    """A line for each case that moved one way, which unfolds into both outputs. Critical cases come first."""
    cases = comparison.moved_cases()[change]
    chosen = cases.sort(~pl.col("critical"), pl.col("certainty") != "clear", maintain_order=True).head(most)
    repeated = max(comparison.candidate.manifest.repeat, comparison.baseline.manifest.repeat) > 1
    lines = []
    for case in chosen.iter_rows(named=True):
        before, now = (
            wording.DASH if case[name] is None else brief(case[name])
            for name in ("baseline_output", "actual_output")
        )
        passes = f"{case['baseline_passed']}/{case['baseline_repeats']} → {case['passed']}/{case['repeats']}"
        doubt = _CERTAINTY[case["certainty"]] if repeated or case["certainty"] in ("error", "outside") else ""
        outputs = wording.joined(f"{before} → {now}", doubt)
        lines.append(
            (
                Pill(change, passes if repeated else None),
                wording.joined(brief(case["case_id"], 60), "critical" * case["critical"]),
                brief(case["input"]),
                outputs,
            )
        )
    if not lines:
        return None
    note = wording.part_of(len(lines), len(cases)) or counted(len(cases), "case")
    table = Table(change.title(), ("Change", "Case", "Input", "Output"), lines, note)
    return Folds(table, _outputs_of(comparison, chosen["case_id"].to_list()))


def both_outputs(comparison: Comparison, case_id: str) -> Markup:
    """A case's outputs in both runs side by side, and the first step at which they differ."""
    return _outputs_of(comparison, [str(case_id)])[0]


def _outputs_of(comparison: Comparison, case_ids: list[str]) -> list[Markup]:
    pairs, cases = comparison.representative_rows_of(case_ids), comparison.candidate.cases_of(case_ids)
    return [_outputs(comparison, cases[new.case_id], old, new) for old, new in pairs]


def _outputs(comparison: Comparison, case: Case, old: Row, new: Row) -> Markup:
    difference = first_difference(old.trace, new.trace)
    runs = ((comparison.baseline, old), (comparison.candidate, new))
    before, after = (f"{run.label}: {row.grade.status}" for run, row in runs)
    errors = [
        Banner("error", f"Error in {run.label}", clip(row.grade.error, 2000))
        for run, row in runs
        if row.grade.error
    ]
    is_telling = difference and (difference.step or difference.what != "output")
    banners = [*errors, Banner("info", "First difference", str(difference)) if is_telling else None]
    if chats := conversations(
        (before, after), (old.trace, new.trace), (old.grade.verdicts, new.grade.verdicts)
    ):
        return stack([*banners, None if is_script(case.input) else pane("Input", case.input, 1500), chats])
    return stack(
        [
            *banners,
            pane("Input", case.input, 1500)
            if case.expected is ABSENT
            else side_by_side(case.input, case.expected, ("Input", "Expected"), None),
            side_by_side(old.grade.actual_output, new.grade.actual_output, (before, after), ("info", "info")),
            verdict_table(new.grade.verdicts),
        ]
    )


def metric_table(comparison: Comparison) -> Table | None:
    """A table of the change in each check.

    It is left out for a single check, which would only repeat the stat row.
    """
    metrics = comparison.metrics_pl
    if len(metrics) < 2:
        return None
    rows = [
        (
            brief(metric["metric"]),
            f"{wording.percent(metric['baseline_pass_pct'])} → {wording.percent(metric['pass_pct'])}",
            wording.points(metric["delta_pct"]),
            *(wording.count(metric[name]) for name in ("regressed", "improved", "cases")),
        )
        for metric in metrics.head(_MOST_METRICS).iter_rows(named=True)
    ]
    columns = ("Check", "Pass rate", "Points", "Regressed", "Improved", "Cases")
    return Table(
        "By check", columns, rows, wording.part_of(len(rows), len(metrics)), ("wrap", *["number"] * 5)
    )


def left_out(comparison: Comparison, most: int) -> Table | None:
    """The cases that the verdict, or the comparison of latency and cost, does not cover."""
    if not comparison.paired:
        return None
    cases = comparison.table.filter(~pl.col("change").is_in(["regressed", "improved", "unchanged"]))
    usage = comparison.usage_excluded_pl
    rows = [
        (
            Pill(change),
            brief(case_id, 60),
            f"The verdict: its {edited} changed." if edited else "The verdict.",
        )
        for case_id, change, edited in cases.head(most).select("case_id", "change", "edited").rows()
    ] + [
        (Pill("unknown", "errored or unknown"), brief(case_id, 60), _lacking(measures))
        for case_id, measures in usage.head(most).rows()
    ]
    note = wording.part_of(len(rows), len(cases) + len(usage))
    return Table("Left out", ("Why", "Case", "Left out of"), rows, note, ("nowrap", "data")) if rows else None


def _lacking(measures: str) -> str:
    names = ", ".join(title.lower() for name, (title, _) in _MEASURES.items() if name in measures)
    return f"{names.capitalize()}."
