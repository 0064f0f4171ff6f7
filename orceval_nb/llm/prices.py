"""What tokens cost: the user's price if there is one, else the list that comes with litellm."""

import functools
import importlib.util
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from orceval_nb.core.values import loads
from orceval_nb.llm import demo_models

_MILLION = 1_000_000
_LONG_PROMPT_RATE = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
# These choose which of a provider's APIs is called, and not the price.
_ROUTE = re.compile(r"^(\w+/)(?:responses|converse|converse_like|invoke)/")


class Price(Struct, frozen=True):
    """Dollars per million tokens. Reading and writing a prompt cache cost as much as input unless given."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None
    hour_cache_write: float | None = None

    def cost(self, fresh: int, cached: int, written: int, completion: int, for_an_hour: int = 0) -> float:
        """Dollars for each kind of token. `for_an_hour` is the part of `written` that is kept so long."""
        write = self.input if self.cache_write is None else self.cache_write
        return (
            fresh * self.input
            + cached * (self.input if self.cached_input is None else self.cached_input)
            + (written - for_an_hour) * write
            + for_an_hour * (write if self.hour_cache_write is None else self.hour_cache_write)
            + completion * self.output
        ) / _MILLION


Prices = Mapping[str, Price]


def has_price(model: str, prices: Prices) -> bool:
    """Whether calls to this model can be costed."""
    return price_of(model, prices) is not None


def priced_name(names: Sequence[str], prices: Prices) -> str | None:
    """Of the names that a model may have, the first with a price of the user's, or else with any."""
    own = [name for name in names if name in prices]
    return own[0] if own else next((name for name in names if has_price(name, prices)), None)


def priced_as(model: str, settings: Mapping[str, Any], prices: Prices) -> str:
    """The name to price a model by: a deployment's `base_model`, unless it has a price of the user's."""
    base = settings.get("base_model")
    if not base or own_price(model, prices):
        return model
    # The same model can cost more in a cloud than at its maker's.
    hosted = f"{model.partition('/')[0]}/{base}"
    return next((name for name in (hosted, str(base)) if has_price(name, prices)), hosted)


def own_price(model: str, prices: Prices) -> Price | None:
    """The price that the user has set for a model, if any."""
    plain = _ROUTE.sub(r"\1", model)
    # A workflow reports "gpt-6-sol" for what a flow calls "openai/gpt-6-sol".
    names = (model, plain, plain.removeprefix("openai/"), f"openai/{plain}")
    return next((prices[name] for name in names if name in prices), None)


def price_of(model: str, prices: Prices, *, prompt_tokens: int = 0, tier: str | None = None) -> Price | None:
    """The price of a model, or None if it is unknown. A listed one can depend on length and service tier."""
    if own := own_price(model, prices):
        return own
    if stand_in := demo_models.MODELS.get(model):
        return Price(stand_in.input_price, stand_in.output_price)
    entry, thresholds = _listing(model)
    passed = [f"_above_{thousands}k_tokens" for thousands in thresholds if prompt_tokens > thousands * 1000]
    suffixes = [length + service for length in (*passed, "") for service in (f"_{tier}", "")]

    def rate(name: str) -> float | None:
        found = (entry[name + suffix] for suffix in suffixes if entry.get(name + suffix) is not None)
        return next((float(per_token) * _MILLION for per_token in found), None)

    input_rate, output_rate = rate("input_cost_per_token"), rate("output_cost_per_token")
    # The list has 0 for models that are paid for in some other way.
    if not input_rate or (output_rate is None and entry["mode"] != "embedding"):
        return None
    writes = (rate(f"cache_creation_input_token_cost{kept}") or None for kept in ("", "_above_1hr"))
    return Price(input_rate, output_rate or 0.0, rate("cache_read_input_token_cost"), *writes)


def listing_of(model: str) -> dict[str, Any]:
    """What the list says of a model, such as whether it reasons. Empty if it is not listed."""
    entry = _listing(model)[0]
    return entry if entry["mode"] else {}


@functools.cache
def _listing(model: str) -> tuple[dict[str, Any], list[int]]:
    """The model's entry, and the prompt lengths at which its rates rise, in thousands and longest first."""
    if model not in _price_list():
        model = _ROUTE.sub(r"\1", model)
    provider, _, name = model.partition("/")
    entry = _price_list().get(model) or _price_list().get(name, {})
    if model not in _price_list() and not entry.get("litellm_provider", "").startswith(provider):
        entry = {}
    thresholds = [int(found[1]) for found in map(_LONG_PROMPT_RATE.fullmatch, entry) if found]
    return {"mode": None} | entry, sorted(thresholds, reverse=True)


@functools.cache
def _price_list() -> dict[str, dict[str, Any]]:
    # Read as a file, so that pricing a workflow's usage does not cost an import of litellm.
    package = importlib.util.find_spec("litellm")
    assert package is not None
    path = Path(str(package.origin)).with_name("model_prices_and_context_window_backup.json")
    return dict(loads(path.read_bytes()))
