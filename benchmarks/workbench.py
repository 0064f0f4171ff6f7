"""The workbench on a large run. `python benchmarks/workbench.py make|browse FOLDER ROWS` prints JSON.

The time is the kernel's: a page of rows is as large, and as quick to draw, whatever the size of the run.
"""

import json
import sys
from pathlib import Path

from work import answers, checks, questions, timed

import orceval_nb as oe

SLOWEST = "row-777"


def make(ws, rows):
    """The run, with one outlier, and a tiny one on which `browse` loads the libraries."""
    for name, size in (("e", rows), ("warm-up", 20)):
        outputs = [
            answer
            | {"latency_ms": 9000 if answer["case_id"] == SLOWEST else 200 + n % 97, "cost_usd": n % 13 / 1e4}
            for n, answer in enumerate(answers(size))
        ]
        ws.record(name, questions(size), outputs, checks())
    return {}


def _use(ws, name):
    """Open the dashboard and the run, turn three pages, filter, sort and search."""
    dashboard = ws.dashboard()
    dashboard.panel.table.pick((name, 1))
    panel = dashboard.panel.run_panel
    cases = panel.cases
    for number in (2, 3, 4):
        cases.pager.pick(number)
    cases.filter.pick("fail")
    failures = cases.page.matched
    cases.sort_by("latency_ms")
    cases.search.value = "what is 50 +"
    assert panel.error is None, panel.error
    return panel, failures


def browse(ws, rows):
    _use(ws, "warm-up")
    (panel, failures), figures = timed(lambda: _use(ws, "e"))
    assert (failures, list(panel.cases.table.rows)) == (rows // 10, [("row-50", None)])
    points = [point for trace in panel.charts[0].figure["data"] for point in trace["customdata"]]
    assert [SLOWEST, 1] in points
    return figures | {"points": len(points)}


if __name__ == "__main__":
    name, folder, size = sys.argv[1:]
    with oe.Workspace(Path(folder)) as workspace:
        print(json.dumps(globals()[name](workspace, int(size))))
