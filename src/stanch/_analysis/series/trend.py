"""Decide whether a quantity keeps growing as work is done. Every test for growth is made here.

The answer is a shape, and the rate at the end of the run with an interval. Spikes are removed first,
and the first quarter of the run is warm-up. Where the pace changed, what came after the change is judged.

A cache that declares no cap and has not begun to level off looks like a leak, as does a sawtooth
whose first drop is still to come. A judgement describes the observed run only.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from ..._model.report import GrowthShape
from .fit import Curve, Fit, fit_best_curve, fit_line, fit_parabola
from .series import Series, slope
from .steps import Steps, find_steps, find_widening_steps

WARM_UP_SHARE = 0.25
FEWEST_POINTS = 7
"""Growth is certain only if it is seen over this many checkpoints."""
FEWEST_CHECKPOINTS = 5
"""This many are enough to show that nothing grows, or to raise a doubt."""

# The chance that noise alone passes for certain growth, and for doubtful growth.
_LEAK_RISK = 0.0003
_DOUBT_RISK = 0.005
_LATER_LEAK_RISK = _LEAK_RISK / 6
"""A later window was picked from several, so noise had more chances to fill it."""
_RANGE_RISK = 0.05
"""The chance that the true rate lies under `Trend.low`, and that it lies over `Trend.high`."""
# Growth has stopped, or may have, if the chance of the calm after it would be less than this.
_STOPPED_CHANCE = 0.01
_PAUSED_CHANCE = 0.08

# What was given back once may be given back again, so a gain must be this many times the deepest
# fall. Work in flight often rises a few times in a row, so a gain that is seen only briefly needs more.
_GAIN_OVER_FALL = 2
_BRIEF_GAIN_OVER_FALL = 10
_LEAST_BRIEF_SHARE = 0.14
_FEWEST_STEPS = 4
"""Fewer steps than this may all be loads that happen once."""
_LEAST_LASTING_PACE = 0.7
_CALM_PACE = 0.08
_LEAST_CHANGE_OF_PACE = 1.2
"""A curve replaces a line only if its final rate differs from the line's by this ratio."""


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
    shape: GrowthShape = GrowthShape.LINEAR
    low: float | None = None
    high: float | None = None
    acceleration: float = 0.0
    """By how much the rate rises in each unit or second."""

    def scaled(self, factor: float) -> "Trend":
        low, high = (end and end * factor for end in (self.low, self.high))
        rate, acceleration = self.rate * factor, self.acceleration * factor
        return replace(self, rate=rate, low=low, high=high, acceleration=acceleration)


def window_start(xs: Sequence[float], share: float = WARM_UP_SHARE) -> int:
    after_warm_up = next(i for i, x in enumerate(xs) if x >= xs[-1] * share)
    return max(min(after_warm_up, len(xs) - FEWEST_POINTS), int(len(xs) >= FEWEST_CHECKPOINTS))


def judge(series: Series, least_gain: float) -> Trend:
    """Classify `series`, ignoring a gain under `least_gain`."""
    first = window_start(series.xs)
    if series.ys[-1] - min(series.ys[first:]) < least_gain:
        return Trend(TrendKind.FLAT, first)
    estimator = _Estimator(series, least_gain)
    if len(series) - first < FEWEST_POINTS:
        return estimator.judge_short_run(first)
    trend = estimator.judge_from(first)
    if not trend.is_every_interval:
        trend = estimator.judge_widening_steps(trend)
    if trend.kind is TrendKind.RISING:
        return trend
    # A restless warm-up can hide even growth that outlasts it, so later windows get a hearing too.
    for start in _window_starts(series.xs)[1:]:
        later = estimator.judge_from(start)
        if (
            later.kind is TrendKind.RISING
            and later.is_every_interval
            and estimator.keeps_pace(later)
        ):
            return later
    return trend


def smallest_visible_rate(series: Series, least_gain: float) -> float:
    """Return the least even growth that would keep `judge` from calling such a series flat."""
    series = series.without_spikes()
    least_gain = _least_lasting_gain(series, least_gain)

    def visible_from(start: int) -> float:
        window = series[start:].split_jumps()[0]
        low, high = fit_line(window).interval(_LEAK_RISK)
        return max(least_gain / window.span, (high - low) / 2)

    return min(map(visible_from, _window_starts(series.xs)))


def _least_lasting_gain(series: Series, least_gain: float) -> float:
    """A fall within the warm-up does not count. If it belongs to a sawtooth, it comes again."""
    after_warm_up = series[max(window_start(series.xs) - 1, 0) :]
    return max(least_gain, _GAIN_OVER_FALL * after_warm_up.deepest_fall)


def _window_starts(xs: Sequence[float]) -> list[int]:
    return sorted({window_start(xs, share) for share in (WARM_UP_SHARE, 0.5, 1)})


