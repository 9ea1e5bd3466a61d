"""Lay out the charts of memory over time. Positions are percentages of the plot, from its top left."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint
from ..._model.journal import Usage
from ..._model.peak import PeakMark
from ..._model.quantities import format_duration, format_size, plural
from ..._model.recording import Recording
from ..._model.report import Finding, Report
from ..peak_wording import opens_with_peak
from ..wording import even_history, name_process
from .peak_marks import Spike, lay_out_spikes

_MOST_PROCESSES = 4
_MOST_POINTS = 120
_FORECAST_POINTS = 12
_CGROUP = "The whole cgroup"
_ENDING_SAMPLES = 3
_NEAR_LIMIT_RATIO = 2.5
"""The chart of the whole run shows the limit only if it is within this many times the peak."""
_VISIBLE_SHARE = 0.08
"""A leak under this share of the peak looks flat in "Whole run", so "Since warm-up" comes first."""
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
    whose: str | None = None
    """Which of several processes the lines stand for."""


class _Series(NamedTuple):
    name: str
    style: str
    values: list[tuple[float, int]]
    warm_up_end: float


def memory_charts(
    report: Report,
    recordings: Sequence[Recording],
    starts: Sequence[Checkpoint | None],
    usage: Sequence[Usage],
) -> list[Chart]:
    """Lay out up to four charts. `starts` has the checkpoint that ends each process's warm-up."""
    series = _series(report, recordings, starts)
    charts = _checkpoint_charts(report, series, usage) if series else []
    if report.peaks and not any(each.spikes for each in charts):
        charts.append(replace(_peaks_chart(report, usage), is_first=not charts))
    is_peak_hidden = not any(each.is_first and each.spikes for each in charts)
    if report.peaks and opens_with_peak(report) and is_peak_hidden:
        first = next(each for each in charts if each.spikes)
        return [replace(each, is_first=each is first) for each in charts]
    return charts


def _peaks_chart(report: Report, usage: Sequence[Usage]) -> Chart:
    """Chart the peaks over the samples of the cgroup, if there are any. It needs no checkpoint."""
    series = _cgroup(usage) if len(usage) > 1 else []
    if not report.limit_is_cgroup:
        series = [each for each in series if each.name != _CGROUP]
    limit = report.memory_limit_bytes
    is_near = limit is not None and limit <= _NEAR_LIMIT_RATIO * _highest(series, report.peaks)
    return _chart("Peaks", series, report, limit if is_near else None, has_peaks=True)


def _checkpoint_charts(
    report: Report, series: list[_Series], usage: Sequence[Usage]
) -> list[Chart]:
    limit = report.memory_forecast.limit if report.memory_forecast else report.memory_limit_bytes
    # The forecast's limit may be --max-memory rather than the cgroup's.
    is_cgroup_limit = report.limit_is_cgroup and limit == report.memory_limit_bytes
    # Checkpoints are timed from the start of their process, and peaks from the start of the run.
    # So they share a chart only where the program is one process.
    has_one_clock = len(report.processes) + len(report.unjudged_processes) <= 1
    peak = _highest(series, report.peaks if has_one_clock else ())
    is_alone = len(report.processes) <= 1
    is_near = limit is not None and limit <= _NEAR_LIMIT_RATIO * peak and is_alone
    whole = first = _chart(
        "Whole run",
        series,
        report,
        limit if is_near else None,
        has_peaks=has_one_clock,
        warm_up_end=series[0].warm_up_end if report.growth and is_alone else None,
    )
    charts = [whole]
    if report.findings:
        grown = _chart("Since warm-up", list(map(_growth, series)), report, None, is_change=True)
        charts.insert(0, grown)
        first = grown if (report.leaked_bytes or 0) < _VISIBLE_SHARE * peak else whole
    if limit:
        # The limit applies to the whole cgroup, so chart the cgroup where it was measured.
        shared = _cgroup(usage) if is_cgroup_limit and len(usage) > 1 else []
        now = (shared or series)[0].values[-1]
        if not shared and not is_alone:
            now = (report.seconds or 0, report.resident_bytes or 0)
        ahead = _forecast(report, now)
        if shared or ahead or not is_near:
            lines, has_peaks = (shared or series) + ahead, bool(shared) or has_one_clock
            charts.append(_chart("To the limit", lines, report, limit, has_peaks=has_peaks))
        if shared and limit <= _NEAR_LIMIT_RATIO * _highest(shared, ()):
            first = charts[-1]
    whose = _whose(report, len(series))
    return [
        replace(
            each, is_first=each is first, whose=None if each.lines[0].name == _CGROUP else whose
        )
        for each in charts
    ]


def _whose(report: Report, lines: int) -> str | None:
    everyone = len(report.processes) + len(report.unjudged_processes)
    if everyone <= 1 or not report.processes:
        return None
    if len(report.processes) == 1:
        return f"Only {name_process(report.processes[0])}, of {everyone} processes"
    return f"Resident memory of {lines} of {everyone} processes"


def _highest(series: list[_Series], peaks: Sequence[PeakMark]) -> int:
    sizes = [y for each in series for _, y in each.values]
    return max(sizes + [each.resident_bytes for each in peaks])


