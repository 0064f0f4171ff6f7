"""Finds how many rows to have in flight, by trying a number for a round of rows and seeing how they fare.

It reads no clock and starts nothing: `Pool` tells it what happens.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

FIRST = 16
FEWEST = 4
MOST = 512

Cause = Literal[
    "finding the limit",
    "rate limit",
    "latency rises",
    "errors rise",
    "time in own code",
    "this machine's CPU",
    "row timeout",
    "open files",
    "the most allowed",
]

_FIRST_GROWTH = 4
_GROWTH = 2
# A round does not wait for its stragglers.
_SHARE_AWAITED = 0.8
_FEWEST_TIMED = 6
# Latency goes as a power of the load: 0 on a server with room, and 1 on one that only queues.
_SWELLING, _QUEUEING = 0.2, 0.5
_STANDARD_ERRORS = 2
# Rows do not arrive evenly, so the processor is kept busy only if some of them wait for it.
_CPU_DEMAND = 1.4
_MOST_OVERHEAD = 0.5
_MOST_LAG = 0.05
_MOST_HELD = 0.1
_MORE_FAILURES = 0.15
_EASING = 0.8
_SHORTEST_REST, _LONGEST_REST = 2, 32


class RowTimes(NamedTuple):
    """Where the seconds of a row went. The rest of `total` is Temporal's."""

    load: int
    """The rows that were calling models when it began to, itself included."""
    model: float
    own: float
    total: float
    """Without its waits for a rate limit or for money."""


@dataclasses.dataclass(eq=False)
class Round:
    """The first rows to start under one limit. Taking the first to end would favour quick ones."""

    size: int
    started: int = 0
    failed: int = 0
    rows: list[RowTimes] = dataclasses.field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0
    lags: list[float] = dataclasses.field(default_factory=list)
    was_full: bool = False
    was_held: bool = False

    @property
    def failures(self) -> float:
        """The share of its ended rows that are errors."""
        return self.failed / max(1, self.failed + len(self.rows))

    @property
    def latency(self) -> float:
        """The seconds that its typical row worked."""
        return max(statistics.median([row.model + row.own for row in self.rows] or [0]), 1e-3)

    @property
    def cpu_strain(self) -> float:
        """How much this process was asked to do, where 1 is the most that it should be."""
        return max((self.cpu_seconds / self.seconds if self.seconds else 1) / _CPU_DEMAND, 1e-3)

    @property
    def strain(self) -> float:
        """The same for this machine. Temporal's delays show the rows that wait for it."""
        work, total = sum(row.model + row.own for row in self.rows), sum(row.total for row in self.rows)
        return max(self.cpu_strain, (1 - work / total) / _MOST_OVERHEAD)


