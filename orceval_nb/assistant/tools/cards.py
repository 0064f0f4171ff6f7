"""Approval cards. A tool can only make one: nothing but `approve` starts a run or edits a case."""

from orceval_nb.assistant.answers import Answer, Approval, Draft
from orceval_nb.assistant.tools.runs import describe_changes, headline
from orceval_nb.cases.records import changed_fields
from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, dumps, shown
from orceval_nb.core.wording import counted
from orceval_nb.library.datasets import Dataset
from orceval_nb.results.prepared import PreparedRun
from orceval_nb.results.run import Run


class RunApproval(Approval):
    """A run that is ready to start."""

    def __init__(self, run: PreparedRun) -> None:
        self._run, self.forecast = run, run.forecast
        cost = self.forecast.cost_usd
        models = run.target.models() or run.overrides.models
        repeats = f", {run.repeat:,} times each" if run.repeat > 1 else ""
        facts = {
            "Mode": "live, so tools that write really run"
            if run.live
            else "dry, so tools that write do not run",
            "Flow": f"{run.target.name}, {run.target_label}",
            "Models": ", ".join(f"{model} ({step})" for step, model in models.items())
            if isinstance(models, dict)
            else models,
            "Prompts replaced": ", ".join(run.overrides.prompts or ()),
            "Parameters": ", ".join(
                f"{key}={shown(to, 60)}" for key, to in (run.overrides.params or {}).items()
            ),
            "Dataset": f"{run.dataset_name} v{run.dataset_version}",
            "Cases": counted(len(run.cases), "case") + repeats,
            "Tools that write": ", ".join(run.writing_tools) if run.live else None,
            "Checks": "; ".join(run.checks),
            "Forecast cost": "unknown"
            if cost is None
            else f"about {wording.money(cost)}, {self.forecast.basis}",
            "Budget": wording.money(run.budget_usd) if run.budget_usd else None,
        }
        title = f"Start a {'live' if run.live else 'dry'} run of {run.name}?"
        super().__init__(title, {label: fact for label, fact in facts.items() if fact}, live=run.live)

    def _carry_out(self) -> Run:
        return self._run.start(wait=False)

    def _outcome(self) -> Answer | None:
        draft, run = Draft(), self.result
        if not isinstance(run, Run) or run.status == "running":
            return None
        draft.say(headline(draft, run), run.reason)
        if previous := run.previous:
            describe_changes(draft, run.compare(previous))
        else:
            draft.say("It is the first version, so there is nothing to compare it with.")
        return draft.done()


class EditApproval(Approval):
    """One field of one case. It is refused if the case has changed since the card was made."""

    def __init__(self, dataset: Dataset, case_id: str, field: str, value: Json) -> None:
        self._dataset, self._case, self._change = dataset, dataset[case_id], {field: value}
        edited = self._case.changed(**self._change)
        if not changed_fields(self._case, edited):
            raise Error(f"The case {case_id!r} has that {field} already.")
        before, after = (getattr(case, field) for case in (self._case, edited))
        facts = {"Dataset": f"{dataset.name} v{dataset.version}", "Case": case_id}
        facts |= {"Now": "nothing" if before is ABSENT else dumps(before), "Becomes": dumps(after)}
        super().__init__(f"Change the {field} field of a case?", facts)

    def _carry_out(self) -> Dataset:
        dataset, case_id = self._dataset.refresh(), str(self._case.id)
        if case_id not in dataset or changed_fields(self._case, dataset[case_id]):
            raise Error(
                f"The case {case_id!r} has changed since this card was made. Ask again for a new one."
            )
        return dataset.edit(case_id, **self._change)

    def _outcome(self) -> Answer | None:
        if not isinstance(self.result, Dataset):
            return None
        draft = Draft()
        draft.say(f"The edit is saved in {draft.dataset(self.result)}.")
        return draft.done()
