"""Paths that stay the same when a project is checked out in another folder."""

import contextlib
import functools
import os
from pathlib import Path


def _checkout_of(folder: Path) -> Path | None:
    """The root of the git checkout that a folder is in."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def working_checkout(otherwise: Path) -> Path:
    """The checkout that this process works in, or else its working folder."""
    try:
        return _checkout_of(Path.cwd()) or Path.cwd()
    except FileNotFoundError:  # The folder was deleted.
        return otherwise


def path_from(folder: Path, path: Path | str) -> str:
    """A path as it is reached from a folder."""
    with contextlib.suppress(ValueError):  # It is on another drive.
        path = os.path.relpath(path, folder)
    return Path(path).as_posix()


def portable(text: str, folder: Path) -> str:
    """A text as it is, unless it is an absolute path within the project that the folder is part of."""
    folders = _up_to_root(folder)
    for up, each in enumerate(folders if text.startswith(folders) else ()):
        if text == each or text.startswith(each + os.sep):
            return f"(here){'/..' * up}{text.removeprefix(each).replace(os.sep, '/')}"
    return text


@functools.cache
def _up_to_root(folder: Path) -> tuple[str, ...]:
    """A folder and its parents, up to its checkout's root or else to the first that is no package."""
    around = [folder, *folder.parents]
    outer = (each for each in around if not os.path.lexists(each / "__init__.py"))
    within = around[: around.index(_checkout_of(folder) or next(outer, folder)) + 1]
    # In a folder such as /app, a route or a fixed path would be taken for one that moves with it.
    return tuple(str(each) for each in within if each.parts[2:])
