"""The controller, on a simulated clock."""

import heapq
import itertools
import random
import statistics
from collections import Counter

import pytest

from orceval_nb.running.concurrency import FEWEST, FIRST, MOST, AdaptiveLimit, RowTimes


class Simulation:
    """Rows of one call to a server that works on `slots` calls, queues the rest, and takes `allows`."""

    def __init__(self, rows, *, limit=None, seconds=2, scatter=0, slots=10**4, allows=10**4, seed=0, **row):
        self.limit, self.now = limit or AdaptiveLimit(), 0
        self.latencies, self.levels, self.causes, self.errors = [], [], Counter(), 0
        own, cpu, lag = row.get("own", 0), row.get("cpu", 0), row.get("lag", 0)
        chance, free, calls, held, begun = random.Random(seed), [0] * slots, [], [], 0
        starting = []  # Rows that wait for the processor.
        while begun < rows or calls or held or starting:
            while begun < rows and len(calls) + len(held) + len(starting) < self.limit.rows:
                starting.append((begun, self.limit.started(), self.now))
                begun += 1
            served = min(len(starting), round(0.1 / cpu) if cpu else rows)
            held += [(number, among, self.now - since) for number, among, since in starting[:served]]
            del starting[:served]
            while held and len(calls) < allows:
                number, among, delay = held.pop(0)
                work = (seconds(number) if callable(seconds) else seconds) * chance.lognormvariate(0, scatter)
                end = max(self.now, free[0]) + work
                heapq.heapreplace(free, end)
                times = RowTimes(len(calls) + 1, end - self.now, own, end - self.now + own + delay)
                heapq.heappush(calls, (end + own, number, among, times))
            self.now += 0.1
            busy = {"cpu_seconds": cpu * served, "lag": lag}
            self.limit.tick(0.1, **busy, in_flight=len(calls) + len(held) + len(starting), held=len(held))
            self.levels.append(self.limit.rows)
            self.causes[self.limit.cause] += 1
            while calls and calls[0][0] <= self.now:
                *_, among, times = heapq.heappop(calls)
                failed = times.load > row.get("breaks_at", 10**4)
                self.errors += failed
                self.latencies.append(times.model)
                self.limit.ended(among, None if failed else times)

    @property
    def cause(self):
        return self.causes.most_common(1)[0][0]

    @property
    def level(self):
        return statistics.median(self.levels)


class Fixed(AdaptiveLimit):
    rows = FIRST


def test_it_starts_at_16_and_is_past_200_within_four_calls_time():
    run = Simulation(5000)
    assert set(run.levels[:19]) == {FIRST}
    assert run.levels[80] > 200
    assert (max(run.levels), run.cause) == (MOST, "the most allowed")


def test_new_rows_are_spread_out():
    levels = Simulation(3000).levels
    assert max(after - before for before, after in itertools.pairwise(levels)) < 30


def test_replies_of_very_different_lengths_are_not_taken_for_a_queue():
    assert max(Simulation(2000, scatter=0.7, seed=seed).now for seed in range(10)) < 100  # 16 take 320.


def test_cases_that_get_slower_are_not_taken_for_a_queue_for_long():
    assert Simulation(4000, seconds=lambda number: 1 if number < 40 else 4).now < 100  # 16 take 990.


@pytest.mark.parametrize("scatter", [0, 0.4])
@pytest.mark.parametrize("slots", [1, 4, 8])
def test_a_small_server_with_a_queue_shows_less_latency_than_at_16_and_stays_busy(slots, scatter):
    run, fixed = (Simulation(300, slots=slots, scatter=scatter, limit=each) for each in (None, Fixed()))
    assert statistics.mean(run.latencies) < statistics.mean(fixed.latencies)
    assert run.now < 1.3 * fixed.now
    assert (run.cause, min(run.levels)) == ("latency rises", FEWEST)


@pytest.mark.parametrize("slots", [24, 100])
def test_a_large_server_with_a_queue_is_used_without_swelling(slots):
    run = Simulation(60 * slots, slots=slots, scatter=0.2)
    assert slots / 2 < run.level < 1.5 * slots
    assert statistics.median(run.latencies) < 2.6


@pytest.mark.parametrize("allows", [8, 40, 256])
def test_a_rate_limit_is_filled_and_few_rows_wait_for_it(allows):
    run = Simulation(30 * allows, allows=allows)
    assert allows <= run.level <= max(run.levels) <= max(FIRST, 1.3 * allows)
    assert run.now < 1.2 * 60
    assert run.cause == "rate limit"


def test_it_backs_off_from_a_server_that_slows_down_under_the_same_load():
    run = Simulation(6000, seconds=lambda number: 2 if number < 3000 else 5)
    assert min(run.levels[run.levels.index(MOST) :]) == MOST / 2


def test_rows_that_are_mostly_their_own_code_stay_at_16():
    run = Simulation(300, seconds=1, own=1.5)
    assert (set(run.levels), run.cause) == ({FIRST}, "time in own code")


def test_it_keeps_the_processor_busy_and_piles_no_rows_up_before_it():
    run = Simulation(3000, cpu=0.025)  # That is 40 rows a second, or 80 in their calls.
    assert run.now < 1.1 * 3000 / 40
    assert 80 < run.level <= max(run.levels) < 2.5 * 80
    assert run.cause == "this machine's CPU"


def test_a_late_event_loop_is_not_taken_for_a_model_that_keeps_up():
    run = Simulation(300, lag=0.2)
    assert (set(run.levels), run.cause) == ({FIRST}, "this machine's CPU")


def test_no_row_times_out_in_a_queue_that_probing_made():
    limit = AdaptiveLimit()
    limit.timeout = 5
    assert max(Simulation(500, limit=limit, slots=16).latencies) < 5


def test_it_keeps_within_the_file_descriptors():
    limit = AdaptiveLimit()
    limit.sockets_for = 85
    run = Simulation(2000, limit=limit)
    assert (max(run.levels), run.cause) == (85, "open files")


def test_it_goes_back_when_more_rows_bring_errors():
    run = Simulation(2000, breaks_at=20)
    assert (run.level, run.cause) == (FIRST, "errors rise")
