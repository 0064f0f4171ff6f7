"""The commands and their options. Each names its handler as text, to be imported only if it is chosen."""

import contextlib
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

from orceval_nb import __version__

DEFAULT_WORKSPACE = "evals"
REPORT_FLAGS = {"json": ".json", "junit": ".xml", "markdown": ".md", "html": ".html"}

_EXIT_CODES = """\
exit codes:
  0  passed
  1  a requirement is not met: a gate, a threshold or a regression
  2  nothing could be judged: an unfinished run, errored rows, or bad usage"""
_FILES = """\
A Python file either defines evaluate(ws), which is called with the workspace,
or is an ordinary script that opens its own and calls ws.evaluate(...)."""
_SOURCE = "a .py file to run, or a stored evaluation as NAME or NAME@VERSION"


def parse(argv: Sequence[str] | None) -> Namespace:
    """The chosen command's arguments. Bad usage exits with 2."""
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown and arguments.command != "lab":
        arguments.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.passed_on = [word for word in unknown if word != "--"]
    return arguments


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "orceval",
        description="Evaluate AI workflows on Temporal. To see what it does, try: orceval demo",
        epilog=_EXIT_CODES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"orceval-nb {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, handler, purpose, describe in (
        ("lab", "lab:lab", "open JupyterLab on the example notebooks", _lab),
        ("demo", "demo:demo", "compare two versions of a sample flow, with no key", _demo),
        ("run", "run_and_compare:run", "run an evaluation, and hold it to thresholds", _run),
        ("compare", "run_and_compare:compare", "check a run against a baseline for regressions", _compare),
        ("score", "scoring:score", "grade production's latest executions", _score),
        ("gate", "gating:gate", "check a flow version against an environment's gates", _gate),
        ("report", "reporting:report", "write a run's report", _report),
        ("worker", "serving:worker", "execute flows for runs on a Temporal cluster", _worker),
        ("mcp", "serving:mcp", "serve a workspace to a coding agent, over stdio", _mcp),
    ):
        command = commands.add_parser(
            name, help=purpose, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
        )
        command.set_defaults(handler=handler, parser=command)
        describe(command)
        command.add_argument(
            "--temporal",
            metavar="HOST:PORT",
            help="the Temporal server (default: Temporal's environment settings"
            + (")" if name == "worker" else ", else an embedded one)"),
        )
    return parser


def _lab(command: ArgumentParser) -> None:
    command.description = (
        "Open JupyterLab, on loopback, in your own copy of the example notebooks.\n"
        "A file that is already there is never overwritten."
    )
    command.epilog = "Other options go to JupyterLab, as in: orceval lab --no-browser --port 8899"
    command.add_argument("--folder", default="orceval-lab", help="where the copy goes (default: %(default)s)")


def _demo(command: ArgumentParser) -> None:
    command.description = (
        "Evaluate two versions of a sample flow on Temporal, and compare them.\n"
        "Its models are stand-ins, so it needs no key and costs nothing."
    )
    _workspace(command)


def _least_score(text: str) -> tuple[str, float]:
    name, _, least = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if name:
            return name, float(least)
    raise ArgumentTypeError(f"write a score's name and its lowest mean, as recall=0.8, not {text!r}")


_MIN_SCORE: dict[str, Any] = {
    "dest": "min_scores",
    "type": _least_score,
    "action": "append",
    "metavar": "NAME=MEAN",
    "help": "the lowest mean of a score; repeat it for several",
}


