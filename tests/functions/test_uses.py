import hashlib
import importlib.metadata
import importlib.util
import json
import re
import sys

import pytest
from msgspec.structs import replace

from orceval_nb.functions import Function, watched
from orceval_nb.functions.expressions import EVERY
from orceval_nb.functions.surroundings import Present, Surroundings

FILES = ["prompt.txt", "prompts/en.md", "prompts/fr.md", "state.json", "cache.json", "model.bin"]
FILES += ["credentials.json", "client_secret_1.json", "password_reset.md", "cache_policy.md"]
FILES[:0] = ["prompts/old/reset_password.md", "logs/today.jsonl"]
HEAD = "import json, os\nfrom pathlib import Path\nimport orceval_nb as oe\nHERE = Path(__file__).parent\n"


def changes(was, workspace):
    return was.changes(was.now(Present(workspace)))


@pytest.fixture
def taken(tmp_path, monkeypatch):
    """The surroundings of the `f` that a text defines."""
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    (tmp_path / "large.txt").write_text("." * 101)
    monkeypatch.setattr(watched, "MOST_BYTES", 100)
    monkeypatch.chdir(tmp_path)

    def taken(text):
        (file := tmp_path / "surrounded.py").write_text(f"{HEAD}{text}\n")
        spec = importlib.util.spec_from_file_location("surrounded", file)
        monkeypatch.setitem(sys.modules, "surrounded", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return Surroundings.of(Function.of(module.f), tmp_path)

    return taken


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "def f(x): return os.getenv('A'), os.environ['B'], os.environ.get('c'), 'D' in os.environ",
            "A B D c",
        ),
        ("from os import environ, getenv\ndef f(x): return getenv('A'), environ['B']", "A B"),
        ("def f(x):\n import os\n env = os.environ\n return env.get('A')", "A"),
        ("NAME = 'A'\ndef f(x): return os.getenv(NAME), os.getenv(x), {}.get('B')", "A"),
        (
            "def env(name): return os.getenv(f'APP_{name}')\ndef f(x): return env('A'), env(name='B')",
            "APP_A APP_B",
        ),
        ("def f(x): return [os.getenv(name) for name in ('A', 'B')]", "A B"),
        (
            "def f(x): return [os.getenv(n) for n in ('MAX_TOKENS', 'SHOP_KEY', 'DB_PASS', 'HOME')]",
            "MAX_TOKENS",
        ),
        (
            "def f(x): return [os.getenv(n) for n in ('BYPASS_GUARD', 'TOKEN_LIMIT', 'KEYS', 'PIN', 'PWD')]",
            "BYPASS_GUARD TOKEN_LIMIT",
        ),
        ("def f(x): return [os.getenv(n) for n in ('GITHUB_RUN_ID', 'LOG_LEVEL', 'MODEL_ID')]", "MODEL_ID"),
        ("def f(x):\n os.environ.setdefault('A', '1')\n return os.environ.setdefault('B', '1')", "B"),
        (
            "from pydantic import Field\nfrom pydantic_settings import BaseSettings\n"
            "class S(BaseSettings, env_prefix='app_'): k: int; api_key: str; m: str = Field(alias='MODEL')\n"
            "@oe.track(ignore=['pydantic', 'pydantic-settings'])\ndef f(x): return S().k",
            "APP_K MODEL",
        ),
        (
            "def f(x): return os.getenv('FIRST_PASS_MODEL'), os.getenv(key='LLM_PROXY')",
            "FIRST_PASS_MODEL LLM_PROXY",
        ),
        ("def f(x): return [os.getenv(n) for n in ('LOG_FILE', 'CACHE_DIR', 'GITHUB_JOB', 'NO_PROXY')]", ""),
        ("def f(x):\n os.environ['A'] = x\n return os.environ['A']", ""),
        ("@oe.track(ignore='A')\ndef f(x): return os.getenv('A'), os.getenv('B')", "B"),
        ("A = os.getenv('A')\ndef unused(): return os.getenv('B')\ndef f(x): return A", ""),
        ('exec(\'def f(x): return os.getenv("A", "b")\')', "A"),
    ],
)
def test_variables_are_those_that_a_call_reads_and_no_secret(taken, text, names):
    assert list(taken(text).values) == [f"variable {name}" for name in names.split()]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("def f(x): return open('prompt.txt', encoding='utf-8').read()", "prompt.txt"),
        ("def f(x): return (HERE / 'prompts' / 'en.md').read_text()", "prompts/en.md"),
        ("def f(x): return open(os.path.join(os.path.dirname(__file__), 'prompt.txt'))", "prompt.txt"),
        ("def f(x): return Path(__file__).resolve().with_name('prompt.txt').open()", "prompt.txt"),
        ("def get(name): return open(f'prompts/{name}.md')\ndef f(x): return get('fr')", "prompts/fr.md"),
        ("def f(x): return open(f'prompts/{x}.md')", "prompts/en.md prompts/fr.md"),
        ("def f(x): return [p.read_text() for p in HERE.glob('*/*.md')]", "prompts/en.md prompts/fr.md"),
        ("P = {'a': 'prompt.txt', 'b': 'state.json'}\ndef f(x): return open(P['a'])", "prompt.txt"),
        (
            "class Bot:\n def __init__(self, p): self.p = p\n def ask(self, x): return self.p.read_text()\n"
            "f = Bot(HERE / 'prompt.txt').ask",
            "prompt.txt",
        ),
        ("def f(x): return open(x), open(HERE / x), open(f'{x}.txt'), print('prompt.txt')", ""),
        ("def f(x): return open('cache.json'), open('model.bin'), open('large.txt'), open('none.txt')", ""),
        (
            "def put(p): json.dump(1, open(p, 'w'))\ndef f(x): return open('state.json'), put('state.json')",
            "",
        ),
        (
            f"def f(x): return [open(name) for name in {FILES[-4:]}]",
            "cache_policy.md password_reset.md",
        ),
        *(
            (f"import glob\ndef f(x): return [open(p) for p in {paths}]", "prompts/en.md prompts/fr.md")
            for paths in (
                "glob.glob('prompts/*.md')",
                "list((Path.cwd() / 'prompts').iterdir())",
                "[os.path.join('prompts', name) for name in os.listdir('prompts')]",
                "['prompts/{}.md'.format(x)]",
                "['prompts/%s.md' % x]",
                "[Path('prompts', x).with_suffix('.md')]",
            )
        ),
        ("def f(x): return [open(p) for p in HERE.rglob('re*')]", "prompts/old/reset_password.md"),
        *(
            (text, "prompt.txt")
            for text in (
                "def f(x):\n if p := 'prompt.txt': open(p)",
                "def f(x):\n a, b = 'prompt.txt', 'state.json'\n open(a)",
                "P = {'a': 'prompt.txt'}\ndef f(x): open(P.get('a'))",
                "def f(x): open({}.get('a', 'prompt.txt'))",
                "from enum import Enum\nclass N(Enum): A = 'prompt.txt'\ndef f(x): open(N.A.value)",
                "from importlib.resources import files\ndef f(x): open(files(__name__) / 'prompt.txt')",
                "from dataclasses import dataclass\n@dataclass\nclass C: p: str\n"
                "def f(x): open(C(p='prompt.txt').p)",
                "class B:\n def __init__(self, p): self.p = p\n def ask(self): open(self.p)\n"
                "def f(x): B('prompt.txt').ask()",
                "def f(x): open(f'pro{x}.txt'), open(HERE / x, 'w')",
            )
        ),
        (
            "def f(x): [open(p) for p in HERE.glob('prompts/*')], open(f'prompts/f{x}.md', 'w')",
            "prompts/en.md",
        ),
        ("import shutil\ndef f(x): open('state.json'), shutil.move(x, 'state.json')", ""),
        (
            "def f(x): open('logs/today.jsonl')",
            "",
        ),
        ("S = HERE / 'state.json'\ndef f(x): S.write_text(S.read_text())", ""),
        ("@oe.track(ignore='prompt.txt')\ndef f(x): return open('prompt.txt')", ""),
    ],
)
def test_files_are_the_small_texts_that_a_call_reads_and_does_not_write(taken, text, names):
    assert [key for key in taken(text).values if EVERY not in key] == [
        f"file {name}" for name in names.split()
    ]


