"""Say whether it is the application that grows, or the rest of its cgroup.

A kind of memory, such as tmpfs, grows if it rises from quarter to quarter after warm-up, keeps near
a line, and gains enough to matter against the limit. So processes that come and go do not count.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import correlation, median

from ..._model.journal import Usage
from ..._model.quantities import format_duration, format_size
from ..._model.report import Platform
from ..series.trend import WARM_UP_SHARE, slope

UNRECLAIMABLE = ("other_processes", "tmpfs", "kernel")

_FEWEST_SAMPLES = 8
_LONG_SECONDS = 300
_LATER_STARTS = (0.5, 0.75, 0.875)
_SHUTDOWN_SHARE = 0.9
_LEAST_GAIN_BYTES = 8 << 20
_LEAST_SHARE_OF_LIMIT = 0.002
_LEAST_APPLICATION_GAIN_BYTES = 1 << 20
_LEAST_SHARE_OF_GROWTH = 0.1

_PARTS = {
    "other_processes": ("other processes in it", "Look at what else runs in the container."),
    "tmpfs": (
        "files in tmpfs and shared memory",
        "Files in /dev/shm or on a memory-backed volume count against the limit until deleted.",
    ),
    "kernel": ("kernel memory", "Look for files, sockets or mappings that pile up."),
    "page_cache": (
        "page cache",
        "The kernel takes page cache back before it kills anything, though dashboards show it.",
    ),
}


def judge_platform(usage: Sequence[Usage], limit: int | None) -> Platform | None:
    """Judge the run after warm-up and, if the run is long, later windows too, for late growth."""
    whole = _judge_window(usage, limit, WARM_UP_SHARE)
    is_long = usage and usage[-1].seconds > _LONG_SECONDS
    views = [whole, *(_judge_window(usage, limit, start) for start in _LATER_STARTS if is_long)]
    return next((each for each in views if each and each.is_growing), whole)


def _judge_window(usage: Sequence[Usage], limit: int | None, start: float) -> Platform | None:
    window = [each for each in usage if each.seconds >= usage[-1].seconds * start]
    while (
        len(window) > 1
        and window[-1].application < _SHUTDOWN_SHARE * window[len(window) // 2].application
    ):
        window.pop()
    times = [each.seconds for each in window]
    if len(window) < _FEWEST_SAMPLES or any(a >= b for a, b in pairwise(times)):
        return None
    series = {
        name: [getattr(each, name) for each in window]
        for name in ("application", *_PARTS, "working_set")
    }
    rates = {name: round(slope(times, values)) for name, values in series.items()}
    least = max(_LEAST_GAIN_BYTES, (limit or 0) * _LEAST_SHARE_OF_LIMIT)
    parts = [
        name
        for name in sorted(_PARTS, key=rates.__getitem__, reverse=True)
        if _rises(times, series[name], least)
        and rates[name] > _LEAST_SHARE_OF_GROWTH * rates["application"]
    ]
    is_application = _rises(times, series["application"], _LEAST_APPLICATION_GAIN_BYTES)
    is_application &= rates["application"] > _LEAST_SHARE_OF_GROWTH * sum(
        map(rates.__getitem__, parts)
    )
    growing = [["neither", "platform"], ["application", "both"]][is_application][bool(parts)]
    summary = _summary(is_application, parts, rates)
    rate = sum(rates[name] for name in parts if name in UNRECLAIMABLE)
    if limit and rate and not is_application:
        seconds = max(limit - window[-1].unreclaimable, 0) / rate
        summary += f" At this pace it fills {format_size(limit)} in {format_duration(seconds)}."
    return Platform(growing, summary, rates)


def _rises(times: Sequence[float], values: Sequence[int], least_gain: float) -> bool:
    count = len(values)
    levels = [median(values[count * i // 4 : count * (i + 1) // 4]) for i in range(4)]
    gain = slope(times, values) * (times[-1] - times[0])
    is_rising = all(after - before > gain / 20 for before, after in pairwise(levels))
    return gain >= least_gain and is_rising and correlation(times, values) > 0.9


def _summary(is_application: bool, parts: list[str], rates: dict[str, int]) -> str:
    def per_minute(name: str) -> str:
        return f"{format_size(rates[name] * 60)} a minute"

    if not parts:
        if is_application:
            return f"In its cgroup, only the application grows, by {per_minute('application')}."
        return "Nothing else in its cgroup grows steadily."
    listed = " and ".join(f"{_PARTS[name][0]} by {per_minute(name)}" for name in parts)
    opening = (
        f"The application grows by {per_minute('application')}, and so does the rest of its cgroup"
        if is_application
        else "It is the platform that grows, not the application's processes"
    )
    advice = _PARTS[parts[0]][1]
    if (
        "page_cache" in parts
        and rates["working_set"] > rates["application"] + rates["page_cache"] / 2
    ):
        advice += " Much of it is in the working set, which the kubelet evicts pods by."
    return f"{opening}: {listed}. {advice}"