def _number_or_auto(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is neither a whole number nor auto")
    return text if text == "auto" else int(text)


def _run(command: ArgumentParser) -> None:
    command.description = f"Run an evaluation. Every critical case must pass.\n\n{_FILES}"
    command.epilog = _examples("run checks.py --min-pass-pct 95 --junit results.xml", "run triage --repeat 3")
    command.add_argument("evaluation", metavar="EVALUATION", help=_SOURCE)
    limits = command.add_argument_group("thresholds")
    limits.add_argument(
        "--min-pass-pct", type=float, metavar="PCT", help="the lowest pass rate (default: 100)"
    )
    limits.add_argument("--min-score", **_MIN_SCORE)
    limits.add_argument("--max-avg-cost-usd", type=float, metavar="USD", help="of a row, without judges")
    limits.add_argument("--max-avg-latency-ms", type=float, metavar="MS", help="of a row")
    limits.add_argument("--max-p95-latency-ms", type=float, metavar="MS", help="of a row")
    stored = command.add_argument_group("for a stored evaluation, which is run again on its whole dataset")
    mode = stored.add_mutually_exclusive_group()
    mode.add_argument("--live", action="store_const", const=True, help="really run tools that write")
    mode.add_argument(
        "--dry", dest="live", action="store_const", const=False, help="do not, although its last run did"
    )
    stored.add_argument("--dataset", metavar="FILE", help="run the cases of this file instead")
    stored.add_argument(
        "--files",
        dest="file_columns",
        action="append",
        metavar="COLUMN",
        help="a column of --dataset that names files beside it",
    )
    stored.add_argument("--model", dest="models", metavar="MODEL", help="use this model in every model step")
    stored.add_argument(
        "--param",
        dest="params",
        action="append",
        metavar="NAME=VALUE",
        help="set a function's keyword or a step.setting, to JSON or else to text; give it for each",
    )
    stored.add_argument(
        "--reuse",
        action="store_const",
        const=True,
        help="take the stored answer to any model call that was made before; no gate accepts the run",
    )
    stored.add_argument(
        "--stop-early",
        action="store_const",
        const=True,
        help="stop once it is shown better or worse than the last run, and exit by that verdict",
    )
    stored.add_argument(
        "--no-worse-pct",
        dest="margin_pct",
        type=float,
        metavar="POINTS",
        help="with --stop-early: also stop, and pass, once it is shown to lose less than this",
    )
    stored.add_argument("--repeat", type=int, metavar="N", help="execute each case this many times")
    stored.add_argument(
        "--concurrency", type=_number_or_auto, metavar="N", help="the most rows in flight, or auto to find it"
    )
    stored.add_argument(
        "--budget-usd", type=float, metavar="USD", help="make no model call once this is spent"
    )
    _judged(command)


def _compare(command: ArgumentParser) -> None:
    command.description = f"Compare a run with a baseline. By default, no case may regress.\n\n{_FILES}"
    command.epilog = _examples("compare triage", "compare triage@7 3", "compare checks.py triage@3")
    command.add_argument("evaluation", metavar="EVALUATION", help=_SOURCE)
    command.add_argument(
        "baseline",
        metavar="BASELINE",
        nargs="?",
        help="the same, or a version number (default: the version before, unless that is a failed try)",
    )
    command.add_argument(
        "--no-worse-pct",
        type=float,
        metavar="POINTS",
        help="for noisy flows: pass if it is shown to lose less than this, and no critical case regressed",
    )
    _judged(command)


def _score(command: ArgumentParser) -> None:
    command.description = (
        "Grade the executions that have closed and are new to an evaluation, as its next version.\n"
        "It fails if they are shown to be worse than the window before. Nothing is executed.\n"
        "The query, evaluators, sample and budget are by default those of the window before."
    )
    command.epilog = _examples("score support --since 24h --sample 200 --budget-usd 2")
    command.add_argument("evaluation", metavar="NAME", help="the evaluation")
    command.add_argument("--since", required=True, metavar="WHEN", help="such as 90m, 24h, 7d or 2027-01-31")
    source = command.add_mutually_exclusive_group()
    source.add_argument("--query", help="in Temporal's syntax, such as \"WorkflowType = 'Support'\"")
    source.add_argument("--traces", metavar="FILE", help="read OpenTelemetry's JSON instead")
    command.add_argument(
        "--evaluator",
        dest="evaluators",
        action="append",
        metavar="NAME",
        help="a stored one; give it for each",
    )
    command.add_argument("--sample", type=int, metavar="N", help="grade only this many, drawn at random")
    command.add_argument("--budget-usd", type=float, metavar="USD", help="the most to spend on judges")
    command.add_argument("--min-pass-pct", type=float, default=0, metavar="PCT", help="the lowest pass rate")
    command.add_argument("--min-score", **_MIN_SCORE)
    _judged(command)


def _gate(command: ArgumentParser) -> None:
    command.description = (
        "Check a flow version against the gates that ws.gates.set(...) gave an environment.\n"
        f"For a file, that is the version that it evaluates, which gets published.\n\n{_FILES}"
    )
    command.epilog = _examples("gate triage@4 prod", "gate checks.py prod --promote --markdown summary.md")
    command.add_argument(
        "flow",
        metavar="FLOW",
        help="a .py file to run, or a stored flow as NAME@VERSION, or NAME for the one last run or published",
    )
    command.add_argument("environment", metavar="ENVIRONMENT", help="such as staging or prod")
    command.add_argument("--promote", action="store_true", help="promote the version if it passes")
    command.add_argument(
        "--reason", metavar="TEXT", help="why cases were weakened, or changed surroundings do not matter"
    )
    command.add_argument(
        "--no-confirm",
        action="store_true",
        help="do not rerun a file's regressed cases to see if they are flaky",
    )
    _judged(command)


def _report(command: ArgumentParser) -> None:
    command.description = (
        "Write a run's report, or print it as Markdown if no file is named. It sets no\n"
        f"threshold: the exit code is 0 unless the run is broken, and then 2.\n\n{_FILES}"
    )
    command.epilog = "examples:\n  orceval report triage triage.html\n  orceval report triage@3 rows.xlsx"
    command.add_argument("evaluation", metavar="EVALUATION", help=_SOURCE)
    command.add_argument(
        "files", metavar="FILE", nargs="*", help="by suffix: .html .md .xlsx .csv .parquet .png .json .xml"
    )
    _judged(command)


def _worker(command: ArgumentParser) -> None:
    command.description = (
        "Execute the rows of other processes' runs, until Ctrl-C or SIGTERM.\n"
        "Functions are found by import, from the working folder too. It needs no workspace."
    )
    command.add_argument("--task-queue", metavar="NAME", help="(default: ORCEVAL_TASK_QUEUE, else orceval)")
    command.add_argument(
        "--concurrency", type=int, default=64, metavar="N", help="the most rows at once (default: 64)"
    )
    command.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="also serve this installed package's functions (default: only your own modules')",
    )


def _mcp(command: ArgumentParser) -> None:
    command.description = "Serve the assistant's tools over MCP, on stdio. By default they only read."
    command.add_argument(
        "--allow-dry-runs", action="store_true", help="let the agent start dry runs, which pay for models"
    )
    command.add_argument(
        "--allow-live-runs", action="store_true", help="let it start live runs too, in which tools write"
    )
    _workspace(command)


def _examples(*lines: str) -> str:
    return "\n".join(["examples:", *(f"  orceval {line}" for line in lines), "", _EXIT_CODES])


def _workspace(command: ArgumentParser) -> None:
    command.add_argument("--workspace", metavar="FOLDER", help=f"(default: {DEFAULT_WORKSPACE})")


def _judged(command: ArgumentParser) -> None:
    command.add_argument(
        "--allow-errors", action="store_true", help="count errored rows as not passed, instead of exiting 2"
    )
    reports = command.add_argument_group("reports")
    for flag, kind in zip(REPORT_FLAGS, ("JSON", "JUnit XML", "Markdown", "one HTML page"), strict=True):
        reports.add_argument(f"--{flag}", metavar="FILE", help=f"write {kind}")
    _workspace(command)
