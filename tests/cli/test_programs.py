import json
import os
import signal
import subprocess
import sys
import urllib.request

import pytest

import orceval_nb as oe
from orceval_nb.cli.lab import copy_examples
from tests.waiting import listening, until

ORCEVAL = [sys.executable, "-m", "orceval_nb"]


@pytest.mark.parametrize("command", ["lab", "demo", "run", "compare", "gate", "report", "worker", "mcp"])
def test_every_command_explains_itself(orceval, command):
    ended = orceval(command, "--help")
    assert (ended.code, ended.out.startswith(f"usage: orceval {command}")) == (0, True)


def test_help_imports_nothing_heavy():
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", *ORCEVAL[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    assert "argparse" in imported
    assert imported & {"pydantic", "polars", "msgspec", "temporalio", "jinja2", "asyncio"} == set()


def test_the_demo_tells_what_changed_and_can_be_run_twice(orceval, project, monkeypatch):
    lines = oe.samples.tickets().read_text(encoding="utf-8").splitlines()
    (project / "few.csv").write_text(
        "\n".join(line for line in lines if line[:3] in ("id,", "t01", "t23", "t52"))
    )
    monkeypatch.setattr(oe.samples, "tickets", lambda: project / "few.csv")
    assert orceval("demo").code == 0
    ended = orceval("demo")
    assert (ended.code, ended.err.count("100%") >= 2) == (0, True)
    for words in (
        "stand-ins",
        "demo v4: 2 of 3",
        "Regressed (1):\n  - t23",
        "Improved (1):\n  - t52",
        str(project),
    ):
        assert words in ended.out


def test_the_copy_of_the_notebooks_keeps_edits(tmp_path):
    first, second, *_ = (tmp_path / name for name in copy_examples("orceval_nb.notebooks", tmp_path))
    first.write_text("mine")
    second.unlink()
    copy_examples("orceval_nb.notebooks", tmp_path)
    assert (first.read_text(), second.exists()) == ("mine", True)


def test_lab_opens_the_first_notebook_on_loopback_with_no_news(project, tmp_path):
    places = {
        name: str(tmp_path / name)
        for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    }

    def found():
        return "".join(path.read_text() for path in tmp_path.glob("*/jpserver-*.json"))

    with subprocess.Popen([*ORCEVAL, "lab", "--no-browser", "--port=0"], env=os.environ | places) as lab:
        try:
            until(lambda: lab.poll() is not None or found().endswith("}"))
            server = json.loads(found())
            until(lambda: listening(server["port"]))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.addheaders = [("Authorization", f"token {server['token']}")]
            with direct.open(server["url"]) as page:
                address, html = page.url, page.read().decode()
        finally:
            lab.terminate()
    assert (server["hostname"], bool(server["token"])) == ("127.0.0.1", True)
    assert "/lab/tree/01_better_or_worse.ipynb" in address
    assert '"disabledExtensions": ["@jupyterlab/apputils-extension:announcements"]' in html
    assert (project / "orceval-lab/data/tickets.csv").read_bytes() == oe.samples.tickets().read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_worker_executes_a_files_flow_and_stops_cleanly(orceval, write, ws, monkeypatch):
    monkeypatch.setenv("ORCEVAL_TASK_QUEUE", "command line")
    code = """
        import os
        def process_id(input): return int(os.getenv("PROCESS_ID", os.getpid()))
        def evaluate(ws): ws.evaluate("where", process_id, [oe.Case(1, id="a")], [oe.Number(0, op=">")])
    """
    file = write("where.py", code)
    with subprocess.Popen([*ORCEVAL, "worker"], stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert "'command line'" in worker.stdout.readline()
            until(lambda: orceval("run", file).code or ws.run("where").row("a").trace.output == worker.pid)
            assert ws.run("where").summary.passed == 1
            assert ws.run("where").stored.manifest.surroundings.values == {}  # This process's say nothing.
        finally:
            worker.send_signal(signal.SIGTERM)
    assert worker.returncode == 0


def test_a_worker_with_no_server_says_so(orceval, monkeypatch, tmp_path):
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "none.toml"))
    ended = orceval("worker")
    assert (ended.code, "No Temporal server is named" in ended.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [([], (False, False)), (["--allow-dry-runs"], (True, False)), (["--allow-live-runs"], (False, True))],
)
def test_mcp_allows_only_what_its_flags_say(orceval, ws, monkeypatch, flags, allowed):
    calls = []

    def serve(ws, allow_dry, allow_live):
        calls.append((ws.path, allow_dry, allow_live))

    monkeypatch.setattr("orceval_nb.assistant.mcp_server.serve", serve)
    assert (orceval("mcp", *flags), calls) == ((0, "", ""), [(ws.path, *allowed)])
