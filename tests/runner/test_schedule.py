from stanch._analysis.trend import FEWEST_POINTS
from stanch._runner.schedule import KEPT_CHECKPOINTS, Schedule


def simulate(seconds, cost, tick):
    schedule, times = Schedule(), []
    for step in range(int(seconds / tick)):
        if schedule.is_due(step * tick, 0, 1):
            schedule.note_attempt(step * tick, 0, 1)
            times.append(step * tick)
            schedule.note_taken(len(times), cost)
    return times, list(schedule.taken_at.values())


def test_first_ten_seconds_are_dense_enough_even_for_a_large_heap():
    times, _ = simulate(10, cost=0.3, tick=0.05)

    assert len(times) >= 12


def test_a_week_keeps_few_checkpoints_spread_over_it_at_under_one_percent():
    week = 7 * 86400
    times, kept = simulate(week, cost=2, tick=5)

    assert len(kept) == KEPT_CHECKPOINTS
    assert sum(time > week / 4 for time in kept) >= 2 * FEWEST_POINTS
    assert 2 * sum(600 < time < 3600 for time in times) <= 0.01 * 3000
