"""The set of tools, and the standard questions that need no model to choose among them."""

import re
from typing import Any, Final

from orceval_nb.assistant.focus import Focus
from orceval_nb.assistant.tools.base import AssistantTool
from orceval_nb.assistant.tools.proposals import ProposeEdit, ProposeRun
from orceval_nb.assistant.tools.runs import CompareRuns, ExplainCase, SummarizeRun
from orceval_nb.assistant.tools.workspace import FlowCoverage, ListWorkspace, ReadDataset, ReadExecution, Sql

READING: Final[tuple[type[AssistantTool], ...]] = (
    SummarizeRun,
    ExplainCase,
    CompareRuns,
    FlowCoverage,
    ListWorkspace,
    ReadDataset,
    ReadExecution,
    Sql,
)
PROPOSING: Final[tuple[type[AssistantTool], ...]] = (ProposeRun, ProposeEdit)

STANDARD_QUESTIONS: Final = (
    "Summarise this run",
    "Why did this case fail?",
    "What changed?",
    "Which datasets cover this flow?",
    "Run this dataset",
    "Run this dataset live",
)
_THIS = "(?:this|that|my|the|the latest|the last)"
_WHOLE = f"(?:it|{_THIS} (?:run|study|evaluation|flow|tests?))"
_RUN = r"(?P<evaluation>.+?)(?: v(?P<version>\d+))?"
_WORDINGS: Final[dict[str, type[AssistantTool]]] = {
    rf"summari[sz]e(?: {_WHOLE}| {_RUN})?": SummarizeRun,
    rf"why did {_WHOLE} fail": SummarizeRun,
    rf"why did (?:{_THIS} case|(?:case )?(?P<case_id>.+)) fail(?: in {_RUN})?": ExplainCase,
    rf"what changed(?: in {_RUN})?(?: since {_THIS} run)?": CompareRuns,
    rf"which datasets cover (?:{_THIS} flow|(?P<flow>.+))": FlowCoverage,
    rf"run (?:{_THIS} dataset|(?P<dataset>.+?))(?P<live> live)?": ProposeRun,
}


def standard_call(question: str, focus: Focus) -> AssistantTool | None:
    """The call that answers a standard question, in which a name may stand for "this run" and the like."""
    question = question.strip().rstrip("?.!")
    named = re.fullmatch(rf"why did (?:run )?{_RUN} fail", question, re.IGNORECASE)
    if named and any(run.name == named["evaluation"] for run in focus.runs()):
        question = f"summarise {question[named.start('evaluation') : -len(' fail')]}"
    for wording, tool in _WORDINGS.items():
        if match := re.fullmatch(wording, question, re.IGNORECASE):
            arguments: dict[str, Any] = {
                name: True if name == "live" else text for name, text in match.groupdict().items() if text
            }
            return tool(**arguments)
    return None
