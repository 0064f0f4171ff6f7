"""What a run is: its name, target, dataset and settings."""

import datetime
import functools
from pathlib import Path
from typing import Any

from msgspec import structs

from orceval_nb.core.overrides import Overrides
from orceval_nb.evaluators import Evaluator, from_spec
from orceval_nb.functions import versions
from orceval_nb.running.replan import is_of_draft, own_budget, selection_of, settings_of
from orceval_nb.running.work import RunWork
from orceval_nb.store.files import slug
from orceval_nb.store.manifest import Window
from orceval_nb.targets import Target, target_from_spec


class RunInfo(RunWork):
    """The facts of a run that can be read without opening its rows."""

    @property
    def name(self) -> str:
        """The evaluation's name."""
        return self.stored.manifest.name

    @property
    def version(self) -> int:
        """This run's number among those of its evaluation, from 1."""
        return self.stored.manifest.version

    @property
    def kind(self) -> str:
        """executed, recorded (outputs made elsewhere) or regraded (another version's outputs)."""
        return self.stored.manifest.kind

    @property
    def window(self) -> Window | None:
        """For a run of `ws.score`: its `query`, how many executions it `matched`, and when they closed."""
        return self.stored.manifest.window

    @property
    def live(self) -> bool:
        """Whether tools that write were really run."""
        return self.stored.manifest.live

    @property
    def untracked(self) -> dict[str, str]:
        """The names that its code reads and whose values its version does not follow, each with why."""
        manifest = self.stored.manifest
        target = target_from_spec(manifest.target) if manifest.target else None
        return versions.untracked([target, list(map(from_spec, manifest.evaluators))])

    @property
    def settings(self) -> dict[str, Any]:
        """What running it again keeps, as arguments of `Workspace.evaluate`."""
        return settings_of(self.stored)

    @property
    def selection(self) -> dict[str, Any]:
        """The `cases`, `tags` and `sample` that were asked for. Running it again applies them anew."""
        return structs.asdict(selection_of(self.stored))

    @property
    def own_budget_usd(self) -> float | None:
        """Its budget, unless that was a batch's."""
        return own_budget(self.stored)

    @property
    def next_target(self) -> str | None:
        """What running it again executes, in words. None if the outputs were made elsewhere."""
        if self.flow_version is None:
            return self.target_name
        if self.flow_version != "draft":
            return f"{self.target_name} v{self.flow_version}"
        if is_of_draft(self.context, self.stored):
            return f"the draft of {self.target_name}"
        return f"{self.target_name} as {self.title} had it, which is no longer the draft"

    @property
    def flow_version(self) -> int | str | None:
        """What was run: a published version's number, or "draft". None if it was not a flow."""
        return self.context.flows.asked_version(self.given_target) if self.given_target else None

    @property
    def checks(self) -> list[str]:
        """What the rows were checked for."""
        return list(self.stored.manifest.checks)

    @property
    def id(self) -> str:
        """A random id that no other run has, in any workspace."""
        return self.stored.manifest.id

    @property
    def slug(self) -> str:
        """Its name and version in a form that is safe in a file name."""
        return f"{slug(self.name)}-v{self.version}"

    @property
    def workspace_path(self) -> Path:
        """The folder of its workspace."""
        return self.context.store.path

    @property
    def created_at(self) -> datetime.datetime:
        """When it started."""
        return self.stored.manifest.created_at

    @property
    def purpose(self) -> str:
        """evaluation, or for a side run study, confirm, forecast or repeat."""
        return self.stored.manifest.purpose

    @property
    def retry_of(self) -> int | None:
        """The version whose errors it tries again, if `retry_errors` made it."""
        return self.stored.manifest.parent if self.stored.manifest.retried else None

    @property
    def exists(self) -> bool:
        """Whether it is still in the workspace under this name."""
        return self.stored.exists

    @property
    def is_evidence(self) -> bool:
        """Whether its flow has gates, at which its rows could count."""
        return self.context.gates.is_evidence(self.stored) and self.reason_set_aside is None

    @property
    def reason_set_aside(self) -> str | None:
        """Why it was set aside, if it was."""
        return self.stored.reason_set_aside

    @property
    def can_resume(self) -> bool:
        """Whether it lacks rows that `resume` can make. One whose code changed as it ran cannot go on."""
        return self.status in ("stopped", "interrupted") and not self.stored.mixed

    @property
    def planned(self) -> int:
        """How many rows it set out to make."""
        return self.stored.manifest.planned

    @functools.cached_property
    def target(self) -> Target | None:
        """The target as it ran, with any overrides. None if the outputs were made elsewhere."""
        return target_from_spec(spec) if (spec := self.stored.manifest.target) else None

    @functools.cached_property
    def given_target(self) -> Target | None:
        """The target before overrides."""
        return target_from_spec(spec) if (spec := self.stored.manifest.given_target) else self.target

    @property
    def overrides(self) -> Overrides:
        """The models, prompts and params that it changed in its target."""
        return self.stored.manifest.overrides

    def has_target_of(self, other: "RunInfo") -> bool:
        """Whether both runs had the same version of a target under the same overrides, or both had none."""
        mine, theirs = self.stored.manifest, other.stored.manifest
        return (mine.target_hash, mine.overrides) == (theirs.target_hash, theirs.overrides)

    @property
    def target_name(self) -> str | None:
        """The target's name. None if the outputs were made elsewhere."""
        return self.stored.manifest.target_name

    @property
    def target_version(self) -> int | str | None:
        """The published or deployed version that the target was, if any."""
        return self.stored.manifest.target_version

    @property
    def dataset_name(self) -> str | None:
        """The dataset's name. None if the cases were given directly."""
        return self.stored.dataset_name

    @property
    def dataset_version(self) -> int | None:
        """The version of the dataset that it ran on."""
        return self.stored.manifest.dataset_version

    @property
    def dataset_key(self) -> str:
        """The `key` that its dataset had then, which changes with any case."""
        return self.stored.manifest.cases_key

    @property
    def case_ids(self) -> list[str] | None:
        """The ids of the cases, if it ran a subset. None stands for every enabled case."""
        return None if (ids := self.stored.manifest.case_ids) is None else list(ids)

    @property
    def evaluators(self) -> list[Evaluator]:
        """The evaluators that it was given, as they were stored."""
        return list(map(from_spec, self.stored.manifest.evaluators))
