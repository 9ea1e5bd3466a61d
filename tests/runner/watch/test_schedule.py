import random
from collections import Counter
from itertools import pairwise

import pytest

from stanch._analysis.series.series import Series
from stanch._analysis.series.trend import FEWEST_POINTS, TrendKind, judge
from stanch._recording.analyse_recording import analyse_recording
from stanch._runner.watch.budget import Budget, Priority
from stanch._runner.watch.schedule import KEPT_CHECKPOINTS, LONGEST_GAP_SECONDS, Schedule
from support.recordings import recording

WEEK = 7 * 86400


def simulate(
    seconds, cost, tick, share=0.01, units=lambda now: 0, may_idle=False, leak=0, heap=lambda now: 0
):
    schedule, budget, times = Schedule(), Budget(share), []
    for now in (step * tick for step in range(int(seconds / tick))):
        resident = (100 << 20) + int(leak * now)
        priority = schedule.priority(now, units(now), resident)
        is_due = schedule.is_due(now, units(now), resident, may_idle=may_idle)
        if is_due and budget.allows(now, priority):
            schedule.note_attempt(now, units(now), resident)
            budget.charge_capture(now, cost)
            times.append(now)
            schedule.note_taken(len(times), heap(now))
            if len(schedule.taken_at) > KEPT_CHECKPOINTS:
                schedule.drop_least_useful()
    return times, [time for time, _ in schedule.taken_at.values()]


def test_first_ten_seconds_are_dense_enough_even_for_a_large_heap():
    times, _ = simulate(10, cost=0.3, tick=0.05, leak=1 << 20)

    assert len(times) >= 12


def test_a_growing_heap_that_takes_a_second_to_capture_still_gets_a_verdict_in_ten():
    times, _ = simulate(10, cost=1, tick=0.05, leak=1 << 20)

    assert len(times) > FEWEST_POINTS


@pytest.mark.parametrize("seconds", [5, 8, 13, 21, 60, 200, 600])
def test_a_calm_program_gets_enough_checkpoints_for_a_verdict_whenever_it_ends(seconds):
    times, _ = simulate(seconds, cost=0.1, tick=0.05)

    assert len(times) > FEWEST_POINTS
    assert times[-FEWEST_POINTS] > times[-1] / 5  # so little of the warm-up is judged


def trend_kinds(heap_at):
    """Count the courses found in runs of 20 to 90 s whose resident memory shows no growth."""
    found = Counter()
    for seconds in range(20, 90):

        def heap(now, seconds=seconds):
            return 10**7 + round(10**6 * heap_at(now / seconds))

        times, _ = simulate(seconds, cost=0.1, tick=0.05, heap=heap)
        found[judge(Series(times, list(map(heap, times))), 4096).kind] += 1
    return found


def test_small_leak_that_begins_late_is_not_called_steady():
    assert trend_kinds(lambda share: max(share - 0.66, 0))[TrendKind.RISING] == 70
    assert trend_kinds(lambda share: max(share - 0.75, 0))[TrendKind.FLAT] == 0


def test_cache_that_fills_late_is_no_leak():
    assert trend_kinds(lambda share: min(share, 0.7))[TrendKind.FLAT] == 70
    assert trend_kinds(lambda share: min(share, 0.8))[TrendKind.RISING] == 0


def test_once_a_calm_server_has_a_verdict_its_captures_take_a_twentieth_of_a_core():
    rng = random.Random(3)

    def in_flight(now):
        return 10**8 + rng.randrange(200_000)

    times, _ = simulate(60, cost=0.3, tick=0.05, units=lambda now: int(now * 300), heap=in_flight)

    assert 0.3 * sum(time > 10 for time in times) <= 50 / 20 + 0.3


def test_a_calm_program_pays_for_fewer_checkpoints_than_a_growing_one():
    calm, _ = simulate(120, cost=0.1, tick=0.05)
    growing, _ = simulate(120, cost=0.1, tick=0.05, leak=1 << 20)

    assert len(calm) < 0.7 * len(growing)


def test_a_week_keeps_few_checkpoints_spread_over_it_and_a_fresh_one():
    times, kept = simulate(WEEK, cost=2, tick=5)

    assert len(kept) == KEPT_CHECKPOINTS
    assert sum(time > WEEK / 4 for time in kept) >= 2 * FEWEST_POINTS
    assert max(b - a for a, b in pairwise(times)) <= 1.25 * LONGEST_GAP_SECONDS


@pytest.mark.parametrize("share", [0.001, 0.01, 0.05])
@pytest.mark.parametrize("cost", [0.5, 30])
def test_no_stretch_costs_more_than_the_budget_and_its_credit(share, cost):
    times, _ = simulate(
        86400, cost, tick=1, share=share, units=lambda now: int(1.0001**now * now), leak=1 << 20
    )

    for begin, end in [(0, 86400), (0, 3600), (3600, 7200), (40_000, 86400)]:
        spent = cost * sum(begin <= time < end for time in times)
        assert spent <= share * (end - begin + 1200) + cost


def test_first_traffic_after_a_quiet_night_gets_a_verdict_in_seconds():
    def units(now):
        return int(max(now - 30_000, 0) * 50)

    times, _ = simulate(30_020, cost=0.3, tick=0.1, units=units, may_idle=True)

    assert sum(30_000 < time < 30_010 for time in times) > FEWEST_POINTS


def test_each_step_towards_the_limit_is_urgent_once():
    schedule, urgent = Schedule(), []
    for resident in [*range(100), *range(100)]:
        if schedule.is_urgent(resident, 100):
            schedule.note_attempt(0, 0, resident)
            urgent.append(resident)

    assert urgent == list(range(5, 100, 5))


def test_recording_that_was_thinned_to_ten_checkpoints_still_names_the_holder(tmp_path):
    folder = recording(units=4000, seconds=400, checkpoints=64).holder("agent.kept").write(tmp_path)
    files = sorted(folder.glob("*.checkpoint"))
    schedule = Schedule(taken_at={index: (index, 0) for index in range(len(files))})

    while len(schedule.taken_at) > 10:
        files[schedule.drop_least_useful()].unlink()

    assert [each.holder for each in analyse_recording(folder).report.leaks] == ["agent.kept"]


def test_credit_that_went_on_a_slow_start_up_comes_back_once_for_the_work():
    budget = Budget()
    budget.charge_capture(0, 13)
    assert not budget.allows(60, Priority.USUAL)

    budget.note_work()
    assert budget.allows(60, Priority.USUAL)

    budget.charge_capture(60, 13)
    budget.note_work()
    assert not budget.allows(120, Priority.USUAL)


def test_a_lull_in_slow_imports_is_not_taken_for_their_end():
    schedule = Schedule()

    assert schedule.is_importing(30, imports=900)
    assert schedule.is_importing(32, imports=900)
    assert not schedule.is_importing(34, imports=900)