@pytest.mark.parametrize("most", [1, 200], ids=["too many to read", "few"])
@pytest.mark.parametrize("edit", ["add", "add a document", "delete", "lengthen"])
def test_a_folder_that_is_listed_is_watched_whole(taken, tmp_path, monkeypatch, edit, most):
    monkeypatch.setattr(watched, "_MOST_MATCHES", most)
    was = replace(taken("def f(x): return [open(p) for p in HERE.glob('prompts/*')]"), process="another")
    (tmp_path / "prompts" / "index.sqlite").touch()
    assert changes(was, tmp_path) == []
    if edit == "delete":
        (tmp_path / "prompts" / "fr.md").unlink()
    else:
        name = {"add": "de.md", "add a document": "terms.pdf", "lengthen": "fr.md"}[edit]
        (tmp_path / "prompts" / name).write_text("Be kind")
    is_read = (edit, most) == ("lengthen", 200)
    assert changes(was, tmp_path) == ["the file fr.md" if is_read else "the list of prompts/*"]


@pytest.mark.parametrize(
    "text",
    [
        "def f(x): [open(p) for p in HERE.glob('prompts/*')], open(f'prompts/f{x}.md', 'w')",
        "@oe.track(ignore='*.md')\ndef f(x): [open(p) for p in HERE.glob('prompts/*.md')]",
    ],
)
def test_a_listing_that_the_code_adds_to_or_ignores_is_not_watched(taken, tmp_path, text):
    was = taken(text)
    (tmp_path / "prompts" / "f1.md").touch()
    assert changes(was, tmp_path) == []


