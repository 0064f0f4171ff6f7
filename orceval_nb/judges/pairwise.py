"""Having a judge choose between the outputs of two runs."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, Final

import polars as pl
from msgspec import Struct

from orceval_nb import llm
from orceval_nb.analysis.counts import is_own_failure
from orceval_nb.core import background
from orceval_nb.core.chat import seen_by_user
from orceval_nb.core.errors import Error, Halt, listed
from orceval_nb.core.reasoning import separate
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.secrets import scrub
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import ABSENT, Json, dumps, fingerprint, loads
from orceval_nb.evaluators import Judge
from orceval_nb.evaluators.judging import decision_in, decision_schema, fenced
from orceval_nb.judges.preferences import Pair, Preferences
from orceval_nb.llm.paying import OverBudget
from orceval_nb.running.accounts import Account, require_prices
from orceval_nb.running.context import Context, Job, as_error
from orceval_nb.running.plan import RunSettings
from orceval_nb.running.pool import Budget, Pool
from orceval_nb.running.work import Work
from orceval_nb.store import StoredRun
from orceval_nb.store.columns import chat
from orceval_nb.store.hiding import MARKS, restored_row
from orceval_nb.store.ledger_file import Balance
from orceval_nb.store.log import Log
from orceval_nb.store.manifest import RunStatus
from orceval_nb.store.tables import records_of

_INSTRUCTIONS: Final = """\
You compare two outputs of an AI system for the same input, against this rubric and against nothing else.
Their order and their length do not matter.

Rubric:
{rubric}

