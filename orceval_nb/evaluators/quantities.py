"""Checks of numbers and dates."""

import datetime
import re
from fractions import Fraction
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from orceval_nb.core.equality import is_number, typed
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Comparing, against_null
from orceval_nb.evaluators.dates import Moment, read_date
from orceval_nb.evaluators.numerals import number_in, read_number
from orceval_nb.evaluators.subject import wrong_type

Operator = Literal["==", "!=", "<", "<=", ">", ">="]

# A worked solution in GSM8K's form marks its own answer.
_WORKING = re.compile(r"\A.*\s#### ", re.DOTALL)


def _holds(op: Operator, excess: Fraction, slack: Fraction) -> bool:
    """Whether `op` holds for a value that is `excess` above the expected one. Within `slack` is equal."""
    if abs(excess) <= slack:
        return op in ("==", "<=", ">=")
    return op == "!=" or op[0] == (">" if excess > 0 else "<")


def _exact(number: float) -> Fraction:
    # By way of its text, so that 0.1 is a tenth.
    return Fraction(str(number))


def _written(number: Fraction) -> str:
    if number.denominator == 1 or abs(number) > 1e300:
        return str(round(number))
    return str(float(number))


class Number(Comparing):
    """Compares numbers, also as people write them: "$1,234.50", "15%". Give `min` or `max` for a range.

    Units and currencies are not compared. A piece of a formula or range, or one of "2 or 3", is no number.
    """

    kind: ClassVar[str] = "number"

    op: Operator = "=="
    """How the value must stand to the expected one. Within the tolerance, the two are equal."""
    tolerance: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The largest difference that counts as none."""
    relative_tolerance: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The same, as a share of the expected value: 0.01 is 1%. The larger tolerance applies."""
    extract: Literal["first", "last"] | None = None
    """Which number to take from an output in prose. Without it, text must be a number and nothing else."""
    min: float | None = Field(default=None, allow_inf_nan=False)
    """The lowest value that passes. A range is checked instead of an expected value."""
    max: float | None = Field(default=None, allow_inf_nan=False)
    """The highest value that passes."""

    def wants(self) -> dict[str, bool]:
        return {"actual": True} if self._is_range else {"actual": True, "expected": True}

    def compare(self, actual: Json, expected: Json = ABSENT) -> Verdict:
        if typed(expected) is None and self.op == "==":
            return against_null(actual)
        if self._is_range:
            ends: list[tuple[Operator, float | None]] = [(">=", self.min), ("<=", self.max)]
            conditions = [(op, _exact(end)) for op, end in ends if end is not None]
        else:
            conditions = [(self.op, self._expected_number(expected))]
        wanted = " and ".join(f"{'' if op == '==' else f'{op} '}{_written(end)}" for op, end in conditions)
        wanted += f" ± {self.tolerance:g}" if self.tolerance else ""
        wanted += f" ± {self.relative_tolerance * 100:g}%" if self.relative_tolerance else ""
        if (number := self._read(actual, self.extract)) is None:
            hint = "; no piece of a formula or range" if self.extract else '; for prose, set extract="last"'
            raise wrong_type(f"a number ({wanted}{hint if isinstance(actual, str) else ''})", actual)
        passed = all(_holds(op, number - end, self._slack(end)) for op, end in conditions)
        return Verdict.of(passed, f"expected {wanted}, got {_written(number)}")

    @property
    def _is_range(self) -> bool:
        return self.min is not None or self.max is not None

    def _slack(self, expected: Fraction) -> Fraction:
        return max(_exact(self.tolerance), _exact(self.relative_tolerance) * abs(expected))

    def _read(self, value: Json, extract: str | None = None) -> Fraction | None:
        if not isinstance(value, str):
            return _exact(value) if is_number(value) else None
        number = read_number(value)
        if number is None and extract:
            number = number_in(value, last=extract == "last")
        return None if number is None else Fraction(number)

    def _expected_number(self, expected: Json) -> Fraction:
        answer = _WORKING.sub("", expected) if self.extract and isinstance(expected, str) else expected
        if (number := self._read(answer)) is None:
            raise Error(
                f"Number needs a number and nothing else as its expected value, not {shown(expected)}."
            )
        return number

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        if self._is_range and (self.expected is not ABSENT or self.op != "=="):
            raise ValueError("give either min and max, or an expected value and op.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass.")
        if self.expected is not ABSENT and self.expected is not None:
            self._expected_number(self.expected)
        return self


class Date(Comparing):
    """Compares dates however they are written. The time of day counts only if the expected value has one."""

    kind: ClassVar[str] = "date"

    op: Operator = "=="
    """How the date must stand to the expected one: < is earlier."""
    tolerance_days: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The largest difference that counts as none."""
    order: Literal["day_first", "month_first"] | None = None
    """How to read 03/04/2025. Without it, such a date is an error."""

    def compare(self, actual: Json, expected: Json) -> Verdict:
        if typed(expected) is None and self.op == "==":
            return against_null(actual)
        wanted = self._expected_date(expected)
        described = f"{'' if self.op == '==' else f'{self.op} '}{wanted.isoformat()}"
        described += f" ± {self.tolerance_days:g} days" if self.tolerance_days else ""
        found = read_date(actual, self.order) if isinstance(actual, str) else None
        if found is None:
            raise wrong_type(f"a date ({described})", actual)
        if not isinstance(wanted, datetime.datetime):
            excess = Fraction(found.toordinal() - wanted.toordinal())
        elif not isinstance(found, datetime.datetime):
            raise wrong_type(f"a date with a time ({described})", actual)
        elif (found.tzinfo is None) != (wanted.tzinfo is None):
            raise Error(
                f"Only one of {shown(actual)} and {shown(expected)} has a time zone. Both or neither must."
            )
        else:
            excess = Fraction((found - wanted) // datetime.timedelta.resolution, 86_400_000_000)
        passed = _holds(self.op, excess, _exact(self.tolerance_days))
        return Verdict.of(passed, f"expected {described}, got {found.isoformat()}")

    def _expected_date(self, expected: Json) -> Moment:
        if (date := read_date(expected, self.order) if isinstance(expected, str) else None) is None:
            raise Error(f"Date needs a day, month and year as its expected value, not {shown(expected)}.")
        return date

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        if self.expected is not ABSENT and self.expected is not None:
            self._expected_date(self.expected)
        return self
