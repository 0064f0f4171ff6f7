"""The base of everything that users configure: evaluators, steps, flows and gates."""

import inspect
import re
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from orceval_nb.core.errors import Error, not_found


class Model(BaseModel):
    """A frozen pydantic model that raises our errors. `Field(kw_only=False)` makes a field positional."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
    _positional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, *values: Any, **settings: Any) -> None:
        owner = type(self).__name__
        if len(values) > len(self._positional):
            raise Error(f"{owner} takes {len(self._positional)} values by position. Name the other settings.")
        for name, value in zip(self._positional, values, strict=False):
            if name in settings:
                raise Error(f"{owner} was given {name} twice.")
            settings[name] = value
        try:
            super().__init__(**settings)
        except ValidationError as invalid:
            raise _explained(type(self), invalid) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        fields = cls.model_fields
        cls._positional = tuple(name for name, field in fields.items() if field.kw_only is False)
        # Shift-Tab shows this signature.
        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY
                if field.kw_only is not False
                else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=inspect.Parameter.empty
                if field.is_required()
                else field.get_default(call_default_factory=True),
            )
            for name, field in fields.items()
        ]
        cls.__signature__ = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    def changed(self, **changes: Any) -> Self:
        """A checked copy with some settings changed."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)


def _explained(model: type[Model], invalid: ValidationError) -> Error:
    problems = invalid.errors()
    for problem in problems:
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return not_found(model.__name__, "setting", problem["loc"][0], model.model_fields)
    place = ".".join(map(str, problems[0]["loc"]))
    if problems[0]["type"] == "missing":
        return Error(f"{model.__name__} needs {place}.")
    cause = problems[0]["msg"].removeprefix("Value error, ")
    if problems[0]["type"] != "value_error":
        cause = re.sub(r"^\w+ should ", "it must ", cause)
    return Error(f"{model.__name__}{f', {place}' if place else ''}: {cause}")
