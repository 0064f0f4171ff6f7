"""The embedded server: Temporal's dev server on a workspace's database, shared by all who use the folder."""

import atexit
import os
import shutil
import socket
import sqlite3
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil
from filelock import BaseFileLock, FileLock, Timeout

from orceval_nb.core.errors import Error, ServerLost
from orceval_nb.core.files import written_whole
from orceval_nb.temporal.server.binary import temporal_binary

HOST = "127.0.0.1"
MAX_HISTORY_BYTES = 500_000_000
"""A database and payloads larger than this are discarded at the next start, unless a run needs them."""

_START_SECONDS = 60
_SETTINGS = {
    # Indexing for the Web UI's list is half of the server's work. These two spread it out.
    "history.visibilityProcessorMaxPollRPS": "1",
    "history.visibilityTaskBatchSize": "10",
    # By default 128,000 executions stay cached, so memory would grow with every row.
    "history.hostLevelCacheMaxSize": "1024",
    "history.eventsHostLevelCacheMaxSizeBytes": "16000000",
    # Each run has task queues of its own. Left as they are, those of a hundred runs fill the memory limit
    # below, and the server then spends most of its time collecting garbage.
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "matching.maxTaskQueueIdleTime": '"90s"',
    "frontend.enableServerVersionCheck": "false",
}
_ENVIRONMENT = {
    "GOGC": "400",
    "GOMAXPROCS": "1",
    "GOMEMLIMIT": "320MiB",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}


class Running(msgspec.Struct, frozen=True):
    """The server that was last started on a database."""

    history: str
    """The folder of the database, which is the server's working directory."""
    pid: int
    port: int
    ui_port: int

    @property
    def address(self) -> str:
        """Where clients connect."""
        return f"{HOST}:{self.port}"

    def process(self) -> psutil.Process | None:
        """Its process if that is alive, and never another that now has the same pid."""
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(self.pid)
            if f"--port={self.port}" in process.cmdline() and Path(process.cwd()).samefile(self.history):
                return process
        return None


