"""The models and tools that a run's rows show it to use."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import polars as pl

from orceval_nb.core.swaps import EVERY_MODEL, by_key
from orceval_nb.llm.demo_models import PROVIDER
from orceval_nb.store import StoredRun
from orceval_nb.targets import Target, target_from_spec

_ROWS_READ: Final = 200


class Observed(NamedTuple):
    """Names that a target does not declare."""

    models: list[str]
    """Those that its own code asked for."""
    tools: list[str]


def models_in(run: StoredRun, most_rows: int | None = None) -> set[str]:
    """The models that a run's target, simulated user and evaluators name, and those that its rows called."""
    calls = run.scan().slice(0, most_rows).select(pl.col("model_calls").explode().struct.field("model"))
    manifest = run.manifest
    models = {*calls.unique().drop_nulls().collect()["model"], *manifest.overrides.model_names()}
    models.update(*(each.models() for each in run.evaluators))
    models.update(target_from_spec(manifest.target).models().values() if manifest.target else ())
    return models | ({manifest.simulation["model"]} if manifest.simulation else set())


def is_stand_in(model: str) -> bool:
    """Whether a model is one of the demo's keyword rules."""
    return model.startswith(f"{PROVIDER}/")


def paid_among(models: Iterable[str]) -> list[str]:
    """The models that are no stand-ins, in order, each once."""
    return sorted({each for each in models if not is_stand_in(each)})


def has_stand_in(run: StoredRun) -> bool:
    """Whether a stand-in answered for its target or a judge."""
    return any(map(is_stand_in, models_in(run, _ROWS_READ)))


def observed_in(run: StoredRun, target: Target) -> Observed:
    """What a run of `target` called. Where a model was swapped, it is the one that was asked for."""
    rows = run.scan().head(_ROWS_READ)
    calls, tools = (rows.select(name).explode(name).unnest(name) for name in ("model_calls", "tool_calls"))
    own = calls.filter(
        pl.col("evaluator").is_null(), ~pl.col("step").fill_null("").is_in(list(target.models()))
    )
    swaps = by_key(target.models_swapped_at_run_time(run.manifest.overrides))
    models = set(own.select("model").drop_nulls().collect()["model"])
    if swaps:  # Its calls name the models that answered.
        models = swaps.keys() - {EVERY_MODEL}
    return Observed(sorted(models), sorted(set(tools.select("name").drop_nulls().collect()["name"])))
