"""What all charts share: a small template for light and dark pages, safe labels, and combining."""

import html
import math
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from orceval_nb.views.marks import COLOURS
from orceval_nb.views.markup import brief, printable

Figure: TypeAlias = Any
"""A `plotly.graph_objects.Figure`, which has no types to check."""

# JupyterLab resizes a chart itself, and a `responsive` one collapses to no height when the theme changes.
CONFIG: Final = {"displayModeBar": False}
INK: Final = "#7b808c"
"""A grey that can be read on white and on black, as a saved chart cannot know the theme."""
RULE: Final = "rgba(134,139,152,0.2)"

_AXIS: Final = {
    "automargin": True,
    "gridcolor": RULE,
    "zerolinecolor": "rgba(134,139,152,0.5)",
    "zerolinewidth": 1,
    "ticklabelstandoff": 5,
    "title": {"font": {"size": 11}, "standoff": 6},
}
_TEMPLATE: Final = {
    "layout": {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "colorway": [COLOURS["info"]],
        "font": {"family": "Inter, system-ui, Helvetica, Arial, sans-serif", "size": 11, "color": INK},
        "title": {
            "x": 0,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 10, "l": 2},
            "font": {"size": 13, "weight": 600},
        },
        "margin": {"l": 8, "r": 16, "t": 38, "b": 52},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#22252c", "bordercolor": "#22252c", "font": {"color": "#fff"}},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def label(text: str, width: int = 40) -> str:
    """Escape text for plotly, which would read tags, and for a notebook, which reads `$...$` as a formula."""
    return html.escape(printable(brief(text, width)), quote=False).replace("$", "&#36;")


def figure(title: str, traces: Sequence[dict[str, Any]], **layout: Any) -> Figure:
    """A chart in the house style."""
    return go.Figure(list(traces), {"template": _TEMPLATE, "title": {"text": title}, "height": 260} | layout)


def combined(charts: Sequence[Figure]) -> Figure:
    """Several charts as one, two to a line, with one legend."""
    if len(charts) == 1:
        return go.Figure(charts[0])
    lines = math.ceil(len(charts) / 2)
    heights = [max(chart.layout.height for chart in charts[2 * line : 2 * line + 2]) for line in range(lines)]
    whole = make_subplots(
        lines,
        2,
        figure=figure("", [], height=sum(heights), showlegend=True),
        row_heights=heights,
        horizontal_spacing=0.09,
        vertical_spacing=90 / sum(heights),
    )
    named: set[str] = set()
    for place, chart in enumerate(charts):
        cell = {"row": place // 2 + 1, "col": place % 2 + 1}
        for trace in chart.data:
            listed = chart.layout.showlegend and trace.name not in named
            whole.add_trace(
                trace.to_plotly_json() | {"showlegend": bool(listed), "legendgroup": trace.name}, **cell
            )
            named.add(trace.name)
        whole.update_xaxes(chart.layout.xaxis, **cell)
        whole.update_yaxes(chart.layout.yaxis, **cell)
        for note in chart.layout.annotations:
            whole.add_annotation(note.to_plotly_json() | {"ayref": f"y{place + 1 if place else ''}"}, **cell)
        heading = {"text": chart.layout.title.text, "font": {"size": 13, "weight": 600}, "showarrow": False}
        corner = {
            "xref": "x domain",
            "yref": "y domain",
            "x": 0,
            "y": 1,
            "xanchor": "left",
            "yanchor": "bottom",
        }
        whole.add_annotation(heading | corner | {"yshift": 6}, **cell)
    return whole


def bundle(chart: Figure) -> dict[str, Any]:
    """A chart as a notebook output that holds its data and none of plotly.js."""
    return {
        "application/vnd.plotly.v1+json": chart.to_plotly_json() | {"config": CONFIG},
        "text/plain": "A plotly chart",
    }