class _Estimator:
    def __init__(self, seen: Series, least_gain: float) -> None:
        self._seen = seen
        self._series = seen.without_spikes()
        self._least_gain = _least_lasting_gain(self._series, least_gain)

    def judge_from(self, start: int) -> Trend:
        window, flat = self._series[start:], Trend(TrendKind.FLAT, start)
        if window.gain < self._least_gain:
            return flat
        if len(window) < FEWEST_POINTS:
            return self._judge_brief(start)
        smooth, jumps = window.split_jumps()
        trend = self._judge_curve(smooth, start) if smooth.gain >= self._least_gain else None
        if trend is not None and trend.kind is not TrendKind.UNSURE:
            # Jumps that are smaller than the rest belong to it, as the resizes of its table do. One
            # in the first interval is left over from what came before.
            minor = sum(size for index, size in jumps.items() if index and size < smooth.gain)
            return trend.scaled(1 + minor / smooth.gain) if trend.start == start else trend
        steps = find_steps(self._series, start)
        by_steps = self._judge_steps(steps) if steps else flat
        return max(by_steps, trend or flat, key=lambda each: each.kind)

    def judge_short_run(self, start: int) -> Trend:
        """With so few checkpoints, any gain that goes on into the last two intervals is a doubt."""
        window = self._series[start:]
        if min(window.gain, 2 * window[-3:].gain) < self._least_gain:
            return Trend(TrendKind.FLAT, start)
        return Trend(TrendKind.UNSURE, start, window.gain / window.span)

    def keeps_pace(self, trend: Trend) -> bool:
        """Whether the rate at the very end is surely near the mean. A cache's tail falls short."""
        smooth = self._series[trend.start :].split_jumps()[0]
        final_rate = fit_parabola(smooth).interval(_RANGE_RISK)[0]
        return final_rate >= _LEAST_LASTING_PACE * smooth.gain / smooth.span

    def _judge_curve(self, smooth: Series, start: int) -> Trend | None:
        """Return None if the fit proves nothing."""
        curve, line = fit_best_curve(smooth), fit_line(smooth)
        slower, faster = sorted([curve.fit.rate, line.rate])
        if faster < slower * _LEAST_CHANGE_OF_PACE:
            curve = Curve(line)
        if curve.bend:
            return self._judge_bent(smooth, start, curve.bend)
        fit = curve.fit
        if not fit.is_rising(_DOUBT_RISK):
            return None
        risk = _LEAK_RISK if start == window_start(self._series.xs) else _LATER_LEAK_RISK
        kind = TrendKind.RISING if fit.is_rising(risk) else TrendKind.UNSURE
        trend = self._after_calm(_fitted(kind, start, smooth, fit), smooth)
        if curve.acceleration:
            return replace(trend, shape=GrowthShape.ACCELERATING, acceleration=curve.acceleration)
        # A pace that falls more slowly than this, as that of a square root does, has no end in sight.
        if curve.decay and curve.decay < smooth.xs[-1] and trend.kind is not TrendKind.FLAT:
            rest, shape = fit.rate * curve.decay, GrowthShape.SATURATING
            return replace(trend, kind=TrendKind.SLOWING, shape=shape, still_to_come=rest)
        return trend

    def _judge_bent(self, smooth: Series, start: int, bend: int) -> Trend | None:
        """Judge what follows a change of pace. If that is brief, what came before counts too."""
        late, before, after = self.judge_from(start + bend), smooth[: bend + 1], smooth[bend:]
        if len(after) >= FEWEST_POINTS or len(before) < len(after):
            return late
        early = fit_line(before)
        if before.gain < self._least_gain or not early.is_rising(_LEAK_RISK):
            return late if late.kind is not TrendKind.FLAT else None
        # The first interval after the bend may still have some of the old pace.
        since = after[1:] if len(after) > 2 else after
        rate = since.gain / since.span
        if 2 * rate >= early.rate:
            return _fitted(TrendKind.RISING, start, smooth, fit_line(smooth))
        growing = _fitted(TrendKind.RISING, start, before, early)
        is_going_on = min(since.changes) > 0 and since.gain >= self._least_gain
        if is_going_on and len(since) > 2 and min(since.rates) >= rate * _LEAST_LASTING_PACE:
            return replace(growing, rate=rate, low=min(since.rates))
        trend = _weaken(growing, Steps(self._series, start, list(range(start, start + bend))))
        is_calm = not is_going_on or rate < _CALM_PACE * early.rate
        return trend if is_calm or trend.kind else replace(growing, kind=TrendKind.UNSURE)

    def _after_calm(self, trend: Trend, smooth: Series) -> Trend:
        steps = find_steps(smooth, 0)
        return _weaken(trend, steps) if steps else trend

    def _judge_brief(self, start: int) -> Trend:
        """Growth that only the last few checkpoints show is doubtful at most."""
        window = self._series[start:]
        is_long = len(window) > _FEWEST_STEPS or window.span >= _LEAST_BRIEF_SHARE * window.xs[-1]
        is_clear = window.gain >= _BRIEF_GAIN_OVER_FALL * self._seen.deepest_fall
        # The growth may have begun within the first interval.
        is_even = len(window) > 2 and min(window.rates[1:]) >= window.gain / window.span / 2
        if is_long and is_clear and is_even:
            return Trend(TrendKind.UNSURE, start, slope(window.xs, window.ys))
        return Trend(TrendKind.FLAT, start)

    def _judge_steps(self, steps: Steps) -> Trend:
        flat = Trend(TrendKind.FLAT, steps.start)
        if steps.bursts > 1:
            steps = steps.without_jump()
        series, first = steps.series, steps.within[0]
        is_ongoing = steps.within[-1] == len(series) - 2
        if sum(steps.sizes) < self._least_gain or (steps.bursts == 1 and not is_ongoing):
            return flat
        if steps.bursts == 1:
            # Growth that multiplies begins with rises that are too small to count as steps.
            while first > steps.start and 0 < series.rates[first - 1] < series.rates[first]:
                first -= 1
            is_brief = len(series) - first < FEWEST_POINTS
            return self._judge_brief(first) if is_brief else _unbroken(series[first:], first)
        window = series[steps.start :]
        rate = window.gain / window.span
        error = 1 / math.sqrt(steps.events)
        trend = Trend(
            TrendKind.RISING,
            steps.start,
            rate,
            is_every_interval=len(steps.within) >= 0.9 * len(window.changes),
            shape=GrowthShape.STAIRCASE,
            low=rate * math.exp(-2 * error),
            high=rate * math.exp(2 * error),
        )
        is_spread = series.xs[steps.within[-1] + 1] - series.xs[first] > window.span / 2
        is_many = len(steps.within) >= _FEWEST_STEPS - 1 and len(steps.everywhere) >= _FEWEST_STEPS
        if is_many and is_spread and (steps.bursts > 2 or len(steps.within) > _FEWEST_STEPS):
            return _weaken(trend, steps)
        is_alike = max(steps.sizes) < 1.25 * min(steps.sizes) * (len(steps.sizes) - 1)
        may_recur = is_alike and steps.chance_of_calm > 0.3
        return replace(trend, kind=TrendKind.UNSURE) if may_recur else flat

    def judge_widening_steps(self, otherwise: Trend) -> Trend:
        """A table that doubles takes few steps after the warm-up, so the whole run is the evidence."""
        series, steps = self._series, find_widening_steps(self._series)
        start = window_start(series.xs)
        if len(steps) < _FEWEST_STEPS - 1 or series[start:].gain < self._least_gain:
            return otherwise
        kind = TrendKind.RISING if len(steps) >= _FEWEST_STEPS else TrendKind.UNSURE
        # A step makes room for what is yet to come, so the rate lies between that of the feet of
        # the steps and that of their tops.
        feet, tops = series[steps[0] : steps[-1] + 1], series[steps[0] + 1 : steps[-1] + 2]
        low, high = max(feet.gain, 1) / feet.span, tops.gain / feet.span
        shape = GrowthShape.STAIRCASE
        trend = Trend(kind, start, math.sqrt(low * abs(high)), shape=shape, low=low, high=high)
        return max(trend, otherwise, key=lambda each: each.kind)


