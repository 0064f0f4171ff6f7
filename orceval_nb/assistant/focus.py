"""What "this" means in a question: the run, study, case, dataset or flow that is open."""

import dataclasses
from collections.abc import Mapping
from typing import Self

from orceval_nb.core.errors import Error, NotFound, not_found
from orceval_nb.core.values import shown
from orceval_nb.library.datasets import Dataset
from orceval_nb.results.diff import Diff
from orceval_nb.results.run import Run
from orceval_nb.studies.study import Study
from orceval_nb.targets.kinds import KINDS, as_target
from orceval_nb.workspace import Workspace


@dataclasses.dataclass(frozen=True)
class Focus:
    """A workspace and what is open in it. What a question leaves out is taken from here."""

    ws: Workspace
    run: Run | None = None
    baseline: Run | None = None
    case_id: str | None = None
    dataset: str | None = None
    flow: str | None = None
    study: Study | None = None

    @classmethod
    def on(cls, ws: Workspace, about: object) -> Self:
        """The focus for a run, comparison, study, dataset or flow, a name, or a panel's `selection`."""
        match about:
            case None:
                return cls(ws)
            case Run():
                return cls(ws, run=about)
            case Diff():
                return cls(ws, *about.runs)
            case Study():
                return cls(ws, study=about)
            case Dataset(name=str(name)):
                return cls(ws, dataset=name)
            case _ if isinstance(about, tuple(KINDS.values())):
                return cls(ws, flow=as_target(about).name)
            case str():
                return cls._named(ws, about)
            case Mapping():
                names = (field.name for field in dataclasses.fields(cls)[1:])
                return cls(ws, **{name: about[name] for name in names if name in about})
        raise Error(
            f"about= is a run, a comparison, a study, a stored dataset, a flow or a name, not {about!r:.80}."
        )

    @classmethod
    def _named(cls, ws: Workspace, name: str) -> Self:
        evaluations = {run.name for run in cls(ws).runs()}
        if name in evaluations:
            return cls(ws, run=ws.run(name))
        if name in ws.datasets:
            return cls(ws, dataset=name)
        if name in cls(ws).flows():
            return cls(ws, flow=name)
        raise not_found("This workspace", "name", name, {*evaluations, *ws.datasets.names(), *ws.flows})

    def runs(self, *, dataset: str | None = None, target: str | None = None) -> list[Run]:
        """All runs, or those of a dataset or a target, newest first. Side runs are left out."""
        return self.ws.list_runs(dataset=dataset, target=target)[::-1]

    def flows(self) -> list[str]:
        """The names of the flows, and of the workflows that have been evaluated."""
        ran = (run.target_name for run in self.runs())
        return sorted({*self.ws.flows, *filter(None, ran)})

    def covering(self, flow: str) -> list[Dataset]:
        """The datasets that belong to a flow, or that it has been run on."""
        ran = {run.dataset_name for run in self.runs(target=flow)}
        return [dataset for dataset in self.ws.datasets if dataset.flow == flow or dataset.name in ran]

    def run_for(self, name: str | None = None, version: int | None = None) -> Run:
        """The run that is named, else the open one, a study's choice, or the latest of what is open."""
        if self.run and name in (None, self.run.name) and version is None:
            return self.run
        if name is not None:
            return self.ws.run(name, version)
        if version is not None:
            return self.ws.run(self.run_for().name, version)
        if self.study:
            return self.study.recommendation.run or self.study.runs[-1]
        wanted = {"dataset": self.dataset} if self.dataset else {"target": self.flow} if self.flow else {}
        for run in self.runs(**wanted):
            return run
        place = repr(self.dataset or self.flow) if wanted else "This workspace"
        raise NotFound(f"{place} has no run yet.")

    def dataset_for(self, name: str | None = None) -> Dataset:
        """The dataset that is named, else the open one, else that of the open run or flow."""
        if name := name or self.dataset:
            return self.ws.datasets[name]
        if self.run is None and self.study is None:
            choices = self.covering(self.flow) if self.flow else list(self.ws.datasets)
            if len(choices) == 1:
                return choices[0]
        return self.run_for().dataset

    def flow_for(self, name: str | None = None) -> str:
        """The flow that is named, else the open one, else that of the open dataset or run."""
        name = name or self.flow or (self.ws.datasets[self.dataset].flow if self.dataset else None)
        if name is None:
            run = self.run_for()
            name = run.target_name
            if name is None:
                raise Error(f"{run.title} graded outputs that were made elsewhere, so it has no flow.")
        if name not in self.flows() and not self.covering(name):
            raise not_found("This workspace", "flow", name, self.flows())
        return name

    def __str__(self) -> str:
        runs = {"run": self.run, "baseline": self.baseline}
        names = {"case": self.case_id, "dataset": self.dataset, "flow": self.flow}
        names["study"] = self.study.name if self.study else None
        parts = [f"{kind} {shown(run.name)} version {run.version}" for kind, run in runs.items() if run]
        parts += [f"{kind} {shown(name)}" for kind, name in names.items() if name]
        return ", ".join(parts) or "nothing"
