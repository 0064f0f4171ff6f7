"""Every form of the workbench: how to open it, what to type in it, and what must then be stored."""

from collections.abc import Callable
from typing import NamedTuple

import orceval_nb as oe
from tests.traces.make_files import FILES

SETUP = f"""
import pathlib, threading, time
from orceval_nb.widgets.kit.controls import visible_within

free = threading.Event()
free.set()

def echo(input, prompt="Say it back."):
    free.wait()
    return input if prompt else ""

def stopped(start):
    free.clear()
    work = start()
    work.cancel()
    free.set()
    return work

def redraw():
    for box in visible_within(board):
        if getattr(box, "continuous_update", True) is False:
            box.tooltip = str(time.time())

def go(place, *buttons, **what):
    board.go(place, **what)
    for label in buttons:
        board.wait().press(label)
    return board.wait().panel

spans = pathlib.Path({str(FILES / "genai_openai.jsonl")!r}).read_bytes()
words = ws.datasets.add("words", [oe.Case("a", "a", id="right"), oe.Case("b", "c", id="wrong")])
ws.flows.publish(echo)
first = ws.evaluate("first", ws.flows.get("echo", 1), words)
board = ws.dashboard()
"""
REDRAW = "redraw()"
"""Redraws the boxes that send their text only when they are left."""


class Form(NamedTuple):
    """`opening` runs in the kernel. `typed` is by label, and is a pair for a choice or True for a tick."""

    opening: str
    typed: dict
    button: str
    stored: Callable | None
    """Reads the workspace. With None nothing is stored, and `expected` is text that is then shown."""
    expected: object
    yes: str | None = None


def settings(run, *names):
    return [run.settings[name] for name in names]


FORMS = {
    "new dataset": Form(
        "go('datasets', 'New dataset')",
        {"Name": "billing", "Description": "Questions on bills"},
        "Create dataset",
        lambda ws: ws.datasets["billing"].description,
        "Questions on bills",
    ),
    "case": Form(
        "go('datasets', 'Add a case', dataset='billing')",
        {"Case id": "twice", "Input": "billing question", "Expected output": "a refund", "Tags": "edge, vat"},
        "Save case",
        lambda ws: [(case.id, case.input, case.expected, list(case.tags)) for case in ws.datasets["billing"]],
        [("twice", "billing question", "a refund", ["edge", "vat"])],
    ),
    "dataset's details": Form(
        "go('datasets', '← billing', 'Edit details')",
        {"Description": "Bills and refunds", "Flow": ("None", "echo")},
        "Save details",
        lambda ws: (ws.datasets["billing"].description, ws.datasets["billing"].flow),
        ("Bills and refunds", "echo"),
    ),
    "rename": Form(
        "go('datasets', 'Rename')",
        {"New name": "invoices"},
        "Save name",
        lambda ws: sorted(ws.datasets.names()),
        ["invoices", "words"],
    ),
    "price": Form(
        """go('launch', "Set a model's price")""",
        {
            "Model to price": "openai/homemade",
            "$ per million tokens in": "$1.25",
            "$ per million tokens out": "10",
        },
        "Save the price",
        lambda ws: ws.prices.table_pl.rows(),
        [("openai/homemade", 1.25, 10, None)],
    ),
    "evaluator": Form(
        "go('evaluators').form.kind.control.label = 'Regex'",
        {"Name": "order-id", "Pattern": "^ORD-[0-9]{5}$", "Negate": True},
        "Save evaluator",
        lambda ws: ws.evaluators["order-id"],
        oe.Regex("^ORD-[0-9]{5}$", negate=True),
    ),
    "capture": Form(
        "go('executions', 'Save as test case', workflow_id=first.rows_pl['workflow_id'][0])",
        {"Dataset": ("invoices", "words"), "Case id": "captured", "Expected output": "as corrected"},
        "Save case",
        lambda ws: ws.datasets["words"]["captured"].expected,
        "as corrected",
    ),
    "grading": Form(
        "panel = go('executions', '← Executions'); panel.source.label = 'In a trace file…'\n"
        "panel.wait().file.receive('spans.jsonl', spans)\n"
        "panel.wait().press('Grade…').scoring.evaluators.pick('order-id')",
        {"Name of the run": "last night", "Judges' budget (USD)": "$1.25"},
        "Grade",
        lambda ws: settings(ws.run("last night"), "budget_usd"),
        [1.25],
    ),
    "launch": Form(
        "go('launch', run=first)",
        {
            "Evaluation name": "typed",
            "Output to grade": "{{input}}",
            "Budget, $": "$2.50",
            "Repeats": ("3", "2"),
        },
        "Run dry",
        lambda ws: settings(ws.run("typed"), "output", "budget_usd", "repeat"),
        ["{{input}}", 2.5, 2],
    ),
    "resume": Form(
        "cut = stopped(lambda: ws.evaluate('cut', echo, words, budget_usd=1, concurrency=1, wait=False))\n"
        "go('runs', run=cut)",
        {"New budget": "12.75"},
        "Resume",
        lambda ws: settings(ws.run("cut"), "budget_usd"),
        [12.75],
    ),
    "set aside": Form(
        "go('runs', 'Manage', run=cut)",
        {"Reason": "the index was down"},
        "Set aside",
        lambda ws: ws.run("cut").reason_set_aside,
        "the index was down",
        yes="Yes, set aside",
    ),
    "review": Form(
        "go('runs', 'Review', run=first)",
        {"Reviewer": "Ada Byron"},
        "✓ Pass (P)",
        lambda ws: ws.run("first").labels_pl["reviewer"].to_list(),
        ["Ada Byron"],
    ),
    "gate": Form(
        "go('gates', 'Set a gate', flow='echo')",
        {"Environment": "canary", "Evaluation": ("typed", "first"), "Lowest pass rate (%)": "95%"},
        "Save gate",
        lambda ws: ws.gates.get("echo", "canary"),
        [oe.Gate("first", min_pass_pct=95)],
    ),
    "promotion": Form(
        "go('gates', 'Check')",
        {"Reason": "a hotfix for the outage"},
        "Force promotion",
        lambda ws: ws.flows.log_pl()["reason"].drop_nulls().to_list()[-1],
        "a hotfix for the outage",
        yes="Force it",
    ),
    "study": Form(
        "go('studies', 'New study').form.visit(run=first); board.panel.form.sweep.add('prompt')",
        {"Study name": "wordings", "Values of prompt": "Say it.\nRepeat it.", "Margin (points)": "12.5"},
        "Run dry",
        lambda ws: (ws.open_study("wordings").margin_pct, len(ws.open_study("wordings").runs)),
        (12.5, 2),
    ),
    "study's budget": Form(
        "more = {'prompt': ['One.', 'Two.']}\n"
        "halted = stopped(lambda: ws.study('halted', echo, words, params=more, budget_usd=1, wait=False))\n"
        "go('studies', study=halted)",
        {"New budget": "$3.75"},
        "Resume",
        lambda ws: ws.open_study("halted").budget_usd,
        3.75,
    ),
    "prompt search": Form(
        "go('studies', improve=first)",
        {"Model that rewrites it": "stand-in/large", "Most proposals": "25"},
        "Start the search",
        None,
        "up to 25 proposals by stand-in/large",
    ),
    "assistant": Form(
        "go('assistant', run=first)",
        {"Case": "right"},
        "Why did this case fail?",
        None,
        "The case passed",
    ),
    "run all": Form(
        "go('batch')",
        {"Budget": "$7.25"},
        "Run all dry",
        None,
        "$7.25",
    ),
}
