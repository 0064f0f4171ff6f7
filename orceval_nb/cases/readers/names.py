"""The names that people and other tools give to columns."""

import re
import unicodedata
from difflib import get_close_matches
from typing import Final

# For each role, names in tiers. The best tier that is present decides; two names in it are ambiguous.
USUAL: Final[dict[str, tuple[tuple[str, ...], ...]]] = {
    "input": (
        ("input", "inputs", "vars", "question", "query", "prompt", "user_input", "instruction", "problem"),
        ("text", "message", "messages", "utterance", "sentence"),
    ),
    "expected": (
        (
            *("expected", "expected_output", "expected_answer", "expected_response", "expected_result"),
            *("ideal", "target", "ground_truth", "reference", "reference_answer", "correct_answer", "gold"),
        ),
        ("answer", "label"),
    ),
    "id": (("id", "case_id"),),
    "tags": (("tags", "tag"),),
    "critical": (("critical",),),
    "expected_calls": (("expected_calls", "expected_tool_calls", "expected_tool_use", "expected_tools"),),
    "recorded_calls": (("recorded_calls",),),
    "events": (("events",),),
    "metrics": (("metrics",),),
    "metrics_only": (("metrics_only",),),
    "enabled": (("enabled",),),
    "metadata": (("metadata",),),
    "origin": (("case_origin",),),
    "expected_cells": (("expected_cells",),),
}
LABELS: Final = ("label", "labels", "category", "class", "intent", "sentiment", "priority")
"""What a classification set expects of its `text` column."""

KNOWN: Final = frozenset(name for tiers in USUAL.values() for tier in tiers for name in tier)
_MISSPELLABLE = ("expected", "expected_output", "expected_calls", "ground_truth", "answer", "target")
_TRUTH = re.compile(
    r"truth|(?<![a-z])(gold(en)?|gt|correct|ideal|expected|desired)(?![a-z])|answer_key"
    r"|(?<![a-z])(ref(erence)?|target|true|right|real|actual|human|expert|best|accept(ed|able)|approved|verified"
    r"|(std|standard)(?=_ans))s?[_.]?((ans(wer)?|response|output|result|label|class|category|intent|sentiment|text|value)s?)?[_\d]*$"
)
_ASSERTIONS = re.compile(r"assert|asserts|assertions|__expected\d*")
_FORMS = (":json", ":text")


def without_form(name: str) -> str:
    """A column's name without the `:json` or `:text` that says how to read its cells."""
    return name[:-5] if name.lower().endswith(_FORMS) else name


def plain(name: str) -> str:
    """A column's name as it is matched: `Expected Output` and `expectedOutput` are `expected_output`."""
    name = unicodedata.normalize("NFKC", without_form(name)).strip()
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name).casefold()


def holds_assertions(name: str) -> bool:
    """Whether a column holds promptfoo's assertions."""
    return _ASSERTIONS.fullmatch(plain(name)) is not None


def resembles_expectation(name: str) -> bool:
    """Whether a column looks like a misspelling of one that holds expectations."""
    name = plain(name).lstrip("_")
    close = get_close_matches(name, _MISSPELLABLE, n=1, cutoff=0.8)
    return name.startswith("expect") or (bool(close) and abs(len(close[0]) - len(name)) <= 1)


def resembles_truth(name: str) -> bool:
    """Whether a column may hold the right answers, so that an `answer` beside it may be a model's."""
    name = plain(name)
    # What a model said is often called actual_output.
    found = _TRUTH.search(name) and not re.fullmatch(r"actual_(output|response)s?", name)
    return bool(found) or name == "labels" or resembles_expectation(name)


def is_usual(name: str) -> bool:
    """Whether a column of this name is given a role without being asked for."""
    name = plain(name)
    return name in KNOWN or name.startswith(("input_", "input.", "inputs.", "__expected"))


def resembles_expected_calls(name: str) -> bool:
    """Whether a column looks like a misspelling of `expected_calls`, or a part such as expected_calls.0."""
    whole = plain(name).partition(".")[0]
    return resembles_expectation(whole) and re.search(r"_(tool_)?cal+s?$|_tools?$", whole) is not None


def is_free(name: str) -> bool:
    """Whether a column of this name is always read back as metadata, under the same name."""
    return (
        re.fullmatch(r"[a-z][a-z0-9_]{0,60}", name) is not None
        and name not in KNOWN | {"evaluators"}
        and not holds_assertions(name)
        and not resembles_expectation(name)
    )