Reply with one JSON object and no other text. Its keys, in this order:
"reason": one or two sentences of evidence;
"verdict": "A" if output A meets the rubric better, "B" if output B does, or "tie"."""
_CHOICES: Final = ("A", "B", "tie")
_SCHEMA: Final = decision_schema(_CHOICES, scored=False)


def pairwise(
    context: Context,
    candidate: StoredRun,
    baseline: StoredRun,
    rubric: str,
    *,
    model: str,
    api_base: str | None = None,
    concurrency: int | None = None,
    budget_usd: float | None = None,
    wait: bool = True,
    **settings: Any,
) -> "Pairwise":
    """Ask a model which run's output is better, twice a case: once in each order.

    It takes each case's first output. Equal outputs are a tie, and cost nothing. `settings` are a Judge's.
    Answers are stored, so the same call again asks only for those that are missing.
    """
    limits = RunSettings(concurrency=concurrency, budget_usd=budget_usd)
    judge = Judge(rubric=rubric, model=model, api_base=api_base, **settings)
    if judge.needs_context:
        raise Error(
            "This rubric needs each output's context, and a pairwise judge sees only the input and the two "
            "outputs. Regrade both runs with this Judge and compare them, or write a rubric that needs none."
        )
    if unused := sorted(judge.spec().keys() & {"step", "path", "negate", "with_trajectory"}):
        raise Error(
            f"A pairwise judge sees the two outputs whole, and cannot take {listed(unused)}. "
            "Say in the rubric what to look at, and which is better."
        )
    judge.preflight()
    cases = _shared_cases(candidate, baseline)
    if judge.wants().get("expected") and all(case["expected"] is None for case in cases):
        raise Error(
            "This rubric needs the expected answer, and no case has one. Give a rubric that does not."
        )
    name = fingerprint(["pairwise", candidate.manifest.id, baseline.manifest.id, judge.spec()])
    state = _Judging(judge, cases, name, context.store.log(name))
    return Pairwise(context, candidate.label, baseline.label, state, limits, wait=wait)


class _Judged(Struct):
    case_id: str
    input_hash: str
    crashed: bool
    input: str | None = None
    expected: str | None = None
    actual_output: str | None = None
    chat: str | None = None

    @property
    def output(self) -> str | None:
        """What is judged. Of a conversation that is every turn, and not only the last reply."""
        if self.chat is None or self.actual_output is None:
            return self.actual_output
        return dumps([{"user": said, "assistant": seen_by_user(reply)} for said, reply in loads(self.chat)])


def _first_outputs(run: StoredRun) -> dict[tuple[str, str], _Judged]:
    if run.status != "done":
        raise Error(f"{run.label} is {run.status}. Wait for it or resume it, and then judge it.")
    rows = run.scan().with_columns(crashed=is_own_failure(run.manifest).all().over("case_id"), chat=chat())
    rows = rows.sort(pl.col("actual_output").is_null(), "repeat").unique("case_id", keep="first")
    found = records_of(rows.sort("position").select(*_Judged.__struct_fields__, MARKS), _Judged, restored_row)
    return {(row.case_id, row.input_hash): row for row in found}


def _shared_cases(candidate: StoredRun, baseline: StoredRun) -> list[dict[str, Json]]:
    new, old = _first_outputs(candidate), _first_outputs(baseline)
    shared = [
        {"case_id": row.case_id, "input": row.input, "expected": row.expected}
        | {"candidate": row.output, "baseline": old[key].output}
        | {"crashed": {"candidate": row.crashed, "baseline": old[key].crashed}}
        for key, row in new.items()
        if key in old
    ]
    if not shared:
        raise Error(
            f"{candidate.label} and {baseline.label} have no case in common. Run both on one dataset."
        )
    return shared


class _Answer(Struct):
    """One paid reply. With no `choice` it could not be read."""

    case_id: str
    first: str
    usage: Usage
    choice: str | None = None
    reason: str = ""


class _Judging:
    """The cases to judge and what has come of each, kept from one stretch of work to the next."""

    def __init__(self, judge: Judge, cases: list[dict[str, Json]], name: str, log: Log) -> None:
        self.judge, self.name, self.log = judge, name, log
        self.pending = dict(enumerate(cases))
        self.pairs = [Pair(case["case_id"], error="It has not been judged yet.") for case in cases]
        self.answers: dict[tuple[str, str], tuple[str, str]] = {}
        """By case and by the side shown first, so that a resume pays for no answer twice."""
        self.usages: list[Usage] = []

    def load(self) -> None:
        """Read the answers so far, from this process or any other."""
        stored = list(self.log.read(_Answer))
        self.usages[:] = [each.usage for each in stored]
        self.answers = {
            (each.case_id, each.first): (each.choice, each.reason) for each in stored if each.choice
        }


class Pairwise(Preferences, Work):
    """A judge's preferences between two runs, as they stand now."""

    def __init__(
        self,
        context: Context,
        candidate: str,
        baseline: str,
        state: _Judging,
        limits: RunSettings,
        *,
        wait: bool,
    ) -> None:
        super().__init__(candidate, baseline, state.pairs, state.usages)
        self._context, self._state = context, state
        pool = Pool(limits.concurrency, limits.budget_usd, state.name)
        self._account = Account(context.store.ledger(pool.ledger.name), "pairwise")
        self._begin(lambda: self._restart(pool, None, None), wait)

    def __repr__(self) -> str:
        note = self._status_note()  # First, or it could end in between and partial counts pass for final.
        return super().__repr__() + note

    @property
    def title(self) -> str:
        """What it is called in a progress bar or a message."""
        return "The judging of {} against {}".format(*self._names)

    def _runs(self) -> tuple[()]:
        return ()

    def _contexts(self) -> list[Context]:
        return [self._context]

    def _jobs(self) -> list[Job]:
        return [self._job]

    def _balances(self) -> list[Balance]:
        return [self._account.balance or Balance()]

    def _next_pool(self, budget_usd: Budget) -> Pool:
        last = self._job.pool
        return Pool(last.concurrency, last.ledger.budget_usd if budget_usd is ABSENT else budget_usd)

    def _restart(self, pool: Pool, target: object, evaluators: object) -> None:
        prices = self._context.prices.current()
        if pool.ledger.budget_usd is not None:
            judge = self._state.judge
            require_prices([llm.priced_as(str(judge.model), judge.settings, prices)], prices)
        pool.ledger.join(self._account, prices)
        lock = self._state.log.lease.claim(self.title)
        self._job = job = _PairwiseJob(self._state, prices, pool, self._account, lock.release)
        # The workspace stops it on closing, and need not keep it afterwards.
        jobs, key = self._context.jobs, f"pairwise {id(job)}"
        jobs[key] = job
        job.ended.add_done_callback(lambda _: jobs.pop(key))

    @property
    def status(self) -> RunStatus:
        """running, done, or stopped by a cancel, its budget or a fault."""
        return "running" if not self.done else "stopped" if self._state.pending else "done"

    @property
    def reason(self) -> str | None:
        """Why it stopped before its end."""
        return self._job.reason if self.status == "stopped" else None

    @property
    def progress(self) -> tuple[int, int]:
        """How many cases have been judged, and how many there are."""
        return len(self._pairs) - len(self._state.pending), len(self._pairs)


