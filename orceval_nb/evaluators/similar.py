"""How close two texts are."""

import math
from typing import ClassVar

from pydantic import Field
from rapidfuzz import fuzz

from orceval_nb import llm
from orceval_nb.core.equality import is_number
from orceval_nb.core.errors import Error
from orceval_nb.core.values import Json, as_text, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Outcome, against_null
from orceval_nb.evaluators.remote import Remote
from orceval_nb.evaluators.subject import Subject, wrong_type
from orceval_nb.evaluators.text import TextComparing

_MOST_COMPARISONS = 100_000**2


class Similar(Remote, TextComparing):
    """Passes when the text is close to the expected text: by its characters, or by a `model`'s embeddings.

    Neither understands negation: "is covered" is close to "is not covered". Use a Judge for meaning.
    """

    kind: ClassVar[str] = "similar"

    threshold: float = Field(default=0.8, ge=0, le=1)
    """The lowest similarity that passes."""

    def compare(self, actual: Json, expected: Json, subject: Subject) -> Outcome:
        if expected is None:
            return against_null(actual)
        if not isinstance(expected, str) and not is_number(expected):
            raise Error(f"Similar needs text as its expected value, not {shown(expected)}. Give it a path.")
        if not isinstance(actual, str):
            raise wrong_type(f"text like {shown(expected)}", actual)
        one, other = self.tidy(actual), self.tidy(as_text(expected))
        if self.model and one and other:
            return self._by_embeddings(self.model, one, other, subject.prices)
        if len(one) * len(other) > _MOST_COMPARISONS:
            raise Error("These texts are too long for Similar, whose limit is 100,000 characters each.")
        return self._verdict(fuzz.ratio(one, other) / 100, one, other)

    async def _by_embeddings(self, model: str, actual: str, expected: str, prices: llm.Prices) -> Verdict:
        (one, other), usage = await llm.embed(
            model, [actual, expected], prices=prices, api_base=self.api_base, settings=self.settings
        )
        lengths = math.hypot(*one) * math.hypot(*other)
        if len(one) != len(other) or not 0 < lengths < math.inf:
            return Verdict("error", None, f"{model} gave embeddings that cannot be compared.", usage=usage)
        cosine = sum(a * b for a, b in zip(one, other, strict=True)) / lengths
        verdict = self._verdict(min(max(cosine, 0), 1), actual, expected)
        verdict.usage = usage
        return verdict

    def _verdict(self, similarity: float, actual: str, expected: str) -> Verdict:
        score = round(float(similarity), 12)  # Or noise would fail a score that is at the threshold.
        measure = f"similarity {score:.3f}, threshold {self.threshold:g}"
        reason = f"expected {shown(expected)}, got {shown(actual)}: {measure}"
        return Verdict.of(score >= self.threshold, reason, score)
