"""A message that spells Python needs a phrase in `core/phrases.py`, unless only Python can cause it."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

from orceval_nb.core.phrases import AS_OPTIONS, ON_SCREEN
from orceval_nb.core.spelling import plainly, with_options

ROOT = Path(__file__).parents[2]
PYTHON = re.compile(
    r"\w=(?!=)|\w\(\)|\b(?:oe|ws)\.\w|\b[a-z]+(?:_[a-z]+)*_(?:usd|pct|ms|dry|early|only|base)\b"
)
NOT_FOR_SCREENS = (
    "assistant/",
    "cli/",
    "samples/",
    "core/phrases.py",
    "store/sql.py",
    "views/markup.py",
    "functions/tracking.py",
)
ONLY_IN_PYTHON = (
    # An argument of the wrong type, or one that no form has
    " takes a",
    " takes one ",
    " takes oe.",
    " is a dict of ",
    "The value of ",
    " is not an evaluator",
    "A target is an",
    "Give a file as",
    "k=‹› needs",
    "baseline=",
    "That option goes to",
    "schema= is not",
    "names step ‹› twice",
    # How the user's own code is written
    "cannot await an event loop",
    "cannot be a step",
    "is not a step",
    "is a tool. Use",
    "a Temporal workflow class",
    "litellm's settings",
    "several tools are named",
    "instance of a Temporal plugin",
    "must come last",
    # What an object says of itself
    "For `oe.",
    " yet. Add one with",
)


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        text = "".join(part.value if isinstance(part, ast.Constant) else "‹›" for part in node.values)
        return re.sub("^‹›s=", "prompts=", text)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def texts_in(node):
    """Every text in some code, but for docstrings."""
    if (text := text_of(node)) is not None:
        yield text
    elif not (isinstance(node, ast.Expr) and text_of(node.value)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


@cache
def messages():
    paths = {
        path: path.relative_to(ROOT / "orceval_nb").as_posix() for path in ROOT.glob("orceval_nb/**/*.py")
    }
    return [
        (name, text)
        for path, name in sorted(paths.items())
        if not name.startswith(NOT_FOR_SCREENS)
        for text in texts_in(ast.parse(path.read_text(encoding="utf-8")))
        if text.count(" ") > 1 and not re.search(r"\n|\(\?", text)
    ]


def test_no_message_that_a_mouse_can_cause_spells_python_on_a_screen():
    spelt = [(name, text) for name, text in messages() if PYTHON.search(text)]
    assert len(spelt) > 100
    left = [(name, plainly(text)) for name, text in spelt if not any(part in text for part in ONLY_IN_PYTHON)]
    assert [f"{name}: {text}" for name, text in left if PYTHON.search(text)] == []


def test_every_phrase_is_part_of_a_message():
    everything = "\n".join(text for _, text in messages())
    phrases = (max(phrase.split("{}"), key=len) for phrase in ON_SCREEN | AS_OPTIONS)
    assert [phrase for phrase in phrases if phrase not in everything] == []


@pytest.mark.parametrize(
    ("message", "on_screen"),
    [
        ("RunSettings, budget_usd: it must be greater than 0", "Budget: it must be greater than 0"),
        ("$2 is spent. Resume with a larger budget_usd.", "$2 is spent. Resume with a larger budget."),
        ("Change it with dataset.edit('a{0}_ms', ...), or not.", "Edit 'a{0}_ms', or not."),
        ("It's kept. ws.run('x (new)', 2).resume() finishes it.", "It's kept. Resume finishes it."),
        (
            "The model's answer 'use retry_errors()' is wrong; use retry_errors()",
            "The model's answer 'use retry_errors()' is wrong; retry the errors",
        ),
        ('got "it\'s \\"so\\", or run with live=True"', None),
        ("KeyError: budget_usd is not in resume()", None),
    ],
)
def test_only_our_own_phrases_are_reworded(message, on_screen):
    assert plainly(message) == (on_screen or message)


def test_the_command_line_names_its_own_options():
    assert with_options("A live run cannot take reuse=True.") == "A live run cannot take --reuse."
