"""Seeded properties of the growth test: it must find leaks and must not cry wolf."""

import itertools
import random

import pytest

from stanch._analysis.series import trend
from stanch._analysis.series.series import Series
from stanch._analysis.series.trend import TrendKind
from stanch._runner.check.check_plan import CHECKPOINTS, goals

TRIALS = 300


def judge(xs, ys, least_gain):
    return trend.judge(Series(xs, ys), least_gain)


def judged(per_unit, units=600):
    totals = list(itertools.accumulate(per_unit(unit) for unit in range(units)))
    xs = list(goals(0, units, CHECKPOINTS))
    return judge(xs, [10**7 + totals[x - 1] for x in xs], 4096)


def share(kind, make, **options):
    rng = random.Random(7)
    return sum(judged(make(rng), **options).kind is kind for _ in range(TRIALS)) / TRIALS


def test_random_walks_are_not_leaks():
    assert share(TrendKind.RISING, lambda rng: lambda unit: rng.gauss(0, 10_000)) <= 0.01


def test_steady_leaks_of_uneven_size_are_found_at_their_rate():
    rng = random.Random(7)
    for _ in range(TRIALS):
        trend = judged(lambda unit: rng.uniform(0, 2000))

        assert trend.kind is TrendKind.RISING
        assert trend.rate == pytest.approx(1000, rel=0.12)  # the sizes alone vary by 3%


def test_leaks_on_one_call_in_fifty_are_found_and_hardly_ever_called_flat():
    def make(rng):
        return lambda unit: 50_000 * (rng.random() < 0.02)

    assert share(TrendKind.RISING, make, units=1000) >= 0.9
    assert share(TrendKind.FLAT, make, units=1000) <= 0.03


def test_leak_under_a_sawtooth_is_found():
    def make(rng):
        period = rng.randrange(5, 40)
        return lambda unit: 1000 + (-3000 * (period - 1) if unit % period == 0 else 3000)

    assert share(TrendKind.RISING, make) >= 0.8
    assert share(TrendKind.FLAT, make) == 0


def test_sawtooth_that_has_dropped_is_never_a_leak():
    for period in range(2, 560):
        trend = judged(lambda unit, n=period: -1000 * (n - 1) if unit % n == n - 1 else 1000)

        assert trend.kind is TrendKind.FLAT, period


def test_cache_that_fills_before_the_last_tenth_is_flat():
    for full in range(10, 540):
        assert judged(lambda unit, full=full: 1000 * (unit < full)).kind is TrendKind.FLAT, full


def test_trickle_after_a_cache_has_filled_does_not_make_the_filling_a_leak():
    trend = judged(lambda unit: 10_000 if unit < 300 else 9000 * (unit == 520))

    assert trend.kind is TrendKind.FLAT


def test_a_few_lazy_loads_are_not_a_leak():
    def make(rng):
        loads = {rng.randrange(600): rng.lognormvariate(12, 1.5) for _ in range(3)}
        return lambda unit: loads.get(unit, 0)

    assert share(TrendKind.RISING, make) == 0


def one_burst(rng, units):
    start, length = rng.randrange(units // 4, units * 2 // 3), rng.randrange(1, units // 6)
    return lambda unit: rng.uniform(50_000, 200_000) * (start <= unit < start + length)


def step_among_smaller_loads(rng, units):
    loads = {rng.randrange(units): rng.uniform(80_000, 200_000) for _ in range(3)}
    loads[rng.randrange(units // 3, units)] = 1_000_000
    return lambda unit: loads.get(unit, 0)


def step_in_noise(rng, units):
    step = rng.randrange(units)
    return lambda unit: 1_000_000 * (unit == step) + rng.gauss(0, 3000)


@pytest.mark.parametrize("units", [60, 400])
@pytest.mark.parametrize("make", [one_burst, step_among_smaller_loads, step_in_noise])
def test_a_one_off_step_is_not_a_leak(make, units):
    assert share(TrendKind.RISING, lambda rng: make(rng, units), units=units) <= 0.01


def test_a_one_off_step_does_not_hide_a_leak_or_add_to_its_rate():
    trend = judged(lambda unit: 1000 + 5_000_000 * (unit == 40), units=60)

    assert trend.kind is TrendKind.RISING
    assert trend.rate == pytest.approx(1000, rel=0.1)


def test_growth_that_dies_away_is_slowing_with_its_remainder():
    trend = judged(lambda unit: 10_000 * 0.995**unit)

    assert trend.kind is TrendKind.SLOWING
    assert trend.still_to_come == pytest.approx(10_000 * 0.995**600 / 0.005, rel=0.3)


def test_growth_that_speeds_up_is_reported_at_its_recent_rate():
    trend = judged(lambda unit: 10 * unit)

    assert trend.kind is TrendKind.RISING
    assert 4000 < trend.rate < 6000


@pytest.mark.parametrize(
    ("xs", "ys"),
    [
        (
            [9, 84, 196, 254, 329, 418, 493, 566, 644],
            [960, 15824, 28112, 20160, 16160, 24576, 3872, 22496, 70880],
        ),
        (
            [10, 79, 136, 199, 299, 353, 421, 506, 585, 679, 728],
            [0, 0, 0, 0, 0, 9104, 0, 0, 10912, 0, 25104],
        ),
    ],
)
def test_requests_in_flight_that_happen_to_rise_at_the_end_are_not_growth(xs, ys):
    assert judge(xs, ys, 4096).kind is TrendKind.FLAT


def test_the_same_late_rise_of_something_that_never_fell_is_in_doubt():
    xs = [9, 84, 196, 254, 329, 418, 493, 566, 644]

    assert judge(xs, [3872] * 7 + [22496, 70880], 4096).kind is TrendKind.UNSURE


@pytest.mark.parametrize(("gap", "kind"), [(1, TrendKind.RISING), (20, TrendKind.FLAT)])
def test_quiet_checkpoints_at_the_end_count_for_the_work_that_they_cover(gap, kind):
    xs = [*range(20, 401, 20), *range(400 + gap, 400 + 5 * gap, gap)]

    assert judge(xs, [20_000 * min(x, 400) for x in xs], 4096).kind is kind


@pytest.mark.parametrize("pace", [0.1, 0.3])
def test_growth_that_slows_late_but_goes_on_is_a_leak_at_its_new_pace(pace):
    trend = judged(lambda unit: 10_000 * (1 if unit < 500 else pace))

    assert (trend.kind, trend.shape) == (TrendKind.RISING, "linear")
    assert trend.rate == pytest.approx(10_000 * pace, rel=0.05)


@pytest.mark.parametrize("doubling", [25, 50, 100])
def test_exponential_growth_accelerates(doubling):
    trend = judged(lambda unit: 1000 * 2 ** (unit / doubling))

    assert (trend.kind, trend.shape) == (TrendKind.RISING, "accelerating")
    assert trend.rate == pytest.approx(1000 * 2 ** (600 / doubling), rel=0.4)


def test_a_fall_during_the_warm_up_does_not_hide_a_leak():
    assert judged(lambda unit: 1000 + 10**6 * ((unit == 0) - (unit == 90))).kind is TrendKind.RISING
