"""A zip that holds one table, and the images or other files that it names."""

import contextlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Final

from orceval_nb.cases.files import EXPORTED
from orceval_nb.cases.readers.packed import check_ratio
from orceval_nb.cases.readers.sources import SUFFIXES, Unpacked
from orceval_nb.cases.readers.table import check_bytes
from orceval_nb.core.errors import Error, listed

MAX_FILES: Final = 50_000

_MOST_NESTED: Final = 32
_METHODS: Final = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Python unpacks the others with no limit.
_LITTER: Final = ("__macosx", "thumbs.db", "desktop.ini")
_NAMES_ARE_UTF8: Final = 0x800
_IS_LOCKED: Final = 0x1


@contextlib.contextmanager
def opened(source: Any) -> Iterator[Any]:
    """A zip file as `Unpacked`, until the block ends. Any other source is given as it is."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is None or path.suffix.lower() != ".zip" or not path.is_file():
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="orceval-zip-") as folder:
        try:
            unpacked = _unpack(path, Path(folder))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as fault:
            raise Error(f"{path.name} is not a readable zip file: {fault}. Zip it again.") from None
        except OSError as fault:
            raise Error(f"{path.name} cannot be unzipped: {fault.strerror or fault}.") from None
        yield unpacked


def _unpack(path: Path, folder: Path) -> Unpacked:
    check_bytes(path.name, path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        members = _members(archive, path.name)
        # zipfile reads no more of a file than the size that is declared for it.
        check_ratio(path, sum(member.file_size for member in members.values()))
        table = _table_among(list(members), path.name)
        for name, member in members.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, (folder / name).open("xb") as file:
                shutil.copyfileobj(packed, file)
    beside = (name.relative_to(table.parent) for name in members if table.parent in name.parents)
    others = (str(name) for name in beside if name.parts[0] not in (EXPORTED, table.name))
    return Unpacked(folder / table, frozenset(others))


def _members(archive: zipfile.ZipFile, place: str) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files by their paths, without what operating systems leave in folders."""
    if (count := len(archive.infolist())) > MAX_FILES:
        raise Error(f"{place} holds {count:,} files, and the limit is {MAX_FILES:,}. Split it.")
    members = {}
    for member in archive.infolist():
        written = _name_of(member).replace("\\", "/")
        name = PurePosixPath(written)
        if name.is_absolute() or ".." in name.parts or ":" in written or len(name.parts) > _MOST_NESTED:
            raise Error(f"{place} holds {written!r:.200}, which is no path inside it. Zip the folder again.")
        is_litter = any(part.startswith((".", "~$")) or part.lower() in _LITTER for part in name.parts)
        if is_litter or written.endswith("/"):
            continue
        if member.flag_bits & _IS_LOCKED or member.compress_type not in _METHODS:
            raise Error(f"{place} has a password or an unusual compression. Zip it again, without either.")
        if name in members:
            raise Error(f"{place} holds {written!r:.200} twice. Zip the folder again.")
        members[name] = member
    return members


def _name_of(member: zipfile.ZipInfo) -> str:
    # macOS writes names in UTF-8 without saying so.
    if not member.flag_bits & _NAMES_ARE_UTF8:
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _table_among(names: list[PurePosixPath], place: str) -> PurePosixPath:
    """The one table nearest the top. Those in folders below it may be files that cases name."""
    tables = [name for name in names if name.suffix.lower() in SUFFIXES]
    if not tables:
        raise Error(f"{place} holds no table of cases. Zip one with its files: {listed(SUFFIXES)}.")
    depth = min(len(name.parts) for name in tables)
    first, *rivals = (name for name in tables if len(name.parts) == depth)
    if rivals:
        raise Error(
            f"{place} holds the tables {listed(map(str, [first, *rivals]))}. Keep the one with the cases, "
            "and take the others out or put them in a folder beside it."
        )
    return first
