"""A first run to look at."""

from orceval_nb.results.run import Run
from orceval_nb.samples.documents import tickets, triage
from orceval_nb.workspace import Workspace

_NAME = "sample tickets"


def try_out(ws: Workspace, *, wait: bool = True) -> Run:
    """Store the tickets as "sample tickets", and run the triage flow on them. It needs no key."""
    if _NAME not in ws.datasets:
        ws.datasets.add(_NAME, tickets(), input="text", expected="category")
    flow = triage().changed(name="sample triage")
    return ws.evaluate("sample triage", flow, _NAME, output="{{steps.classify.text}}", wait=wait)
