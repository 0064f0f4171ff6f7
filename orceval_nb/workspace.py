"""The facade: one folder, and everything that can be done in it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from orceval_nb.cases import Case, Source
from orceval_nb.core import background
from orceval_nb.core.events import Event
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import Json
from orceval_nb.gates.gate import Gate
from orceval_nb.results.batch import Batch, PreparedBatch
from orceval_nb.results.execution import Execution
from orceval_nb.results.listing import list_executions
from orceval_nb.results.monitoring import Monitored, monitor
from orceval_nb.results.prepared import PreparedRun, forecast_evaluation, prepare_again, prepare_evaluation
from orceval_nb.results.production import PreparedScore, prepare_score, score
from orceval_nb.results.run import Run
from orceval_nb.results.work_list import WorkList
from orceval_nb.running import single
from orceval_nb.running.context import Context
from orceval_nb.running.forecast import Forecast
from orceval_nb.running.plan import RunSettings, plan_evaluation
from orceval_nb.running.recording import plan_recording
from orceval_nb.store.folder import is_workspace
from orceval_nb.store.listing import table_of
from orceval_nb.targets import Workflow, as_target

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.assistant import Answer
    from orceval_nb.grading.fields import Field
    from orceval_nb.store.damage import DamagedRun
    from orceval_nb.studies.prompts.study import PromptStudy
    from orceval_nb.studies.search import Goal
    from orceval_nb.studies.stored_study import PreparedStudy, StoredStudy
    from orceval_nb.studies.study import Study
    from orceval_nb.widgets import Dashboard  # noqa: TID251


class Workspace:
    """A folder that holds datasets, evaluators, flows and runs. Copy it, and the copy works.

    `temporal` is a server's "host:port". Without it, Temporal's own environment settings are used, and
    without those an embedded server is started on first need. Several notebooks can share a workspace.
    With `keep_messages=False`, model calls are recorded without their messages and replies.
    """

    runs = AsPandas("A line for every run, oldest first.")
    studies = AsPandas("A line for every version of every study, oldest first.")

    def __init__(self, path: str | Path, temporal: str | None = None, *, keep_messages: bool = True) -> None:
        self._context = context = Context(path, temporal, keep_messages)
        self.path = context.store.path
        self.datasets = context.datasets
        self.evaluators = context.evaluators
        self.flows = context.flows
        self.gates = context.gates
        self.prices = context.prices
        self.work = WorkList(context)
        """The runs, studies, batches, questions and other work in progress. Each has `cancel()`."""
        self.last_batch: Batch | None = None
        """What `run_all` last started here, which an interrupted cell never got to keep."""

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self.close()

    @staticmethod
    def exists(path: str | Path) -> bool:
        """Whether a folder already holds a workspace. Unlike opening one, asking creates nothing."""
        return is_workspace(Path(path).expanduser())

    def close(self) -> None:
        """Stop this process's runs, which can be resumed, and let go of the Temporal server."""
        self._context.close()

    def evaluate(
        self,
        name: str,
        target: object,
        dataset: Source,
        evaluators: object = (),
        output: str | None = None,
        repeat: int = 1,
        live: bool = False,
        cases: Iterable[str] | None = None,
        sample: int | None = None,
        models: str | dict[str, str] | None = None,
        prompts: dict[str, str] | None = None,
        concurrency: int | None = None,
        timeout: float = 300,
        budget_usd: float | None = None,
        wait: bool = True,
        *,
        tags: str | list[str] | None = None,
        params: Mapping[str, Any] | None = None,
        reuse: bool = False,
    ) -> Run:
        """Execute `target` on Temporal once for each case, grade the outputs, and keep the run.

        Args:
            name: The evaluation's name. The same name again makes the next version.
            target: A Flow, a Workflow, one step, or a function of the input.
            dataset: A dataset or its name, a file, a frame, or a list of cases or dicts.
            evaluators: Evaluators, functions or stored names. With none, `expected` is compared exactly.
            output: What to grade, such as "{{steps.respond.text}}". By default, the last step's output.
            repeat: How many times to execute each case.
            live: Whether tools that write really run. In a dry run they answer from recordings or samples.
            cases: The ids of the cases to run. By default, every enabled case.
            sample: Run only this many cases: the same ones every time.
            models: A model for every LLM and Agent step, or {step: model}.
            prompts: {step: prompt}.
            concurrency: The most rows in flight at once, their judges included. By default the run
                starts at 16 and finds what its models can take.
            timeout: The seconds that a row may work for.
            budget_usd: The most to spend, judges included. It ends at most one call over.
            wait: With False, the run goes on in the background.
            tags: Run only the cases that have one of these tags.
            params: Values for a function's keywords or a step's settings: {"k": 3, "answer.temperature": 0}.
            reuse: Take the stored answer to any model call that was made before. No gate accepts the run.
        """
        plan = plan_evaluation(
            self._context,
            name,
            target,
            dataset,
            evaluators,
            output=output,
            repeat=repeat,
            live=live,
            cases=cases,
            sample=sample,
            tags=tags,
            models=models,
            prompts=prompts,
            params=params,
            reuse=reuse,
            concurrency=concurrency,
            timeout=timeout,
            budget_usd=budget_usd,
        )
        return Run.of_plan(self._context, plan, wait)

    def record(
        self,
        name: str,
        dataset: Source,
        outputs: Source,
        evaluators: object = (),
        *,
        output: str | None = None,
        cases: Iterable[str] | None = None,
        concurrency: int | None = None,
        budget_usd: float | None = None,
        wait: bool = True,
        header: int | None = None,
        ignore: str | list[str] | None = None,
    ) -> Run:
        """Grade outputs that were made elsewhere, and keep them as a run. Nothing is executed.

        `outputs` is {case id: output}, or a file, frame or list of dicts with case_id and output, and
        optionally repeat (from 1), tool_calls, latency_ms, cost_usd and tokens. A case with no output is an
        Error; `cases` names the ones to grade. `header` and `ignore` read `outputs` as in `datasets.add`.
        """
        settings = {"output": output, "cases": cases, "concurrency": concurrency, "budget_usd": budget_usd}
        plan = plan_recording(self._context, name, dataset, outputs, evaluators, header, ignore, **settings)
        return Run.of_plan(self._context, plan, wait)

    def score(
        self,
        name: str,
        executions: str | Iterable[Execution],
        evaluators: object,
        sample: int | None = None,
        *,
        since: str | datetime | timedelta | None = None,
        seed: int = 0,
        output: str | None = None,
        workflow: Workflow | None = None,
        concurrency: int | None = None,
        budget_usd: float | None = None,
        wait: bool = True,
    ) -> Run:
        """Grade the closed executions that match a Temporal query, or a list. Nothing is executed.

        `sample` draws that many at random, by `seed`. With `since`, such as "24h", it first finishes any
        unfinished window, and then takes only executions that no version of `name` has drawn from.
        `workflow` lends its data converter, and `budget_usd` is for the judges.
        """
        settings = {"sample": sample, "output": output, "concurrency": concurrency, "budget_usd": budget_usd}
        return score(self._context, name, executions, evaluators, since, seed, workflow, wait, **settings)

    def prepare_score(
        self, name: str, executions: str | Iterable[Execution], evaluators: object, **settings: Any
    ) -> PreparedScore:
        """What `score` would grade with these arguments, but for `since`: counted and read, not started."""
        return prepare_score(self._context, name, executions, evaluators, **settings)

    def monitor(
        self,
        name: str,
        executions: str | Iterable[Execution] | None = None,
        evaluators: object = None,
        *,
        sample: int | None = None,
        since: str | datetime | timedelta | None = None,
        budget_usd: float | None = None,
        allow_errors: bool = False,
        min_pass_pct: float = 0,
        **limits: Any,
    ) -> Monitored:
        """`score` the next window, with what is left out as in the last, and hold it to the one before.

        The result is true only if no fall is shown, and the window meets any limits of `oe.Gate` given.
        With no `since`, a query goes on from the last window.
        """
        gate = Gate(name, min_pass_pct=min_pass_pct, **limits)
        given: dict[str, Any] = {"sample": sample, "since": since, "budget_usd": budget_usd}
        return monitor(self._context, gate, executions, evaluators, allow_errors=allow_errors, **given)

    def prepare(
        self, dataset: "Source | None" = None, like: Run | None = None, **changes: Any
    ) -> PreparedRun:
        """A run of a whole dataset as it last ran, checked but not started: see its `forecast` and `start()`.

        `like` is the run to repeat, by default the dataset's latest. A dataset that has never been executed
        is run against its flow's draft. Any argument of `evaluate` can be changed. A published version stays
        that version, and a live run is live again.
        """
        return prepare_again(self._context, dataset, like, **changes)

    def prepare_evaluation(
        self, name: str, target: object, dataset: Source, evaluators: object = (), **settings: Any
    ) -> PreparedRun:
        """What `evaluate` would run with these arguments, checked but not started.

        With `stop_against`, a run, it stops early as that run's `again` would, and takes `margin_pct`.
        """
        return prepare_evaluation(self._context, name, target, dataset, evaluators, **settings)

    def prepare_study(
        self, name: str, target: object, dataset: Source, evaluators: object = (), **settings: Any
    ) -> "PreparedStudy":
        """What `study` would run with these arguments, checked but not started."""
        from orceval_nb.studies.stored_study import PreparedStudy

        return PreparedStudy(self._context, name, target, dataset, evaluators, **settings)

    def forecast(
        self,
        name: str,
        target: object,
        dataset: Source,
        evaluators: object = (),
        *,
        trial: int = 0,
        **settings: Any,
    ) -> Forecast:
        """What `evaluate` would cost with these arguments, scaled from the last run at today's models.

        With `trial=5` it is scaled from a dry side run of five cases instead, which is paid for.
        """
        return forecast_evaluation(self._context, name, target, dataset, evaluators, trial, **settings)

    def run(self, name: str, version: int | None = None) -> Run:
        """A stored run, by default the latest version of its evaluation."""
        return Run(self._context, self._context.store.run(name, version))

    def list_runs(
        self, *, dataset: str | None = None, target: str | None = None, side_runs: bool = False
    ) -> list[Run]:
        """The stored runs as objects, oldest first: all, or those of the dataset or target of that name."""
        runs = (Run(self._context, stored) for stored in self._context.store.runs())
        return [
            run
            for run in runs
            if (side_runs or run.purpose == "evaluation")
            and dataset in (None, run.dataset_name)
            and target in (None, run.target_name)
        ]

    @property
    def runs_pl(self) -> pl.DataFrame:
        """The polars form of `runs`."""
        return table_of(self._context.store.runs())

    def damaged_runs(self, *, read_rows: bool = True) -> "list[DamagedRun]":
        """The `name`, `version` and `fault` of each run that cannot be read, to restore or to delete."""
        return self._context.store.damaged_runs(read_rows=read_rows)

    def delete_run(self, name: str, version: int | list[int], reason: str | None = None) -> None:
        """Remove a run or several for good, even if too damaged to open. A number is not used again."""
        versions = version if isinstance(version, list) else [version]
        self._context.store.check_deletable(name, versions)
        for each in sorted(set(versions), reverse=True):
            self._context.delete_run(name, each, reason)

    def run_all(
        self,
        live: bool = False,
        *,
        concurrency: int | None = None,
        budget_usd: float | None = None,
        wait: bool = True,
    ) -> Batch:
        """Run every dataset that has cases, each as its latest evaluation ran, else against its flow's draft.

        An evaluation keeps its own budget, within `budget_usd`, and drops its overrides, such as models=.
        A dataset that cannot start shows its error in the batch's table, and does not stop the others.
        """
        batch = Batch(self._context, RunSettings(live=live, concurrency=concurrency, budget_usd=budget_usd))
        self.last_batch = batch
        return batch.start(wait=wait)

    def prepare_all(self, only: Collection[str] | None = None) -> PreparedBatch:
        """List what `run_all` would run. Its `start()` runs exactly that, or refuses if it has changed."""
        return PreparedBatch(self._context, only, lambda batch: setattr(self, "last_batch", batch))

    def study(
        self,
        name: str,
        target: object,
        dataset: Source,
        evaluators: object = (),
        models: Sequence[str] | Mapping[str, Sequence[str]] = (),
        margin_pct: float = 3,
        search: bool = False,
        *,
        params: Mapping[str, Sequence[Any]] | None = None,
        goal: "Goal" = "cheapest",
        **settings: Any,
    ) -> "Study":
        """Run one dataset under every choice of models and params, and recommend one.

        `models` is a list for the whole flow, or {step: list}, and `params` is {name: list}. The first of
        each makes the baseline. The goal "cheapest" is a choice shown to lose under `margin_pct` points of
        pass rate, and "best" one shown to beat the baseline. With `search`, hopeless choices are dropped
        early. The other settings are those of `evaluate`.
        """
        from orceval_nb.studies.stored_study import start_study

        settings |= {"params": params, "goal": goal}
        return start_study(
            self._context, name, target, dataset, evaluators, models, margin_pct, search, **settings
        )

    def improve(
        self,
        run: Run,
        step: str | None = None,
        *,
        param: str | None = None,
        model: str,
        api_base: str | None = None,
        budget_usd: float | None,
        proposals: int = 10,
        wait: bool = True,
        **settings: Any,
    ) -> "PromptStudy":
        """Have `model` rewrite a step's prompt, or the text parameter `param`, from the cases that it fails.

        Every trial is dry, and the budget covers them and the proposer. One prompt is tested on cases that
        the search never saw, and is recommended only if it is better there. The settings are litellm's.
        """
        from orceval_nb.studies.prompts.study import ImproveSettings, start_search

        asked = ImproveSettings(step=step, param=param, model=model, api_base=api_base, proposals=proposals)
        return start_search(self._context, run, asked, budget_usd, wait, settings)

    def open_study(self, name: str, version: int | None = None) -> "StoredStudy":
        """A stored study, by default the latest of its name."""
        from orceval_nb.studies.opening import open_study

        return open_study(self._context, name, version)

    @property
    def studies_pl(self) -> pl.DataFrame:
        """The polars form of `studies`."""
        from orceval_nb.studies.design import studies_table

        return studies_table(self._context.store)

    def fields(self, dataset: "Source", case_id: str) -> "list[Field]":
        """What a stored case offers as metrics: the fields of its origin, else those of its latest run.

        `field.to_metric()` makes one a check, and `dataset.edit(case_id, metrics=[...])` keeps it.
        """
        from orceval_nb.library.observation import fields_of_case

        return fields_of_case(self.datasets.of(dataset), case_id)

    def execute(
        self,
        target: object,
        input: Json,
        live: bool = False,
        *,
        recorded_calls: Sequence[ToolCall] = (),
        events: Sequence[Event] = (),
        models: str | dict[str, str] | None = None,
        params: dict[str, Json] | None = None,
        timeout: float = 300,
    ) -> Execution:
        """Execute a target once, with no grading and no run. Tools that write run only if it is `live`."""
        case = Case(input, recorded_calls=recorded_calls, events=events)
        settings = RunSettings(live=live, models=models, params=params, timeout=timeout, concurrency=1)
        return Execution(single.execute(self._context, as_target(target), case, settings))

    def execution(self, workflow_id: str, workflow: Workflow | None = None, *, run_id: str = "") -> Execution:
        """A past execution: from the run that it was a row of, or else from the server.

        `workflow` lends its data converter, if the execution used a custom one. Where a workflow id was
        used again, `run_id` from `executions` picks one, and by default it is the latest.
        """
        return Execution(single.trace_of(self._context, str(workflow_id), workflow, run_id))

    def executions_pl(self, query: str | None = None, limit: int = 50) -> pl.DataFrame:
        """The polars form of `executions`."""
        return list_executions(self._context, query, limit)

    def executions(self, query: str | None = None, limit: int = 50) -> "pd.DataFrame":
        """The newest executions on the server, or those that match a query in Temporal's own syntax.

        One that is a row of a stored run has that `run`, and the start of its `input`.
        """
        return self.executions_pl(query, limit).to_pandas()

    @property
    def temporal_address(self) -> str:
        """The server's "host:port", for a worker of your own. Asking starts the embedded server."""
        return background.wait(self._context.engine.connect()).address

    def sql_pl(
        self, query: str, parameters: Sequence[object] = (), timeout: float | None = None
    ) -> pl.DataFrame:
        """The polars form of `sql`."""
        return self._context.store.sql(query, parameters, timeout)

    def sql(
        self, query: str, parameters: Sequence[object] = (), timeout: float | None = None
    ) -> "pd.DataFrame":
        """One DuckDB SELECT over runs, rows, verdicts, scores, steps, tool_calls, model_calls and cases.

        A `?` in the query takes the next of `parameters`. Nothing but these tables can be read.
        """
        return self.sql_pl(query, parameters, timeout).to_pandas()

    def dashboard(self) -> "Dashboard":
        """The workbench: datasets, runs, comparisons, studies and gates, by mouse."""
        from orceval_nb.widgets import Dashboard  # noqa: TID251

        return Dashboard(self)

    def ask(
        self,
        question: str,
        model: str | None = None,
        api_base: str | None = None,
        *,
        about: object = None,
        **settings: Any,
    ) -> "Answer":
        """Ask about results in plain words. What the model reads of the workspace goes to its provider.

        `about` is the run, dataset or flow that "this" means. A run or an edit that the answer proposes
        happens only on `answer.approval.approve()`. The other settings are litellm's.
        """
        from orceval_nb.assistant import ask

        return ask(self, question, model=model, api_base=api_base, about=about, **settings)
