import inspect
import re
import sys
import types
from pathlib import Path

import pytest

import orceval_nb as oe

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=name_of)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, temporal_address):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(text_of(page))), encoding="utf-8")
    module = types.ModuleType("examples")
    monkeypatch.setitem(sys.modules, "examples", module)
    try:
        exec(compile(text_of(script), script, "exec"), vars(module))
    finally:
        for value in list(vars(module).values()):
            if isinstance(value, oe.Workspace):
                value.close()
    assert module.oe is oe


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_of_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_has_a_docstring():
    exported = {name: getattr(oe, name) for name in oe.__all__}
    members = {
        f"{name}.{member}": getattr(value, member)
        for name, value in exported.items()
        if isinstance(value, type)
        for owner in value.__mro__
        if owner.__module__.startswith("orceval_nb")
        for member, raw in vars(owner).items()
        if not member.startswith(("_", "model_"))
        and isinstance(raw, types.FunctionType | property | classmethod)
    }
    assert [name for name, value in (exported | members).items() if not inspect.getdoc(value)] == []
