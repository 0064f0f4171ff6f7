"""Adding rows to a run, which one process does at a time."""

import contextlib
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl
from msgspec import structs

from orceval_nb.cases.case import Case
from orceval_nb.core.attachments import NAME, files_in
from orceval_nb.core.blobs import BlobFolder
from orceval_nb.core.content import without_payloads
from orceval_nb.core.values import encode, storable
from orceval_nb.store import parts
from orceval_nb.store.files import write_json
from orceval_nb.store.journal import Journal
from orceval_nb.store.lease import Lease
from orceval_nb.store.manifest import Load, Manifest, RunStatus, State
from orceval_nb.store.outputs import OUTPUTS
from orceval_nb.store.rows import Row, to_record
from orceval_nb.store.stored_run import STARTED, STATE, count

T = TypeVar("T")

_MERGED_AT_ONCE = 16
_FILE_MARK = NAME.encode()


def _insist(query: Callable[[], T]) -> T:
    """Finish a query. On Ctrl-C polars ends those of every thread, but finished rows must be saved."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            return query()


def _without_payloads(row: Row) -> Row:
    trace = structs.replace(row.trace, model_calls=without_payloads(row.trace.model_calls))
    grade = structs.replace(row.grade, model_calls=without_payloads(row.grade.model_calls))
    return structs.replace(row, trace=trace, grade=grade)


def _as_json(row: Row) -> object:
    return msgspec.to_builtins(storable(row), enc_hook=str)


class RunWriter:
    """Collects rows and saves them. `add` and `take` belong to one thread; `save` may run on another."""

    def __init__(
        self, folder: Path, manifest: Manifest, label: str, budget_usd: float | None, files: BlobFolder
    ) -> None:
        self._folder, self._manifest, self._budget_usd = folder, manifest, budget_usd
        self._files = files
        self._lines: list[bytes] = []
        self._digests: deque[str] = deque()
        self.unsaved_bytes = 0
        self._row_bytes = 0
        self._lock = Lease(folder).claim(label)
        try:
            self._parts = parts.parts_in(folder)
            write_json(folder / STATE, State("running", budget_usd=budget_usd))
            self.journal = Journal(folder / STARTED)
        except BaseException:
            self._lock.release()  # A notebook keeps the traceback, and with it the lock.
            raise

    def saved(self) -> set[tuple[int, int]]:
        """The position and repeat of every saved row."""
        if not self._parts:
            return set()
        return set(parts.scan(self._parts).select("position", "repeat").collect().iter_rows())

    def add(
        self, position: int, case: Case, row: Row, checks_hash: str, metadata_hash: str | None = None
    ) -> None:
        """Hold a row for the next save."""
        if row.trace.model_calls or row.grade.model_calls:
            row = _without_payloads(row)
        try:
            line = encode(to_record(position, case, row, checks_hash, metadata_hash))
        except UnicodeEncodeError:
            line = encode(to_record(position, case, storable(row), checks_hash, metadata_hash))
        if _FILE_MARK in line:
            self._digests.extend({file["sha256"] for file in files_in(_as_json(row))})
        self._lines.append(line)
        self.unsaved_bytes += len(line)

    def take(self) -> list[bytes]:
        """The rows added since the last time, to hand to `save`."""
        lines, self._lines, self.unsaved_bytes = self._lines, [], 0
        return lines

    def save(self, lines: list[bytes]) -> None:
        """Write a part. Parts of one size are merged as they pile up, so a long run stays quick to read."""
        if not lines:
            return
        while self._digests:  # First, so that no saved row refers to a file that is not saved.
            self._files.take(self._digests.popleft())
        self._row_bytes = max(self._row_bytes, sum(map(len, lines)) // len(lines))
        rows = _insist(lambda: parts.rows_of_run(lines, self._manifest.name, self._manifest.version))
        number = self._parts[-1].last + 1 if self._parts else 1
        self._parts.append(self._write(rows, number, number))
        while len(self._parts) >= _MERGED_AT_ONCE:
            if len({part.last - part.first for part in self._parts[-_MERGED_AT_ONCE:]}) > 1:
                break
            self._merge(_MERGED_AT_ONCE)

    def _merge(self, last_parts: int) -> None:
        merged = self._parts[-last_parts:]
        rows = parts.scan(merged)
        self._parts[-last_parts:] = [self._write(rows, merged[0].first, merged[-1].last)]

    def _write(self, rows: pl.LazyFrame, first: int, last: int) -> parts.Part:
        return _insist(
            lambda: parts.write(rows, self._folder, self._manifest.id, first, last, self._row_bytes)
        )

    def close(self, status: RunStatus, reason: str | None, load: Load | None = None) -> None:
        """Save what is left and release the lock. A run is done exactly when it has all its rows."""
        try:
            self.journal.close()
            self.save(self.take())
            totals = _insist(lambda: count(parts.scan(self._parts)))
            if totals.rows == self._manifest.planned:
                status, reason = "done", None
                if len(self._parts) > 1:
                    self._merge(len(self._parts))
            write_json(self._folder / STATE, State(status, reason, totals, self._budget_usd, load))
            if status == "done":
                for name in (STARTED, OUTPUTS):
                    (self._folder / name).unlink(missing_ok=True)
        finally:
            self._lock.release()