class EmbeddedServer:
    """Shares a folder's server among its users. The first to join starts it, and the last stops it.

    Each user keeps a file locked. The system drops the lock when its process dies, and a copy of the
    folder has none, so the locks always tell who is left. All methods block.
    """

    def __init__(self, folder: Path, needs_history: Callable[[], bool]) -> None:
        self._folder = folder.resolve()
        self._needs_history = needs_history
        self._database = self._folder / "history" / "temporal.db"
        self.payloads = self._folder / "history" / "payloads"
        self._hold: BaseFileLock | None = None
        self._owner = os.getpid()
        self._child: subprocess.Popen[bytes] | None = None

    def join(self) -> Running:
        """Use the folder's server, starting it if none is alive."""
        try:
            (self._folder / "users").mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / "server.lock"):
                if self._hold is None:
                    self._hold = FileLock(self._folder / "users" / uuid.uuid4().hex, thread_local=False)
                    self._hold.acquire()
                    atexit.register(self.leave)
                last = self._last_started()
                return last if last and _answers(last) else self._start(last)
        except OSError as fault:
            raise Error(f"Could not start the embedded Temporal server in {self._folder}: {fault}") from fault

    def leave(self) -> None:
        """Stop using the server, and stop the server if nobody else uses it, whoever started it."""
        if self._owner != os.getpid():
            return
        atexit.unregister(self.leave)
        if self._hold:
            self._hold.release()
            self._hold = None
        last = self._last_started()
        if not (last and last.process()):
            # It has died, or its folder was deleted or moved.
            self._end(None)
            return
        with FileLock(self._folder / "server.lock"):
            if not self._in_use():
                self._end(self._last_started())

    def started_at(self) -> datetime:
        """When the running server was started."""
        return datetime.fromtimestamp((self._folder / "server.json").stat().st_mtime, UTC)

    def latest_runs(self, limit: int) -> list[tuple[str, str]]:
        """The newest workflow ids and run ids, from the database itself, because the server's index lags."""
        with closing(sqlite3.connect(f"{self._database.as_uri()}?mode=ro", uri=True)) as database:
            query = """
                SELECT workflow_id, run_id FROM executions WHERE workflow_id NOT LIKE 'temporal-sys-%'
                ORDER BY rowid DESC LIMIT ?
            """
            return [(name, str(uuid.UUID(bytes=run))) for name, run in database.execute(query, [limit])]

    def _in_use(self) -> bool:
        for path in (self._folder / "users").glob("*"):
            try:
                with FileLock(path, blocking=False):
                    pass
            except Timeout:
                return True
            path.unlink(missing_ok=True)
        return False

    def _last_started(self) -> Running | None:
        try:
            last = msgspec.json.decode((self._folder / "server.json").read_bytes(), type=Running)
            # In a copy of the folder, the record is of the original's server. One folder can have several
            # paths, as where the file system ignores letter case.
            return last if Path(last.history).parent.samefile(self._folder) else None
        except (OSError, msgspec.DecodeError):
            return None

    def _start(self, last: Running | None) -> Running:
        self._end(last)
        binary = temporal_binary()
        history = self._database.parent
        size = sum(path.stat().st_size for path in history.rglob("*"))
        if size > MAX_HISTORY_BYTES and not self._needs_history():
            shutil.rmtree(history)
        history.mkdir(exist_ok=True)
        # The last ports keep links and other users' clients working. A port can be taken meanwhile.
        for ports in ((last.port, last.ui_port) if last else (0, 0), (0, 0)):
            running = self._spawn(binary, *_free_ports(*ports))
            if _answers(running):
                return running
            self._end(running)
        log = (self._folder / "server.log").read_text(errors="replace").strip()
        raise ServerLost(
            f"The embedded Temporal server ({binary}) did not start: {log[-500:] or 'it wrote no reason'}\n"
            f"If its database is damaged, delete {history}. Datasets and results are not kept there."
        )

    def _spawn(self, binary: str, port: int, ui_port: int) -> Running:
        # The server puts the path into a URI as it is, where these characters would name another file.
        database = self._database.name if set("?#%") & set(str(self._database)) else self._database
        # The user's TEMPORAL_ settings are for clients.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        with (self._folder / "server.log").open("wb") as log:
            self._child = subprocess.Popen(
                [
                    *(binary, "server", "start-dev", f"--db-filename={database}", "--log-level=never"),
                    *(f"--ip={HOST}", f"--port={port}", f"--ui-ip={HOST}", f"--ui-port={ui_port}"),
                    *("--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=normal"),
                    *(f"--dynamic-config-value={name}={value}" for name, value in _SETTINGS.items()),
                ],
                cwd=self._database.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=inherited | _ENVIRONMENT,
                # Out of the terminal's and the kernel's process group, where an interrupt would end it.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        running = Running(str(self._database.parent), self._child.pid, port, ui_port)
        with written_whole(self._folder / "server.json") as scratch:
            scratch.write_bytes(msgspec.json.encode(running))
        return running

    def _end(self, running: Running | None) -> None:
        # The write-ahead log makes a kill safe, and a graceful stop takes seconds.
        if self._child:
            self._child.kill()
            self._child.wait()
            self._child = None
        if running and (process := running.process()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
            while running.process():
                time.sleep(0.01)


def _free_ports(*preferred: int) -> list[int]:
    with ExitStack() as bound:
        ports = []
        for port in preferred:
            try:
                listener = socket.create_server((HOST, port))
            except OSError:
                listener = socket.create_server((HOST, 0))
            ports.append(bound.enter_context(listener).getsockname()[1])
        return ports


def _answers(running: Running) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while running.process() and time.monotonic() < deadline:
        time.sleep(0.02)
        # An open port is no sign: the program listens for a moment to see that it is free. gRPC speaks first.
        with suppress(OSError), socket.create_connection((HOST, running.port), timeout=1) as line:
            if line.recv(1):
                return True
    return False
