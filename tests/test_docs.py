import inspect
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import orceval_nb as oe
from orceval_nb import llm

ROOT = Path(__file__).parents[1]
RELEASED = "16691a6"
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def run_examples(tmp_path, monkeypatch, temporal_address):
    def run(text):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
        script = tmp_path / "examples.py"
        script.write_text("\n".join(EXAMPLE.findall(text)), encoding="utf-8")
        module = types.ModuleType("examples")
        monkeypatch.setitem(sys.modules, "examples", module)
        try:
            exec(compile(text_of(script), script, "exec"), vars(module))
        finally:
            for value in list(vars(module).values()):
                if isinstance(value, oe.Workspace):
                    value.close()
        return module

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=name_of)
def test_the_examples_of_a_page_run(page, run_examples):
    assert run_examples(text_of(page)).oe is oe


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8").stdout


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="It takes a minute. Set LONG_TESTS=1.")
@pytest.mark.parametrize("page", git("grep", "-l", "^```python", RELEASED, "--", "README.md", "docs").split())
def test_the_examples_of_the_last_release_still_run(page, run_examples):
    assert run_examples(git("show", page)).oe is oe


def headings_of(page):
    titles = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/*.md"))], ids=name_of
)
def test_the_links_of_a_page_lead_somewhere(page):
    def leads_somewhere(file, heading):
        target = page.parent / file if file else page
        return target.exists() and (not heading or heading in headings_of(target))

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(page))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_examples_name_no_model_that_is_to_be_retired():
    listed = llm.loading.load().litellm.model_cost
    texts = "".join(map(text_of, [*PAGES, *ROOT.glob("notebooks/*.ipynb")]))
    named = set(re.findall(r"\b(?:gpt|claude|gemini)-[\w.-]*\w", texts))
    assert len(named) > 3
    assert [name for name in named if name not in listed or "deprecation_date" in listed[name]] == []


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
