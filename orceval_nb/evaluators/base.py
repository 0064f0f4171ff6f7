"""The base of every evaluator."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Self

from msgspec import structs
from pydantic import BeforeValidator, Field, field_validator, model_validator

from orceval_nb.core import background, secrets
from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error, describe, listed
from orceval_nb.core.trace import Trace
from orceval_nb.core.values import ABSENT, Json, cell_marks, fingerprint, shown, to_json
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.checking import Check
from orceval_nb.evaluators.stored_class import EvaluatorClass, as_defined
from orceval_nb.evaluators.subject import INGREDIENTS, Subject
from orceval_nb.evaluators.user_code import THRESHOLD, TIMEOUT, guarded
from orceval_nb.paths.jsonpath import parse_path

_COMMON = ("path", "step", "negate", "decides", "name", "expected")

Outcome = Verdict | Awaitable[Verdict]
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""A list of texts, for which one text will do."""


class Evaluator(Model):
    """A reusable check. Subclass it with fields for its settings, and one method:

        class Shorter(oe.Evaluator):
            words: int = 50

            def compare(self, actual):
                return oe.Verdict.of(len(actual.split()) < self.words)

    Steps, paths, negation, missing expectations and errors are handled for it. `compare` may return all that
    an evaluator function may, and fields named `threshold`, `timeout` and `readonly` mean what they do there.
    """

    kind: ClassVar[str] = "custom"

    name: str | None = None
    """What its verdicts are called."""
    path: str | None = None
    """A JSONPath such as $.total, to check a part of the value. Every match must pass."""
    step: str | None = None
    """The step to check, instead of the final output. Every pass through it must pass."""
    negate: bool = False
    """Pass where the check would fail. A missing step or path, or a wrong type, still fails."""
    decides: bool = True
    """If False, it is only measured: it passes or fails nothing, and a score can be any finite number."""

    def compare(self, *values: Any, **named: Any) -> Outcome:
        """The verdict. Take what is needed by name: actual, expected, input, calls, steps, case, trace..."""
        raise NotImplementedError

    def check(
        self,
        output: object = None,
        expected: object = ABSENT,
        calls: object = None,
        expected_calls: object = None,
        input: object = None,
        trace: Trace | None = None,
    ) -> Verdict:
        """Try the evaluator on one output, outside any run. Steps, latency and usage come from `trace`."""
        try:
            self.preflight()
            trace = trace or Trace()
            if calls is not None:
                trace = structs.replace(trace, tool_calls=to_json(calls, "calls"))
            if expected_calls is None and self.prepared.needs_calls and isinstance(expected, list):
                expected_calls = expected
            subject = Subject(
                to_json(output, "The output"),
                expected if expected is ABSENT else to_json(expected, "The expected value"),
                to_json(expected_calls, "expected_calls"),
                to_json(input, "The input"),
                trace,
                prices={},
            )
            verdict = background.wait(self.prepared.run(subject, self.display_name))
        except Error as error:
            verdict = Verdict(
                "error", None, describe(error), self.display_name, self.kind, self.step, self.path
            )
        # It goes straight to a screen, and not through the store.
        return structs.replace(verdict, reason=secrets.scrub(verdict.reason))

    @cached_property
    def display_name(self) -> str:
        """The name given, or one made of its kind, step and path."""
        return self.name or " ".join(
            filter(None, ["not" if self.negate else None, self.verdict_label(), self.step, self.path])
        )

    def verdict_label(self) -> str:
        """What its verdicts are named for."""
        return self.type_label()

    def type_label(self) -> str:
        """The name of this type of check, such as Equals."""
        return type(self).__name__

    def describe(self) -> str:
        """One line for people, such as: Number(42, tolerance=0.5, path="$.total")."""
        return f"{self.type_label()}({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        settings = self._shown_settings()
        values = [shown(settings.pop(name), 80) for name in self._positional if name in settings]
        common = {name: settings.pop(name) for name in _COMMON if name in settings}
        return values + [f"{name}={shown(value, 80)}" for name, value in (settings | common).items()]

    def _settings(self) -> dict[str, Json]:
        """The settings that differ from their defaults, as JSON."""
        is_custom = self._is_custom()  # A user can edit the defaults of their own class, so those are kept.
        return {
            name: to_json(_storable(value), f"The setting {name} of {type(self).__name__}")
            for name, default in _defaults(type(self)).items()
            if (value := getattr(self, name)) != default or (is_custom and name not in _COMMON)
        }

    def _shown_settings(self) -> dict[str, Json]:
        return self._settings()

    def spec(self) -> dict[str, Json]:
        """The evaluator as JSON, from which `from_spec` makes it again."""
        spec = {"kind": self.kind, **self._settings()}
        if marks := cell_marks(self.own_expected):
            spec["cells"] = marks
        return spec | {"kind": "custom", "class": self._definition.spec()} if self._definition else spec

    @cached_property
    def _definition(self) -> EvaluatorClass | None:
        return as_defined(type(self)) if self._is_custom() else None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that could change a verdict, which leaves out the name."""
        return fingerprint({key: value for key, value in self._identity().items() if key != "name"})

    def _identity(self) -> dict[str, Json]:
        return self.spec() | ({"class": self._definition.identity()} if self._definition else {})

    @cached_property
    def prepared(self) -> Check:
        """The evaluator as a `Check`, which a run applies to each row."""
        return Check(
            kind=self.kind,
            step=self.step,
            path=self.path,
            negate=self.negate,
            decides=self.decides,
            own_expected=self.own_expected,
            wants=self.wants(),
            grades_output=self.grades_output(),
            sees_tags=self.sees_tags(),
            takes_list=self.takes_list(),
            zero_scores=self.zero_scores(),
            tallies=self.tallies(),
            compare=self.comparer(),
            check_expected=self.check_expected,
        )

    @property
    def own_expected(self) -> Json:
        """The expected value that was given to the evaluator, or ABSENT."""
        return self.__dict__.get("expected", ABSENT)

    def wants(self) -> dict[str, bool]:
        """The parameters of `compare`, and whether each is required."""
        # A notebook can reload a user's method in place, so only ours are read once.
        return _wanted_by(self.compare) if self._is_custom() else dict(_built_in_wants(type(self)))

    def grades_output(self) -> bool:
        """Whether the value that it looks at is graded as an answer, not as a report of calls or usage."""
        return True

    def sees_tags(self) -> bool:
        """Whether it is given the output with its reasoning, and not the answer alone."""
        return False

    def takes_list(self) -> bool:
        """Whether the matches of its path are one list to it, and not each a value to check."""
        return False

    def zero_scores(self) -> Sequence[str] | None:
        """If having nothing to compare scores 0, the names of its several scores. Otherwise None."""
        return None

    def tallies(self) -> bool:
        """Whether its verdicts' `details` are counts by field, which add up over the values that it meets."""
        return False

    def named_steps(self) -> list[str]:
        """The steps that it refers to."""
        return [] if self.step is None else [self.step]

    def reads_messages(self) -> bool:
        """Whether it needs the messages of the target's model calls."""
        return False

    def comparer(self) -> Callable[..., Outcome]:
        """`compare`, with a time limit and a checked result if it is a user's."""
        if self.compare.__module__.startswith("orceval_nb."):
            return self.compare
        timeout, readonly = getattr(self, "timeout", TIMEOUT), getattr(self, "readonly", ())
        threshold = getattr(self, "threshold", None)
        if not (isinstance(threshold, int | float) and 0 < threshold <= 1):  # It may count words, say.
            threshold = THRESHOLD
        return guarded(self.compare, self.type_label(), timeout, threshold, readonly, self.decides)

    def parts(self) -> Iterator["Evaluator"]:
        """This evaluator and those inside it."""
        yield self

    def refreshed(self) -> "Evaluator":
        """The evaluator with any function whose cell was run again taken in its new form."""
        return self

    def models(self) -> set[str]:
        """The models that it calls."""
        return set()

    def preflight(self) -> None:
        """Refuse now what would fail on every row, such as a missing key. It may block."""

    def check_expected(self, expected: Json) -> None:
        """Refuse, before a run, an expected value that any output would satisfy."""

    def check_cases(self, cases: Sequence[Any]) -> None:
        """Refuse, before a run, a setting that does not fit the cases, such as a name that none has."""

    @classmethod
    def restored(cls, settings: dict[str, Any]) -> Self:
        """The evaluator that has these stored settings."""
        return cls(**settings)

    @classmethod
    def _is_custom(cls) -> bool:
        return not cls.__module__.startswith("orceval_nb.")

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if not cls._is_custom() or cls.compare is Evaluator.compare:
            return
        known = ["actual", "expected", *INGREDIENTS]
        for name in list(inspect.signature(cls.compare).parameters)[1:]:
            if name not in known:
                raise Error(f"{cls.__name__}.compare takes {name!r}. It can take {listed(known)}.")
        as_defined(cls)

    @field_validator("path")
    @classmethod
    def _path_parses(cls, path: str | None) -> str | None:
        return None if path is None else parse_path(path).text

    @model_validator(mode="after")
    def _can_compare(self) -> Self:
        if type(self).compare is Evaluator.compare:
            raise ValueError("it needs a method compare(self, actual, expected) that returns a Verdict.")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evaluator) and (self.fingerprint, self.name) == (
            other.fingerprint,
            other.name,
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return self.describe()

    __str__ = __repr__

    # Copies must not share, or try to copy, what was prepared for the original.
    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return self.changed(**(update or {}))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self

    def __getstate__(self) -> dict[Any, Any]:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": fields}


@cache
def _defaults(kind: type[Evaluator]) -> dict[str, Any]:
    return {name: field.get_default(call_default_factory=True) for name, field in kind.model_fields.items()}


def _wanted_by(compare: Callable[..., Outcome]) -> dict[str, bool]:
    return {name: each.default is each.empty for name, each in inspect.signature(compare).parameters.items()}


@cache
def _built_in_wants(kind: type[Evaluator]) -> dict[str, bool]:
    return {name: is_required for name, is_required in _wanted_by(kind.compare).items() if name != "self"}


def _storable(setting: object) -> object:
    if isinstance(setting, dict):
        return {key: item.spec() if isinstance(item, Evaluator) else item for key, item in setting.items()}
    if isinstance(setting, list):
        return [item.spec() if isinstance(item, Evaluator) else item for item in setting]
    return setting


class Comparing(Evaluator):
    """An evaluator whose first argument is the expected value."""

    expected: Json = Field(default=ABSENT, kw_only=False)
    """Left out, it is the case's `expected`: at `path`, if that is an object or a list."""

    @field_validator("expected")
    @classmethod
    def _is_json(cls, expected: object) -> Json:
        return expected if expected is ABSENT else to_json(expected, f"The expected value of {cls.__name__}")

    @model_validator(mode="after")
    def _expected_is_usable(self) -> Self:
        if self.expected is not ABSENT:
            self.check_expected(self.expected)
        return self


def against_null(actual: Json) -> Verdict:
    """The verdict where null is expected, which only null satisfies."""
    return Verdict.of(actual is None, f"expected null, got {shown(actual)}")
