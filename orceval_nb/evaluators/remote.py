"""What the evaluators that call a model have in common."""

from typing import Any

from pydantic import Field

from orceval_nb import llm
from orceval_nb.core import secrets
from orceval_nb.core.values import Json
from orceval_nb.evaluators.base import Evaluator


class Remote(Evaluator):
    """An evaluator that can call a model. A key, given as api_key= or in `settings`, is never stored."""

    model: str | None = None
    """A litellm model name, such as openai/gpt-6-luna."""
    api_base: str | None = None
    """The address of a server other than the provider's own."""
    settings: dict[str, Json] = Field(default_factory=dict)
    """litellm's other settings, such as temperature."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        settings = named.get("settings", {})
        if isinstance(settings, dict):
            shortcuts = {
                name: named.pop(name) for name in ("api_key", "temperature", "max_tokens") if name in named
            }
            model, api_base = str(named.get("model")), named.get("api_base")
            named["settings"] = secrets.without_secrets(
                model, api_base and str(api_base), settings | shortcuts
            )
        super().__init__(*values, **named)

    def models(self) -> set[str]:
        return {self.model} if self.model else set()

    def preflight(self) -> None:
        if self.model:
            llm.check_model(self.model, self.api_base, self.settings)