@pytest.mark.parametrize(
    "listed",
    [
        *(f"HERE.glob('prompts/{pattern}')" for pattern in ["*.pdf", "[a-z]*.pdf", "?????.[pP]df"]),
        *(f"os.{lister}('prompts')" for lister in ["listdir", "scandir", "walk"]),
    ],
)
def test_a_listing_is_watched_whatever_reads_its_files(taken, tmp_path, listed):
    was = taken(f"def f(x): return [x.PdfReader(each) for each in {listed}]")
    (tmp_path / "prompts" / "terms.pdf").touch()
    assert [each.startswith("the list of prompts/*") for each in changes(was, tmp_path)] == [True]


def test_a_listing_is_watched_beside_another_kind_of_file_that_the_code_writes(taken, tmp_path):
    was = taken("def f(x): [open(p) for p in HERE.glob('prompts/*.md')], open('prompts/used.txt', 'w')")
    (tmp_path / "prompts" / "de.md").touch()
    assert changes(was, tmp_path) == ["the list of prompts/*.md"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("import polars as pl, numpy\ndef f(x): return pl.Series(x), json.dumps(x), oe.Case", "polars"),
        ("def f(x):\n from google.protobuf import message", "protobuf"),
        ("from yaml import safe_load\ndef f(x): return safe_load(x)", "PyYAML"),
        ("from pydantic import BaseModel\nclass A(BaseModel): n: int\ndef f(x): return A(n=x)", "pydantic"),
        ("import httpx\nurl = httpx.URL('/a')\n@oe.track(ignore='httpx')\ndef f(x): return url", ""),
    ],
)
def test_packages_are_those_that_the_code_itself_uses(taken, text, names):
    assert taken(text).values == {f"package {n}": importlib.metadata.version(n) for n in names.split()}


