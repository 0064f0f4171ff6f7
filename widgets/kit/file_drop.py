"""The place where a user drops or chooses a file."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import anywidget
import traitlets

from orceval_nb.cases.readers.table import check_bytes

from .panel import Panel
from .relay import UPLOADING
from .rendering import static


class FileDrop(anywidget.AnyWidget):
    """Takes a file from the user's computer into a temporary folder, and gives `on_file` its path."""

    _esm = static("upload.js")
    accept = traitlets.Unicode().tag(sync=True)
    name = traitlets.Unicode().tag(sync=True)

    def __init__(self, panel: Panel, on_file: Callable[[Path], object], suffixes: Iterable[str] = ()) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="orceval-upload-")
        super().__init__(accept=",".join(suffixes))
        self._on_file = on_file
        self.receive = panel.guarded(self._receive)
        self.on_msg(
            lambda _, piece, data: self.receive(piece["name"], data[0], piece["start"], piece["size"])
        )

    def _receive(self, name: str, data: bytes, start: int = 0, size: int = 0) -> None:
        is_whole, wanted = start + len(data) >= size, None
        try:
            check_bytes(name, size)
            # Kept apart until it is whole, since a form may hold an earlier file of the same name.
            part = Path(self._folder.name) / ".part"
            with part.open("ab" if start else "wb") as file:
                file.write(data)
            wanted = None if is_whole else start + len(data)
        finally:
            (self.remove_class if wanted is None else self.add_class)(UPLOADING)
            self.send({"next": wanted})
        if is_whole:
            path = part.replace(part.with_name(Path(name).name))
            self.name = path.name
            self._on_file(path)

    def close(self) -> None:
        """Close the widget, and remove the files that it took."""
        super().close()
        self._folder.cleanup()
