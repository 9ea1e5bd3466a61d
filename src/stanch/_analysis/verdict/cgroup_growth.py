"""Say whether it is the application that grows, or the rest of its cgroup.

A kind of memory, such as tmpfs, grows if the growth test is sure of it and it gains enough to matter
against the limit. So processes that come and go do not count.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..._model.journal import Usage
from ..._model.quantities import format_duration, format_size
from ..._model.recording import thin_out
from ..._model.report import Platform, Report, Verdict
from ..series.series import Series, slope
from ..series.trend import FEWEST_POINTS, TrendKind, judge, window_start
from .forecast import steps_until

UNRECLAIMABLE = ("other_processes", "tmpfs", "kernel")

_STALE_SECONDS = 2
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


def judge_platform(
    usage: Sequence[Usage], limit: int | None, since: float = 0, verdict: Verdict | None = None
) -> Platform | None:
    """`since` is when the start-up ended. A report on a leak has one forecast, which is not made here."""
    samples = [each for each in usage if each.seconds >= since]
    while (
        len(samples) > 1
        and samples[-1].application < _SHUTDOWN_SHARE * samples[len(samples) // 2].application
    ):
        samples.pop()
    samples = thin_out(samples, [each.seconds for each in samples])
    times = [each.seconds - since for each in samples]
    if len(samples) <= FEWEST_POINTS + 1 or any(a >= b for a, b in pairwise(times)):
        return None
    least = max(_LEAST_GAIN_BYTES, (limit or 0) * _LEAST_SHARE_OF_LIMIT)
    # The kernel may bring its figures up to date only every two seconds, so a calm that short at the
    # end does not show that growth has stopped.
    ends = len(times), max(bisect_right(times, times[-1] - _STALE_SECONDS), FEWEST_POINTS + 1)
    rates, rising, start = {}, set(), window_start(times)
    for name in ("application", *_PARTS, "working_set"):
        sizes = [getattr(each, name) for each in samples]
        is_own = name == "application"
        series, least_gain = (
            Series(times, sizes),
            _LEAST_APPLICATION_GAIN_BYTES if is_own else least,
        )
        trend = max((judge(series[:end], least_gain) for end in ends), key=lambda each: each.kind)
        if trend.kind is TrendKind.RISING:
            rising.add(name)
        rates[name] = round(trend.rate if name in rising else slope(times[start:], sizes[start:]))
    parts = [
        name
        for name in sorted(_PARTS, key=rates.__getitem__, reverse=True)
        if name in rising and rates[name] > _LEAST_SHARE_OF_GROWTH * rates["application"]
    ]
    is_application = "application" in rising
    is_application &= rates["application"] > _LEAST_SHARE_OF_GROWTH * sum(
        map(rates.__getitem__, parts)
    )
    growing = [["neither", "platform"], ["application", "both"]][is_application][bool(parts)]
    summary = _summary(is_application, parts, rates)
    if growing == "application" and verdict is Verdict.STEADY:
        rise = format_size(rates["application"] * 60)
        summary = f"In its cgroup, only the application's memory rose, by {rise} a minute."
    rate = sum(rates[name] for name in parts if name in UNRECLAIMABLE)
    if limit and rate and not (is_application or verdict is Verdict.LEAK):
        seconds = steps_until(limit - samples[-1].unreclaimable, rate)
        summary += f" At this pace it fills {format_size(limit)} in {format_duration(seconds)}."
    return Platform(growing, summary, rates, parts)


def with_unaccounted_growth(report: Report, seconds: float) -> Report:
    """Withdraw `steady` if the application grew for `seconds` in processes that were not judged."""
    platform, lasting = report.platform, (report.growth or {}).get("lasting")
    if report.verdict is not Verdict.STEADY or not (platform and lasting):
        return report
    rate = platform.bytes_per_second["application"]
    is_large = platform.growing in ("application", "both") and rate * seconds > _LEAST_GAIN_BYTES
    if not (is_large and report.unjudged_processes) or 2 * (lasting.bytes_per_second or 0) > rate:
        return report
    reason = (
        f"Its processes together keep growing by {format_size(rate * 60)} a minute, but those that "
        "were judged do not. Raise --cpu-budget, or run fewer workers, so that all are judged."
    )
    return replace(report, verdict=Verdict.INCONCLUSIVE, reason=reason)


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
        else "Its cgroup grows outside the application's processes"
    )
    advice = _PARTS[parts[0]][1]
    if (
        "page_cache" in parts
        and rates["working_set"] > rates["application"] + rates["page_cache"] / 2
    ):
        advice += " Much of it is in the working set, which the kubelet evicts pods by."
    return f"{opening}: {listed}. {advice}"