def test_no_value_is_stored_and_a_new_password_or_line_ending_is_no_change(taken, monkeypatch, tmp_path):
    monkeypatch.setenv("DB", "postgres://app:one@orders/db")
    (tmp_path / "prompt.txt").write_bytes(b"Be brief\n")
    was = taken("def f(x): return os.getenv('DB'), open('prompt.txt')")
    assert not {"orders", "brief"} & set(re.findall(r"\w+", json.dumps(was.values)))
    monkeypatch.setenv("DB", "postgres://app:two@orders/db")
    (tmp_path / "prompt.txt").write_bytes(b"Be brief\r\n")
    assert changes(was, tmp_path) == []
    monkeypatch.setenv("DB", "postgres://app:two@other/db")
    assert changes(was, tmp_path) == ["the variable DB"]


@pytest.mark.parametrize(
    "form",
    ["host={} password={}", "Server={};Pwd={};", "redis://:1@/{1}@{0}", '{{"{}": 1, "password": "{}"}}'],
)
def test_nothing_is_stored_of_a_password_in_a_connection_string(taken, monkeypatch, tmp_path, form):
    monkeypatch.setenv("DB", form.format("orders", "1234"))
    was = taken("def f(x): return os.getenv('DB')")
    monkeypatch.setenv("DB", form.format("orders", "4321"))
    assert changes(was, tmp_path) == []
    monkeypatch.setenv("DB", form.format("other", "1234"))
    assert changes(was, tmp_path) == ["the variable DB"]


def test_a_guess_at_the_password_in_a_file_is_not_told_by_a_plain_hash(taken, tmp_path):
    (tmp_path / "app.yaml").write_bytes(b"password: 1234")
    was = taken("def f(x): return open('app.yaml')")
    assert was.values["file app.yaml"] not in hashlib.sha256(b"password: 1234").hexdigest()
    (tmp_path / "app.yaml").write_bytes(b"password: billing")
    assert changes(was, tmp_path) == ["the file app.yaml"]


def test_a_variable_that_is_not_set_is_as_the_dotenv_file_has_it(taken, monkeypatch, tmp_path):
    (tmp_path / ".env").write_text("ANSWER_MODEL='good' # The larger one.")
    was = taken("def f(x): return os.getenv('ANSWER_MODEL')")
    monkeypatch.setenv("ANSWER_MODEL", "good")
    assert changes(was, tmp_path) == []
    monkeypatch.delenv("ANSWER_MODEL")
    (tmp_path / ".env").write_text("ANSWER_MODEL=cheap")
    assert changes(was, tmp_path) == ["the variable ANSWER_MODEL"]


@pytest.mark.parametrize(
    ("text", "is_cached"),
    [
        ("import functools\n@functools.lru_cache(4)\ndef f(x): return read()", True),
        ("P = None\ndef f(x):\n global P\n if P is None: P = read()\n return P", True),
        ("C = {}\ndef f(x):\n if x not in C: C[x] = read()\n return C[x]", True),
        ("C = {}\ndef f(x):\n if 'p' not in C: C['p'] = read()\n return C['p']", True),
        ("class B:\n p = ''\n def ask(self, x):\n  if not self.p: self.p = read()\nf = B().ask", True),
        ("N = 0\ndef f(x):\n global N\n N += 1\n if x: return read()", False),
        ("def f(x):\n d = {}\n if 'p' not in d: d['p'] = read()", False),
        ("def f(state):\n if 'p' not in state: state['p'] = read()", False),
        ("import functools\n@functools.cache\ndef g(): return 1\ndef f(x): return g(), read()", False),
    ],
)
def test_an_edit_is_not_taken_to_reach_code_that_caches_the_file(taken, tmp_path, text, is_cached):
    taken(f"def read(): return open('prompt.txt').read()\n{text}")
    (tmp_path / "prompt.txt").write_text("Be kind")
    again = Surroundings.of(Function.of(sys.modules["surrounded"].f), tmp_path)
    assert changes(again, tmp_path) == ["the file prompt.txt (changed after it was cached)"] * is_cached
