"""Inputs made from the fields of a model, such as an evaluator or a gate."""

import types
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, Union, get_args, get_origin

import ipywidgets
from pydantic.fields import FieldInfo

from orceval_nb.core.spelling import label_of
from orceval_nb.core.values import ABSENT, to_json

from .controls import number_in
from .inputs import Input, OnChange, ValueInput, choice

_PLACEHOLDERS: Final = {
    "expected": "What each case expects",
    "path": "The whole value",
    "settings": '{"temperature": 0}',
    "step": "The final output",
}
_PROSE: Final = ("rubric",)


def input_for(name: str, field: FieldInfo, value: Any, on_change: OnChange, *, hint: bool = True) -> Input:
    """The input that suits a field's type, holding `value`. Left empty, it reads as ABSENT: the default."""
    label = field.title or label_of(name)
    about = (field.description or "").replace("`", "")
    made = _made(name, label, field, value, on_change, about if hint else "")
    made.control.tooltip = about or None
    return made


def _made(name: str, label: str, field: FieldInfo, value: Any, on_change: OnChange, hint: str) -> Input:
    kind, optional = _without_none(field.annotation)
    default = ABSENT if field.is_required() else field.get_default(call_default_factory=True)
    held = default if value is ABSENT else value
    if kind is bool and not optional:
        box = ipywidgets.Checkbox(held is True, indent=False)
        return Input(label, box, held is True, on_change, hint=hint)
    if kind is bool or get_origin(kind) is Literal:
        options = {"Yes": True, "No": False} if kind is bool else {str(each): each for each in get_args(kind)}
        options = {"Default": None} | options if optional else options
        return choice(
            label, options, next(iter(options.values())) if held is ABSENT else held, on_change, hint
        )
    is_unset = value is ABSENT or value is None
    if kind in (int, float):
        text = "" if is_unset else str(value).removesuffix(".0")
        line = ipywidgets.Text(text, placeholder="" if default in (ABSENT, None) else f"{default:g}")
        return Input(label, line, value, on_change, lambda text: _number(name, label, text), hint)
    if kind is str:
        control = ipywidgets.Textarea(rows=3) if name in _PROSE else ipywidgets.Text()
        control.value, control.placeholder = "" if is_unset else value, _PLACEHOLDERS.get(name, "")
        # Spaces count in a pattern, and are a slip in the name of a step or a model.
        trimmed = str if field.is_required() else str.strip
        return Input(label, control, value, on_change, lambda text: trimmed(text) or ABSENT, hint)
    if kind == list[str]:
        lines = ipywidgets.Textarea("" if is_unset else "\n".join(value), rows=2, placeholder="One a line")
        return Input(label, lines, value, on_change, _lines, hint)
    modes = ["none"] * (not field.is_required()) + ["text"] * (kind is Any) + ["json"]
    shown = value if value is ABSENT else to_json(value, label)
    return ValueInput(label, shown, on_change, modes=modes, placeholder=_PLACEHOLDERS.get(name, hint))


def settings_of(inputs: Mapping[str, Input]) -> dict[str, Any]:
    """What the inputs hold, by name, without those that are empty."""
    return {name: value for name, each in inputs.items() if (value := each.read()) is not ABSENT}


def in_order(inputs: Iterable[Input]) -> list[Input]:
    """Inputs as a form lays them out: wide ones and then check boxes last, so that the rows line up."""
    return sorted(
        inputs,
        key=lambda each: (
            isinstance(each.control, ipywidgets.Checkbox),
            isinstance(each, ValueInput),
        ),
    )


def _without_none(annotation: Any) -> tuple[Any, bool]:
    others = [each for each in get_args(annotation) if each is not types.NoneType]
    if get_origin(annotation) in (Union, types.UnionType) and len(others) == 1:
        return others[0], True
    return annotation, False


def _number(name: str, label: str, text: str) -> Any:
    unit = "$" if name.endswith("usd") else "%" if name.endswith("_pct") else ""
    return ABSENT if (number := number_in(text, label, unit)) is None else number


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
