"""The parts of a run's display: its heading, stat row, checks, slices, confusion and failed cases."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import polars as pl

from orceval_nb.analysis import summary as analysis
from orceval_nb.analysis.explain.explanation import explanations
from orceval_nb.analysis.scores.summary import with_scores
from orceval_nb.analysis.summary import Summary
from orceval_nb.core import wording
from orceval_nb.core.wording import counted
from orceval_nb.store import StoredRun
from orceval_nb.targets import target_from_spec
from orceval_nb.targets.params import value_in
from orceval_nb.views.blocks import (
    Banner,
    Block,
    Chips,
    Folds,
    Header,
    Line,
    Pill,
    Rate,
    Stat,
    Stats,
    Table,
    Tinted,
)
from orceval_nb.views.chats import transcript
from orceval_nb.views.conversations import chat_table
from orceval_nb.views.markup import brief
from orceval_nb.views.rows import row_evidence

_MOST_SLICES: Final = 12
_MOST_SCORES_BY_TAG: Final = 4
_MOST_IN_MATRIX: Final = 8
_MOST_CHECKS: Final = 12
_MOST_STEPS_IN_LIST: Final = 12
_MOST_TRANSCRIPTS: Final = 5


def run_header(run: StoredRun, summary: Summary) -> Header:
    """The run's name, "v2 of 3", and what kind of run it is."""
    manifest = run.manifest
    version = f"v{manifest.version} of {run.versions[-1]}"
    return Header(manifest.name, version, run_labels(run, summary), wording.moment(manifest.created_at))


def run_labels(run: StoredRun, summary: Summary) -> list[str | Pill]:
    """The labels of a run's heading, such as dry, recorded, a subset or its overrides."""
    manifest = run.manifest
    labels: list[str | Pill] = [] if run.status == "done" else [Pill(run.status)]
    if run.stopped_early:
        labels = [Pill("info", "stopped early")]
    if manifest.kind == "regraded":
        labels.append(f"regraded from v{manifest.parent}")
    if isinstance(manifest.target_version, int):
        labels.append(f"flow v{manifest.target_version}")
    labels.append(kind_of(run))
    if summary.stand_ins:
        labels.append(counted(summary.stand_ins, "recorded or sample answer"))
    if manifest.retried:
        labels.append(f"errors of v{manifest.parent} retried")
    if manifest.has_reuse:
        labels.append(Pill("warn", f"reuse: {counted(summary.reused_calls, 'call')} reused"))
    labels += override_labels(run)
    if manifest.case_ids is not None:
        labels.append(f"subset of {counted(len(manifest.case_ids), 'case')}")
    if manifest.repeat > 1:
        labels.append(f"{manifest.repeat} repeats")
    return labels


def override_labels(run: StoredRun) -> list[str]:
    """What the run changed in its target, such as "k: 3 → 1"."""
    manifest, replaced = run.manifest, {}
    if manifest.overrides.params and manifest.target:
        given, ran = map(target_from_spec, (manifest.given_target or manifest.target, manifest.target))
        replaced = {key: value_in(given, key, [ran]) for key in manifest.overrides.params}
    return manifest.overrides.labels(replaced)


def kind_of(run: StoredRun) -> str | Pill:
    """Whether the outputs came from a dry run, from a live one, or from elsewhere."""
    if run.manifest.target is None:
        return "production" if run.manifest.window else "recorded outputs"
    if run.manifest.live:
        return Pill("live")
    if (seen := code_seen(run)) is None:
        return "dry run"
    if seen.rows or not seen.total:
        return "dry run: only seen tool calls held back"
    return "dry run: only declared tools held back" if seen.declares_tools else "dry run: nothing held back"


class CodeSeen(NamedTuple):
    """In how many of a run's rows its code was seen to call a model."""

    rows: int
    total: int
    declares_tools: bool


def code_seen(run: StoredRun) -> CodeSeen | None:
    """None if the target has no Code step. Of all that one can do, a dry run checks only what it sees."""
    places = target_from_spec(run.manifest.target).places() if run.manifest.target else []
    active = [place for place in places if place.active]
    if not (code := [place.id for place in active if place.step.kind == "code"]):
        return None
    call = pl.element().struct
    was_read = (
        call.field("step_id").str.replace(r"^turn \d+/", "").is_in(code) & call.field("error").is_null()
    )
    seen = pl.col("model_calls").list.eval(was_read).list.any().sum()
    rows, total = run.scan().select(seen, pl.len()).collect().row(0)
    return CodeSeen(rows, total, any(place.step.used_tools() for place in active))


