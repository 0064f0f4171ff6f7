"""Keeps the tests' processes from spending their time on compiling and on collecting garbage."""

import gc
import os
import sys
from pathlib import Path

import pytest

BYTECODE = Path(__file__).parents[1] / ".bytecode_cache"

# The libraries take 20 s to compile, and tests start dozens of Python processes.
sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(BYTECODE)
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# With every SDK imported, a full collection takes a second.
gc.set_threshold(20_000, 10, 50)


@pytest.fixture(scope="session", autouse=True)
def _no_bytecode_of_temporary_modules(tmp_path_factory):
    # Python would miss an edit that keeps a file's size and second. It skips a cache that it cannot write.
    blocked = BYTECODE.joinpath(*tmp_path_factory.getbasetemp().parts[1:])
    blocked.parent.mkdir(parents=True, exist_ok=True)
    blocked.touch()
    yield
    blocked.unlink()


def pytest_sessionfinish():
    gc.freeze()  # pytest and Python would collect several more times on their way out.
