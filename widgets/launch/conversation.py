"""The part of the launcher that plays each case as a whole chat."""

from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.targets import Target, Workflow
from orceval_nb.targets.conversation import Chat, ChatWorkflow, SimulatedUser
from orceval_nb.targets.identity import without_chat
from orceval_nb.targets.kinds import Conversation

from ..kit.controls import Box, Stack, field, set_visible
from ..kit.inputs import OnChange

if TYPE_CHECKING:
    from ..kit.panel import Panel

_MODES: Final = {
    "One input": "single",
    "A scripted conversation": "script",
    "A simulated user's chat": "user",
}
_TURNS: Final = Chat.model_fields["max_turns"].default


class ConversationForm(Stack):
    """Who talks to the target. `mode` is the menu, which its owner lays out, and this holds the rest."""

    def __init__(self, panel: "Panel", on_change: OnChange) -> None:
        self._earlier: Chat | None = None
        self._filled: object = None
        self._is_workflow = False
        self.mode = ipywidgets.Dropdown(options=_MODES)
        self.model = ipywidgets.Combobox(placeholder="openai/gpt-6-luna")
        self.api_base = ipywidgets.Text(placeholder="The provider's own")
        self.max_turns = ipywidgets.IntText(_TURNS)
        self.instructions = ipywidgets.Text(placeholder="Write as on a phone")
        self.update = ipywidgets.Text(placeholder="Its only one")
        self._user = Stack(
            Box(
                field("The user's model", self.model, "Each case's input says who the user is."),
                field("Its server address", self.api_base),
                field("Most turns", self.max_turns, "A chat that needs more does not pass."),
                classes="oe-form",
            ),
            field("Instructions for every user", self.instructions),
        )
        self._update = field("The update that takes a message", self.update)
        super().__init__(self._user, self._update)
        self.mode.observe(lambda _: self._draw(), "value")
        for control in (self.mode, self.model, self.api_base, self.max_turns, self.instructions, self.update):
            panel.watch(control, on_change)

    def fill(self, target: Target | None, *, anew: bool = False) -> None:
        """Show how a target is played. Unless `anew`, the choice stays for as long as the target does."""
        self._is_workflow = target is None or isinstance(target, Workflow)
        if anew or (target and target.name) != self._filled:
            self._filled = target and target.name
            self._earlier = chat = target if isinstance(target, Chat) else None
            user = chat.user if chat else None
            self.mode.value = "user" if user else "script" if chat else "single"
            self.max_turns.value = chat.max_turns if chat else _TURNS
            for name in ("model", "api_base", "instructions"):
                getattr(self, name).value = getattr(user, name, None) or ""
            self.update.value = (isinstance(chat, ChatWorkflow) and chat.update) or ""
        self._draw()

    def _draw(self) -> None:
        simulated, updated = self.mode.value == "user", self.mode.value != "single" and self._is_workflow
        set_visible(self._user, simulated)
        set_visible(self._update, updated)
        set_visible(self, simulated or updated)

    def applied(self, target: Target) -> Target:
        """The target as it is to be played."""
        bot, earlier = without_chat(target), self._earlier
        if self.mode.value == "single":
            return bot
        spoken: dict[str, Any] = {}
        if isinstance(bot, Workflow):
            spoken = (
                {"args": earlier.args, "input": earlier.input} if isinstance(earlier, ChatWorkflow) else {}
            )
            spoken["update"] = self.update.value.strip() or None
        user = self._simulated() if self.mode.value == "user" else None
        return Conversation(bot, user, self.max_turns.value, **spoken)

    def _simulated(self) -> SimulatedUser:
        model, api_base = self.model.value.strip(), self.api_base.value.strip() or None
        if not model:
            raise Error("Give the model that plays the user.")
        user = self._earlier and self._earlier.user
        if not user or (user.model, user.api_base) != (model, api_base):  # Its key is for its own server.
            user = SimulatedUser(model, api_base=api_base)
        return user.changed(instructions=self.instructions.value.strip() or None)
