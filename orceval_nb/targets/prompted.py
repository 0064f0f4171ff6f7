"""The steps that call a model."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, Self

from pydantic import BaseModel, Field, field_validator

from orceval_nb.core import secrets
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.values import Json, to_json
from orceval_nb.targets.steps import Step
from orceval_nb.targets.tools import Tool, ToolField

# litellm sends a setting that it does not know on to the provider, which may ignore it, so a typo would pass.
_SETTINGS: Final = """
    temperature top_p top_k min_p max_tokens max_completion_tokens stop seed presence_penalty
    frequency_penalty repetition_penalty logit_bias logprobs top_logprobs reasoning_effort thinking
    verbosity response_format prediction tool_choice parallel_tool_calls web_search_options service_tier
    safety_settings safety_identifier user metadata store prompt_cache_key cache_control_injection_points
    num_ctx drop_params allowed_openai_params additional_drop_params api_key api_version organization
    deployment_id base_model custom_llm_provider headers extra_headers extra_body ssl_verify mock_response
""".split()  # noqa: SIM905
_PROVIDER_PREFIXES: Final = ("aws_", "azure_", "vertex_", "watsonx_", "oci_")

_INSTEAD: Final = {
    "base_url": "Give the address as api_base=.",
    "timeout": "Give timeout= to the run, where it limits each row.",
    "num_retries": "Failed calls are retried without it.",
    "max_retries": "Failed calls are retried without it.",
    "n": "For several answers, give repeat= to the run.",
}


class Prompted(Step):
    """The base class of LLM and Agent."""

    model: str = Field(kw_only=False, min_length=1)
    """A litellm name, such as "openai/gpt-6-sol"."""
    prompt: str = Field("{{input}}", kw_only=False, min_length=1)
    """The user's message. A lone expression that gives a list of chat messages is sent as that chat."""
    system: str | None = None
    history: str | None = None
    """An expression that gives the chat messages that come before the prompt."""
    api_base: str | None = None
    reply_schema: dict[str, Json] | None = None
    """Given as `schema=`: a JSON schema, or a pydantic class, that the reply must fit."""
    settings: dict[str, Json] = Field(default_factory=dict)
    """litellm's other settings, given by their own names. Keys are held apart, in this process."""

    def __init__(self, /, *values: Any, **given: Any) -> None:
        owner = type(self)
        if "schema" in given:  # pydantic reserves that name, so the field has another.
            given["reply_schema"] = given.pop("schema")
        settings = given.pop("settings", {})
        if not isinstance(settings, dict):
            raise Error(f"Give {owner.__name__} litellm's settings by their own names, as in temperature=0.")
        settings = settings | {
            name: given.pop(name) for name in list(given) if name not in owner.model_fields
        }
        for name in settings:
            if name in _INSTEAD:
                raise Error(f"{owner.__name__} has no setting {name!r}. {_INSTEAD[name]}")
            if name not in _SETTINGS and not name.startswith(_PROVIDER_PREFIXES):
                known = [*inspect.signature(owner).parameters, *_SETTINGS]
                unknown = not_found(owner.__name__, "setting", name, known)
                raise Error(f"{unknown} One that only your provider knows goes in extra_body={{...}}.")
        given["settings"] = {}  # Filled below, so that no key can show in a validation error.
        super().__init__(*values, **given)
        self.settings.update(
            to_json(secrets.without_secrets(self.model, self.api_base, settings), "A setting")
        )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        parameters = [
            parameter.replace(name="schema") if name == "reply_schema" else parameter
            for name, parameter in inspect.signature(cls).parameters.items()
            if name != "settings"
        ]
        cls.__signature__ = inspect.Signature(
            [*parameters, inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)]
        )

    @field_validator("reply_schema", mode="before")
    @classmethod
    def _valid_schema(cls, schema: Any) -> Json:
        if schema is None:
            return None
        import jsonschema

        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema = schema.model_json_schema()
        if not isinstance(schema, dict):
            raise Error(f"schema= takes a JSON schema or a pydantic class, not {schema!r}.")
        schema = to_json(schema, "The schema")
        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as invalid:
            raise Error(f"schema= is not a valid JSON schema: {invalid.message}.") from None
        return schema

    def templates(self) -> Json:
        return [self.system, self.history, self.prompt]


class LLM(Prompted):
    """One call of a model. Its output is `{"text": ...}`, or the object itself if `schema=` is given.

    `prompt` and `system` may hold expressions. litellm's other settings, such as `temperature=`,
    `max_tokens=` and `api_key=`, are passed on.
    """

    kind = "llm"

    if TYPE_CHECKING:  # What is accepted is wider than what is kept.

        def __init__(self, name: str, model: str, prompt: str = ..., **settings: Any) -> None: ...


class Agent(Prompted):
    """Lets a model call tools until it answers. Its output is as for LLM.

    Calls that the model asks for together run in parallel, and it is told of a tool that raises. Bad
    arguments, or no answer within `max_turns`, make the row an Error. Other settings are as for LLM.
    """

    kind = "agent"

    tools: tuple[ToolField, ...] = Field((), kw_only=False)
    max_turns: int = Field(10, ge=1)
    """The most calls of the model."""

    if TYPE_CHECKING:  # What is accepted is wider than what is kept.

        def __init__(
            self,
            name: str,
            model: str,
            prompt: str = ...,
            tools: Sequence[Callable[..., Any]] = (),
            **settings: Any,
        ) -> None: ...

    @field_validator("tools", mode="before")
    @classmethod
    def _accept_single_tool(cls, tools: object) -> object:
        return [tools] if callable(tools) else tools

    @field_validator("tools")
    @classmethod
    def _names_differ(cls, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        names = [tool.name for tool in tools]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"several tools are named {listed(repeated)}. Give them oe.tool(fn, name=...).")
        return tools

    def used_tools(self) -> tuple[Tool, ...]:
        return self.tools

    def refreshed(self) -> Self:
        return self.model_copy(update={"tools": tuple(tool.refreshed() for tool in self.tools)})
