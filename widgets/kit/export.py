"""The control that writes a report and hands it to the browser."""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Final

import anywidget
import ipywidgets

from .controls import HStack
from .panel import Panel
from .rendering import static

REPORTS: Final = {
    "HTML report": ".html",
    "Markdown": ".md",
    "Excel": ".xlsx",
    "CSV": ".csv",
    "Parquet": ".parquet",
    "Charts (PNG)": ".png",
    "JSON": ".json",
    "JUnit XML": ".xml",
}


class Download(anywidget.AnyWidget):
    """Saves a file on the user's computer, wherever the kernel is."""

    _esm = static("download.js")


class Export(HStack):
    """A choice of format and an Export button. `write(path)` makes the file, and `name()` is its stem.

    `last` is the name and content of the file that was last sent.
    """

    def __init__(
        self,
        panel: Panel,
        write: Callable[[Path], object],
        name: Callable[[], str],
        formats: dict[str, str] = REPORTS,
    ) -> None:
        self._panel, self._write, self._name = panel, write, name
        self.format = ipywidgets.Dropdown(options=formats, description="Format")
        self.last: tuple[str, bytes] | None = None
        self._download = Download()
        button = panel.button("Export", self._start)
        super().__init__(self.format, button, self._download, classes="oe-export")

    def _start(self) -> None:
        name = re.sub(r"[^\w.-]+", "-", self._name())[:100].strip("-.") + self.format.value
        self._panel.start("Writing the file", lambda: self._export(name))

    def _export(self, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (written := Path(folder) / "written").mkdir()
            self._write(path := written / name)
            if len(list(written.iterdir())) > 1:  # A dataset's images and PDFs are beside it.
                path = Path(shutil.make_archive(str(Path(folder) / path.stem), "zip", written))
            self.last = (name := path.name, path.read_bytes())
        self._download.send({"name": name}, [self.last[1]])
        self._panel.tell("good", f"Exported {name}", "It is in your browser's downloads.")
