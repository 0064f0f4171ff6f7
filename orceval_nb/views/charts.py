"""Plotly figures, for displays, reports and widgets. A function gives None where there is nothing to draw."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, Protocol

import polars as pl

from orceval_nb.analysis.summary import summarize
from orceval_nb.core import wording
from orceval_nb.core.spelling import names_in_words
from orceval_nb.core.wording import counted
from orceval_nb.views.marks import COLOURS, mark_of
from orceval_nb.views.markup import short_id
from orceval_nb.views.plotting import INK, RULE, Figure, figure, label

if TYPE_CHECKING:
    from orceval_nb.analysis.compare.comparison import Comparison
    from orceval_nb.store import StoredRun

MOST_POINTS: Final = 1000
_MOST_LABELLED: Final = 3
_LINE_SHARE: Final = 0.14
"""Of a plot's height, what one label takes."""
_LABEL_HEIGHT_PX: Final = 15
_SYMBOLS: Final = {"pass": "circle", "fail": "x", "error": "triangle-up", "unchecked": "circle-open"}
_PERCENT_AXIS: Final = {"range": [-2, 102], "ticksuffix": "%", "zeroline": False}
DOLLAR_AXIS: Final = {"tickprefix": label("$"), "exponentformat": "none"}
HOVER: Final = "%{hovertext}<extra></extra>"
MEASURES: Final[dict[str, tuple[str, Callable[[float], str], dict[str, Any]]]] = {
    "latency_ms": ("Latency per row", wording.duration, {"ticksuffix": " ms", "tickformat": ",~r"}),
    "cost_usd": ("Cost per row", wording.money, DOLLAR_AXIS),
    "total_tokens": ("Tokens per row", wording.count, {}),
}


class Estimate(NamedTuple):
    """A pass rate and its interval, in percent."""

    name: str
    pct: float | None
    interval: tuple[float, float] | None
    tone: str = "info"


def row_chart(run: "StoredRun", column: Literal["latency_ms", "cost_usd", "total_tokens"]) -> Figure | None:
    """A scatter chart with a point for each row, whose customdata is [case_id, repeat].

    Outliers are labelled.

    Of more than `MOST_POINTS` rows, the chart holds the highest, the lowest and an even sample.
    """
    title, written, axis = MEASURES[column]
    rows = run.scan().select("position", "repeat", "case_id", "status", y=column).sort("position", "repeat")
    known = rows.with_row_index("x", offset=1).drop_nulls("y").collect()
    if known.is_empty():
        return None
    drawn = _sample(known)
    traces = []
    for status, symbol in _SYMBOLS.items():
        points = drawn.filter(pl.col("status") == status)
        if points.is_empty():
            continue
        colour = COLOURS[mark_of(status).tone]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": status,
                "x": points["x"].to_list(),
                "y": [float(f"{y:.6g}") for y in points["y"]],
                "customdata": points.select("case_id", "repeat").rows(),
                "hovertext": [
                    f"{label(case)}<br>{label(written(y))}" for case, y in points["case_id", "y"].rows()
                ],
                "hovertemplate": "%{hovertext}",
                "marker": {
                    "symbol": symbol,
                    "color": colour,
                    "size": 7 if len(drawn) < 300 else 5,
                    "opacity": 0.8,
                },
            }
        )
    sampled = f" · {len(drawn):,} of {len(known):,} drawn, extremes kept" if len(drawn) < len(known) else ""
    callouts, top = _callouts(known, written)
    return figure(
        title,
        traces,
        annotations=callouts,
        showlegend=True,
        xaxis={"title": {"text": f"Row{sampled}"}, "showgrid": False, "zeroline": False, "tickformat": ",d"}
        | ({"dtick": 1} if known["x"][-1] < 10 else {}),
        yaxis=axis | ({"range": [-0.05 * top, top]} if callouts else {"rangemode": "tozero"}),
    )


