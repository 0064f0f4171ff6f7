"""Limits on what a row may use."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from orceval_nb.errors import Error
from orceval_nb.evaluators.base import Evaluator
from orceval_nb.trace import Trace
from orceval_nb.verdict import Verdict


class Ceiling(Evaluator):
    """A limit on the whole execution, or on one step with those inside it. An unknown amount is an error."""

    @staticmethod
    def within(amount: float | None, limit: float, form: str, unknown: str) -> Verdict:
        """Whether the amount is at most the limit."""
        if amount is None:
            raise Error(unknown)
        reason = f"expected at most {form.format(limit)}, got {form.format(amount)}"
        # Sums of costs are off in their last digits.
        return Verdict(
            "pass" if round(amount, 12) <= limit else "fail", None, reason, actual=amount, expected=limit
        )

    @model_validator(mode="after")
    def _has_no_path(self) -> Self:
        if self.path is not None:
            raise ValueError(
                "a path does not apply to a ceiling. For a field, use Number(max=..., path=...)."
            )
        return self


class MaxLatency(Ceiling):
    """Passes when the row took at most this long, not counting waits for a slot or a rate limit."""

    kind: ClassVar[str] = "max_latency"

    ms: float = Field(kw_only=False, ge=0, allow_inf_nan=False)
    """Milliseconds."""

    def compare(self, trace: Trace) -> Verdict:
        return self.within(
            trace.latency_ms, self.ms, "{:.8g} ms", "The latency is unknown: none was recorded."
        )


class MaxCost(Ceiling):
    """Passes when the row's model calls cost at most this much. Judges are not counted."""

    kind: ClassVar[str] = "max_cost"

    usd: float = Field(kw_only=False, ge=0, allow_inf_nan=False)
    """US dollars."""

    def compare(self, trace: Trace) -> Verdict:
        unknown = "The cost is unknown: no usage was reported, or a model needs a price from ws.prices.set()."
        return self.within(trace.cost_usd, self.usd, "${:.8g}", unknown)


class MaxTokens(Ceiling):
    """Passes when the row used at most this many tokens. Judges are not counted."""

    kind: ClassVar[str] = "max_tokens"

    tokens: int = Field(kw_only=False, ge=0)
    """Prompt and completion tokens together."""

    def compare(self, trace: Trace) -> Verdict:
        unknown = "The token count is unknown: no usage was reported."
        return self.within(trace.total_tokens, self.tokens, "{:,} tokens", unknown)
