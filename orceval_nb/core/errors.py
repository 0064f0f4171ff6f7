"""The errors that users see, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


class Error(Exception):
    """The base of every error that orceval-nb raises. Its message names the cause and the way out."""


class NotFound(Error, LookupError):
    """A name that matches nothing: a dataset, run, case, step, column and so on."""


class Halt(Error):
    """A fault that every later row would meet too, such as a wrong key. It stops the run."""


class ServerLost(Error):
    """The Temporal server cannot be reached. A run that meets this is interrupted, and can be resumed."""


class Damaged(Error):
    """A file of the workspace that cannot be read. `fault` says which and why, with no advice."""

    def __init__(self, path: object, cause: object) -> None:
        self.fault = f"{path} is damaged: {cause}."
        super().__init__(f"{self.fault} Restore it from a copy, or delete what it belongs to.")


class Outdated(Error):
    """What was approved is no longer what would happen, so nothing was done. A panel offers to ask again."""


def listed(names: Iterable[object]) -> str:
    """Names as a person would write them: 'a', 'b' and 'c'."""
    quoted = [repr(name) for name in names]
    if len(quoted) > _MOST_LISTED:
        quoted[_MOST_LISTED:] = [f"{len(quoted) - _MOST_LISTED} more"]
    if len(quoted) < 2:
        return quoted[0] if quoted else "none"
    return f"{', '.join(quoted[:-1])} and {quoted[-1]}"


def not_found(place: str, kind: str, name: object, known: Iterable[str]) -> NotFound:
    """For example: tickets.csv has no column 'expcted'. Its columns are ...; did you mean 'expected'?"""
    known = list(known)
    if not known:
        return NotFound(f"{place} has no {kind} {name!r}, nor any other.")
    close = get_close_matches(str(name), known[:1000], n=1)
    ending = f"; did you mean {close[0]!r}?" if close else "."
    return NotFound(f"{place} has no {kind} {name!r}. Its {kind}s are {listed(known)}{ending}")


def encodable(text: str) -> str:
    """The text with "?" for each lone surrogate, which UTF-8 cannot store."""
    return text.encode(errors="replace").decode()


def describe(error: BaseException) -> str:
    """One line for an exception. Ours speak for themselves; others need their type."""
    text = encodable(str(error))
    if isinstance(error, Error):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
