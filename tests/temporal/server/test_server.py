import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import psutil
import pytest

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.errors import ServerLost
from orceval_nb.temporal.engine import Engine
from orceval_nb.temporal.server import binary, embedded
from orceval_nb.temporal.server.embedded import EmbeddedServer
from tests.waiting import until

USER = """
import sys, pathlib
from orceval_nb.temporal.server.embedded import EmbeddedServer
said = EmbeddedServer(pathlib.Path(sys.argv[1]), lambda: False).join().pid
while True:
    try:
        print(said, flush=True)
        sys.stdin.readline() or sys.exit()
    except KeyboardInterrupt:
        said = "interrupted"
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "what if? #1"


@pytest.fixture
def user():
    users = []

    def user(folder, needs_history=False):
        users.append(EmbeddedServer(folder, lambda: needs_history))
        return users[-1]

    yield user
    for each in users:
        each.leave()


@pytest.fixture
def engine(folder):
    engine = Engine(folder, None)
    yield engine
    background.wait(engine.close())


def other_process(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", USER, folder], start_new_session=True, **pipes)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start(engine, workflow_id):
    client = background.wait(engine.connect()).client
    background.wait(client.start_workflow("Waiting", id=workflow_id, task_queue="nobody's"))


def test_the_server_is_shared_on_loopback_until_its_last_user_leaves(folder, user, tmp_path):
    first, second = user(folder), user(folder)
    running = first.join()
    assert second.join() == running
    listening = [each for each in running.process().net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    copy = user(shutil.copytree(folder, tmp_path / "copy"))
    assert copy.join().port != running.port
    copy.leave()
    first.leave()
    assert running.process()
    second.leave()
    assert not running.process()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", folder.name]


@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
def test_another_path_to_the_folder_shares_its_server(folder, user, tmp_path):
    running = user(folder).join()
    # A link stands for another letter case, which this file system would take for another folder.
    (tmp_path / "other spelling").symlink_to(folder)
    record = json.loads((folder / "server.json").read_text())
    (folder / "server.json").write_text(
        json.dumps(record | {"history": str(tmp_path / "other spelling" / "history")})
    )
    assert user(folder).join().pid == running.pid


def test_the_server_survives_an_interrupt_and_stops_when_its_user_exits(folder):
    with other_process(folder) as process:
        pid = int(process.stdout.readline())
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert os.getpgid(pid) != process.pid
    assert until(lambda: not is_alive(pid))


def test_the_server_of_a_killed_process_is_taken_over(folder, user):
    with other_process(folder) as process:
        pid = int(process.stdout.readline())
        process.kill()
    heir = user(folder)
    assert heir.join().pid == pid
    heir.leave()
    assert until(lambda: not is_alive(pid))


def test_the_server_of_a_killed_process_is_ended_by_a_workspace_that_never_needed_it(folder, engine):
    with other_process(folder) as process:
        pid = int(process.stdout.readline())
        process.kill()
    background.wait(engine.close())
    assert until(lambda: not is_alive(pid))


def test_a_process_that_reused_the_pid_is_left_alone(folder, user):
    first = user(folder)
    first.join()
    first.leave()
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE
    ) as stranger:
        record = folder / "server.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": stranger.pid}))
        assert first.join().pid != stranger.pid
        first.leave()
        assert stranger.poll() is None


@pytest.mark.parametrize(("needed", "kept"), [(True, ["old"]), (False, [])])
def test_a_large_database_is_discarded_at_the_start_unless_a_run_needs_it(
    folder, engine, user, monkeypatch, needed, kept
):
    start(engine, "old")
    background.wait(engine.close())
    monkeypatch.setattr(embedded, "MAX_HISTORY_BYTES", 1000)
    later = user(folder, needs_history=needed)
    later.join()
    assert list(dict(later.latest_runs(10))) == kept


def test_a_dead_server_is_noticed_and_started_again_with_its_history_and_links(folder, engine):
    start(engine, "a/b c")
    connection = background.wait(engine.connect())

    async def wait_while_it_dies():
        async with connection.watched():
            psutil.Process(json.loads((folder / "server.json").read_text())["pid"]).kill()
            await asyncio.sleep(120)

    with pytest.raises(ServerLost, match=connection.address):
        background.wait(wait_while_it_dies())
    [listed] = background.wait(engine.list())
    assert (listed.workflow_id, listed.status, listed.url) == ("a/b c", "running", connection.url("a/b c"))

    def linked_execution():
        address = listed.url.replace("/namespaces", "/api/v1/namespaces")
        with contextlib.suppress(OSError), urllib.request.urlopen(address) as page:
            return json.load(page)

    assert until(linked_execution)["workflowExecutionInfo"]["type"]["name"] == "Waiting"


def test_executions_are_listed_newest_first_or_by_a_query(engine):
    for workflow_id in "abc":
        start(engine, workflow_id)
    assert [each.workflow_id for each in background.wait(engine.list(limit=2))] == ["c", "b"]
    found = until(lambda: background.wait(engine.list("WorkflowId = 'b'")))
    assert [each.workflow_id for each in found] == ["b"]
    with pytest.raises(oe.Error, match="refused the query"):
        background.wait(engine.list("Colour = 'red'"))
    with pytest.raises(oe.Error, match="has no execution 'z'"):
        background.wait(engine.trace("z", {}))


def test_a_damaged_database_is_named_with_the_way_out(folder, user):
    (folder / "history").mkdir(parents=True)
    (folder / "history" / "temporal.db").write_text("not a database" * 100)
    with pytest.raises(ServerLost, match="If its database is damaged, delete"):
        user(folder).join()


def test_an_address_that_does_not_answer_is_named(folder):
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        with pytest.raises(ServerLost, match=f"Cannot reach the Temporal server at {address}"):
            background.wait(Engine(folder, address).connect())
    assert not folder.exists()


def test_temporals_environment_settings_select_a_cluster(folder, temporal_address, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    connection = background.wait(Engine(folder, None).connect())
    assert (connection.address, connection.embedded, folder.exists()) == (temporal_address, False, False)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "billing")
    with pytest.raises(oe.Error, match="refused namespace 'billing'"):
        background.wait(Engine(folder, None).connect())


def test_a_failed_fetch_of_the_binary_names_the_ways_out(tmp_path, monkeypatch):
    async def offline(prefix):
        raise OSError("no route")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(binary, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(binary, "_install", offline)
    with pytest.raises(oe.Error, match=r"no route.*on PATH"):
        binary.temporal_binary()


@pytest.mark.skipif(os.name != "posix", reason="its program has no .exe")
@pytest.mark.parametrize(("cached", "fetches"), [("1.7.0", 0), ("1.70.0", 1), ("2.0.0", 1)])
def test_a_cached_binary_is_fetched_again_unless_its_version_is_tested(
    tmp_path, monkeypatch, cached, fetches
):
    def install(prefix, version):
        for name in ("bin/temporal", f"conda-meta/temporalio-cli-{version}-h0_0.json", ".complete"):
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (prefix / name).touch(mode=0o755)

    async def fetch(prefix):
        fetched.append(install(prefix, "1.7.0"))

    fetched = []
    install(tmp_path / "temporalio-cli", cached)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(binary, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(binary, "_install", fetch)
    assert (
        binary.temporal_binary() == binary.temporal_binary() == str(tmp_path / "temporalio-cli/bin/temporal")
    )
    assert len(fetched) == fetches


def test_a_port_that_is_open_but_silent_is_not_taken_for_the_server(monkeypatch):
    monkeypatch.setattr(embedded, "_START_SECONDS", 0.1)
    monkeypatch.setattr(embedded.Running, "process", lambda _: psutil.Process())
    with socket.create_server((embedded.HOST, 0)) as listener:
        assert not embedded._answers(embedded.Running("", 0, listener.getsockname()[1], 0))