def unfinished(run: StoredRun, summary: Summary) -> Banner | None:
    """A warning that the figures cover only part of the run, with the reason."""
    if run.status == "done" and not summary.partial:
        return None
    title = f"{run.label} is partial: {summary.total:,} of {counted(summary.planned, 'row')} finished"
    if run.status in ("running", "done"):
        return Banner("running", title, "The figures cover the rows that had finished when this was shown.")
    if run.mixed:
        return Banner(run.status, f"{run.label} mixes two versions of its code", run.mixed)
    return Banner(run.status, title, f"{run.reason or ''} resume() runs the rest.".strip())


def stat_row(summary: Summary) -> Stats:
    """The pass rate with its interval, the counts, latency, cost, tokens and score."""
    counts = {
        "pass": summary.passed,
        "fail": summary.failed,
        "error": summary.errors,
        "unchecked": summary.unchecked,
    }
    p95 = "" if summary.p95_latency_ms is None else f"p95 {wording.duration(summary.p95_latency_ms)}"
    stats = [
        Stat("Pass rate", wording.percent(summary.pass_pct), interval_note(summary.interval)),
        Stat("Passed", wording.count(summary.passed), f"of {counted(summary.total, 'row')}", "pass"),
        Stat("Failed", wording.count(summary.failed), status="fail"),
        Stat("Errors", wording.count(summary.errors), status="error"),
    ]
    if summary.unchecked:
        stats.append(Stat("Unchecked", wording.count(summary.unchecked), status="unchecked"))
    stats += [Stat("Avg latency", wording.duration(summary.avg_latency_ms), p95), *_usage_stats(summary)]
    if summary.scored:
        stats.append(Stat("Avg score", wording.score(summary.avg_score), f"{summary.scored:,} scored"))
    return Stats(stats, counts)


def interval_note(bounds: tuple[float, float] | None) -> str:
    """The caption of a pass rate, which gives its interval."""
    return "" if bounds is None else f"95% interval {wording.interval(bounds)}"


def _usage_stats(summary: Summary) -> list[Stat]:
    if summary.unknown_cost_rows:
        known = summary.known_cost_usd
        cost = Stat(
            "Total cost", "unknown", f"at least {wording.money(known)}" if known else "no price or usage"
        )
    else:
        cost = Stat("Total cost", wording.money(summary.cost_usd))
    if summary.total_tokens is None and (summary.known_tokens or summary.unknown_cost_rows):
        tokens = Stat(
            "Tokens", "unknown", f"at least {summary.known_tokens:,}" if summary.known_tokens else ""
        )
    else:
        tokens = Stat("Tokens", wording.count(summary.total_tokens))
    judge = Stat("Judge cost", wording.or_unknown(wording.money, summary.judge_cost_usd), "not in the total")
    paid = Stat("Paid now", wording.or_unknown(wording.money, summary.spent_usd), "without reused calls")
    return [cost, tokens, *[judge] * bool(summary.judged), *[paid] * bool(summary.reused_calls)]


def subject(run: StoredRun) -> Chips:
    """What was run, and on which cases."""
    manifest, window = run.manifest, run.manifest.window
    version = "" if manifest.target_version is None else f" v{manifest.target_version}"
    target = f"{manifest.target_name}{version}" if manifest.target else "outputs made elsewhere"
    dataset = f"{run.dataset_name} v{manifest.dataset_version}" if manifest.dataset else "given directly"
    if window is None:
        return Chips({"Target": [brief(target, 80)], "Dataset": [brief(dataset, 80)]})
    times = " to ".join(map(wording.moment, (window.first_closed_at, window.last_closed_at)))
    drawn = f"{manifest.planned:,} of {counted(window.matched, 'execution')}"
    return Chips({"Production": [brief(each, 120) for each in (window.query, drawn, times) if each]})


def checks(run: StoredRun) -> Chips:
    """The list of the run's checks."""
    described, output = run.manifest.checks, run.manifest.output
    shown: list[str | Pill] = [brief(check, 160) for check in described[:_MOST_CHECKS]]
    if len(described) > len(shown):
        shown.append(f"and {len(described) - len(shown):,} more")
    groups = {"Checked": shown or [Pill("warn", "nothing")]} | ({"Output": [output]} if output else {})
    if user := run.manifest.simulation:
        limit = f"at most {counted(user['max_turns'], 'turn')}"
        groups["Simulated user"] = [brief(user["model"]), limit, "its cost counts as a judge's"]
    return Chips(groups)


def tag_slices(run: StoredRun) -> pl.DataFrame:
    """The results for each tag, or no record if tags do not divide the cases."""
    slices = analysis.slices(run)
    return with_scores(slices, run, "tags") if len(slices) > 1 else slices.clear()


