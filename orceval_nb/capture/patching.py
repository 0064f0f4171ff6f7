"""Puts the hook into the HTTP libraries that are imported, and into the others if they ever are."""

import importlib
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from orceval_nb.capture import scope
from orceval_nb.capture.clients import unread
from orceval_nb.capture.recorder import Recorder, running
from orceval_nb.capture.wire import Guard

_ADAPTERS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "aiohttp": "aiohttp",
    "urllib3": "urllib3",
    "urllib.request": "urllib",
    "botocore.auth": "botocore",
    "socket": "sockets",
    "ssl": "sockets",
    "grpc._channel": "grpc",
    "grpc.aio._channel": "grpc",
    "os": "processes",
    "subprocess": "processes",
    "multiprocessing.process": "processes",
    "multiprocessing.pool": "processes",
    "concurrent.futures.process": "processes",
    "joblib.externals.loky.process_executor": "processes",
    "pydantic_ai.models": "pydantic_ai",
    "langchain_core.language_models.chat_models": "langchain",
    "langchain.agents.middleware.types": "langchain",
} | dict.fromkeys(unread.NOTICED, "unread")

_installing = threading.Lock()
_patched: dict[ModuleType, object] = {}
_installed = False


class Recording:
    """A block whose model calls go to a recorder. A class, since grading enters one for every check.

    With `is_app`, it runs a target's code, which may hand work to a thread that belongs to no row.
    """

    def __init__(self, recorder: Recorder, guard: Guard | None = None, *, is_app: bool = False) -> None:
        self._scope, self._is_app = scope.RowScope(recorder, guard=guard), is_app

    def __enter__(self) -> None:
        if not _installed:
            install()
        self._token = scope.active.set(self._scope)
        if self._is_app:
            running[self._scope.recorder] = self._scope.guard

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        recorder = self._scope.recorder
        if self._is_app:
            del running[recorder]
        if fault and not issubclass(fault, Exception):
            recorder.was_cut_off = True
        recorder.end()
        scope.active.reset(self._token)


def install() -> None:
    """Patch threads and HTTP libraries, once. Outside a row, the patches only pass calls on."""
    global _installed
    with _installing:
        if not _installed:
            scope.patch_threads()
            sys.meta_path.insert(0, _PatchOnImport())
            for name in _ADAPTERS:
                if sys.modules.get(name):
                    _patch(importlib.import_module(name))  # This waits, if a thread is still importing it.
            _installed = True


def _patch(library: ModuleType) -> None:
    adapter = importlib.import_module(f"orceval_nb.capture.clients.{_ADAPTERS[library.__name__]}")
    if _patched.setdefault(library, mine := object()) is mine:
        adapter.patch(library)


class _PatchOnImport:
    """An import finder that lets the others find an HTTP library, and patches it once it has loaded."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # A zip file's loader serves many modules.
                    _patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
