"""What users declare about a version: files that belong to it, and names that do not."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from orceval_nb.core.errors import Error

T = TypeVar("T")
_File = str | os.PathLike[str]


class Declared(NamedTuple):
    """The arguments of `track`, and the object itself, so that its id is never used again."""

    files: list[Path]
    ignore: tuple[str, ...]
    owner: object


declared: dict[int, Declared] = {}


@overload
def track(code: T, /, *, files: _File | Iterable[_File] = (), ignore: str | Iterable[str] = ()) -> T: ...
@overload
def track(*, files: _File | Iterable[_File] = (), ignore: str | Iterable[str] = ()) -> Callable[[T], T]: ...
def track(
    code: Any = None, /, *, files: _File | Iterable[_File] = (), ignore: str | Iterable[str] = ()
) -> Any:
    """Add files or folders to the version of a function, class or agent, or leave names out of it.

        @oe.track(files="prompt.txt", ignore=["STARTED_AT", "bot.history"])
        def answer(question): ...

    `ignore` also takes an environment variable, a package or a file that a gate should not hold a run to.
    It holds for all that the code reads, and returns the code itself. `oe.track(answer, ...)` does the same.
    Files add up over the calls for one function, or for the methods of one object.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    names = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    for path in paths:
        if not path.exists():
            raise Error(f"oe.track: there is no file {str(path)!r} in {Path.cwd()}.")
    if not all(isinstance(name, str) for name in names):
        raise Error('oe.track: ignore= takes names as text, as in ignore=["STARTED_AT"].')
    if isinstance(code, str | os.PathLike):
        raise Error(f"oe.track takes the code first. To declare a file, write files={str(code)!r}.")

    def declare(code: T) -> T:
        owner = getattr(code, "__self__", code)
        earlier = declared.get(id(owner), Declared([], (), owner))
        every = dict.fromkeys([*earlier.files, *(path.resolve() for path in paths)])
        declared[id(owner)] = Declared(list(every), names or earlier.ignore, owner)
        return code

    return declare if code is None else declare(code)
