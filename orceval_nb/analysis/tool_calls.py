"""Pairing a stored row's tool calls with the expected ones again, as its `Calls` check paired them."""

from typing import NamedTuple

from orceval_nb.cases.case import Case
from orceval_nb.core.values import ABSENT
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators import Calls, pair_calls
from orceval_nb.evaluators.calls import Pairing, as_calls
from orceval_nb.store import Row, StoredRun


class PairedCalls(NamedTuple):
    """A check of tool calls, its verdict on a row, and the pairing behind that verdict."""

    check: Calls
    verdict: Verdict
    pairing: Pairing


def paired_calls(run: StoredRun, row: Row, case: Case) -> PairedCalls | None:
    """The row's check of expected calls, a failed one if there is any, and how it paired them.

    A negated check is passed over, since a missing or extra call is no fault under it.
    """
    for verdict in sorted(row.grade.verdicts, key=lambda each: each.status == "pass"):
        if verdict.kind != Calls.kind or verdict.expected is ABSENT:
            continue
        given = run.evaluators_of(case).get(verdict.name)
        check = given if isinstance(given, Calls) else Calls(ABSENT)
        made, expected = verdict.actual, verdict.expected
        # Long lists are cut in a verdict. The trace has the calls whole, if the check looked at all of them.
        if not isinstance(expected, list):
            expected = case.expected_calls if check.expected is ABSENT else check.expected
        if not isinstance(made, list) and check.step is None and check.path is None:
            made = row.trace.tool_calls
        if not check.negate and expected is not None and isinstance(made, list):
            wanted = as_calls(list(expected), "expected_calls")
            return PairedCalls(check, verdict, pair_calls(made, wanted, check.match, check.arguments))
    return None
