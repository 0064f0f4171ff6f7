"""With LONG_TESTS=1 the seeded test kills 20 times."""

import contextlib
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import orceval_nb as oe
from tests.waiting import until

CLIENT = Path(__file__).with_name("paying_client.py")
KILLS, ROWS = (20, 500) if os.environ.get("LONG_TESTS") else (3, 200)


def payments(folder):
    ledger = folder / "ledger"
    return Counter(ledger.read_text().split() if ledger.exists() else ())


def servers_of(folder):
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if "start-dev" in words and any(str(folder) in word for word in words):
            yield process


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def assert_whole(run, rows, paid):
    table = run.rows
    assert (run.status, run.version, table["case_id"].tolist()) == ("done", 1, [str(n) for n in range(rows)])
    assert max(paid.values()) == 1
    assert set(table.query("status == 'pass'")["case_id"]) <= set(paid)
    # A kill can also meet a row that is being tried alone.
    assert table.query("status != 'pass'")["error"].str.contains("outcome unknown|this row alone").all()
    assert run.summary.passed + run.summary.errors == run.stored.totals.rows == rows


@pytest.mark.timeout(120 + 40 * KILLS)
def test_killing_the_client_the_server_or_both_loses_no_row_and_repeats_no_write(tmp_path):
    command = [sys.executable, CLIENT, tmp_path, str(ROWS)]
    chance = random.Random(5)
    ws = oe.Workspace(tmp_path)
    try:
        for number, point in enumerate(sorted(chance.sample(range(1, ROWS - 12 * KILLS - 60), KILLS))):
            point = max(point, len(payments(tmp_path)) + 1)
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
                until(lambda: len(payments(tmp_path)) >= point or client.poll() is not None)  # noqa: B023
                victims = ("client", "server", "both")[number % 3]
                kill([client] if victims != "server" else [])
                kill(servers_of(tmp_path) if victims != "client" else [])
                complaint = client.communicate()[1]
            assert ws.run("e").status == "interrupted", complaint
            assert victims != "server" or "ServerLost" in complaint
        subprocess.run(command, check=True)
        assert not list(servers_of(tmp_path))
    finally:
        kill(servers_of(tmp_path))
    run = ws.run("e")
    assert_whole(run, ROWS, payments(tmp_path))
    assert run.summary.errors <= 8 * KILLS


def test_a_disk_that_refuses_writes_gives_a_clear_error_and_the_run_can_be_resumed(
    tmp_path, temporal_address
):
    resource = pytest.importorskip("resource", reason="this system cannot limit the size of files")
    # Under the limit, Python would leave bytecode that is cut short.
    command = [sys.executable, "-B", CLIENT, tmp_path, "20", temporal_address]

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    refused = subprocess.run(command, preexec_fn=small_files_only, capture_output=True, text=True)
    assert "Error: Cannot write" in refused.stderr
    ws = oe.Workspace(tmp_path)
    assert ws.runs["status"].tolist() == ["interrupted"]
    subprocess.run(command, check=True)
    assert_whole(ws.run("e"), 20, payments(tmp_path))