def slice_table(run: StoredRun) -> Table | None:
    """The pass rate and mean scores of each tag, weakest first."""
    slices = tag_slices(run)
    scores = slices.columns[slices.columns.index("high_pct") + 1 :][:_MOST_SCORES_BY_TAG]
    rows: list[Line] = [
        (
            brief(each["tags"], 60),
            Rate(each["pass_pct"]),
            wording.interval((each["low_pct"], each["high_pct"])),
            *(wording.score(each[name]) for name in scores),
            *(wording.count(each[name]) for name in ("cases", "passed", "failed", "errors")),
        )
        for each in slices.head(_MOST_SLICES).iter_rows(named=True)
    ]
    columns = (
        "Tag",
        "Pass rate",
        "95% interval",
        *(brief(name, 24) for name in scores),
        "Cases",
        "Passed",
        "Failed",
        "Errors",
    )
    note = wording.joined("weakest first", wording.part_of(len(rows), len(slices)))
    return Table("By tag", columns, rows, note, ("wrap", "wrap", *["number"] * 9)) if rows else None


def confusion_table(run: StoredRun) -> Table | None:
    """For outputs that are labels: the confusion matrix, or with many labels the commonest mistakes."""
    if not analysis.has_labels(run):
        return None
    pairs = analysis.confusion(run)
    mistakes = pairs.filter(pl.col("expected") != pl.col("predicted"))
    if mistakes.is_empty():
        return None
    classes = analysis.class_table(run)
    labels = [*classes["label"], *sorted(set(pairs["predicted"].unique()) - set(classes["label"]))]
    if len(labels) > _MOST_IN_MATRIX:
        top = [
            (brief(wanted), brief(got), f"{n:,}") for wanted, got, n in mistakes.head(_MOST_IN_MATRIX).rows()
        ]
        note = wording.part_of(len(top), len(mistakes))
        return Table(
            "Commonest confusions", ("Expected", "Got", "Rows"), top, note, ("wrap", "wrap", "number")
        )
    counts = {(wanted, got): number for wanted, got, number in pairs.rows()}
    rows = [
        (
            brief(wanted, 40),
            *(_confusion_cell(counts.get((wanted, got)), wanted == got) for got in labels),
            *(wording.percent(None if rate is None else 100 * rate) for rate in (precision, recall)),
        )
        for wanted, precision, recall in classes.select("label", "precision", "recall").rows()
    ]
    columns = ("Expected ↓ · got →", *(brief(label, 16) for label in labels), "Precision", "Recall")
    return Table("Confusion", columns, rows, styles=("wrap", *["centre"] * len(labels), "number", "number"))


def _confusion_cell(rows: int | None, right: bool) -> str | Block:
    return "·" if rows is None else Tinted("pass" if right else "fail", wording.count(rows))


def failed_cases(run: StoredRun, most: int, earlier: Sequence[StoredRun] | None = None) -> Folds | None:
    """A line for each case that did not pass, which unfolds into its detail. Critical cases come first.

    Given the `earlier` versions, even none, each detail also names the likely cause.
    """
    unpassed = run.scan().filter(pl.col("status") != "pass")
    ranked = unpassed.select(
        "case_id", "repeat", "critical", "position", later=pl.col("status") == "unchecked"
    )
    ordered = ranked.sort(~pl.col("critical"), "later", "position", "repeat")
    cases = ordered.unique("case_id", keep="first", maintain_order=True).collect()
    if cases.is_empty():
        return None
    chosen: dict[str, int] = dict(cases.head(most).select("case_id", "repeat").rows())
    rows, tested = run.rows_by_case(list(chosen)), run.cases_of(list(chosen))
    explained = {} if earlier is None else explanations(run, list(tested.values()), earlier)
    lines, details = [], []
    chats: list[Table | None] = []
    for case_id, repeat in chosen.items():
        case, explanation = tested[case_id], explained.get(case_id)
        tries = {row.repeat: row for row in rows[case_id]}
        row = tries[explanation.repeat if explanation else repeat]
        grade = row.grade
        alike = sum(each.grade.status == grade.status for each in tries.values())
        status = Pill(grade.status, f"{grade.status} {alike}/{len(tries)}" if len(tries) > 1 else None)
        why = ("Critical. " if case.critical else "") + brief(
            grade.error or grade.reason or wording.DASH, 240
        )
        lines.append((status, brief(case_id, 60), brief(row.trace.input, 160), why))
        details.append(row_evidence(run, row, case, explanation, _MOST_STEPS_IN_LIST))
        if len(chats) < _MOST_TRANSCRIPTS:
            name, calls = brief(case_id, 60), [*row.trace.model_calls, *grade.model_calls]
            chat = chat_table(f"The chat of {name}", row.trace, grade.verdicts)
            chats += filter(None, [chat or transcript(f"Model calls of {name}", calls)])
    note = wording.part_of(len(lines), len(cases)) or counted(len(cases), "case")
    return Folds(
        Table("Cases that did not pass", ("Result", "Case", "Input", "Why"), lines, note), details, chats
    )
