"""The number of a workspace's format, by which an older release knows to refuse it."""

from pathlib import Path

from msgspec import Struct

from orceval_nb.core.errors import Error
from orceval_nb.store.files import read_json, write_json

FORMAT = 2
"""It only adds to format 1. Release 0.1.0 would pass over what it adds, such as a run's params."""
HEADER = "workspace.json"


class _FormatFile(Struct):
    format: int


def format_of(workspace: Path) -> int:
    """The format of a workspace, which is made if it is new. One that is newer than ours is refused."""
    if not (header := workspace / HEADER).exists():
        write_json(header, _FormatFile(FORMAT))
    if (found := read_json(header, _FormatFile).format) > FORMAT:
        raise Error(
            f"{workspace} has workspace format {found}, and this orceval-nb reads up to format {FORMAT}. "
            "Upgrade orceval-nb to open it."
        )
    return found


def raise_format(workspace: Path) -> None:
    """Shut older releases out, before anything is added that they would misread."""
    if format_of(workspace) < FORMAT:
        write_json(workspace / HEADER, _FormatFile(FORMAT))
