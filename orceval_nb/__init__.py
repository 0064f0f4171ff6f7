"""Evaluate AI workflows on Temporal, from a Jupyter notebook. Start with `oe.Workspace`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orceval_nb import samples
    from orceval_nb.analysis.gates import Gate
    from orceval_nb.cases import Case
    from orceval_nb.errors import Error, NotFound
    from orceval_nb.evaluators import (
        AllOf,
        AnyOf,
        Calls,
        Contains,
        Date,
        Equals,
        Evaluator,
        Json,
        Judge,
        MaxCost,
        MaxLatency,
        MaxTokens,
        Number,
        Regex,
        Schema,
        Similar,
        evaluator,
    )
    from orceval_nb.flows import LLM, Agent, Call, Code, Flow, Loop, Subflow, Switch, Workflow, tool
    from orceval_nb.library.datasets import Dataset
    from orceval_nb.llm import set_rate_limit
    from orceval_nb.running.batch import Batch
    from orceval_nb.running.diff import Diff
    from orceval_nb.running.execution import Execution
    from orceval_nb.running.run import Run
    from orceval_nb.running.study import Study
    from orceval_nb.temporal.plugin import Plugin
    from orceval_nb.values import ABSENT
    from orceval_nb.verdict import Verdict
    from orceval_nb.workspace import Workspace

# Names load on first use, so that `import orceval_nb` and `orceval --help` are instant.
_EXPORTS = {
    "analysis.gates": "Gate",
    "cases": "Case",
    "errors": "Error NotFound",
    "evaluators": "AllOf AnyOf Calls Contains Date Equals Evaluator Json Judge MaxCost MaxLatency MaxTokens "
    "Number Regex Schema Similar evaluator",
    "flows": "LLM Agent Call Code Flow Loop Subflow Switch Workflow tool",
    "library.datasets": "Dataset",
    "llm": "set_rate_limit",
    "running.batch": "Batch",
    "running.diff": "Diff",
    "running.execution": "Execution",
    "running.run": "Run",
    "running.study": "Study",
    "temporal.plugin": "Plugin",
    "values": "ABSENT",
    "verdict": "Verdict",
    "workspace": "Workspace",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = [*_MODULE_OF, "samples"]


def __getattr__(name: str) -> Any:
    if name == "samples":
        return importlib.import_module("orceval_nb.samples")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("orceval-nb")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'orceval_nb' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"orceval_nb.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_MODULE_OF, "samples"])
