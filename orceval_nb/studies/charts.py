"""A study's parameters, each charted against quality and cost."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from orceval_nb.core import wording
from orceval_nb.core.equality import is_number
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.views.charts import DOLLAR_AXIS, HOVER, estimate_of, whiskers
from orceval_nb.views.marks import COLOURS
from orceval_nb.views.plotting import Figure, figure, label

_SWEPT: Final[dict[str, tuple[str, Callable[[float], str], dict[str, Any]]]] = {
    "pass_pct": ("Pass rate", wording.percent, {"ticksuffix": "%", "zeroline": False}),
    "cost_per_case_usd": ("Cost per case", wording.money, DOLLAR_AXIS | {"rangemode": "tozero"}),
    "avg_latency_ms": ("Latency", wording.duration, {"ticksuffix": " ms", "rangemode": "tozero"}),
}


def param_charts(study: StudyAnalysis) -> list[Figure]:
    """Two charts for each parameter: pass rate, and cost or, where none is known, latency."""
    charts = []
    for key in study.params[study.baseline]:
        values = {params[key].label: params[key].value for params in study.params.values()}
        if not all(map(is_number, values.values())):
            values = {text: place for place, text in enumerate(values)}
        points = [
            _Point(
                values[study.params[choice][key].label],
                row,
                not study.changed_steps(choice) and study.changed_params(choice) in ([], [key]),
            )
            for choice, row in zip(study.choices, study.table.iter_rows(named=True), strict=True)
        ]
        ticks = {x: text for text, x in values.items()}
        quality, cost, latency = (
            _sweep_chart(key, points, ticks, name)
            for name in ("pass_pct", "cost_per_case_usd", "avg_latency_ms")
        )
        charts += [chart for chart in (quality, cost or latency) if chart]
    return charts


class _Point(NamedTuple):
    """One choice of a study, at its place along a parameter."""

    x: float
    choice: dict[str, Any]
    """Its row of the study's table."""
    on_line: bool
    """Whether all else in it is the baseline's."""


def _sweep_chart(name: str, points: Sequence[_Point], ticks: dict[float, str], column: str) -> Figure | None:
    """A column of a study's table along one parameter. A point's customdata is its choice."""
    title, written, axis = _SWEPT[column]
    known = sorted((point for point in points if point.choice[column] is not None), key=lambda point: point.x)
    traces = []
    for on_line in (False, True):
        drawn = [point for point in known if point.on_line == on_line]
        estimates = [estimate_of(point.choice) for point in drawn]
        trace = {
            "type": "scatter",
            "mode": "lines+markers" if on_line else "markers",
            "name": "all else as the baseline" if on_line else "other choices",
            "x": [point.x for point in drawn],
            "y": [point.choice[column] for point in drawn],
            "customdata": [each.name for each in estimates],
            "line": {"color": COLOURS["info"], "width": 1.5},
            "marker": {
                "size": [14 if point.choice["recommended"] else 8 if on_line else 6 for point in drawn],
                "symbol": ["star" if point.choice["recommended"] else "circle" for point in drawn],
                "color": [COLOURS[each.tone] for each in estimates],
                "opacity": 1 if on_line else 0.6,
            },
            "hovertext": [
                f"{label(point.choice['choice'], 100)}<br>{label(written(point.choice[column]))}"
                for point in drawn
            ],
            "hovertemplate": HOVER,
        }
        if on_line and column == "pass_pct":
            trace["error_y"] = whiskers(
                [(each.pct, each.interval) for each in estimates], "rgba(91,108,240,0.4)"
            )
        traces += [trace] if drawn else []
    across = {
        "tickvals": list(ticks),
        "ticktext": [label(text, 16) for text in ticks.values()],
        "zeroline": False,
    }
    layout = {
        "xaxis": across | {"title": {"text": label(name)}},
        "yaxis": axis,
        "showlegend": len(traces) > 1,
    }
    return figure(f"{title} by {label(name)}", traces, **layout) if traces else None
