"""A flow or workflow that is played a whole chat, by a script or by a simulated user."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from orceval_nb.core import secrets
from orceval_nb.core.chat import EVERY_TURN, IN_A_TURN, is_script, script_of, turn_name
from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error
from orceval_nb.core.events import Event
from orceval_nb.core.values import Json, fingerprint, shown, to_json
from orceval_nb.paths.expressions import references
from orceval_nb.targets.flow import Flow
from orceval_nb.targets.workflow import Workflow


class SimulatedUser(Model):
    """A model that plays the user whom a case's input describes. It is part of the test, like a judge."""

    model: str = Field(kw_only=False, min_length=1)
    """A litellm name, such as "openai/gpt-6-luna"."""
    api_base: str | None = None
    instructions: str | None = None
    """What holds for every case's user, such as "Write as on a phone"."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """The seconds that it has for each message. They do not count towards the row's timeout."""
    settings: dict[str, Json] = Field(default_factory=dict)
    """litellm's other settings. A key, given here or as api_key=, is never stored."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        if isinstance(settings := named.get("settings", {}), dict):
            given = {
                name: named.pop(name) for name in ("api_key", "temperature", "max_tokens") if name in named
            }
            model, api_base = str(values[0] if values else named.get("model")), named.get("api_base")
            named["settings"] = secrets.without_secrets(model, api_base and str(api_base), settings | given)
        super().__init__(*values, **named)


class _NamesInTurns(set[str]):
    """A flow's step names, and also "every turn", "turn 3" and "turn 3/step" for any number."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__([*names, turn_name(1), EVERY_TURN])

    def __contains__(self, name: object) -> bool:
        found = IN_A_TURN.fullmatch(str(name))
        return super().__contains__((found[2] or turn_name(1)) if found else name)


class Chat(Model):
    """A target that is played a whole chat."""

    user: SimulatedUser | None = None
    max_turns: int = Field(10, ge=1, le=1000, strict=True)

    def user_for(self, input: Json) -> SimulatedUser | None:
        """Who plays a case. None means its own script."""
        return None if is_script(input) else self.user

    def check_input(self, input: Json) -> None:
        """Refuse an input that is no script, or says nothing of its user."""
        if self.user_for(input) is None:
            script_of(input)
        elif not isinstance(input, str | dict) or not (input.strip() if isinstance(input, str) else input):
            raise Error(f"A simulated user needs to be told who it is and what it wants, not {shown(input)}.")


class ChatFlow(Chat, Flow):
    """What `Conversation` makes: a flow whose steps run once a turn, with the chat so far as their input.

    Who talks to it is part of the test, so it has the name, fingerprint and version of the flow alone.
    """

    kind: ClassVar[str] = "conversation"

    @model_validator(mode="after")
    def _no_step_is_named_as_a_turn(self) -> Self:
        if taken := sorted(filter(IN_A_TURN.fullmatch, super().step_names())):
            raise Error(f"In a conversation, {taken[0]!r} names a turn. Rename that step of {self.name!r}.")
        return self

    @property
    def fingerprint(self) -> str:
        """That of the flow alone."""
        return Flow.model_construct(name=self.name, steps=self.steps).fingerprint

    def step_names(self) -> set[str]:
        """Those of the flow, and of its turns."""
        return _NamesInTurns(super().step_names())


class ChatWorkflow(Chat, Workflow):
    """What `Conversation` makes of a Workflow: each message is an update, whose result is the reply."""

    kind: ClassVar[str] = "workflow conversation"

    update: str | None = Field(None, min_length=1)
    """The update that takes a message. None means the workflow's only one."""
    args: list[Json] = Field(default_factory=lambda: ["{{message}}"])
    """That update's arguments."""
    input: Json = None
    """What the workflow is started with."""

    @model_validator(mode="after")
    def _args_hold_the_message(self) -> Self:
        to_json([self.args, self.input], "A conversation's args and input")
        if {reference.text.strip("{ }") for reference in references(self.args)} != {"message"}:
            raise Error(
                "args= lists the update's arguments, with {{message}} and no other expression, "
                'as in [{"text": "{{message}}"}].'
            )
        return self

    @property
    def fingerprint(self) -> str:
        """That of the workflow, and of how it is spoken to."""
        alone = Workflow.model_construct(**{name: getattr(self, name) for name in Workflow.model_fields})
        return fingerprint([alone.fingerprint, self.update, self.args, self.input])

    def is_turn(self, event: Event) -> bool:
        """Whether one of a case's events is a message of the user's."""
        return "update" in event and self.update in (None, event["update"]) and not event.get("fails")

    def check_input(self, input: Json) -> None:
        """Also refuse a message that is not the user's, which no update could carry."""
        super().check_input(input)
        if self.user_for(input) is None and script_of(input).opening:
            raise Error("A workflow is sent only the user's messages. Take out those before the first.")
