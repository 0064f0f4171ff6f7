"""A model as the judge of an output."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from orceval_nb import llm
from orceval_nb.core.chat import TURN
from orceval_nb.core.errors import Error
from orceval_nb.core.reasoning import names_tag, separate
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.context import check_context, found_context, given_context, is_empty
from orceval_nb.evaluators.judging import decision_in, decision_schema, fenced
from orceval_nb.evaluators.remote import Remote
from orceval_nb.evaluators.rubrics import OF_WHOLE_CHATS, RUBRICS, built_in, refuse_near_miss
from orceval_nb.evaluators.subject import Subject, in_cases
from orceval_nb.paths.expressions import references

# A judge that is told to compare with an answer that it was not shown makes up its verdict.
# "The expected answer is 4" needs none.
_SPEAKS_OF_EXPECTED = re.compile(
    r"(?i:\b(?:the (?:expected|reference|gold|ideal) (?:answer|output|response|result|value)"
    r"|ground.truth)\b(?! is\b| ?[:=]))"
)
_SPEAKS_OF_CONTEXT = re.compile(
    r"\bretrieved (?:context|documents?|passages?|chunks?)\b|\b(?:supported by|grounded in|faithful to) "
    r"the (?:provided |given )?(?:context|documents)\b",
    re.IGNORECASE,
)

_OPENING = """\
You grade the output of an AI system against this rubric, and against nothing else.

Rubric:
{rubric}

