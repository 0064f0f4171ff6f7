"""The top of the workspace folder."""

import contextlib
import itertools
import re
import shutil
import weakref
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import polars as pl
from msgspec import structs

from orceval_nb.cases.case import Case
from orceval_nb.cases.files import copy_files
from orceval_nb.core import blobs
from orceval_nb.core.errors import Damaged, Error, NotFound, listed, not_found
from orceval_nb.core.files import writing
from orceval_nb.core.values import fingerprint
from orceval_nb.store import renaming
from orceval_nb.store.case_tables import CaseTables
from orceval_nb.store.catalog import Catalog
from orceval_nb.store.damage import DamagedRun, damaged_in
from orceval_nb.store.dataset_names import DatasetNames
from orceval_nb.store.files import MAX_NAME, numbers_in, slug
from orceval_nb.store.formats import HEADER, format_of, raise_format
from orceval_nb.store.lease import LOCK, Lease
from orceval_nb.store.ledger_file import LedgerFile
from orceval_nb.store.log import Log
from orceval_nb.store.manifest import Manifest, write_manifest
from orceval_nb.store.outputs import Output, write_outputs
from orceval_nb.store.stored_run import MANIFEST, StoredRun, runs_in, versions_in
from orceval_nb.store.write_marks import WriteMarks
from orceval_nb.store.writer import RunWriter


def is_workspace(path: Path) -> bool:
    """Whether a folder already holds a workspace."""
    return (path / HEADER).is_file()


