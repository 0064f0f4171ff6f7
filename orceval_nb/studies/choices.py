"""One choice of models and params in a study, and how it stands against the baseline."""

import itertools
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.matching import COMPARED, matched, possible_rate
from orceval_nb.analysis.counts import case_counts
from orceval_nb.analysis.critical import retried_failures
from orceval_nb.analysis.summary import Summary, case_table, summarize
from orceval_nb.core.values import ABSENT, Json, clip, dumps
from orceval_nb.evaluators import Calls
from orceval_nb.paths.expressions import references
from orceval_nb.targets import Target, target_from_spec
from orceval_nb.targets.params import value_in

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

WHOLE_TARGET: Final = "every step"
"""Stands for the steps of a target whose steps are not known."""

_LEAST_SHARED: Final = 0.9
_LONGEST_VALUE: Final = 28


class ChoiceComparison(Comparison):
    """A comparison in which a retry undoes none of the candidate's own failures.

    Such a row fails. A gate adds each try to its pool instead, but choices need as many rows as each other.
    """

    @cached_property
    def _matched(self) -> pl.DataFrame:
        if (retried := retried_failures(self.candidate, as_evidence=True)).is_empty():
            return matched(self.candidate, self.baseline)
        failures = retried.lazy().select("case_id", "repeat", status=pl.lit("fail"))
        rows = self.candidate.scan().update(failures, on=["case_id", "repeat"])
        return matched(self.candidate, self.baseline, case_counts(self.candidate, "case_id", rows=rows))


class OnCases(ChoiceComparison):
    """A comparison restricted to some of the cases."""

    def __init__(self, candidate: "StoredRun", baseline: "StoredRun", case_ids: Collection[str]) -> None:
        super().__init__(candidate, baseline)
        self._case_ids = list(case_ids)

    @cached_property
    def _matched(self) -> pl.DataFrame:
        return super()._matched.filter(pl.col("case_id").is_in(self._case_ids))


class Choice:
    """One run of a study. Its figures are worked out on first use."""

    def __init__(self, label: str, run: "StoredRun", baseline: "StoredRun") -> None:
        self.label = label
        self.run = run
        self.comparison = ChoiceComparison(run, baseline)

    def __repr__(self) -> str:
        return f"Choice({self.label!r}, {self.run.label})"

    @cached_property
    def summary(self) -> Summary:
        """The run's own totals."""
        return summarize(self.run)

    @cached_property
    def cases(self) -> pl.DataFrame:
        """The run's results, one record a case."""
        return case_table(self.run)

    @property
    def baseline_cases(self) -> int:
        """How many of the baseline's cases could have been compared."""
        counts = self.comparison.counts
        return sum(counts.values()) - counts["added"] - counts["unchecked"]

    @property
    def shares_enough(self) -> bool:
        """Whether it ran nearly all of the baseline's cases. A subset might hold only the easy ones."""
        return self.comparison.compared >= max(1, _LEAST_SHARED * self.baseline_cases)

    @cached_property
    def critical(self) -> pl.DataFrame:
        """The cases that either run marks as critical: case_id and `outcome`.

        passed: in every repeat. broken: it failed more often than the baseline. unknown: it may have, but
        a row errored or the two did not test the case alike. shared: the baseline does no better.
        """
        sides = (run.scan().filter("critical") for run in (self.run, self.comparison.baseline))
        ids = pl.concat(side.select("case_id") for side in sides).unique().collect()
        cases = self.comparison.table.join(ids, on="case_id", how="semi", maintain_order="left")
        cases = cases.with_columns(unfinished=0, baseline_unfinished=0)
        worst, best = (possible_rate("", lucky=lucky) for lucky in (False, True))
        before_worst, before_best = (possible_rate("baseline_", lucky=lucky) for lucky in (False, True))
        outcome = (
            pl.when(~pl.col("change").is_in([*COMPARED, "added"]))
            .then(pl.lit("unknown"))
            .when(worst == 1)
            .then(pl.lit("passed"))
            .when(best < before_worst)
            .then(pl.lit("broken"))
            .when(worst >= before_best)
            .then(pl.lit("shared"))
            .otherwise(pl.lit("unknown"))
        )
        return cases.filter(pl.col("change") != "unchecked").select("case_id", outcome=outcome)

    def critical_ids(self, outcome: str) -> list[str]:
        """The critical cases with one outcome."""
        return self.critical.filter(outcome=outcome)["case_id"].to_list()

    @cached_property
    def costs(self) -> pl.DataFrame:
        """case_id and cost_usd of each row, for the baseline's cases that it ran without error."""
        clean = self.cases.filter(errors=0)
        return self.comparison.usage_by_case.join(clean, on="case_id", how="semi").select(
            "case_id", "cost_usd"
        )

    @property
    def is_priced(self) -> bool:
        """Whether the cost of every row that did not error is known."""
        return not self.costs.is_empty() and not self.costs["cost_usd"].has_nulls()

    @cached_property
    def target(self) -> Target | None:
        """What the run executed, if anything."""
        return target_from_spec(self.run.manifest.target) if self.run.manifest.target else None

    @cached_property
    def steps_run(self) -> set[str]:
        """The names of the steps that ran in at least one row."""
        steps = self.run.scan().select("steps").explode("steps").unnest("steps")
        return set(steps.filter(pl.col("status") != "disabled").select("name").unique().collect()["name"])

    @cached_property
    def unnamed_steps(self) -> set[str]:
        """The steps of a flow that come after every step that the output expression or a check names."""
        output = self.run.manifest.output
        if self.target is None or output is None or any(r.root == "output" for r in references(output)):
            return set()
        verdicts = self.run.scan().select("verdicts").explode("verdicts").unnest("verdicts")
        named = {*verdicts.select("step").unique().collect()["step"], *(r.step for r in references(output))}
        places = self.target.places()
        last = max((number for number, place in enumerate(places) if place.aliases & named), default=-1)
        # A step inside a named one is a part of its output.
        later = itertools.dropwhile(lambda place: place.parent is not None, places[last + 1 :])
        return {place.name for place in later}

    @cached_property
    def tool_calls(self) -> tuple[int, int]:
        """How many rows passed every check of their tool calls, and how many had such a check."""
        verdict = pl.element().struct
        checks = pl.col("verdicts").list.filter(
            (verdict["kind"] == Calls.kind) & (verdict["status"] != "skipped")
        )
        passed = checks.list.eval(verdict["status"] == "pass").list.all()
        rows = self.run.scan().filter(checks.list.len() > 0)
        right, checked = rows.select(passed.sum(), pl.len()).collect().row(0)
        return right, checked


