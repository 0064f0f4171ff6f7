"""What a stored study sets out to run, and which of a workspace's runs are its own."""

import datetime
import itertools
import math
from collections.abc import Mapping
from typing import Any, Final, Self

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from orceval_nb.core.errors import Error
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.values import Json, fingerprint
from orceval_nb.store import Manifest, Store, StoredRun
from orceval_nb.studies.register import Register
from orceval_nb.studies.search import Goal, Picks

_MOST_CHOICES: Final = 100
_MOST_SEARCHED: Final = 100_000
_COLUMNS = pl.Schema(
    {
        "study": pl.String(),
        "version": pl.Int64(),
        "created_at": pl.Datetime("us", "UTC"),
        "models": pl.List(pl.String),
        "margin_pct": pl.Float64(),
        "search": pl.Boolean(),
        "params": pl.List(pl.String),
        "goal": pl.String(),
    }
)


class Grid(Struct, frozen=True):
    """The models and params to try. The first of each list is the baseline's."""

    steps: list[str] | None
    """None when each model is for the whole target."""
    models: list[list[str]]
    params: list[tuple[str, list[Json]]] = []

    @classmethod
    def of(cls, models: object, params: object, search: bool) -> Self:
        """A checked grid, from the `models` and `params` of `Workspace.study`."""
        by_step, values = isinstance(models, Mapping), _param_lists(params)
        lists: dict[Any, Any] = dict(models) if isinstance(models, Mapping) else {None: models}
        if values and models in (None, (), []):
            lists = {}
        for step, names in lists.items():
            _check_models(f"models[{step!r}]" if by_step else "models", names)
        grid = cls(list(lists) if by_step else None, [list(names) for names in lists.values()], values)
        size, most = math.prod(grid.sizes), _MOST_SEARCHED if search else _MOST_CHOICES
        if size < 2:
            raise Error(
                "A study needs two models or more for some step, or two values of a parameter: "
                "the baseline's, and one to try."
            )
        if size > most:
            given, fewer = ("params=", "values") if values else ("models=", "models")
            way_out = f"Name fewer {fewer}" + ("" if search else ", or pass search=True")
            raise Error(f"{given} makes {size:,} choices, and the limit is {most:,}. {way_out}.")
        return grid

    @property
    def sizes(self) -> list[int]:
        """How many models each step has, and then how many values each parameter has."""
        return [*map(len, self.models), *(len(values) for _, values in self.params)]

    @property
    def baseline(self) -> Picks:
        """The first choice."""
        return (0,) * len(self.sizes)

    def choices(self) -> list[Picks]:
        """Every combination, the baseline first."""
        return list(itertools.product(*map(range, self.sizes)))

    def settings_of(self, picks: Picks) -> dict[str, Any]:
        """A choice as the `models` and `params` of a run."""
        picked = [models[pick] for models, pick in zip(self.models, picks, strict=False)]
        models = (
            next(iter(picked), None) if self.steps is None else dict(zip(self.steps, picked, strict=True))
        )
        rest = zip(self.params, picks[len(picked) :], strict=True)
        return {"models": models, "params": {key: values[pick] for (key, values), pick in rest} or None}

    def picks_of(self, overrides: Overrides) -> Picks | None:
        """The choice that a run's overrides stand for, if any."""
        models, params = overrides.models, overrides.params or {}
        named = [models.get(step) for step in self.steps or ()] if isinstance(models, dict) else [models]
        axes = [
            *zip(self.models, named, strict=False),
            *((each, params.get(key)) for key, each in self.params),
        ]
        try:
            picks = tuple(list(map(fingerprint, values)).index(fingerprint(given)) for values, given in axes)
        except ValueError:
            return None
        is_whole = len(picks) == len(self.sizes)
        return picks if is_whole and overrides.changed(**self.settings_of(picks)) == overrides else None


def _check_models(place: str, models: object) -> None:
    if not isinstance(models, list | tuple) or not models:
        raise Error(f"{place} is a list of model names with the baseline's first, not {models!r:.80}.")
    for model in models:
        if not isinstance(model, str) or not model.strip():
            raise Error(f"{place} holds {model!r:.80}, which is not the name of a model.")
        if models.count(model) > 1:
            raise Error(f"{place} names {model!r} twice, which would compare it with itself.")


def _param_lists(params: object) -> list[tuple[str, list[Json]]]:
    if not isinstance(params, Mapping | None):
        raise Error('A study\'s params= is a dict of names and lists, such as {"k": [3, 5, 10]}.')
    lists = []
    for key, given in (params or {}).items():
        if not isinstance(given, list | tuple | range | np.ndarray) or not 0 < len(given) <= _MOST_SEARCHED:
            raise Error(
                f"params[{key!r}] is a list of values with the baseline's first. For one value that "
                "every choice has, give a list of one."
            )
        values = [(Overrides(params={key: value}).params or {})[key] for value in given]
        if len(set(map(fingerprint, values))) < len(values):
            raise Error(f"params[{key!r}] has a value twice, which would compare it with itself.")
        lists.append((key, values))
    return lists


class Proposer(Struct, frozen=True):
    """The model that writes a prompt search's proposals, and the most that it may make."""

    model: str
    api_base: str | None
    settings: dict[str, Json]
    proposals: int


class Design(Struct, frozen=True):
    """A study's entry in the catalog. Its progress is read from its runs, so the entry never changes."""

    grid: Grid
    margin_pct: float
    search: bool
    evaluation: str
    """The name of its runs, which no ordinary evaluation shares."""
    baseline_version: int
    goal: Goal = "cheapest"
    proposer: Proposer | None = None
    """Set for a prompt search, which adds values to the grid's last parameter."""
    created_at: datetime.datetime | None = None
    """Set once it has been renamed, which makes a new entry."""

    def runs(self, store: Store) -> dict[Picks, StoredRun]:
        """Each choice's run so far, the baseline first. A retry of a run's errors takes that run's place."""
        first = store.run(self.evaluation, self.baseline_version)
        runs = {self.grid.baseline: first}
        for run in store.runs(self.evaluation):
            manifest, picks = run.manifest, self.grid.picks_of(run.manifest.overrides)
            if picks is None or manifest.version <= self.baseline_version:
                continue
            if picks in runs:
                if manifest.retried and manifest.parent == runs[picks].manifest.version:
                    runs[picks] = run
            elif _setup(manifest) == _setup(first.manifest):
                runs[picks] = run
        return runs


def _setup(manifest: Manifest) -> list[object]:
    """The settings that all of a study's runs share.

    They tell its runs from the versions that `again` and `regrade` add under its name.
    """
    same = ("kind", "target_hash", "cases_key", "case_ids", "evaluators", "output", "repeat", "live", "reuse")
    return [manifest.overrides.changed(models=None, params=None), *(getattr(manifest, name) for name in same)]


def studies_table(store: Store) -> pl.DataFrame:
    """A line for each version of each study, oldest first. No run is opened."""
    lines = []
    for entry in Register(store).entries():
        design = msgspec.convert(entry.body, Design)
        models = list(dict.fromkeys(model for step in design.grid.models for model in step))
        settings = design.margin_pct, design.search, [key for key, _ in design.grid.params], design.goal
        lines.append((entry.name, entry.version, design.created_at or entry.created_at, models, *settings))
    return pl.DataFrame(lines, _COLUMNS, orient="row").sort("created_at")
