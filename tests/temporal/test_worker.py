import os
import subprocess
import sys
from pathlib import Path

import pytest

from orceval_nb import background
from orceval_nb.errors import Error
from orceval_nb.temporal.worker import QUEUE_VARIABLE, recently_polled
from tests.temporal import flow_rows, served_flow
from tests.temporal.flow_rows import execute, executor_of, new_id
from tests.waiting import until

connection = flow_rows.connection

SERVE = """
import asyncio, sys
from orceval_nb.temporal.worker import serve
asyncio.run(serve(sys.argv[1], concurrency=8, on_ready=lambda line: print(line, flush=True)))
"""


@pytest.fixture
def workers(connection, monkeypatch):
    monkeypatch.setenv(QUEUE_VARIABLE, queue := new_id())
    command = [sys.executable, "-P", "-c", SERVE, connection.address]
    started = [
        subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) for _ in range(2)
    ]
    try:
        assert all(queue.encode() in worker.stdout.readline() for worker in started)
        until(lambda: background.wait(recently_polled(connection, queue)))
        yield started
    finally:
        for worker in started:
            worker.kill()
            worker.communicate()


def test_two_workers_finish_every_row_once_although_one_is_killed(connection, workers, tmp_path):
    victim, survivor = workers
    with pytest.raises(Error, match="cannot serve this flow. Step 'lambda': The function '<lambda>'"):
        execute(connection, lambda input: "only here")

    with executor_of(connection, served_flow.flow, live=True, timeout=120) as executor:

        def begin(numbers):
            inputs = [{"folder": str(tmp_path), "n": n} for n in numbers]
            return [background.start(executor.execute(new_id(), input, ())) for input in inputs]

        traces = [row.result() for row in begin(range(10))]
        (tmp_path / f"began-{victim.pid}").unlink(missing_ok=True)
        later = begin(range(10, 30))
        until((tmp_path / f"began-{victim.pid}").exists)
        victim.kill()
        victim.wait()
        (tmp_path / "go").touch()
        traces += [row.result() for row in later]

    assert [trace.output for trace in traces] == list(range(30))
    assert sorted(map(int, (tmp_path / "booked").read_text().split())) == list(range(30))
    assert {trace.steps[0].output for trace in traces[10:]} == {survivor.pid}

    # The server still lists both, but rows must not go to the dead.
    survivor.kill()
    survivor.wait()
    assert execute(connection, lambda _: os.getpid()).output == os.getpid()
