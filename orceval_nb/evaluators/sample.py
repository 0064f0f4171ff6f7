"""A made-up row, to try an evaluator on."""

from pydantic import Field

from orceval_nb.core.config import Model
from orceval_nb.core.trace import StepTrace, Trace, Usage
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Evaluator
from orceval_nb.evaluators.judge import Judge
from orceval_nb.paths.expressions import references


class Sample(Model):
    """An output, and whatever else a check looks at. The output also stands for that of any step."""

    output: Json = ""
    expected: Json = ABSENT
    input: Json = None
    context: str | None = Field(default=None, title="Retrieved text")
    """What a judge's context stands for."""
    calls: list[Json] | None = None
    expected_calls: list[Json] | None = None
    latency_ms: float | None = Field(default=None, ge=0)
    cost_usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)

    def verdict_of(self, evaluator: Evaluator) -> Verdict:
        """Grade the sample with an evaluator. A judge really calls its model."""
        usage = Usage(total_tokens=self.tokens, cost_usd=self.cost_usd)
        judges = [part for part in evaluator.parts() if isinstance(part, Judge)]
        names = list(dict.fromkeys(step for part in evaluator.parts() for step in part.named_steps()))
        # Were the output its own context, it would always be faithful.
        outputs = dict.fromkeys(names, self.output) | {
            each.step: self.context or ""
            for judge in judges
            for each in references(judge.context)
            if each.step and each.step != judge.step
        }
        steps = tuple(
            StepTrace(name, name, "agent", output=output, duration_ms=self.latency_ms, usage=usage)
            for name, output in outputs.items()
        )
        calls = self.calls
        if self.context and any(judge.reads_messages() for judge in judges):
            calls = [*(calls or ()), {"name": "retrieve", "result": self.context}]
        if calls and len(names) == 1:
            calls = [call | {"step_id": names[0]} if isinstance(call, dict) else call for call in calls]
        trace = Trace(self.input, self.output, steps=steps, usage=usage, latency_ms=self.latency_ms)
        return evaluator.check(self.output, self.expected, calls, self.expected_calls, self.input, trace)
