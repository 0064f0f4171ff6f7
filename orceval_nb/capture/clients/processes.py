"""Other processes, whose model calls cannot be seen. A step that uses one which could make any is unknown."""

import functools
import itertools
import os
import re
import shutil
import sys
import traceback
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

from orceval_nb.capture import missed, scope
from orceval_nb.functions.naming import is_own

_CAPABLE = re.compile(
    r"(.*[/\\])?((i?python|pypy)[\d.]*[tw]?|py|pytest|uvx?|pipx|node|npx|p?npm|yarn|tsx|bunx?|deno|java|dotnet"
    r"|go|ruby|php|perl|Rscript|docker|podman|curl|wget|claude|codex|gemini|ollama|llm|llama-cli|aider)"
    r"(\.exe|\.cmd)?"
)
# Any other program counts too, but for the system's, and well-known tools, wherever they were installed.
_HARMLESS = re.compile(
    r"/(usr/)?s?bin/[^/]+|(?i:.:\\Windows\\.*)|(.*[/\\])?("
    # Those that libraries run of their own accord: for credentials, and to find or compile native code.
    r"git|gcloud|az|aws|nvidia-smi|uname|file|ldconfig|(.+-linux-gnu-)?(g?cc|[cg]\+\+|ld|objdump)|clang|nvcc|ptxas"
    r"|ff(mpeg|probe)(-(linux|macos|osx|win)[\w.-]*)?|sox|flac|espeak(-ng)?|exiftool|magick|dot"
    r"|tesseract|ocrmypdf|pdf(to\w+|info|images|fonts|tk|latex)|qpdf|gs|mutool|pandoc|(s|libre)office|antiword"
    r"|wkhtmltopdf|(chrome|gecko)driver|selenium-manager|sqlite3|psql|mysql|duckdb|rg|fd|jq|g?(grep|sed|awk|find)"
    r"|cat|ls|cp|mv|rm|mkdir|echo|printf|true|sleep|date|head|tail|wc|sort|uniq|cut|tr|diff|tar|g?(un)?zip"
    r")(?i:\.exe|\.cmd)?"
)
_CLOUD_MODELS = frozenset(("bedrock-runtime", "bedrock-agent-runtime", "bedrock-agentcore"))
_SCRIPT = re.compile(r"\.\.?[/\\].*|\$.*|.*\.(py|[cm]?js|ts|sh)")
_SHELL = re.compile(r"(.*/)?(ba|z|da)?sh")
_LAUNCHER = re.compile(
    r"(.*/)?(env|time(out)?|nice|nohup|setsid|stdbuf|sudo|xargs|ssh|srun|poetry|pipenv|pdm|pixi|conda"
    r"|(micro)?mamba|exec|eval|source|\.|if|elif|then|else|while|until|do|[!{])"
)
_ASSIGNMENT = re.compile(r"\w+=")
_BEFORE_PROGRAM = re.compile(r"-.*|\d.*|run")
_BETWEEN_COMMANDS = re.compile(r"[;|&(`\n]| -exec ")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
# An MCP server is a set of tools, and the model's requests for those are seen. Playwright's drives a browser.
_TRUSTED_STARTERS = ("mcp.", "playwright.")
_HANDING_OVER = {
    "BaseProcess": ("start",),
    "ProcessPoolExecutor": ("submit",),
    "Pool": scope.POOL_METHODS,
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
        recorders = [row.recorder for row in missed.rows() if not row.recorder.trusts_processes]
        if recorders and may_call(*args, **kwargs) and not _is_a_helper():
            for recorder in recorders:
                recorder.miss()
        return start(*args, **kwargs)

    return watched_start


def _is_a_helper() -> bool:
    """Whether the process being started is a trusted library's, or one that a library starts on import."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        is_import = frame.f_code.co_name == "<module>" and module != "__main__"
        if module.startswith(_TRUSTED_STARTERS) or (is_import and not is_own(frame.f_globals)):
            return True
    return False


def _has_processes(pool: object, /, *_: Any, **__: Any) -> bool:
    return not isinstance(pool, ThreadPool)


def _popen_may_call(_: object, /, args: Any = (), *rest: Any, shell: bool = False, **others: Any) -> bool:
    return _may_call(args, shell=shell, path=(others.get("env") or {}).get("PATH"))


def _may_call(command: Any, *, shell: bool, path: str | None = None) -> bool:
    parts = command if isinstance(command, list | tuple) else [command]
    words = [os.fsdecode(part) for part in parts if isinstance(part, str | bytes | os.PathLike)]
    if not shell:
        return _runs_code(words, path)
    commands = map(_WORD.findall, _BETWEEN_COMMANDS.split(" ".join(words)))
    return any(_runs_code([word.strip("\"')") for word in each], path) for each in commands)


def _runs_code(words: list[str], path: str | None) -> bool:
    """Whether a command's program could call a model. Its arguments do not count, as in `git log app.py`."""
    program, *rest = [*itertools.dropwhile(_ASSIGNMENT.match, words)] or [""]
    operands = [*itertools.dropwhile(_BEFORE_PROGRAM.fullmatch, rest)]
    if _SHELL.fullmatch(program):  # Without -c, it runs a script.
        flag = next((at for at, word in enumerate(rest) if re.fullmatch(r"-\w*c\w*", word)), None)
        return flag is None or _may_call(rest[flag + 1 :], shell=True, path=path)
    if _LAUNCHER.fullmatch(program):  # An option's value may stand before the program.
        return _runs_code(operands, path) or any(map(_CAPABLE.fullmatch, rest))
    if _CAPABLE.fullmatch(program) or _SCRIPT.fullmatch(program) or _CLOUD_MODELS.intersection(rest):
        return True
    # A word that is not on the PATH is the shell's own, such as `cd`, or cannot be run.
    file = program if "/" in program or os.sep in program else shutil.which(program, path=path)
    return file is not None and not _HARMLESS.fullmatch(file)
