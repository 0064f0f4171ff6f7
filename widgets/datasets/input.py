"""A case's input: as one value or as the turns of a conversation, and the files in it."""

import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final

from orceval_nb.cases import Case
from orceval_nb.cases.browsing import is_conversation
from orceval_nb.cases.files import with_file, without_file
from orceval_nb.core.attachments import NAME, File, FileRef, files_in, is_reference, labelled, with_files
from orceval_nb.core.chat import turn_name
from orceval_nb.core.errors import Error
from orceval_nb.core.values import Json, as_text, clip
from orceval_nb.views.attachments import previews

from ..kit.cards import CardKind, Cards
from ..kit.controls import HStack, Html, Stack, set_visible
from ..kit.file_drop import FileDrop
from ..kit.inputs import Input, OnChange, ValueInput
from ..kit.panel import Panel

_MOST_FILES: Final = 12
_AS_TURNS, _AS_VALUE = "Edit as a conversation", "Edit as one value"


def _role_and_content(message: Json) -> tuple[str, Json]:
    is_message = isinstance(message, dict) and {"role", "content"} <= message.keys()
    return (str(message["role"]), message["content"]) if is_message else ("user", message)


def _inputs(message: Json, on_change: OnChange) -> dict[str, Input]:
    return {
        "content": ValueInput("Message", _role_and_content(message)[1], on_change, modes=("text", "json"))
    }


def _message(old: Json, held: dict[str, Any]) -> Json:
    if isinstance(content := held["content"], str) and not content.strip():
        raise Error("A turn of the conversation is empty. Write it, or remove it.")
    return content if _role_and_content(old)[1] is old else old | held


def _title(messages: Sequence[Json]) -> str:
    roles = [_role_and_content(each)[0] for each in messages]
    return turn_name(roles.count("user")) if roles[-1] == "user" else roles[-1]


_TURN: Final = CardKind(_inputs, _message, _title, lambda each: as_text(labelled(_role_and_content(each)[1])))


class CaseInput(Stack):
    """`value` holds the input. The `turns`, when they are shown, and the files' buttons write to it."""

    def __init__(self, panel: Panel, case: Case, on_change: OnChange) -> None:
        self._panel, self._on_change = panel, on_change
        self.value = ValueInput("Input", case.input, self._changed, modes=("text", "json"), rows=4)
        self.turns: Cards | None = None
        self.drop: FileDrop | None = None
        self._files: list[FileRef] | None = None
        self._script, self._listed, self._dropping = (Stack(classes="oe-tight") for _ in range(3))
        self._switch = panel.button(_AS_TURNS, lambda: self._show_turns(self.turns is None), "quiet")
        self._tools = HStack(panel.button("Add a file", lambda: self._ask_for(None), "quiet"), self._switch)
        parts = self.value, self._script, self._listed, self._tools, self._dropping
        super().__init__(*parts, classes="oe-tight")
        self._show_turns(is_conversation(case) and not self.value.is_kept)
        self._end_drop()
        self._list_files()

    @property
    def has_unread_turn(self) -> bool:
        """Whether the turns hold an edit that cannot be read, and so is not in `value`."""
        try:
            self.read()
        except Error:
            return self.turns is not None
        return False

    def read(self) -> Json:
        """The input as it stands."""
        if self.turns and not self.turns.read():
            raise Error("A conversation needs at least one turn.")
        return self.value.read()

    def _changed(self) -> None:
        self._list_files()
        self._on_change()

    def _show_turns(self, wanted: bool) -> None:
        self.turns = None
        if wanted:
            input = self.value.read()
            messages = input["messages"] if _is_wrapped(input) else input
            messages = messages if isinstance(messages, list) else [messages] if messages != "" else []
            write = partial(self._write_turns, _is_wrapped(input))
            self.turns = Cards(self._panel, _TURN, messages, write, "Add a turn", "")
            note = Html("Input: what the user says. The target writes the replies.", classes="oe-label")
            self._script.show(note, self.turns)
        else:
            self._script.show()
        self._switch.description = _AS_VALUE if wanted else _AS_TURNS
        set_visible(self._script, wanted)
        # A lone file is shown as itself, and not as the JSON that stands for it.
        is_file = not wanted and is_reference(self.value.read())
        set_visible(self.value, not wanted and not is_file)

    def _write_turns(self, is_wrapped: bool) -> None:
        assert self.turns is not None
        with contextlib.suppress(Error):  # The turn's card says why, and so will saving.
            messages = self.turns.read()
            self.value.put({"messages": messages} if is_wrapped else messages)
        self._on_change()

    def _put(self, input: Json) -> None:
        self.value.put(input)
        self._show_turns(self.turns is not None)

    def _list_files(self) -> None:
        set_visible(self._tools, not self.value.is_kept)
        with contextlib.suppress(Error):
            files = list({tuple(file.values()): file for file in files_in(self.value.read())}.values())
            if files != self._files:
                self._files = files
                self._listed.show(*map(self._file, files[:_MOST_FILES]))
                set_visible(self._listed, files)

    def _file(self, file: FileRef) -> Stack:
        button, name = self._panel.button, clip(file[NAME], 80)
        buttons = [
            button("Replace", lambda: self._ask_for(file), "quiet", f"Replace {name}"),
            button("Remove", lambda: self._put(without_file(self.read(), file)), "quiet", f"Remove {name}"),
        ]
        return Stack(previews(file), None if self.value.is_kept else HStack(*buttons), classes="oe-snug")

    def _ask_for(self, old: FileRef | None) -> None:
        def took(path: Path) -> None:
            new, input = File(path).reference, self.read()
            if old is None:
                self._put(
                    with_file([input] if self.turns and isinstance(input, str) and input else input, new)
                )
            else:
                self._put(with_files(input, lambda each: new if each == old else each))
            self._end_drop()

        self.drop = FileDrop(self._panel, took)
        what = f"The file to replace {clip(old[NAME], 80)}" if old else "An image, a PDF or any other file"
        cancel = self._panel.button("No file", self._end_drop, "quiet")
        self._dropping.show(HStack(Html(what, classes="oe-label oe-grow"), cancel), self.drop)
        set_visible(self._dropping, True)

    def _end_drop(self) -> None:
        self.drop = None
        self._dropping.show()
        set_visible(self._dropping, False)


def _is_wrapped(input: Json) -> bool:
    return isinstance(input, dict) and input.keys() == {"messages"}
