"""Choose the views of memory over time, and the lines in each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._model.checkpoint import Checkpoint
from ..._model.journal import Usage
from ..._model.peak import PeakMark
from ..._model.recording import Recording
from ..._model.report import Finding, Forecast, Report, Verdict
from ..peak_wording import opens_with_peak
from ..wording import even_history, name_process
from .plot import Chart, Series, lay_out

_MOST_PROCESSES = 4
_MOST_POINTS = 120
_FORECAST_POINTS = 12
_CGROUP = "The whole cgroup"
_FORECAST_VIEW = "To the limit"
_CGROUP_NOTE = "These are the kernel's figures for the cgroup, not a sum of resident memory."
_GROWTH_NOTE = "The lines count every change in a process, so they need not match the findings."
_ENDING_SAMPLES = 3
_NEAR_LIMIT_RATIO = 2.5
"""The chart of the whole run shows the limit only if it is within this many times the peak."""
_VISIBLE_SHARE = 0.08
"""A leak under this share of the peak looks flat in "Whole run", so "Since warm-up" comes first."""


def memory_charts(
    report: Report,
    recordings: Sequence[Recording],
    starts: Sequence[Checkpoint | None],
    usage: Sequence[Usage],
) -> list[Chart]:
    """Lay out every view. `starts` has the checkpoint that ends each process's warm-up."""
    series = _series(report, recordings, starts)
    descriptors = _descriptors_chart(report, recordings[0]) if series else None
    charts = _checkpoint_charts(report, series, usage, descriptors) if series else []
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
    return lay_out("Peaks", series, report, limit if is_near else None, has_peaks=True)