class AdaptiveLimit:
    """The number of rows to have in flight now, and what keeps it from being higher."""

    def __init__(self) -> None:
        self.cause: Cause = "finding the limit"
        self.timeout = math.inf
        """The seconds that a row may work."""
        self.sockets_for = MOST
        """The rows that this process has file descriptors for."""
        self._level = self._target = self._previous = float(FIRST)
        self._rise_per_second = self._usual_latency = self._rested_at = 0.0
        self._growth, self._is_falling = _FIRST_GROWTH, False
        self._resting, self._next_rest = 0, _SHORTEST_REST
        self._round, self._last_round = Round(FIRST), Round(0)

    @property
    def rows(self) -> int:
        """The limit."""
        return round(self._level)

    def started(self) -> Round | None:
        """Note that a row starts. What this gives is for `ended`."""
        self._round.started += 1
        return self._round if self._round.started <= self._round.size else None

    def ended(self, among: Round | None, times: RowTimes | None) -> None:
        """Note that a row has ended, with no times if it is an error."""
        if among is self._round:
            if times:
                among.rows.append(times)
            else:
                among.failed += 1
            if len(among.rows) + among.failed >= among.size * _SHARE_AWAITED:
                self._previous, self._target = self._target, self._next_target(among)
                self._level = min(self._level, self._target)
                # New rows are spread out, or they would compete for the processor as they start and end.
                self._rise_per_second = 2 * (self._target - self._level) / among.latency
                self._round, self._last_round = Round(max(2 * FEWEST, round(self._target))), among

    def tick(self, seconds: float, *, cpu_seconds: float, lag: float, in_flight: int, held: int) -> None:
        """Note that time has passed. `lag` is how late the event loop is, and `held` rows wait to call."""
        current = self._round
        current.seconds += seconds
        current.cpu_seconds += cpu_seconds
        current.lags.append(lag)
        if held > _MOST_HELD * in_flight:
            # A few spare rows stay in line, to take up any room that the provider makes.
            self._level = self._target = min(self._level, max(FIRST, (in_flight - held) / _EASING))
            self.cause, self._growth, current.was_held = "rate limit", _GROWTH, True
        current.was_full |= in_flight >= _EASING * self._level
        self._level = min(self._target, self._level + seconds * self._rise_per_second)

    def _next_target(self, ended: Round) -> float:
        rows, now = ended.rows, self._target
        if now > self._previous and ended.failures > self._last_round.failures + _MORE_FAILURES:
            return self._rest_at(self._previous, "errors rise")
        if len(rows) < _FEWEST_TIMED:
            return now
        if sum(row.own for row in rows) >= sum(row.model for row in rows):
            self.cause = "time in own code"
            return self._rest_at(FIRST, self.cause) if now > FIRST else FIRST
        slope, is_shown = elasticity([*self._last_round.rows, *rows])
        swelling, lag = slope if is_shown else 0, statistics.fmean(ended.lags or [0]) / ended.latency
        # Our own delays swell latency too. A queue is believed only where they are far too short for that.
        most_lag = _QUEUEING / 2 if swelling > _QUEUEING and now <= FIRST else _MOST_LAG
        if ended.strain > 1 or lag > most_lag:
            self.cause = "this machine's CPU"
            easing = _EASING if lag > most_lag else max(_EASING, 1 / ended.strain)
            return max(now * easing, min(now * _GROWTH, FIRST))
        if (target := self._for_latency(swelling, ended.latency)) is not None:
            return target
        if self._resting or ended.was_held or not ended.was_full:
            self._resting = max(0, self._resting - 1)
            return now
        if now > self._previous:
            self._next_rest = _SHORTEST_REST
        return self._raised(ended, _GROWTH if slope > _SWELLING else self._growth)

    def _for_latency(self, swelling: float, latency: float) -> float | None:
        """Step down for as long as that shortens a queue, and then rest. None if latency asks for nothing."""
        now, previous = self._target, self._previous
        was_falling, self._is_falling = self._is_falling, False
        if now != previous or not self._usual_latency:
            self._usual_latency = latency
        is_queueing = swelling > _QUEUEING and not self._resting and previous != self._rested_at
        if is_queueing or latency > _GROWTH * self._usual_latency:
            if min(now, previous) <= FEWEST:
                return self._rest_at(FEWEST, "latency rises")
            self.cause, self._growth, self._is_falling, self._resting = "latency rises", _GROWTH, True, 0
            return previous if previous < now else max(FEWEST, now / _GROWTH)
        if was_falling:
            has_helped = swelling > (_SWELLING if now >= FIRST else _QUEUEING)
            return self._rest_at(now if has_helped else previous, "latency rises")
        if swelling > _SWELLING and not self._resting:
            return self._rest_at(min(now, previous), "latency rises")
        return None

    def _raised(self, ended: Round, growth: float) -> float:
        now, slowest = self._target, max(row.model + row.own for row in ended.rows)
        bounds: dict[Cause, float] = {
            "the most allowed": MOST,
            "finding the limit": now * growth,
            "open files": max(FIRST, self.sockets_for),
            # Temporal's delays in the first round are those of starting up.
            "this machine's CPU": now / (ended.strain if self._last_round.size else ended.cpu_strain),
            # Should the server only queue the new rows, they must still end in time.
            "row timeout": max(now, now * _EASING * self.timeout / slowest),
        }
        self.cause = min(bounds, key=bounds.__getitem__)
        return bounds[self.cause]

    def _rest_at(self, target: float, cause: Cause) -> float:
        """Stay at a limit for some rounds, and for longer each time that trying a higher one fails."""
        self.cause, self._growth, self._rested_at = cause, _GROWTH, target
        self._resting, self._next_rest = self._next_rest, min(2 * self._next_rest, _LONGEST_REST)
        return target


def elasticity(rows: Sequence[RowTimes]) -> tuple[float, bool]:
    """The power of the load that latency goes as, and whether that is more than the rows' own scatter."""
    loads = [math.log(max(row.load, FEWEST)) for row in rows if row.model]
    latencies = [math.log(row.model + row.own) for row in rows if row.model]
    # Under one limit, a row meets a little more load because calls are slow, and not the other way round.
    if len(loads) < _FEWEST_TIMED or statistics.pstdev(loads) < 0.1 or len(set(latencies)) == 1:
        return 0, False
    fit = statistics.correlation(loads, latencies)
    is_shown = fit**2 * (len(loads) - 2) > _STANDARD_ERRORS**2 * (1 - fit**2)
    return statistics.linear_regression(loads, latencies).slope, is_shown
