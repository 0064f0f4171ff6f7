"""Other processes, whose model calls cannot be seen. A step that uses one which could make any is unknown."""

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

from orceval_nb.capture import scope

# Not every program, since libraries run such as git, uname and gcloud of their own accord.
_MAY_CALL = re.compile(
    r"\.\.?/.*|(.*[/\\])?(python[\d.]*|py|uvx?|node|npx|npm|bun|deno|java|dotnet|go|ruby|php|docker|curl|wget"
    r"|claude|codex|gemini|ollama|llm|llama-cli|aider|.*\.(py|[cm]?js|ts|sh))(\.exe|\.cmd)?"
)
_LAUNCHER = re.compile(r"(.*/)?((ba|z|da)?sh|env|timeout|nice|xargs)")
_HANDING_OVER = {
    "BaseProcess": ("start",),
    "ProcessPoolExecutor": ("submit",),
    "Pool": ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"),
}


def trust_subprocesses() -> None:
    """Declare that the processes which the running function uses from here on call no model.

    Without it, a row that runs Python, Node or the like has unknown cost and tool calls.
    """
    if row := scope.current():
        row.recorder.trusts_processes = True


def patch(module: Any) -> None:
    """Wrap the ways in which a module starts a process, or gives one work."""
    if module.__name__ == "os":
        module.system = _watched(module.system, lambda command: _may_call(command, shell=True))
    elif module.__name__ == "subprocess":
        module.Popen.__init__ = _watched(module.Popen.__init__, _popen_may_call)
    for name, methods in _HANDING_OVER.items():
        if isinstance(kind := vars(module).get(name), type) and kind.__module__ == module.__name__:
            for method in methods:
                setattr(kind, method, _watched(getattr(kind, method), _has_processes))


def _watched(start: Any, may_call: Callable[..., bool]) -> Any:
    @functools.wraps(start)
    def watched_start(*args: Any, **kwargs: Any) -> Any:
        row = scope.current()
        if row and not row.recorder.trusts_processes and may_call(*args, **kwargs):
            row.recorder.missed_a_call = True
        return start(*args, **kwargs)

    return watched_start


def _has_processes(pool: object, /, *_: Any, **__: Any) -> bool:
    return not isinstance(pool, ThreadPool)


def _popen_may_call(_: object, /, args: Any = (), *rest: Any, shell: bool = False, **others: Any) -> bool:
    # An MCP server is a set of tools, and the model's requests for those are seen.
    stack = traceback.walk_stack(sys._getframe())
    return _may_call(args, shell=shell) and not any(
        frame.f_globals.get("__name__", "").startswith("mcp.") for frame, _ in stack
    )


def _may_call(command: Any, *, shell: bool) -> bool:
    parts = command if isinstance(command, list | tuple) else [command]
    words = [os.fsdecode(part) for part in parts if isinstance(part, str | bytes | os.PathLike)]
    if shell or (words and _LAUNCHER.fullmatch(words[0])):
        return any(map(_MAY_CALL.fullmatch, re.split(r"""[\s;|&()"'`]+""", " ".join(words))))
    return any(map(_MAY_CALL.fullmatch, words[:1]))