def _checkpoint_charts(
    report: Report, series: list[Series], usage: Sequence[Usage], descriptors: Chart | None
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
    whole = lay_out(
        "Whole run",
        series,
        report,
        limit if is_near else None,
        has_peaks=has_one_clock,
        warm_up_end=series[0].warm_up_end if report.growth and is_alone else None,
    )
    whose = _whose(report, len(series))
    whole = first = replace(whole, note=whose)
    charts = [whole]
    if report.findings:
        grown = lay_out("Since warm-up", list(map(_growth, series)), report, None, is_change=True)
        grown = replace(grown, note=f"{whose or ''} {_GROWTH_NOTE}".strip())
        charts.insert(0, grown)
        first = grown if (report.leaked_bytes or 0) < _VISIBLE_SHARE * peak else whole
    if descriptors:
        charts.append(descriptors)
    # The limit applies to the whole cgroup, so chart the cgroup where it was measured.
    shared = _cgroup(usage) if limit and is_cgroup_limit and len(usage) > 1 else []
    if limit and shared:
        ahead = [] if descriptors else _memory_forecast(report, shared[0].values[-1])
        name = "Whole cgroup" if descriptors else _FORECAST_VIEW
        cgroup = lay_out(name, shared + ahead, report, limit, has_peaks=True)
        charts.append(replace(cgroup, note=_CGROUP_NOTE))
        if limit <= _NEAR_LIMIT_RATIO * _highest(shared, ()):
            first = charts[-1]
    elif limit and not descriptors:
        now = (
            series[0].values[-1] if is_alone else (report.seconds or 0, report.resident_bytes or 0)
        )
        ahead = _memory_forecast(report, now)
        if ahead and not is_alone:
            whose = f"{whose} The forecast starts from the sum of the judged processes."
        if ahead or not is_near:
            chart = lay_out(_FORECAST_VIEW, series + ahead, report, limit, has_peaks=has_one_clock)
            charts.append(replace(chart, note=whose))
    return [replace(each, is_first=each is first) for each in charts]


def _descriptors_chart(report: Report, recording: Recording) -> Chart | None:
    """Chart the worst process's descriptors, if they reach their limit before memory does."""
    forecast, memory = report.descriptor_forecast, report.memory_forecast
    if forecast is None or report.verdict is not Verdict.LEAK:
        return None
    # wording.forecast() compares the two in the same way, so the chart agrees with the answer.
    if memory and (memory.seconds or memory.steps) <= (forecast.seconds or forecast.steps):
        return None
    values = sorted(
        (_when(report, each), len(each.census.descriptors))
        for each in recording.checkpoints
        if each.census
    )
    if len(values) < 2:
        return None
    (before, fewer), (now, count) = values[-2:]
    ahead = _forecast(report, forecast, values[-1], (count - fewer) / (now - before or 1))
    series = [Series("Open descriptors", "resident", values, 0), *ahead]
    chart = lay_out(_FORECAST_VIEW, series, report, forecast.limit, counts_descriptors=True)
    note = "Descriptors reach their limit before memory does."
    if len(report.processes) + len(report.unjudged_processes) > 1:
        whose = _name_process(report, recording) or "the worst process"
        note += f" Each process has its own limit, and this is {whose}."
    return replace(chart, note=note)


def _whose(report: Report, lines: int) -> str | None:
    everyone = len(report.processes) + len(report.unjudged_processes)
    if everyone <= 1 or not report.processes:
        return None
    if len(report.processes) == 1:
        return f"Only {name_process(report.processes[0])}, of {everyone} processes."
    return f"Resident memory of {lines} of {everyone} processes."


def _highest(series: list[Series], peaks: Sequence[PeakMark]) -> int:
    sizes = [y for each in series for _, y in each.values]
    return max(sizes + [each.resident_bytes for each in peaks])


def _cgroup(usage: Sequence[Usage]) -> list[Series]:
    # The last few samples may show memory falling as the program exits. So end the chart at the one
    # of them in which the program is largest.
    last = max(range(len(usage))[-_ENDING_SAMPLES:], key=lambda i: (usage[i].application, i))
    usage = usage[: last + 1]
    shown = [*usage[: -1 : len(usage) // _MOST_POINTS + 1], usage[-1]]
    counted = [(max(each.seconds, 0), max(each.unreclaimable, 0)) for each in shown]
    program = [(max(each.seconds, 0), max(each.application, 0)) for each in shown]
    return [
        Series(_CGROUP, "resident", sorted(counted), 0),
        Series("The program", "heap", sorted(program), 0),
    ]


def _resident(checkpoint: Checkpoint) -> int:
    return checkpoint.vitals.resident_bytes


def _when(report: Report, checkpoint: Checkpoint) -> float:
    vitals = checkpoint.vitals
    return max(vitals.units if report.unit_name == "call" else vitals.seconds, 0)


def _series(
    report: Report, recordings: Sequence[Recording], starts: Sequence[Checkpoint | None]
) -> list[Series]:
    def follow(name: str, style: str, index: int, read: Callable[[Checkpoint], int]) -> Series:
        checkpoints = recordings[index].checkpoints
        values = sorted((_when(report, each), max(read(each), 0)) for each in checkpoints)
        start = starts[index]
        return Series(name, style, values, _when(report, start) if start else 0)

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


def _growth(series: Series) -> Series:
    values = [(x, y) for x, y in series.values if x >= series.warm_up_end]
    return series._replace(values=[(x, y - values[0][1]) for x, y in values])


def _memory_forecast(report: Report, now: tuple[float, int]) -> list[Series]:
    rate = sum(
        leak.own.value if report.unit_name == "call" else leak.bytes_per_second or 0
        for leak in report.leaks
    )
    return _forecast(report, report.memory_forecast, now, rate) if report.memory_forecast else []


def _forecast(
    report: Report, forecast: Forecast, now: tuple[float, int], rate: float
) -> list[Series]:
    further = forecast.units if report.unit_name == "call" else forecast.seconds
    if not further:
        return []
    points = [now, (now[0] + further, forecast.limit)]
    if forecast.is_speeding_up:
        # The parabola sets out at today's rate, and meets the limit when the forecast says.
        extra = forecast.limit - now[1] - rate * further
        shares = (step / _FORECAST_POINTS for step in range(1, _FORECAST_POINTS))
        points[1:1] = [
            (now[0] + share * further, round(now[1] + share * (rate * further + share * extra)))
            for share in shares
        ]
    return [Series("Forecast", "forecast", points, 0)]


def spark_points(finding: Finding) -> str:
    values = even_history(finding, 2 * len(finding.history_bytes))
    low, spread = min(values), max(values) - min(values) or 1
    return " ".join(
        f"{100 * i / (len(values) - 1):.1f},{100 - 100 * (value - low) / spread:.1f}"
        for i, value in enumerate(values)
    )
