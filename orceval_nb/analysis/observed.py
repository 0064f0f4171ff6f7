"""The models and tools that a run's first rows show its target to use, for a form to suggest."""

from typing import Final, NamedTuple

import polars as pl

from orceval_nb.core.swaps import EVERY_MODEL, by_key
from orceval_nb.store import StoredRun
from orceval_nb.targets import Target

_ROWS_READ: Final = 200


class Observed(NamedTuple):
    """Names that a target does not declare."""

    models: list[str]
    """Those that its own code asked for."""
    tools: list[str]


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
