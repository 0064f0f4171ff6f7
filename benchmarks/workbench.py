"""The workbench on a large run: `python benchmarks/workbench.py make|browse|open_row FOLDER ROWS`.

The time is the kernel's: a page of rows is as large, and as quick to draw, whatever the size of the run.
"""

import json
import sys
from pathlib import Path

from work import answers, checks, questions, timed

import orceval_nb as oe
from orceval_nb.core.trace import ModelCall, Trace, Usage

SLOWEST = "row-777"
CALLS = 200


def make(ws, rows):
    """The run, with one outlier, and a tiny one on which `browse` loads the libraries."""
    for name, size in (("e", rows), ("warm-up", 20)):
        outputs = [
            answer
            | {"latency_ms": 9000 if answer["case_id"] == SLOWEST else 200 + n % 97, "cost_usd": n % 13 / 1e4}
            for n, answer in enumerate(answers(size))
        ]
        ws.record(name, questions(size), outputs, checks())
        ws.score(f"{name} agent", map(_execution, range(size)), oe.Contains("done"))
    return {}


def _execution(number):
    """One that made a model call, or for the number 7 a chat of many."""
    chat = [
        {"role": "user", "content": f"Step {n} of {number}. " + "Go on. " * 30}
        for n in range(CALLS if number == 7 else 1)
    ]
    reply, usage = {"role": "assistant", "content": "done"}, Usage(50, 5, 55, 0.001)
    calls = [ModelCall("gpt-5", chat[: n + 1], reply, usage) for n in range(len(chat))]
    return oe.Execution(Trace(number, "done", model_calls=calls, workflow_id=f"row-{number}"))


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


def open_row(ws, rows):
    """Open the row of many model calls in a run that is open, and turn to its last call."""

    def use(panel):
        panel.open_row("row-7")
        panel.row.calls.pager.pick(CALLS // 10)
        panel.row.calls.table.pick(CALLS)
        assert f"Step {CALLS - 1} of 7" in panel.row.calls.detail.text

    from orceval_nb.widgets import RunPanel

    use(RunPanel(ws, ws.run("warm-up agent")))
    panel = RunPanel(ws, ws.run("e agent"))
    return timed(lambda: use(panel))[1]


if __name__ == "__main__":
    name, folder, size = sys.argv[1:]
    with oe.Workspace(Path(folder)) as workspace:
        print(json.dumps(globals()[name](workspace, int(size))))
