"""The files of cases, and the only ways in which a dataset leads to one: both stay inside its folder."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

from orceval_nb.cases.case import Case
from orceval_nb.core import blobs
from orceval_nb.core.attachments import NAME, File, FileRef, files_in, is_reference, missing
from orceval_nb.core.errors import Error, NotFound
from orceval_nb.core.values import Json, encode

EXPORTED: Final = "orceval-files"
"""The folder beside an exported dataset that holds its files."""

_MARK: Final = encode(NAME)  # Encoding a case is several times quicker than walking it.


def files_of(cases: Iterable[Case]) -> Iterator[tuple[Case, FileRef]]:
    """Each content that the cases refer to, once, with the first case that does."""
    seen = set()
    for case in cases:
        values = (
            case.input,
            case.events,
            case.expected,
            case.expected_calls,
            case.recorded_calls,
            case.metadata,
            case.origin,
        )
        for file in files_in(values) if _MARK in encode(values) else ():
            if file["sha256"] not in seen:
                seen.add(file["sha256"])
                yield case, file


def copy_files(cases: Iterable[Case], folder: blobs.BlobFolder, *, verify: bool = True) -> None:
    """See that a folder has the cases' files, or refuse the first that cannot be found."""
    for case, file in files_of(cases):
        if not folder.take(file["sha256"], verify=verify):
            raise missing(file, f"Case {case.id!r}: its")


def named_file(name: str, folder: Path) -> FileRef:
    """The file that a cell names, which must be in `folder` or below it, wherever its links lead."""
    try:
        home = Path(os.path.realpath(folder))
        path = Path(os.path.realpath(home / name.replace("\\", "/")))
    except ValueError:
        raise Error(f"{name!r:.80} cannot be the name of a file.") from None
    if not path.is_relative_to(home):
        raise Error(
            f"{name!r:.200} leads outside {home}, and a dataset may name only files in its own folder. "
            "Copy the file there, or make the case in Python with oe.File."
        )
    if not os.path.isfile(path):  # noqa: PTH113 # Path.is_file raises for a name that is too long.
        raise NotFound(f"There is no file {name!r:.200} in {home}.")
    return File(path, Path(name.replace("\\", "/")).name).reference


def hold_exported(cases: Sequence[Case], folder: Path, place: str, held: Container[str]) -> None:
    """Read the files that a dataset refers to from beside it, though this process may have them elsewhere."""
    for case, file in files_of(cases):
        if file["sha256"] in held:
            continue
        if (data := blobs.BlobFolder(folder, EXPORTED).read(file["sha256"])) is None:
            raise NotFound(
                f"{place}: the file {file[NAME]!r} of case {case.id!r} is missing or damaged. Keep the "
                f"folder {EXPORTED}, which was exported with the dataset, beside it, and use ws.datasets.add."
            )
        blobs.hold(data)


def with_file(input: Json, file: FileRef, key: str = "file") -> Json:
    """An input that holds one more file: at the end of a list, or under a key of its own in an object."""
    if input is None or input == "":
        return file
    if isinstance(input, list):
        return [*input, file]
    if is_reference(input) or not isinstance(input, dict):
        input = {"file" if is_reference(input) else "text": input}
    keys = (f"{key}_{number}" if number > 1 else key for number in range(1, len(input) + 2))
    return input | {next(each for each in keys if each not in input): file}


def without_file(input: Json, file: FileRef) -> Json:
    """An input without a file, or the key or item that held it."""
    if isinstance(input, list):
        return [without_file(item, file) for item in input if item != file]
    if isinstance(input, dict) and input != file:
        return {key: without_file(item, file) for key, item in input.items() if item != file}
    return "" if input == file else input