def row_charts(run: "StoredRun") -> list[Figure]:
    """Charts of latency and cost for each row. Where the cost is unknown, tokens are shown instead."""
    charts = row_chart(run, "latency_ms"), row_chart(run, "cost_usd") or row_chart(run, "total_tokens")
    return [chart for chart in charts if chart]


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    if len(rows) <= MOST_POINTS:
        return rows
    tenth = MOST_POINTS // 10
    unpassed = rows.filter(pl.col("status") != "pass")
    kept = [
        rows.top_k(tenth, by="y"),
        rows.bottom_k(tenth // 5, by="y"),
        unpassed.gather_every(len(unpassed) // tenth + 1),
    ]
    # Seeded rather than every n-th, which could fall in step with the repeats.
    kept.append(rows.sample(MOST_POINTS - sum(map(len, kept)), seed=0))
    return pl.concat(kept).unique("x").sort("x")


def _callouts(rows: pl.DataFrame, written: Callable[[float], str]) -> tuple[list[dict[str, Any]], float]:
    """Labels for the few highest rows beyond Tukey's far fence, and the top of the axis that holds them.

    Each has a line of its own above every point.
    """
    low, high = (pl.col("y").quantile(share, "lower") for share in (0.25, 0.75))
    far = rows.filter(pl.col("y") > high + 3 * (high - low), pl.col("y") > 1.5 * pl.col("y").median())
    highest = far.top_k(_MOST_LABELLED, by="y").sort("y", descending=True)
    notes, top = [], sum(highest["y"][:1]) / (1 - _LINE_SHARE * (len(highest) + 0.5))
    for line, (x, y, case) in enumerate(highest["x", "y", "case_id"].rows()):
        side = {"xanchor": "right", "ax": -8} if x > rows["x"][-1] / 2 else {"xanchor": "left", "ax": 8}
        place = {"x": x, "y": y, "ayref": "y", "ay": top * (1 - _LINE_SHARE * (line + 0.5))}
        arrow = {"arrowhead": 0, "arrowcolor": RULE, "arrowwidth": 1, "standoff": 5}
        notes.append({"text": f"{label(short_id(case, 24))} · {label(written(y))}"} | place | side | arrow)
    return notes, top


def whiskers(
    estimates: Sequence[tuple[float | None, tuple[float, float] | None]], colour: str
) -> dict[str, Any]:
    """The error bars of some estimates, each with its interval."""
    spans = [
        (mid - ends[0], ends[1] - mid) if ends and mid is not None else (0, 0) for mid, ends in estimates
    ]
    below, above = map(list, zip(*spans, strict=True))
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.5, "width": 4}


def _rate_text(estimate: Estimate) -> str:
    return label(f"{wording.percent(estimate.pct)} ({wording.interval(estimate.interval)})")


def _stacked(choice: str) -> str:
    """A choice's axis label, with a line for each step.

    A long line loses its middle, since model names differ at the end.
    """
    lines = (
        each if len(each) <= 36 else f"{each[:12]}…{each[-23:]}"
        for each in names_in_words(choice).split(", ")
    )
    return "<br>".join(map(label, lines))


def rate_chart(title: str, estimates: Sequence[Estimate]) -> Figure:
    """Pass rates, each on a line of its own with its 95% interval."""
    traces = [
        {
            "type": "scatter",
            "mode": "markers+text",
            "x": [estimate.pct],
            "y": [line],
            "text": [label(wording.percent(estimate.pct))],
            "textposition": "top center",
            "cliponaxis": False,
            "error_x": whiskers([(estimate.pct, estimate.interval)], COLOURS[estimate.tone]),
            "marker": {"size": 9, "color": COLOURS[estimate.tone]},
            "hovertext": [f"{label(estimate.name, 100)}<br>{_rate_text(estimate)}"],
            "hovertemplate": HOVER,
        }
        for line, estimate in enumerate(estimates)
    ]
    lines = {
        "tickvals": list(range(len(estimates))),
        "ticktext": [_stacked(estimate.name) for estimate in estimates],
        "range": [len(estimates) - 0.5, -0.8],
        "showgrid": False,
        "zeroline": False,
    }
    across = _PERCENT_AXIS | {"title": {"text": "Pass rate, with its 95% interval"}}
    line_px = max((20 + _LABEL_HEIGHT_PX * len(each.name.split(", ")) for each in estimates), default=0)
    return figure(title, traces, xaxis=across, yaxis=lines, height=110 + line_px * len(estimates))


def trend_chart(runs: Sequence["StoredRun"]) -> Figure | None:
    """The pass rate of each version, with its interval. A point's customdata is its version."""
    if not runs:
        return None
    runs = sorted(runs, key=lambda run: run.manifest.version)
    versions = [run.manifest.version for run in runs]
    estimates = [
        Estimate(f"v{run.manifest.version}, {run.status}", summary.pass_pct, summary.interval)
        for run, summary in zip(runs, map(summarize, runs), strict=True)
    ]
    symbols = ["circle" if run.status == "done" else "circle-open" for run in runs]
    trace = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": versions,
        "y": [estimate.pct for estimate in estimates],
        "customdata": versions,
        "error_y": whiskers([(each.pct, each.interval) for each in estimates], "rgba(91,108,240,0.4)"),
        "marker": {"size": 8, "symbol": symbols},
        "hovertext": [f"{estimate.name}<br>{_rate_text(estimate)}" for estimate in estimates],
        "hovertemplate": HOVER,
    }
    across = {"tickprefix": "v", "dtick": len(runs) // 12 + 1, "showgrid": False, "zeroline": False}
    return figure("Pass rate by version", [trace], xaxis=across, yaxis={"ticksuffix": "%"}, height=220)


def difference_chart(comparison: "Comparison") -> Figure | None:
    """The change in pass rate with its interval, against the line of no change."""
    delta, bounds = comparison.delta_pct, comparison.interval
    if delta is None or bounds is None:
        return None
    colour = COLOURS[mark_of(comparison.pass_rate_verdict).tone]
    reach = 1.2 * max(*map(abs, bounds), 1)
    trace = {
        "type": "scatter",
        "mode": "markers+text",
        "x": [delta],
        "y": [0],
        "text": [f"{wording.points(delta)} points"],
        "textposition": "top center",
        "error_x": whiskers([(delta, bounds)], colour),
        "marker": {"size": 11, "color": colour, "symbol": "diamond"},
        "hovertext": [f"{wording.points(bounds[0])} to {wording.points(bounds[1])} points"],
        "hovertemplate": HOVER,
    }
    across = {"range": [-reach, reach], "zerolinewidth": 2, "title": {"text": "← worse · points · better →"}}
    return figure(
        "Difference in pass rate",
        [trace],
        xaxis=across,
        yaxis={"visible": False, "range": [-1, 1]},
        height=180,
    )


MOST_NAMED: Final = 4
"""A study with more choices than this numbers them, since a chart or a grid has no room for their names."""


class _StudyTables(Protocol):
    @property
    def table(self) -> pl.DataFrame: ...

    @property
    def frontier(self) -> pl.DataFrame: ...


def _point_label(choice: dict[str, Any], role: str, priced: pl.DataFrame, choices: int) -> str:
    """Its name, or where the names would cover each other its number."""
    name, step = choice["choice"], max(priced["cost_per_case_usd"]) / 100
    if choices > MOST_NAMED:
        is_near = (pl.col("cost_per_case_usd") - choice["cost_per_case_usd"]).abs() <= step
        numbers = priced.filter(is_near, pass_pct=choice["pass_pct"])["number"]
        if role == "candidate" and choice["number"] != numbers[0]:
            return ""  # The first of the points in one place has all their numbers.
        name = " ".join(map(str, numbers if choice["number"] == numbers[0] else [choice["number"]]))
    return _stacked(name if role == "candidate" else f"{name}, ({role})")


def frontier_chart(study: _StudyTables) -> Figure | None:
    """Pass rate against cost, for the choices whose cost is known. A point's customdata is its choice."""
    priced = study.table.with_row_index("number", 1).drop_nulls(["cost_per_case_usd", "pass_pct"])
    if priced.is_empty():
        return None
    edge = {
        "type": "scatter",
        "mode": "lines",
        "name": "frontier",
        "x": study.frontier["cost_per_case_usd"].to_list(),
        "y": study.frontier["pass_pct"].to_list(),
        "line": {"color": INK, "width": 1, "dash": "dot"},
        "hoverinfo": "skip",
    }
    roles = {
        "baseline": (pl.col("baseline"), "square", "neutral"),
        "candidate": (~pl.col("baseline") & ~pl.col("recommended"), "circle", "info"),
        "recommended": (~pl.col("baseline") & pl.col("recommended"), "star", "good"),
    }
    traces: list[dict[str, Any]] = [edge]
    max_cost, most_cases = max(priced["cost_per_case_usd"]), max(study.table["cases"])
    for role, (which, symbol, tone) in roles.items():
        if not (choices := priced.filter(which).rows(named=True)):
            continue
        estimates = [estimate_of(choice) for choice in choices]
        costs = [choice["cost_per_case_usd"] for choice in choices]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers+text",
                "name": role,
                "x": costs,
                "y": [each.pct for each in estimates],
                "customdata": [each.name for each in estimates],
                "text": [_point_label(choice, role, priced, len(study.table)) for choice in choices],
                "textposition": ["bottom left" if cost > max_cost / 2 else "bottom right" for cost in costs],
                "cliponaxis": False,
                "error_y": whiskers([(each.pct, each.interval) for each in estimates], COLOURS[tone]),
                "marker": {
                    "size": 15 if symbol == "star" else 10,
                    "symbol": [symbol + "-open" * (choice["cases"] < most_cases) for choice in choices],
                    "color": COLOURS[tone],
                },
                "hovertext": [
                    f"{label(each.name, 100)}<br>{_rate_text(each)}<br>{label(wording.money(cost))} a case"
                    for each, cost in zip(estimates, costs, strict=True)
                ],
                "hovertemplate": HOVER,
            }
        )
    unpriced = len(study.table) - len(priced)
    across = "Cost per case" + (
        f" · {counted(unpriced, 'choice')} of unknown cost left out" if unpriced else ""
    )
    across += " · numbered as in the table" * (len(study.table) > MOST_NAMED)
    across += " · hollow: fewer cases" * (min(priced["cases"]) < most_cases)
    return figure(
        "Quality against cost (frontier dotted)",
        traces,
        xaxis=DOLLAR_AXIS | {"rangemode": "tozero", "title": {"text": across}},
        yaxis={"ticksuffix": "%", "zeroline": False},
        height=320,
    )


def estimate_of(choice: dict[str, Any]) -> Estimate:
    """The pass rate of one row of a study's table."""
    bounds = None if choice["low_pct"] is None else (choice["low_pct"], choice["high_pct"])
    tone = "neutral" if choice["baseline"] else "good" if choice["recommended"] else "info"
    return Estimate(choice["choice"], choice["pass_pct"], bounds, tone)
