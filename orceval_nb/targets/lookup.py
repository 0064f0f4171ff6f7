"""The targets that a notebook holds, by name."""

import inspect
import sys

from orceval_nb.functions.agents import agent_of
from orceval_nb.functions.lookup import named
from orceval_nb.functions.naming import is_own
from orceval_nb.targets.base import Target
from orceval_nb.targets.kinds import KINDS, as_target


def target_named(name: str) -> Target:
    """The function, agent, flow or workflow of a name in the notebook, or of `module:name`."""
    return as_target(named(name))


def notebook_targets() -> list[str]:
    """The notebook's names for its agents, flows, workflows, and the user's functions that take an input."""
    held = vars(sys.modules["__main__"]).copy()
    return sorted(name for name, value in held.items() if not name.startswith("_") and _is_target(value))


def _is_target(value: object) -> bool:
    if inspect.isfunction(value):
        inner = inspect.unwrap(value)
        return is_own(getattr(inner, "__globals__", {})) and bool(inspect.signature(value).parameters)
    return isinstance(value, tuple(KINDS.values())) or agent_of(value) is not None