def models_of(run: "StoredRun") -> dict[str, str]:
    """The model that each step of the run used, as far as that is known."""
    if not run.manifest.target:
        return {}
    target = target_from_spec(run.manifest.target)
    swapped = target.models_swapped_at_run_time(run.manifest.overrides)
    if isinstance(swapped, str):
        return target.models() or {WHOLE_TARGET: swapped}
    return target.models() | (swapped or {})


def varied_models(runs: Sequence["StoredRun"]) -> list[dict[str, str]]:
    """For each run, the models of the steps on which the runs differ."""
    models = [models_of(run) for run in runs]
    steps = dict.fromkeys(step for each in models for step in each)
    varied = [step for step in steps if len({each.get(step) for each in models}) > 1]
    return [{step: each[step] for step in varied if step in each} for each in models]


class Param(NamedTuple):
    """One value of a parameter."""

    value: Json
    label: str
    """Short, and unlike those of the parameter's other values."""


def varied_params(runs: Sequence["StoredRun"]) -> list[dict[str, Param]]:
    """For each run, the params on which the runs differ. One that it did not set has its target's value."""
    keys = dict.fromkeys(key for run in runs for key in run.manifest.overrides.params or ())
    varied: list[dict[str, Param]] = [{} for _ in runs]
    if not keys or not all(run.manifest.target for run in runs):
        return varied
    targets = [target_from_spec(run.manifest.target or {}) for run in runs]
    for key in keys:
        values = [value_in(target, key, targets) for target in targets]
        texts = ["unset" if value is ABSENT else dumps(value) for value in values]
        labels = {text: clip(text, _LONGEST_VALUE) for text in texts}
        if any(text != label for text, label in labels.items()):  # Prompts often begin alike.
            labels = {text: f"#{number} {labels[text]}" for number, text in enumerate(labels, 1)}
        for params, value, text in zip(varied, values, texts, strict=True) if len(labels) > 1 else ():
            params[key] = Param(value, labels[text])
    return varied


def labels_of(
    runs: Sequence["StoredRun"], models: Sequence[dict[str, str]], params: Sequence[dict[str, Param]]
) -> list[str]:
    """A distinct name for each run: its models and params where they tell it apart, else its own name."""
    if all(len(set(each.values())) == 1 for each in models):
        labels = [next(iter(each.values())) for each in models]
    else:
        labels = [", ".join(f"{step}={model}" for step, model in each.items()) for each in models]
    labels = [
        ", ".join(filter(None, [label, *(f"{key}={param.label}" for key, param in each.items())]))
        for label, each in zip(labels, params, strict=True)
    ]
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [run.label for run in runs]
    if len(set(labels)) < len(labels):  # Runs of two workspaces can share a name and version.
        labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
    return labels
