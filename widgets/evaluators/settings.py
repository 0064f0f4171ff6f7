"""What a form calls the settings whose names and docstrings are written for Python."""

import copy
from typing import Final

from pydantic.fields import FieldInfo

from orceval_nb.evaluators import Evaluator

_WORDS: Final = {
    "decides": ("Decides pass or fail", "Unticked, it only measures: its score is shown, and no row fails."),
    "fields checks": ("Fields with a check of their own", "Any other field must equal the expected one."),
    "fields expected": ("Expected fields", "A JSON object. Left out, it is what each case expects."),
    "fields ignore": ("Fields to leave out", "Such as id, or lines[*].note."),
    "fields threshold": ("Lowest score that passes", "F1, from 0 to 1. At 1, every field must be right."),
    "judge context": (
        "Context to judge against",
        "Where the retrieved text is, such as {{steps.retrieve}}, or a policy's text. "
        "Left blank, faithfulness reads what the model was sent.",
    ),
    "judge model": ("Model", "The model that judges, such as openai/gpt-6-luna."),
    "judge rubric": ("Rubric", "What a good output does, in a sentence. Or pick a built-in rubric."),
    "judge with_expected": ("Show the expected answer", "By default, only if the rubric speaks of it."),
    "judge with_trajectory": (
        "Show the steps",
        "The judge also sees each step's output and tool call.",
    ),
    "retrieval expected": ("Relevant ids", 'Such as ["doc-1"]. Left out, it is what each case expects.'),
    "retrieval k": ("Results that count (k)", "How far down the ranked list to look."),
    "retrieval key": ("Key of a document's id", "If the results are objects. By default, id or the like."),
    "retrieval measure": (
        "Measure",
        "recall: the share of the relevant ids that were found. precision: the share of the results that are "
        "relevant. hit: any was found. mrr and ndcg: how near the top.",
    ),
    "retrieval threshold": ("Lowest score that passes", "From 0 to 1."),
}
_FIRST: Final = {"judge": ("model", "context"), "fields": ("checks",)}


def worded(model: type[Evaluator], name: str) -> FieldInfo:
    """A setting's field, with the title and description that a form gives it."""
    field = copy.copy(model.model_fields[name])
    if words := _WORDS.get(f"{model.kind} {name}") or _WORDS.get(name):
        field.title, field.description = words
    return field


def main_settings(model: type[Evaluator]) -> list[str]:
    """The settings that are always in sight."""
    fields = model.model_fields.items()
    positional = [name for name, field in fields if field.kw_only is False or field.is_required()]
    return [*positional, *_FIRST.get(model.kind, ())]
