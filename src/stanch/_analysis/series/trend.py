"""Decide whether a quantity keeps growing as work is done.

Takes its value at checkpoints, indexed by units or by seconds. Judges the increments, since
successive totals are correlated: a test on totals calls a third of all random walks a trend. The
first quarter of the run is warm-up, unless that leaves too few points. Later windows are tried too.

A cache that declares no cap and has not begun to level off looks like a leak, as does a sawtooth
whose first drop is still to come. A judgement describes the observed run only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from statistics import fmean, linear_regression, median, pstdev

Series = Sequence[float]

WARM_UP_SHARE = 0.25
FEWEST_POINTS = 7

_LEAST_LATE_SHARE = 0.14
"""Growth over only the last two or three intervals counts if they span this share of the run."""
_LATE_GAIN_OVER_NOISE = 10
_LEAST_SURE_SCORE, _LEAST_UNSURE_SCORE = 4, 3
"""How many standard errors the mean rate of a noisy series must lie above zero."""
_SLOWING_RATIO = 0.78
"""Growth is slowing if each third of the window has under this share of the rate before it."""


class TrendKind(IntEnum):
    FLAT = 0
    UNSURE = 1
    SLOWING = 2
    RISING = 3


@dataclass(frozen=True)
class Trend:
    kind: TrendKind
    start: int
    """The index at which the judged window begins."""
    rate: float = 0.0
    still_to_come: float = 0.0
    """How much more slowing growth will add, if it keeps slowing as it has."""
    is_every_interval: bool = False


def window_start(xs: Series, share: float = WARM_UP_SHARE) -> int:
    after_warm_up = next(i for i, x in enumerate(xs) if x >= xs[-1] * share)
    return max(min(after_warm_up, len(xs) - FEWEST_POINTS), 0)


def slope(xs: Series, ys: Series) -> float:
    return linear_regression(xs, ys).slope if xs[-1] > xs[0] else 0.0


def judge(xs: Series, ys: Series, least_gain: float) -> Trend:
    """Classify `ys`, ignoring a gain under `least_gain`. `xs` needs FEWEST_POINTS rising values."""
    seen, ys = ys, _bridge_gaps(ys)
    first = window_start(xs)
    whole = _judge_window(xs, ys, first, least_gain)
    # Later windows catch growth that began late, changed its rate, or went on after a cache filled.
    # A short window rises by chance more easily, so only an even rise counts there.
    tolerance = 0.1 if whole.kind is TrendKind.SLOWING else 0.4
    for start in sorted({window_start(xs, 0.5), len(xs) - FEWEST_POINTS} - {first}):
        if _is_significant(ys, start, least_gain) and _is_even(xs[start:], ys[start:], tolerance):
            rate = slope(xs[start:], ys[start:])
            has_changed = abs(rate - whole.rate) > 0.15 * whole.rate
            if whole.kind is not TrendKind.RISING or (
                has_changed and _is_regular(xs[start:], ys[start:])
            ):
                return Trend(TrendKind.RISING, start, rate, is_every_interval=True)
    for late in range(len(xs) - 5, len(xs) - 2) if whole.kind is TrendKind.FLAT else ():
        is_long = late == len(xs) - 5 or xs[late] <= xs[-1] * (1 - _LEAST_LATE_SHARE)
        # The memory of requests in flight often rises a few times in a row, so a late rise must
        # dwarf the deepest fall.
        least = max(least_gain, _LATE_GAIN_OVER_NOISE * _deepest_fall(seen))
        if is_long and ys[-1] - ys[late] >= least and _is_even(xs[late:], ys[late:], 0.2):
            return Trend(TrendKind.UNSURE, late, slope(xs[late:], ys[late:]))
    return whole


def _bridge_gaps(ys: Series) -> list[float]:
    """Fill in lone zeros. They occur if the walk counts the objects under a temporary variable."""
    gaps = [i for i in range(1, len(ys) - 1) if ys[i] == 0 and 0 < ys[i - 1] < ys[i + 1]]
    bridged = list(ys)
    if len(gaps) <= len(ys) // 6:
        for i in gaps:
            bridged[i] = (ys[i - 1] + ys[i + 1]) / 2
    return bridged


def _increments(values: Series) -> list[float]:
    return [after - before for before, after in pairwise(values)]


def _rates(xs: Series, ys: Series) -> list[float]:
    return [dy / dx for dx, dy in zip(_increments(xs), _increments(ys), strict=True)]


def _deepest_fall(ys: Series) -> float:
    return max(height - y for height, y in zip(accumulate(ys, max), ys, strict=True))


def _is_significant(ys: Series, start: int, least_gain: float) -> bool:
    """Whether the gain is large enough, and is not the upstroke of a sawtooth that fell before."""
    gain = ys[-1] - ys[start]
    earlier = ys[: start + 1]
    has_dropped = _deepest_fall(earlier) > gain / 4
    return gain >= least_gain and not (has_dropped and ys[-1] < 1.5 * max(earlier))


def _is_even(xs: Series, ys: Series, tolerance: float) -> bool:
    """Whether no interval is far below the mean rate, and the second half is not much slower."""
    mean = (ys[-1] - ys[0]) / (xs[-1] - xs[0])
    early, late = _rates_by_part(xs, ys, 2)
    return min(_rates(xs, ys)) >= 0.4 * mean and late >= early * (1 - tolerance)


def _rates_by_part(xs: Series, ys: Series, parts: int) -> list[float]:
    cuts = [round(part * (len(xs) - 1) / parts) for part in range(parts + 1)]
    return [(ys[end] - ys[begin]) / (xs[end] - xs[begin]) for begin, end in pairwise(cuts)]


def _judge_window(xs: Series, ys: Series, start: int, least_gain: float) -> Trend:
    if not _is_significant(ys, start, least_gain):
        return Trend(TrendKind.FLAT, start)
    ys = _without_jump(ys, start)
    if ys[-1] - ys[start] < least_gain:
        return Trend(TrendKind.FLAT, start)
    steps = _increments(ys[start:])
    if -sum(step for step in steps if step < 0) > 0.05 * sum(step for step in steps if step > 0):
        return _judge_noisy(xs[start:], ys[start:], start)
    return _judge_monotone(xs, ys, start)


def _without_jump(ys: Series, start: int) -> Series:
    """Replace a step that dwarfs all the others, such as a lazy load, with the median step."""
    steps = _increments(ys[start:])
    *_, second, largest = ordered = sorted(steps)
    rises = [step for step in steps if step > 0]
    stands_out = len(rises) > 0.7 * len(steps) or largest > 3 * second
    if not stands_out or largest <= 0.6 * sum(rises):
        return ys
    jump, excess = start + steps.index(largest), largest - ordered[len(steps) // 2]
    return [y - excess * (i > jump) for i, y in enumerate(ys)]


def _judge_noisy(xs: Series, ys: Series, start: int) -> Trend:
    """A noisy series rises if its gain far exceeds the noise, or it stays near a rising line."""
    rate, level = linear_regression(xs, ys)
    spans = _increments(xs)
    mean = (ys[-1] - ys[0]) / (xs[-1] - xs[0])
    deviations = [(dy - mean * dx) / dx**0.5 for dx, dy in zip(spans, _increments(ys), strict=True)]
    score = mean * (xs[-1] - xs[0]) ** 0.5 / (pstdev(deviations) or 1e-9)
    residuals = [y - level - rate * x for x, y in zip(xs, ys, strict=True)]
    spread = pstdev(residuals) or 1e-9
    # Successive residuals of a random walk are correlated. Those around a true line are not.
    autocorrelation = fmean(a * b for a, b in pairwise(residuals)) / spread**2
    is_near_line = len(xs) >= 12 and rate * (xs[-1] - xs[0]) > 12 * spread and autocorrelation < 0.1
    early, _, late = _rates_by_part(xs, ys, 3)
    if is_near_line or (score >= _LEAST_SURE_SCORE and late > 0.3 * early):
        return Trend(TrendKind.RISING, start, rate)
    is_unsure = score >= _LEAST_UNSURE_SCORE and late > 0.3 * early
    return Trend(TrendKind.UNSURE if is_unsure else TrendKind.FLAT, start, rate)


def _judge_monotone(all_xs: Series, all_ys: Series, start: int) -> Trend:
    xs, ys = all_xs[start:], all_ys[start:]
    steps = _increments(ys)
    least_step = 0.08 * _typical_rise(steps)
    rises = [i for i, step in enumerate(steps) if step > least_step]
    rises_in_all = sum(step > least_step for step in _increments(all_ys))
    rate = slope(xs, ys)
    sizes = [steps[i] for i in rises]
    # `still_going` is the chance of so long a quiet spell at the end, if rises go on at random.
    active = xs[rises[-1] + 1] - xs[0]
    still_going = (active / (xs[-1] - xs[0])) ** min(sum(sizes) / min(sizes), 2 * len(rises))

    if len(rises) < 3 or rises_in_all < 4:
        alike = len(rises) > 1 and max(sizes) < 1.25 * min(sizes) * (len(rises) - 1)
        is_spread = xs[rises[-1]] - xs[rises[0]] > 0.2 * (xs[-1] - xs[0])
        may_recur = alike and is_spread and still_going > 0.2
        return Trend(TrendKind.UNSURE if may_recur else TrendKind.FLAT, start, rate)

    is_unbroken = len(rises) == rises[-1] + 1
    # Checkpoints crowd together as a server drains, so a quiet spell counts for the work it covers.
    quiet_work = (xs[-1] - xs[rises[-1] + 1]) / median(_increments(xs[: rises[-1] + 2]))
    quiet_intervals = min(len(steps) - 1 - rises[-1], round(quiet_work))
    if is_unbroken and quiet_intervals and (quiet_intervals > 1 or _is_regular(xs, ys, rises[-1])):
        return Trend(TrendKind.UNSURE if quiet_intervals == 1 else TrendKind.FLAT, start, rate)
    is_one_burst = len(rises) == rises[-1] - rises[0] + 1 and quiet_intervals > 2
    if is_one_burst or still_going < 0.005:
        return Trend(TrendKind.FLAT, start, rate)

    early, middle, late = _rates_by_part(xs, ys, 3)
    is_dense = len(rises) >= 0.9 * len(steps)
    has_many_events = sum(sizes) >= 25 * min(sizes) or (is_dense and _is_smooth(sizes))
    if has_many_events and middle < _SLOWING_RATIO * early and late < _SLOWING_RATIO * middle:
        ratio = late / middle
        return Trend(
            TrendKind.SLOWING, start, late, late * (xs[-1] - xs[0]) / 3 * ratio / (1 - ratio)
        )
    # An unbroken run of rises at the end is left flat here; `judge` tries later windows for it.
    is_late_run = len(rises) == len(steps) - rises[0]
    if still_going < 0.06 or xs[rises[0]] > xs[0] + 0.55 * (xs[-1] - xs[0]):
        return Trend(TrendKind.FLAT if is_late_run else TrendKind.UNSURE, start, rate)

    if not is_dense and abs(slope(all_xs, all_ys) - rate) < 0.3 * rate:
        rate = slope(all_xs, all_ys)  # with so few rises, those of the warm-up improve the estimate
    return Trend(TrendKind.RISING, start, rate, is_every_interval=is_dense)


def _typical_rise(steps: Series) -> float:
    """Add up the rises, largest first, and return the one that takes the sum to half the total."""
    rises = sorted((step for step in steps if step > 0), reverse=True)
    totals = accumulate(rises)
    return next(step for step, total in zip(rises, totals, strict=True) if total >= sum(rises) / 2)


def _is_regular(xs: Series, ys: Series, intervals: int | None = None) -> bool:
    rates = _rates(xs, ys)[:intervals]
    return pstdev(rates) < 0.25 * fmean(rates)


def _is_smooth(sizes: Series) -> bool:
    return all(after < 2 * before for before, after in pairwise(sizes))
