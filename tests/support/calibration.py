"""Generated series of known kinds, and how often the growth test is right about them.

`python -m support.calibration`, run in `tests`, prints the table of docs/verdicts.md.
"""

import math
import random
from bisect import bisect_left
from dataclasses import astuple, dataclass
from itertools import accumulate

from stanch._analysis.detect.in_flight import Ages, compare_halves
from stanch._analysis.series.series import Series
from stanch._analysis.series.trend import TrendKind, judge, smallest_visible_rate
from stanch._analysis.verdict.forecast import steps_until
from stanch._model.recording import thin_out
from stanch._runner.check.check_plan import CHECKPOINTS, goals
from stanch._runner.watch.budget import Budget
from stanch._runner.watch.schedule import Schedule

SIZE = 10_000_000
LEAST_GAIN = 4096
TRIALS = 1000

# A kind takes a source of randomness, and returns the bytes as a function of the share of the run
# that is done. A leak's function also holds beyond the run, which gives the true time to a limit.


def log_uniform(dice, low, high):
    return math.exp(dice.uniform(math.log(low), math.log(high)))


def flat_with_noise(dice):
    draw = dice.choice([lambda: dice.gauss(0, 1), lambda: dice.expovariate(1)])
    return lambda share: SIZE * draw()


def random_walk(dice):
    walk = list(accumulate(dice.gauss(0, SIZE / 20) for _ in range(401)))
    return lambda share: walk[round(share * 400)]


def sawtooth(dice):
    period = log_uniform(dice, 0.01, 0.8)
    return lambda share: SIZE * (share % period)


def ramping_load(dice):
    """Requests in flight, whose mean number grows three to ten times."""
    first, factor = dice.uniform(5, 50), dice.uniform(3, 10)

    def size(share):
        mean = first * (1 + (factor - 1) * share)
        return 20_000 * max(dice.gauss(mean, math.sqrt(mean)), 1)

    return size


def saturating(dice):
    """A cache that fills ever more slowly, or at an even pace until it is full."""
    length, full = dice.uniform(0.05, 0.4), dice.uniform(0.3, 0.85)
    curves = [lambda share: 1 - math.exp(-share / length), lambda share: min(share, full)]
    curve = dice.choice(curves)
    return lambda share: SIZE * curve(share)


def spike(dice):
    spikes = [(dice.random(), dice.uniform(0.01, 0.08)) for _ in range(dice.randint(1, 3))]
    return lambda share: SIZE * sum(0 <= share - at < width for at, width in spikes)


def linear(dice):
    return lambda share: SIZE * share


def staircase(dice):
    """A table that doubles, or six to twenty equal steps."""
    first, steps = log_uniform(dice, 0.001, 0.002), dice.uniform(6, 20)
    curves = [
        lambda share: first * 2 ** math.ceil(math.log2(max(share / first, 1))),
        lambda share: math.floor(share * steps) / steps,
    ]
    curve = dice.choice(curves)
    return lambda share: SIZE * curve(share)


def quadratic(dice):
    return lambda share: SIZE * share**2


HEALTHY = [flat_with_noise, random_walk, sawtooth, ramping_load, saturating, spike]
LEAKS = [linear, staircase, quadratic]


def check_schedule(dice, size):
    units = dice.choice([60, 240, 400, 1000, 2400])
    return [(float(unit), size(unit / units)) for unit in goals(0, units, CHECKPOINTS)], units


def run_schedule(dice, size):
    """The real schedule and budget, on a program of 15 s to 10 min whose captures take 0.1 s."""
    seconds, schedule, budget, points = log_uniform(dice, 15, 600), Schedule(), Budget(), []
    for tick in range(1, 301):
        now = seconds * tick / 300
        if schedule.is_due(now, 0, SIZE) and budget.allows(now, schedule.priority(now, 0, SIZE)):
            points.append((now, size(tick / 300)))
            schedule.note_attempt(now, 0, SIZE)
            budget.charge_capture(now, 0.1)
            schedule.note_taken(len(points), round(100 * SIZE + points[-1][1]))
    return thin_out(points, [now for now, _ in points]), seconds


SCHEDULES = {"check": check_schedule, "run": run_schedule}


@dataclass
class Scores:
    """Shares of the trials."""

    called_leak: float = 0
    called_flat: float = 0
    hides_twice_the_bound: float = 0
    forecasts_near: float = 0


def score(kind, schedule, trials=TRIALS):
    scores, dice = Scores(), random.Random(f"{kind.__name__} {schedule}")
    for _ in range(trials):
        size = kind(dice)
        # Half of the series are exact. The rest have noise of up to a hundredth of their size.
        noise = dice.choice([0, SIZE * log_uniform(dice, 0.0001, 0.01)])
        points, length = SCHEDULES[schedule](dice, size)
        series = Series([x for x, _ in points], [y + dice.gauss(0, noise) + 1e9 for _, y in points])
        trend = judge(series, LEAST_GAIN)
        is_in_flight = kind is ramping_load and _is_in_flight(dice, points, 0, trend)
        is_leak = trend.kind is TrendKind.RISING and not is_in_flight
        scores.called_leak += is_leak
        scores.called_flat += trend.kind is TrendKind.FLAT or is_in_flight
        if kind in LEAKS:
            is_near = is_leak and _is_forecast_near(dice, size, series, length, trend)
            scores.forecasts_near += is_near
        else:
            scores.hides_twice_the_bound += _is_hidden(dice, kind, points, series)
    return Scores(*(count / trials for count in astuple(scores)))


def _is_hidden(dice, kind, points, series):
    rate = 2 * smallest_visible_rate(series, LEAST_GAIN)
    ys = [y + rate * x for x, y in zip(series.xs, series.ys, strict=True)]
    trend = judge(Series(series.xs, ys), LEAST_GAIN)
    is_in_flight = kind is ramping_load and _is_in_flight(dice, points, rate, trend)
    return trend.kind is TrendKind.FLAT or is_in_flight


def _is_in_flight(dice, points, leak_rate, trend):
    """Judge the ages of requests that each take a hundredth of the run, beside those of a leak."""
    stay, ages = points[-1][0] / 100, []
    for x, size in points[trend.start :]:
        count, leaked = size / 20_000, leak_rate * x
        age = dice.gauss(stay / 2, stay / math.sqrt(12 * count))
        ages.append(Ages(x, size + leaked, (size * age + leaked * x / 2) / (size + leaked), count))
    return compare_halves(ages).stays_young


def _is_forecast_near(dice, size, series, length, trend):
    """Whether the time to a limit of 5 to 100 times the growth so far is right within 1.5 times."""
    end = series.xs[-1] / length
    room = size(end) * log_uniform(dice, 5, 100)
    shares = range(1, 100_000)
    true = shares[bisect_left(shares, size(end) + room, key=lambda it: size(end + it / 100))] / 100
    return 1 / 1.5 <= steps_until(room, trend.rate, trend.acceleration) / length / true <= 1.5


def main():
    for kind in HEALTHY + LEAKS:
        both = [score(kind, schedule) for schedule in SCHEDULES]
        last = "forecasts_near" if kind in LEAKS else "hides_twice_the_bound"
        cells = [
            " / ".join(f"{getattr(each, name):.1%}" for each in both)
            for name in ("called_leak", "called_flat", last)
        ]
        print(f"| {kind.__name__.replace('_', ' ').capitalize()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
