"""Wrote format_2/, with one of everything that release 0.2.0 stores. Copy it to freeze a later release."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import orceval_nb as oe

LARGE, SMALL = "stand-in/large", "stand-in/small"


def tickets(ws):
    cases = ws.datasets.add("drafts", oe.samples.tickets(), input="text", expected="category", tags="tags")
    cases.edit("t23", critical=True)
    cases.disable("t52")
    flow = ws.flows.publish(oe.Flow("sorter", oe.samples.triage().steps[:1]))
    ws.gates.set("sorter", "prod", oe.Gate("sorting", min_pass_pct=90, min_scores={"Similar": 0.5}))
    v1 = ws.evaluate("sorting", flow, cases, [oe.Equals(), oe.Similar(decides=False)])
    ws.flows.promote("sorter", flow.version, to="prod")
    small = v1.again(models=SMALL, cases=["t01", "t23"])
    small.compare(v1).confirm(repeat=3)
    small.set_aside("a trial")
    v1.again(reuse=True, sample=2)
    v1.again(prompts={"classify": "Classify this ticket as billing or refund: {{input}}"}, stop_early=True)
    v1.again(params={"temperature": 0}, sample=4, budget_usd=v1.summary.cost_usd / 60)
    ws.study("sweep", flow, cases, params={"max_tokens": [50, 100]}, goal="best", sample=2)
    ws.datasets.rename("drafts", "tickets")


def scans(ws, scratch):
    cases = ws.datasets.add("all scans", oe.samples.invoice_scans(scratch), files="scan")
    one = ws.datasets.add("scans", [cases["i01"]])
    ws.evaluate("pictures", oe.samples.extraction(), one, [oe.Fields()]).rename("scans")
    ws.datasets.remove("all scans")


def chats(ws):
    chat = oe.Conversation(oe.samples.support_agent(), user=oe.SimulatedUser(model=LARGE))
    case = oe.Case("You want a refund for order 48213.", id="refund")
    run = ws.evaluate("chats", chat, [case], [oe.Judge("goal", model=LARGE)])
    run.label("refund", "pass", check="goal", reviewer="model-labelled")
    ws.datasets.add("approvals", [oe.Case("A-1", "approved", events=[{"signal": "decide", "args": [True]}])])


def greet(name):
    return f"{Path('greeting.txt').read_text()} {name}{os.getenv('GREETING_END', '')}"


def surroundings(ws):
    with contextlib.chdir(ws.path):
        Path("greeting.txt").write_text("Hello")
        os.environ["GREETING_END"] = "!"
        ws.gates.set("greet", "prod", oe.Gate("greetings"))
        ws.evaluate("greetings", ws.flows.publish(greet), [oe.Case("Ann", "Hello Ann!")])


def production(ws):
    seen = [ws.execute(oe.samples.triage(), text) for text in ("I was charged twice.", "No parcel came.")]
    ws.score("live", seen, [oe.Regex("\\w")])


def prompts(ws):
    weak = oe.samples.EXTRACTION_PROMPT.replace("The total of a credit note is negative.\n", "")
    run = ws.evaluate("invoices", oe.samples.extraction(weak), oe.samples.generated_invoices(36))
    ws.improve(run, step="extract", model=LARGE, budget_usd=None, proposals=1)


if __name__ == "__main__":
    with oe.Workspace(sys.argv[1]) as workspace, tempfile.TemporaryDirectory() as folder:
        tickets(workspace)
        scans(workspace, Path(folder))
        chats(workspace)
        surroundings(workspace)
        production(workspace)
        prompts(workspace)
    shutil.rmtree(workspace.path / "temporal")
