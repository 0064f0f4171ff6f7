import sys
import textwrap
from typing import NamedTuple

import pytest

import orceval_nb as oe
from orceval_nb.cli import main


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch, temporal_address):
    """An empty working folder. What a command imports from it is forgotten afterwards."""
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
            del sys.modules[name]
            sys.modules.pop(name.partition(".")[0], None)


@pytest.fixture
def orceval(project, capsys):
    def run(*words):
        try:
            code = main(list(map(str, words)))
        except SystemExit as usage:
            code = usage.code
        return Ended(code, *capsys.readouterr())

    return run


@pytest.fixture
def write(project):
    def write(name, code):
        path = project / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("import orceval_nb as oe\n" + textwrap.dedent(code), encoding="utf-8")
        return name

    return write


@pytest.fixture
def ws(project):
    """The default workspace."""
    with oe.Workspace(project / "evals") as workspace:
        yield workspace


@pytest.fixture
def record(ws):
    """Stores a run of "words", from a letter a case: p passes, f fails and e errors."""

    def record(letters, critical=(), **settings):
        cases = [oe.Case(n, "p", id=f"c{n}", critical=n in critical) for n in range(len(letters))]
        outputs = {case.id: letter for case, letter in zip(cases, letters, strict=True) if letter != "e"}
        return ws.record("words", cases, outputs, **settings)

    return record
