"""Lay out one chart. Positions are percentages of the plot, from its top left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..._model.quantities import format_duration, format_size, plural
from ..._model.report import Report
from .peak_marks import Spike, lay_out_spikes

_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400
_ROOM_AFTER_PEAK = 1.03
"""The time axis goes on a little past the last peak, so that its mark is not on the edge."""


class Mark(NamedTuple):
    at: float
    label: str


class Point(NamedTuple):
    x: float
    y: float
    reading: str


class Line(NamedTuple):
    name: str
    style: str
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    name: str
    lines: list[Line]
    x_marks: list[Mark]
    y_marks: list[Mark]
    zero: float
    limit: Mark | None
    spikes: list[Spike]
    warm_up_end: float | None = None
    is_first: bool = False
    note: str | None = None
    """What the lines stand for, where their figures differ from others on the page."""


class Series(NamedTuple):
    name: str
    style: str
    values: list[tuple[float, int]]
    warm_up_end: float


def lay_out(
    name: str,
    series: list[Series],
    report: Report,
    limit: int | None,
    *,
    is_change: bool = False,
    counts_descriptors: bool = False,
    has_peaks: bool = False,
    warm_up_end: float | None = None,
) -> Chart:
    by_calls = report.unit_name == "call"
    values = [value for each in series for value in each.values]
    for each in report.peaks if has_peaks else ():
        values.append((_ROOM_AFTER_PEAK * max(each.at_seconds, 0), each.resident_bytes))
    xs, ys = zip(*values, strict=True)
    left, bottom = (min(xs), min(ys)) if is_change else (0, 0)
    width, height = max(xs) - left or 1, 1.12 * (max(limit or 1, *ys) - bottom)

    def across(x: float) -> float:
        return round(100 * (x - left) / width, 2)

    def down(y: float) -> float:
        return round(100 - 100 * (y - bottom) / height, 2)

    def when(x: float) -> str:
        return plural(round(x), "call") if by_calls else format_duration(x)

    def size(y: float) -> str:
        if counts_descriptors:
            return f"{y:,.0f}"
        return ("+" if is_change and y > 0 else "") + format_size(y)

    def line(series: Series) -> Line:
        points = [
            Point(across(x), down(y), f"{series.name}: {size(y)} at {when(x)}")
            for x, y in series.values
        ]
        return Line(series.name, series.style, points)

    x_step = max(_round_step(width / 5), 1) if by_calls else _time_step(width / 5)
    y_step = 2 ** max(math.ceil(math.log2(height / 6)), 0)
    return Chart(
        name,
        list(map(line, series)),
        [Mark(across(x), when(x) if x else "0") for x in _multiples(x_step, left, width)],
        [
            Mark(down(y), size(y).replace(".0", "") if y else "0")
            for y in _multiples(y_step, bottom, height)
        ],
        down(0),
        Mark(down(limit), _name_limit(report, limit, counts_descriptors)) if limit else None,
        lay_out_spikes(report, across, down, limit) if has_peaks else [],
        None if warm_up_end is None else across(warm_up_end),
    )


def _name_limit(report: Report, limit: int, counts_descriptors: bool) -> str:
    if counts_descriptors:
        return f"Limit, {plural(limit, 'descriptor')}"
    is_machines = not report.limit_is_cgroup and limit == report.memory_limit_bytes
    whose = "This machine's memory" if is_machines else "Limit"
    return f"{whose}, {format_size(limit)}"


def _multiples(step: float, start: float, length: float) -> list[float]:
    return [step * i for i in range(math.ceil(start / step), int((start + length) / step) + 1)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _time_step(least: float) -> float:
    if least < 1:
        return max(_round_step(least), 0.1)
    days = max(_round_step(least / _DAY), 1)
    return next((step for step in _TIME_STEPS if step >= least), days * _DAY)
