"""The columns of a table of rows, and of the lists that are nested in it.

To add a column, give its record a field `name: type | None = None`, which is null in older rows. Then, in
`rows.py`, add a line where the record is built and one where it is read.
"""

from datetime import datetime

from msgspec import Struct

from orceval_nb.store.model_calls import ModelCallRecord


class ScoreRecord(Struct, gc=False):
    """One of a check's named scores."""

    name: str
    value: float


class VerdictRecord(Struct, kw_only=True, gc=False, omit_defaults=True):
    """One check of a row. `actual`, `expected` and `details` hold JSON."""

    name: str
    kind: str
    status: str
    score: float | None = None
    reason: str | None = None
    step: str | None = None
    path: str | None = None
    actual: str | None = None
    expected: str | None = None
    missing: str | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    scores: list[ScoreRecord] | None = None
    details: str | None = None


class StepRecord(Struct, kw_only=True, gc=False):
    """One pass through a step. `input` and `output` hold JSON."""

    id: str
    name: str
    kind: str
    status: str
    input: str
    output: str
    error: str | None
    parent: str | None
    former_names: tuple[str, ...]
    started_ms: float | None
    duration_ms: float | None
    attempt: int | None
    model: str | None
    used_model: bool
    prompt_tokens: int | None
    completion_tokens: int | None
    total_tokens: int | None
    cost_usd: float | None
    reasoning: str | None = None
    answered_by: str | None = None


class CallRecord(Struct, kw_only=True, gc=False):
    """One tool call. `arguments` and `result` hold JSON."""

    name: str
    arguments: str | None
    result: str | None
    error: str | None
    step_id: str | None
    answered_by: str | None
    duration_ms: float | None


class RowRecord(Struct, gc=False, omit_defaults=True):
    """One row. A value that is not text is stored as JSON, with its `_is_json` column set."""

    case_id: str
    repeat: int
    position: int
    status: str
    input: str | None
    input_is_json: bool
    expected: str | None
    expected_is_json: bool
    actual_output: str | None
    actual_output_is_json: bool
    tags: tuple[str, ...]
    critical: bool
    execution_status: str
    used_model: bool
    used_judge: bool
    stand_ins: int
    input_hash: str
    expected_hash: str
    checks_hash: str
    verdicts: list[VerdictRecord]
    steps: list[StepRecord]
    tool_calls: list[CallRecord] | None = None
    reason: str | None = None
    error: str | None = None
    score: float | None = None
    metadata: str | None = None
    workflow_id: str | None = None
    url: str | None = None
    execution_output: str | None = None
    """As JSON, where an output expression chose something else."""
    execution_error: str | None = None
    response_length: int | None = None
    latency_ms: float | None = None
    wait_ms: float | None = None
    overhead_ms: float | None = None
    queued_ms: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    judge_tokens: int | None = None
    judge_cost_usd: float | None = None
    started_at: datetime | None = None
    may_have_written: bool | None = None
    reasoning: str | None = None
    outage: str | None = None
    model_calls: list[ModelCallRecord] | None = None
    """The target's, and then its evaluators'."""
    metadata_hash: str | None = None
    known_cost_usd: float | None = None
    call_keys: list[int | None] | None = None
    """With `call_replays`, what it takes to reuse each of `model_calls`. A copy of the row has neither."""
    call_replays: list[str | None] | None = None
    events: str | None = None
    hidden_keys: str | None = None
    """Set as the row is saved, if it was altered. Such a row does not hold what ran until it is restored."""
