"""Carry the shape of a finding's growth, and the interval on its rate, into the report."""

from collections.abc import Iterable

from ..._model.report import Pace
from .axis import Axis
from .trend import Trend


def pace_of(parts: Iterable[tuple[Trend, float]], axis: Axis) -> Pace:
    """Combine the trends of a finding's parts, each of which comes with its weight."""
    growing = [(trend, max(weight, 1e-9)) for trend, weight in parts if trend.rate > 0]
    if not growing:
        return Pace()
    total = sum(weight for _, weight in growing)
    low = high = speeding = 0.0
    for trend, weight in growing:
        scale = weight / total / trend.rate
        low += scale * (trend.rate if trend.low is None else max(trend.low, 0))
        high += scale * (trend.rate if trend.high is None else trend.high)
        speeding += scale * trend.acceleration * (axis.steps_per_second or 0)
    shape = max(growing, key=lambda each: each[1])[0].shape
    doubling = float(f"{1 / speeding:.4g}") if speeding else None
    return Pace(shape, round(low, 3), round(high, 3), doubling)
