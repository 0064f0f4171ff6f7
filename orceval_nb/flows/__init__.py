"""Targets: flows described as data, their steps and tools, and existing Temporal workflows."""

from orceval_nb.flows.flow import Flow, Subflow
from orceval_nb.flows.prompted import LLM, Agent
from orceval_nb.flows.steps import Call, Code, Loop, Step, Switch
from orceval_nb.flows.targets import Target, as_target, target_from_spec
from orceval_nb.flows.tools import Tool, tool
from orceval_nb.flows.workflow import Workflow

__all__ = [
    "LLM",
    "Agent",
    "Call",
    "Code",
    "Flow",
    "Loop",
    "Step",
    "Subflow",
    "Switch",
    "Target",
    "Tool",
    "Workflow",
    "as_target",
    "target_from_spec",
    "tool",
]