class _PairwiseJob(Job):
    def __init__(
        self, state: _Judging, prices: llm.Prices, pool: Pool, account: Account, release: Callable[[], object]
    ) -> None:
        self._state, self._prices, self.pool, self._account = state, prices, pool, account
        self.reason: str | None = None
        self._judging: asyncio.Task[None] | None = None
        self.ended = background.start(self._work(release))

    @property
    def pace(self) -> str:
        """How many calls are in flight, and what limits that."""
        return self.pool.pace

    def cancel(self) -> None:
        """Stop the calls in flight, and keep the answers so far."""
        background.start(self._stop(self.cancel_reason))

    async def _stop(self, reason: str) -> None:
        self.reason = self.reason or reason
        if self._judging:
            self._judging.cancel()

    async def _work(self, release: Callable[[], object]) -> None:
        waiting = iter(list(self._state.pending.items()))
        try:
            self._state.load()
            self._judging = asyncio.create_task(
                self.pool.slots.fill(self._account, lambda: self._judge(waiting))
            )
            await asyncio.wait([self._judging])
        finally:
            release()
        for place, case in self._state.pending.items():
            self._state.pairs[place] = Pair(case["case_id"], error=self.reason)

    async def _judge(self, waiting: Iterator[tuple[int, dict[str, Json]]]) -> None:
        for place, case in waiting:
            try:
                self._state.pairs[place] = await self._pair(case)
                del self._state.pending[place]
            except OverBudget as over:  # Later cases may need no call.
                self.reason = self.reason or str(over)
            except Exception as fault:
                self.fault = self.fault or as_error(fault)
                await self._stop(str(self.fault))
                return

    async def _pair(self, case: dict[str, Json]) -> Pair:
        case_id = case["case_id"]
        if lacking := [side for side in ("candidate", "baseline") if case[side] is None]:
            if len(lacking) == 1 and case["crashed"][lacking[0]]:
                return Pair(case_id, reason=f"The {lacking[0]} raised or timed out.", crashed=lacking[0])
            return Pair(case_id, error=f"The {lacking[0]} has no output, because its row errored.")
        # A run that was stored by an earlier release has its reasoning in its output.
        case = case | {side: separate(case[side])[0] for side in ("candidate", "baseline")}
        try:
            refuse_lost(case, "This case or one of its outputs")
            if case["candidate"] == case["baseline"]:
                return Pair(case_id, reason="The outputs are the same.")
            first, reason = await self._ask(case, "candidate", "baseline")
            second, other_reason = await self._ask(case, "baseline", "candidate")
        except Halt:
            raise
        except Error as fault:
            return Pair(case_id, error=scrub(str(fault)))
        return Pair(case_id, first, second, scrub(f"Candidate as A: {reason}\nBaseline as A: {other_reason}"))

    async def _ask(self, case: dict[str, Json], first: str, second: str) -> tuple[str, str]:
        if answer := self._state.answers.get((case["case_id"], first)):
            return answer
        judge, sections = self._state.judge, {"input": case["input"]}
        if judge.wants().get("expected"):
            if case["expected"] is None:
                raise Error("The rubric needs the expected answer, and this case has none.")
            sections["expected answer"] = case["expected"]
        data = fenced(sections | {"output A": case[first], "output B": case[second]})
        async with self.pool.row(self._account, "", self._prices):
            reply = await judge.ask(_INSTRUCTIONS, data, _SCHEMA, self._prices)
        self._state.usages.append(reply.usage)
        paid = _Answer(case["case_id"], first, reply.usage)
        try:
            ruling = decision_in(reply, _CHOICES, data)
            paid.choice, paid.reason = {"A": first, "B": second, "tie": "tie"}[ruling.verdict], ruling.reason
        finally:
            self._state.log.add(paid)
        return paid.choice, paid.reason
