"""Every kind of evaluator, and the way back from the stored form."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from orceval_nb.core.errors import Error, not_found
from orceval_nb.core.values import clip, with_cells
from orceval_nb.evaluators.base import Evaluator, Outcome
from orceval_nb.evaluators.calls import Calls
from orceval_nb.evaluators.ceilings import MaxCost, MaxLatency, MaxTokens
from orceval_nb.evaluators.checking import Check
from orceval_nb.evaluators.combined import AllOf, AnyOf
from orceval_nb.evaluators.fields import Fields
from orceval_nb.evaluators.judge import Judge
from orceval_nb.evaluators.python import Python, evaluator
from orceval_nb.evaluators.quantities import Date, Number
from orceval_nb.evaluators.retrieval import Retrieval
from orceval_nb.evaluators.schema import Schema
from orceval_nb.evaluators.similar import Similar
from orceval_nb.evaluators.stored_class import EvaluatorClass
from orceval_nb.evaluators.structure import Json
from orceval_nb.evaluators.text import Contains, Equals, Regex

_BUILT_IN: list[type[Evaluator]] = [
    *(Equals, Contains, Regex, Similar, Number, Date, Json, Fields, Schema, Retrieval, Calls, Judge),
    *(MaxLatency, MaxCost, MaxTokens, AllOf, AnyOf, Python),
]
KINDS = {each.kind: each for each in _BUILT_IN}


class Unloaded(Evaluator):
    """A stored instance of a user's class that this process had not defined. It is looked for when needed."""

    stored: dict[str, Any]

    @cached_property
    def _definition(self) -> EvaluatorClass:
        return EvaluatorClass.from_spec(self.stored["class"])

    @cached_property
    def _loaded(self) -> Evaluator:
        self._definition.resolve()
        return from_spec(self.spec())

    def compare(self, **given: Any) -> Outcome:
        return self._loaded.comparer()(**given)

    def wants(self) -> dict[str, bool]:
        return self._loaded.wants()

    @cached_property
    def prepared(self) -> Check:
        return self._loaded.prepared

    def preflight(self) -> None:
        self._loaded.preflight()

    def check_cases(self, cases: Sequence[Any]) -> None:
        self._loaded.check_cases(cases)

    def type_label(self) -> str:
        return str(self.stored["class"]["qualname"]).rpartition(".")[2]

    def spec(self) -> dict[str, Any]:
        return self.stored | {"class": self._definition.spec()}

    def _shown_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.stored.items() if key not in ("kind", "class", "cells")}


def from_spec(spec: Mapping[str, Any]) -> Evaluator:
    """The evaluator that `spec()` described. No user code is imported until it is about to be used."""
    settings = dict(spec)
    kind = settings.pop("kind", None)
    if kind == "custom":
        place = settings.pop("class", None)
        if not isinstance(place, dict) or not place.keys() >= {"module", "qualname"}:
            raise Error("A stored evaluator of kind 'custom' must name its class.")
        definition = EvaluatorClass.from_spec({"fingerprint": ""} | place)
        if (cls := definition.loaded()) is None:
            common = {name: spec[name] for name in Evaluator.model_fields if name in spec}
            return Unloaded(stored=dict(spec), **common)
    elif not isinstance(kind, str) or (cls := KINDS.get(kind)) is None:
        raise not_found("orceval-nb", "evaluator kind", str(kind), KINDS)
    if (marks := settings.pop("cells", None)) and "expected" in settings:
        settings["expected"] = with_cells(settings["expected"], marks)
    made: Evaluator = cls.restored(settings)
    if kind == "custom":
        vars(made)["_definition"] = definition
    return made


def as_evaluator(value: Evaluator | Mapping[str, Any] | Callable[..., Any]) -> Evaluator:
    """An evaluator from itself, its stored form or a plain function."""
    if isinstance(value, Evaluator):
        return value
    if isinstance(value, Mapping):
        return from_spec(value)
    if isinstance(value, type) and issubclass(value, Evaluator):
        raise Error(f"{value.__name__} is a class. Write {value.__name__}() to make an evaluator of it.")
    if callable(value):
        return evaluator(value)
    raise Error(f"{clip(repr(value), 80)} is not an evaluator. Give one such as oe.Equals(), or a function.")