def _cgroup(usage: Sequence[Usage]) -> list[_Series]:
    # The last few samples may show memory falling as the program exits. So end the chart at the one
    # of them in which the program is largest.
    last = max(range(len(usage))[-_ENDING_SAMPLES:], key=lambda i: (usage[i].application, i))
    usage = usage[: last + 1]
    shown = [*usage[: -1 : len(usage) // _MOST_POINTS + 1], usage[-1]]
    counted = [(max(each.seconds, 0), max(each.unreclaimable, 0)) for each in shown]
    program = [(max(each.seconds, 0), max(each.application, 0)) for each in shown]
    return [
        _Series(_CGROUP, "resident", sorted(counted), 0),
        _Series("The program", "heap", sorted(program), 0),
    ]


def _resident(checkpoint: Checkpoint) -> int:
    return checkpoint.vitals.resident_bytes


def _series(
    report: Report, recordings: Sequence[Recording], starts: Sequence[Checkpoint | None]
) -> list[_Series]:
    def when(checkpoint: Checkpoint) -> float:
        vitals = checkpoint.vitals
        return max(vitals.units if report.unit_name == "call" else vitals.seconds, 0)

    def follow(name: str, style: str, index: int, read: Callable[[Checkpoint], int]) -> _Series:
        values = sorted((when(each), max(read(each), 0)) for each in recordings[index].checkpoints)
        start = starts[index]
        return _Series(name, style, values, when(start) if start else 0)

    if len(report.processes) > 1:
        names = [_name_process(report, each) for each in recordings[:_MOST_PROCESSES]]
        series = [
            follow(name, f"process-{i}", i, _resident) for i, name in enumerate(names) if name
        ]
    elif recordings:
        series = [
            follow("Resident", "resident", 0, _resident),
            follow("Python heap", "heap", 0, lambda each: each.heap_bytes),
            follow("Child processes", "children", 0, lambda each: each.children_bytes),
            follow("GPU", "gpu", 0, lambda each: each.vitals.torch_allocated_bytes),
        ]
    else:
        series = []
    return [each for each in series if len(each.values) > 1 and any(y for _, y in each.values)]


def _name_process(report: Report, recording: Recording) -> str | None:
    """Name a recording's process by matching its time and size, since a recording has no pid."""
    moments = {(round(each.vitals.seconds, 3), _resident(each)) for each in recording.checkpoints}
    matching = (each for each in report.processes if (each.seconds, each.resident_bytes) in moments)
    return next(map(name_process, matching), None)


def _growth(series: _Series) -> _Series:
    values = [(x, y) for x, y in series.values if x >= series.warm_up_end]
    return series._replace(values=[(x, y - values[0][1]) for x, y in values])


def _forecast(report: Report, now: tuple[float, int]) -> list[_Series]:
    forecast = report.memory_forecast
    if forecast is None:
        return []
    further = forecast.units if report.unit_name == "call" else forecast.seconds
    if not further:
        return []
    points = [now, (now[0] + further, forecast.limit)]
    rate = sum(
        leak.own.value if report.unit_name == "call" else leak.bytes_per_second or 0
        for leak in report.leaks
    )
    if forecast.is_speeding_up:
        # The parabola sets out at today's rate, and meets the limit when the forecast says.
        extra = forecast.limit - now[1] - rate * further
        shares = (step / _FORECAST_POINTS for step in range(1, _FORECAST_POINTS))
        points[1:1] = [
            (now[0] + share * further, round(now[1] + share * (rate * further + share * extra)))
            for share in shares
        ]
    return [_Series("Forecast", "forecast", points, 0)]


def _chart(
    name: str,
    series: list[_Series],
    report: Report,
    limit: int | None,
    *,
    is_change: bool = False,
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
        return ("+" if is_change and y > 0 else "") + format_size(y)

    def line(series: _Series) -> Line:
        points = [
            Point(across(x), down(y), f"{series.name}: {size(y)} at {when(x)}")
            for x, y in series.values
        ]
        return Line(series.name, series.style, points)

    x_step = max(_round_step(width / 5), 1) if by_calls else _time_step(width / 5)
    y_step = 2 ** max(math.ceil(math.log2(height / 6)), 0)
    is_machines = not report.limit_is_cgroup and limit == report.memory_limit_bytes
    whose = "This machine's memory" if is_machines else "Limit"
    return Chart(
        name,
        list(map(line, series)),
        [Mark(across(x), when(x) if x else "0") for x in _multiples(x_step, left, width)],
        [
            Mark(down(y), size(y).replace(".0", "") if y else "0")
            for y in _multiples(y_step, bottom, height)
        ],
        down(0),
        Mark(down(limit), f"{whose}, {format_size(limit)}") if limit else None,
        lay_out_spikes(report, across, down, limit) if has_peaks else [],
        None if warm_up_end is None else across(warm_up_end),
    )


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


def spark_points(finding: Finding) -> str:
    values = even_history(finding, 2 * len(finding.history_bytes))
    low, spread = min(values), max(values) - min(values) or 1
    return " ".join(
        f"{100 * i / (len(values) - 1):.1f},{100 - 100 * (value - low) / spread:.1f}"
        for i, value in enumerate(values)
    )
