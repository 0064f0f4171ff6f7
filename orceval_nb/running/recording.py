"""Planning a run from outputs that were made elsewhere."""

import math
from collections.abc import Mapping
from typing import Any

from orceval_nb.cases import Columns, Source, read_records
from orceval_nb.cases.case import tool_calls
from orceval_nb.core.errors import Error, not_found
from orceval_nb.core.trace import Trace, Usage
from orceval_nb.core.values import ABSENT, Cell, Json, shown, to_json
from orceval_nb.running.context import Context, Originals
from orceval_nb.running.plan import (
    Plan,
    RunSettings,
    Unit,
    checked_grader,
    enabled_cases,
    evaluators_of,
    new_manifest,
    select_ids,
)


def plan_recording(
    context: Context,
    name: str,
    dataset: Source,
    outputs: Source,
    evaluators: object,
    header: int | None = None,
    ignore: Columns = None,
    **settings: Any,
) -> Plan:
    """Plan a run from recorded outputs.

    A case without one is an Error, so that omitting it cannot raise the pass rate.
    """
    chosen = RunSettings(**settings)
    data = context.datasets.of(dataset)
    case_ids = select_ids(data, chosen)
    selected = enabled_cases(data.cases, case_ids)
    cases = [case for _, case in selected]
    checks = evaluators_of(context, evaluators)
    grader = checked_grader(context, checks, chosen.output, cases, set())

    inputs = {case.id: case.input for case in data.cases}
    traces: dict[str | None, dict[int, Trace]] = {}
    records, columns = _records(outputs, header, ignore)
    # Where any output has a cost, one that lacks it has an unknown cost, and not none.
    usage = Usage() if columns & {"tokens", "cost_usd"} else None
    for number, record in enumerate(records, 1):
        case_id = str(record.get("case_id"))
        if case_id not in inputs:
            raise not_found(f"Output {number}: the dataset", "case", case_id, map(str, inputs))
        try:
            repeat = (_count(record, "repeat", least=1) if "repeat" in record else None) or 1
            if repeat in traces.setdefault(case_id, {}):
                raise Error(
                    f"the case has two outputs for repeat {repeat}. Number them in a 'repeat' column."
                )
            traces[case_id][repeat] = _trace(inputs[case_id], record, usage)
        except Error as fault:
            raise Error(f"Output {number}, of case {case_id!r}: {fault}") from None
    units = [
        Unit(position, case, repeat, trace)
        for position, case in selected
        for repeat, trace in (traces.get(case.id) or {1: _trace(case.input, {}, None)}).items()
    ]
    manifest = new_manifest(
        name,
        data,
        chosen,
        checks,
        kind="recorded",
        case_ids=case_ids,
        planned=len(units),
        checks=grader.described(cases),
        repeat=max(unit.repeat for unit in units),
    )
    return Plan(manifest, Originals(None, checks), None, grader, cases, lambda: iter(units))


def _records(outputs: Source, header: int | None, ignore: Columns) -> tuple[list[dict[str, Any]], set[str]]:
    if isinstance(outputs, Mapping):
        outputs = [{"case_id": case_id, "output": output} for case_id, output in outputs.items()]
    records = read_records(outputs, header=header, ignore=ignore)
    if not records:
        raise Error("There are no outputs to record.")
    columns = set().union(*records)
    for column in ("case_id", "output"):
        if column not in columns:
            raise not_found("The table of outputs", "column", column, sorted(columns))
    return records, columns


def _trace(input: Json, record: dict[str, Any], usage: Usage | None) -> Trace:
    output = record.get("output", ABSENT)
    is_lacking = output is ABSENT or (isinstance(output, float) and math.isnan(output))
    output = None if is_lacking else to_json(output, "its output")
    if len(record) == 2 and not is_lacking:
        return Trace(input, output, usage=usage)
    calls = _given(record, "tool_calls")
    return Trace(
        input,
        output,
        status="failed" if is_lacking else "completed",
        error="No output was recorded for this case." if is_lacking else None,
        tool_calls=None if calls is None else tool_calls(calls, "tool_calls"),
        usage=usage and Usage(total_tokens=_count(record, "tokens"), cost_usd=_amount(record, "cost_usd")),
        latency_ms=_amount(record, "latency_ms"),
    )


def _given(record: dict[str, Any], column: str) -> Any:
    value = record.get(column)
    if isinstance(value, str):
        parsed = Cell(value.strip() or "null").parsed()
        return value if parsed is ABSENT else parsed
    return None if value is ABSENT or (isinstance(value, float) and math.isnan(value)) else value


def _amount(record: dict[str, Any], column: str, least: int = 0) -> float | None:
    value = to_json(_given(record, column), column)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 2**53:
        raise Error(f"{column} must be a number of {least} or more, not {shown(value)}.")
    return float(value)


def _count(record: dict[str, Any], column: str, least: int = 0) -> int | None:
    value = _amount(record, column, least)
    if value is not None and not value.is_integer():
        raise Error(f"{column} must be a whole number, not {value}.")
    return None if value is None else int(value)
