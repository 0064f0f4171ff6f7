"""How files of a workspace are named, written and read back.

Reading goes round pathlib, since making a Path takes about as long as reading a small file.
"""

import os
import re
import unicodedata
from pathlib import Path
from typing import TypeVar

import msgspec

from orceval_nb.core.errors import Damaged, Error
from orceval_nb.core.files import written_whole
from orceval_nb.core.values import encode, fingerprint
from orceval_nb.store.hiding import hidden, restored

T = TypeVar("T")

MAX_NAME = 200


def slug(name: str) -> str:
    """A folder name that is safe everywhere. The hash tells apart names that look alike in it."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
        raise Error(f"A name is text of 1 to {MAX_NAME} characters, not {name!r:.80}.")
    name = unicodedata.normalize("NFC", name)
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40].strip('-') or 'x'}-{fingerprint(name)[:10]}"


def numbers_in(folder: Path) -> list[int]:
    """The numbers that name files or folders here, in order."""
    if not folder.is_dir():
        return []
    stems = (name.rpartition(".")[0] or name for name in os.listdir(folder))  # noqa: PTH208
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def write_json(path: Path, value: object) -> None:
    """Write a whole object or none, with its keys hidden."""
    with written_whole(path) as scratch, scratch.open("wb") as file:
        file.write(hidden(encode(value)))
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name with no content.


def read_json(path: Path | str, shape: type[T], *, with_keys: bool = True) -> T:
    """Read a file that `write_json` wrote."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            text = file.read()
        return msgspec.json.decode(restored(text) if with_keys else text, type=shape)
    except (OSError, ValueError) as fault:
        raise Damaged(path, fault) from None