class Store:
    """Everything that a workspace keeps. Opening one reads a single small file, and runs no code from it."""

    def __init__(self, path: str | Path) -> None:
        # A Path has already made one slash of the two. One letter is a drive.
        if re.match(r"[A-Za-z][\w+.-]+:[/\\]", str(path)):
            raise Error(
                f"A workspace is a folder on a disk, and {str(path)!r} is a URL. "
                "Give a local folder, and copy it there afterwards."
            )
        self.path = Path(path).expanduser().resolve()
        format_of(self.path)
        self.server_folder = self.path / "temporal"
        self.case_tables = CaseTables(self.path / "cases")
        self.files = blobs.opened(self.path)
        self._runs = self.path / "runs"
        self._ledgers: weakref.WeakValueDictionary[str, LedgerFile] = weakref.WeakValueDictionary()

    def catalog(self, kind: str) -> Catalog:
        """The named, versioned things of one kind."""
        return Catalog(self.path, kind)

    def save_cases(self, cases: Sequence[Case]) -> str:
        """Store a list of cases, and give its key. The same cases have the same key."""
        copy_files(cases, self.files, verify=False)
        return self.case_tables.save(cases)

    def load_cases(self, key: str) -> list[Case]:
        """The cases that `save_cases` stored."""
        return self.case_tables.load(key)

    def runs(self, name: str | None = None) -> list[StoredRun]:
        """Every run, or those of one evaluation, oldest first. A damaged one is named in a warning."""
        runs: list[StoredRun] = []
        for folder in self._runs.glob(f"{'*' if name is None else slug(name)}/"):
            runs += runs_in(folder, self.case_tables)
        return sorted(runs, key=lambda run: run.manifest.created_at if name is None else run.manifest.version)

    def damaged_runs(self, *, read_rows: bool) -> list[DamagedRun]:
        """The runs that cannot be read."""
        return list(damaged_in(self._runs, self.case_tables, read_rows=read_rows))

    def run(self, name: str, version: int | None = None) -> StoredRun:
        """One run, by default the latest of its name."""
        return StoredRun(self._folder_of(name, version), self.case_tables)

    def _folder_of(self, name: str, version: int | None) -> Path:
        folder = self._runs / slug(name)
        versions = versions_in(folder)
        if not versions:
            names = sorted({run.manifest.name for run in self.runs()})
            raise not_found("This workspace", "evaluation", name, names)
        if version is not None and version not in versions:
            raise NotFound(f"{name!r} has no version {version!r}. Its versions are {listed(versions)}.")
        return folder / str(int(version or versions[-1]))

    def create_run(
        self, manifest: Manifest, outputs: Iterable[Output] | None = None
    ) -> tuple[StoredRun, RunWriter]:
        """Begin the next version of an evaluation. `outputs` are those that it is to grade, if recorded."""
        raise_format(self.path)
        evaluation = self._runs / slug(manifest.name)
        with writing(evaluation):
            for version in itertools.count(max(numbers_in(evaluation), default=0) + 1):
                folder = evaluation / str(version)
                with contextlib.suppress(FileExistsError):  # Another process took this number.
                    folder.mkdir(parents=True)
                    break
        manifest = structs.replace(manifest, version=version)
        if outputs is not None:
            write_outputs(folder, outputs)
        writer = RunWriter(folder, manifest, manifest.name, manifest.budget_usd, self.files)
        write_manifest(folder / MANIFEST, manifest)
        return StoredRun(folder, self.case_tables), writer

    def reopen_run(self, run: StoredRun, budget_usd: float | None) -> RunWriter:
        """Take over a run that has stopped, to add its remaining rows."""
        raise_format(self.path)
        return RunWriter(run.folder, run.manifest, run.label, budget_usd, self.files)

    def lease(self, name: str) -> Lease:
        """The lock on adding versions to an evaluation, for a study that adds them round by round."""
        return Lease(self._runs / slug(name))

    def log(self, name: str) -> Log:
        """The stored answers of a pairwise judging."""
        return Log(self.path / "logs" / slug(name))

    def ledger(self, name: str) -> LedgerFile:
        """What a run, study or batch has spent. It is kept for as long as any of their runs is."""
        return self._ledgers.setdefault(name, LedgerFile(self.path / "ledgers" / slug(name)))

    def write_marks(self, name: str, run_id: str) -> WriteMarks:
        """Which rows of a live run, or of its retries, may have written."""
        return WriteMarks(self._runs / slug(name) / f"writes-{fingerprint(run_id)}")

    def check_deletable(self, name: str, versions: Collection[int]) -> None:
        """Refuse versions of which one is missing, is running, or is needed to finish a run that stays."""
        folders = {int(folder.name): folder for folder in (self._folder_of(name, each) for each in versions)}
        for number, folder in folders.items():
            Lease(folder).claim(f"{name} v{number}").release()
        for other in set(versions_in(self._runs / slug(name))) - folders.keys():
            with contextlib.suppress(Damaged):
                run = self.run(name, other)
                if (parent := run.manifest.parent) in folders and run.status != "done":
                    raise Error(
                        f"{run.label} needs the rows of v{parent} to finish. Resume or delete it first."
                    )

    def delete_run(self, name: str, version: int) -> None:
        """Remove a run for good, even a damaged one."""
        self.check_deletable(name, [version])
        folder = self._folder_of(name, version)
        lock = Lease(folder).claim(f"{name} v{version}")
        try:
            with writing(folder):
                (folder / MANIFEST).unlink()
                for path in folder.iterdir():
                    if path.name != LOCK:
                        path.unlink()
        finally:
            lock.release()

    def delete_ledger(self, name: str) -> None:
        """Remove a ledger on which no run draws any more."""
        self._ledgers.pop(name, None)
        shutil.rmtree(self.path / "ledgers" / slug(name), ignore_errors=True)

    def rename_runs(self, name: str, new_name: str) -> None:
        """Give an evaluation another name, with its side runs and its labels."""
        latest = self.run(name).manifest
        if latest.purpose != "evaluation":
            raise Error(f"{name!r} is part of a {latest.purpose}, whose name it has.")
        if slug(new_name) == slug(name):
            return
        renamed = structs.replace(latest, name=new_name)
        sides = {
            latest.side_name(each): renamed.side_name(each) for each in ("confirm", "repeat", "forecast")
        }
        names = {name: new_name} | {
            old: new for old, new in sides.items() if len(old) <= MAX_NAME and self.runs(old)
        }
        for old, new in names.items():
            if (self._runs / slug(new)).exists():
                raise Error(f"An evaluation is, or was, called {new!r}. Choose another name.")
            for run in self.runs(old):
                if run.status == "running":
                    raise Error(f"{run.label} is still running. Wait for it, or cancel it.")
        labels = self.path / "catalog" / "labels"
        if (labels / slug(name)).exists():  # Copied first, so that a crash leaves either name with its own.
            with writing(labels):
                shutil.copytree(labels / slug(name), labels / slug(new_name), dirs_exist_ok=True)
        raise_format(self.path)
        for old, new in names.items():
            renaming.move(self._runs / slug(old), old, new)
        shutil.rmtree(labels / slug(name), ignore_errors=True)

    def sql(
        self, query: str, parameters: Sequence[object] = (), timeout: float | None = None
    ) -> pl.DataFrame:
        """The result of one SELECT over the workspace's tables."""
        from orceval_nb.store import sql  # DuckDB is slow to import.

        return sql.select(
            sql.SqlSources(self.runs, self.catalog("dataset"), DatasetNames(self.path), self.case_tables),
            query,
            parameters,
            timeout,
        )