Reply with one JSON object and no other text. Its keys, in this order:
"""
_INSTRUCTIONS = f"""{_OPENING}\
"reason": one or two sentences of evidence;
"score": a number from 0 (does not meet the rubric at all) to 1 (meets it fully);
"verdict": "pass" if the output meets the rubric, otherwise "fail"."""
_CHOICES = ("pass", "fail")
_SCHEMA = decision_schema(_CHOICES, scored=True)

_CLAIMS_INSTRUCTIONS = f"""{_OPENING}\
"claims": a list of every factual claim in the output, each an object with the keys "claim" (a short \
sentence) and "supported" (true or false). A greeting, a question or saying that it does not know is no claim;
"reason": one or two sentences of evidence;
"verdict": "pass" if every claim is supported, otherwise "fail"."""
_CLAIM = {
    "type": "object",
    "properties": {"claim": {"type": "string", "maxLength": 300}, "supported": {"type": "boolean"}},
    "required": ["claim", "supported"],
    "additionalProperties": False,
}
_CLAIMS_SCHEMA = decision_schema(_CHOICES, scored=False, claims={"type": "array", "items": _CLAIM})

_TOOLS = {
    False: "Every tool call is recorded, with the reply that it was made for.",
    True: "Tool calls were not recorded.",
}


def _who(subject: Subject) -> dict[str, Json]:
    """What a simulated user was told."""
    return {"the user and their goal": subject.input} if subject.trace.user_calls else {}


class Judge(Remote):
    """Asks a model whether the output meets a rubric. A reply without a clear verdict is an error."""

    kind: ClassVar[str] = "judge"

    rubric: str = Field(kw_only=False, pattern=r"\S")
    """A sentence, or: correctness, faithfulness, (context) relevance, completeness, goal, policy."""
    context: str | None = None
    """The retrieved text, such as {{steps.retrieve}}, or the policy. Faithfulness can find its own."""
    with_expected: bool | None = None
    """Show the case's expected answer, and skip a case without one. By default, if the rubric names it."""
    with_trajectory: bool = False
    """Show the steps' outputs, and the tool calls with their results."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """Seconds after which the verdict is an error."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        refuse_near_miss(self.rubric)

    @classmethod
    def restored(cls, settings: dict[str, Any]) -> Self:
        # What was stored must open, even with a rubric that is refused when it is about to be used.
        if not isinstance(rubric := settings.get("rubric"), str) or not rubric.strip() or built_in(rubric):
            return cls(**settings)
        made = cls(**settings | {"rubric": "-"})
        vars(made)["rubric"] = rubric
        return made

    @property
    def built_in(self) -> str | None:
        """The built-in rubric that it names, if any."""
        return built_in(self.rubric)

    @property
    def rubric_text(self) -> str:
        """The rubric as the model reads it, with a built-in one written out."""
        return RUBRICS[self.built_in] if self.built_in else self.rubric

    def verdict_label(self) -> str:
        return self.rubric.strip() if self.built_in else super().verdict_label()

    @cached_property
    def needs_context(self) -> bool:
        """Whether it cannot judge without the retrieved text."""
        by_name = self.built_in in ("faithfulness", "context relevance")
        return by_name or self.context is not None or bool(_SPEAKS_OF_CONTEXT.search(self.rubric))

    def reads_messages(self) -> bool:
        return self.needs_context and self.context is None

    def named_steps(self) -> list[str]:
        return super().named_steps() + [each.step for each in references(self.context) if each.step]

    def wants(self) -> dict[str, bool]:
        wanted = {"actual": True, "subject": True}
        if any(each.root == "metadata" for each in references(self.context)):
            wanted["metadata"] = True
        is_named = self.built_in == "correctness" or _SPEAKS_OF_EXPECTED.search(self.rubric)
        if is_named if self.with_expected is None else self.with_expected:
            wanted["expected"] = True
        elif self.with_expected is None and self.built_in == "answer completeness":
            wanted["expected"] = False
        return wanted

    def check_cases(self, cases: Sequence[Any]) -> None:
        for each in references(self.context):
            if each.root in ("metadata", "input"):
                in_cases(each.text, cases)

    def grades_output(self) -> bool:
        return self.built_in != "context relevance"

    def sees_tags(self) -> bool:
        return names_tag(self.rubric)

    async def compare(
        self, actual: Json, subject: Subject, expected: Json = ABSENT, metadata: Json = None
    ) -> Verdict:
        sections = self._sections(actual, subject, expected, metadata)
        if sections.get("context") is ABSENT:
            return Verdict(
                "fail", 0.0, f"nothing was retrieved: {self.context} is empty", details={"met": False}
            )
        data = fenced(sections)
        claims = self.built_in == "faithfulness"
        instructions, schema = (_CLAIMS_INSTRUCTIONS, _CLAIMS_SCHEMA) if claims else (_INSTRUCTIONS, _SCHEMA)
        reply = await self.ask(instructions, data, schema, subject.prices)
        try:
            decision = decision_in(reply, _CHOICES, data, claims=claims)
        except Error as unreadable:
            return Verdict("error", None, str(unreadable), usage=reply.usage)
        reason = decision.reason or f"the judge said {decision.verdict}, and gave no reason"
        met = decision.verdict == "pass"
        details = None if self.grades_output() else {"met": met}
        return Verdict("pass" if met else "fail", decision.score, reason, usage=reply.usage, details=details)

    async def ask(self, instructions: str, data: Json, schema: Json, prices: llm.Prices) -> llm.Reply:
        """The model's reply to fenced data, under instructions that have a place for the `{rubric}`."""
        system = instructions.format(rubric=self.rubric_text)
        return await llm.complete_json(
            self._named_model(),
            [{"role": "system", "content": system}, {"role": "user", "content": data}],
            schema,
            prices=prices,
            api_base=self.api_base,
            timeout=self.timeout,
            settings=self.settings,
        )

    def _sections(self, actual: Json, subject: Subject, expected: Json, metadata: Json) -> dict[str, Json]:
        trace = subject.trace
        sections = {} if subject.input is None else {"input": subject.input}
        if self.built_in in OF_WHOLE_CHATS:
            actual, sections = (
                subject.transcript(),
                _who(subject) | {"tools": _TOOLS[trace.tool_calls is None]},
            )
        elif any(step.kind == TURN for step in trace.steps):
            chat = [{key: said[key] for key in ("role", "content")} for said in subject.transcript()]
            sections = _who(subject) | {"conversation": chat, "input": chat[-2]["content"]}
        if trace.events and not subject.turn:  # They are part of the input, and may have overruled it.
            sections["signals and updates sent"] = list(trace.events)
        if self.needs_context:
            sections["policy" if self.built_in == "policy" else "context"] = self._context(
                actual, subject, metadata
            )
        if self.with_trajectory and not trace.steps and trace.tool_calls is None:
            raise Error("This row has no steps or tool calls on record, so its trajectory cannot be judged.")
        if self.with_trajectory:
            sections["steps"] = [
                {"name": s.name, "status": s.status, "output": separate(s.output)[0]} for s in trace.steps
            ]
        if trace.tool_calls is not None and self.with_trajectory:
            keys = ("name", "arguments", "result", "error")
            sections["tool calls"] = [
                {k: v for k, v in call.items() if k in keys} for call in trace.tool_calls
            ]
        # Where it was not asked for, a list or an object may be the relevant ids and no answer.
        if expected is not ABSENT and (self.prepared.needs_expected or isinstance(expected, str)):
            sections["expected answer"] = expected
        return sections | ({"output": actual} if self.grades_output() else {})

    def _context(self, actual: Json, subject: Subject, metadata: Json) -> Json:
        if self.context is None:
            return found_context(subject, actual)
        if is_empty(context := given_context(self.context, subject, metadata)):
            if not self.grades_output():
                return ABSENT
            raise Error(f"The judge has no context: {self.context} is empty.")
        return context

    def _identity(self) -> dict[str, Json]:
        # A verdict that was given without the documents is of another test.
        return super()._identity() | ({"context": "sent"} if self.reads_messages() else {})

    def _named_model(self) -> str:
        if not self.model:
            raise Error(f'{self.describe()} has no model. Give it one, as in model="openai/gpt-6-luna".')
        return self.model

    def preflight(self) -> None:
        refuse_near_miss(self.rubric)
        self._named_model()
        super().preflight()

    @field_validator("context")
    @classmethod
    def _context_resolves(cls, context: str | None) -> str | None:
        if context is not None:
            check_context(context)
        return context

    @model_validator(mode="after")
    def _has_its_answer(self) -> Self:
        if self.built_in == "correctness" and self.with_expected is False:
            raise ValueError("the correctness rubric needs the expected answer.")
        if self.built_in == "policy" and self.context is None:
            raise ValueError('the policy rubric needs the policy. Give its text as context="...".')
        return self
