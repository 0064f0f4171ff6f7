"""`orceval score`."""

from argparse import Namespace

from orceval_nb.cli import terminal
from orceval_nb.cli.reporting import Judged, judging_command
from orceval_nb.cli.sources import Sources
from orceval_nb.results.execution import Execution
from orceval_nb.views.pages.page import Page


@judging_command
def score(arguments: Namespace, sources: Sources) -> Judged:
    """Grade the executions that are new to an evaluation, and hold them to the window before."""
    runs, ruling = sources.workspace().monitor(
        arguments.evaluation,
        Execution.from_traces(arguments.traces) if arguments.traces else arguments.query,
        arguments.evaluators,
        sample=arguments.sample,
        since=arguments.since,
        budget_usd=arguments.budget_usd,
        allow_errors=arguments.allow_errors,
        min_pass_pct=arguments.min_pass_pct,
        min_scores=dict(arguments.min_scores or ()) or None,
    )
    for run in runs:
        terminal.show_run(run)
        terminal.show_failures(run)
    pages: list[Page] = [run.page() for run in runs]
    return ruling, pages