def _fitted(kind: TrendKind, start: int, smooth: Series, fit: Fit) -> Trend:
    low, high = fit.interval(_RANGE_RISK)
    rises = sum(change > 0 for change in smooth.changes)
    is_every_interval = rises >= 0.9 * len(smooth.changes)
    return Trend(kind, start, fit.rate, is_every_interval=is_every_interval, low=low, high=high)


def _unbroken(rise: Series, start: int) -> Trend:
    """Describe growth in every interval that no curve fits, by the last two thirds of it."""
    third = max((len(rise) - 1) // 3, 1)
    parts = rise[-2 * third - 1 : -third], rise[-third - 1 :]
    earlier, rate = (each.gain / each.span for each in parts)
    low, high = min(rise.rates[-2 * third :]), max(rise.rates[-2 * third :])
    trend = Trend(TrendKind.RISING, start, rate, is_every_interval=True, low=low, high=high)
    if rate < earlier * _LEAST_CHANGE_OF_PACE**2 or rise.rates[-1] < high:
        return trend
    acceleration = 2 * (rate - earlier) / sum(each.span for each in parts)
    return replace(trend, shape=GrowthShape.ACCELERATING, rate=high, acceleration=acceleration)


def _weaken(trend: Trend, steps: Steps) -> Trend:
    """Count the calm after the last step as evidence against growth."""
    if steps.chance_of_calm < _STOPPED_CHANCE:
        return replace(trend, kind=TrendKind.FLAT)
    return replace(trend, kind=TrendKind.UNSURE) if steps.chance_of_calm < _PAUSED_CHANCE else trend
