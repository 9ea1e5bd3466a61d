"""Say when a leak reaches a limit. Every forecast in a report is made here.

The forecast follows from the rates that the report prints. Its range follows from their intervals, and
from resident memory where that grows faster than the findings account for.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..._model.report import Finding, Forecast, Pace, Report, Verdict

_SURE_RATIO = 1.5
"""A range is given only if one of its ends differs from the forecast by more than this ratio."""
_WIDEST_RATIO = 100


class Ceiling(NamedTuple):
    """A limit on memory, and how much counts against it now."""

    limit_bytes: int
    used_bytes: int


def steps_until(room: float, rate: float, acceleration: float = 0) -> float:
    """Return after how many units, or seconds, growth fills `room`."""
    room = max(room, 0)
    return 2 * room / (rate + math.sqrt(rate**2 + 2 * acceleration * room))


def forecast_memory(
    report: Report, ceiling: Ceiling, platform_bytes_per_second: float = 0
) -> Forecast | None:
    """`platform_bytes_per_second` is what else grows in the cgroup."""
    if report.verdict is not Verdict.LEAK:
        return None
    per_second = 1 if report.unit_name == "second" else report.units_per_second
    parts = [(_host_rate(leak), leak.pace) for leak in report.leaks]
    other = platform_bytes_per_second / per_second if per_second else 0
    bounded = sum(each.own.value for each in report.findings if each.verdict is Verdict.BOUNDED)
    lasting = (report.growth or {}).get("lasting")
    fastest = (lasting.value if lasting else 0) - bounded + other
    room = ceiling.limit_bytes - ceiling.used_bytes
    if sum(rate for rate, _ in parts) < 1:
        return None
    forecast = _forecast(report, ceiling.limit_bytes, room, [*parts, (other, Pace())], fastest)
    return replace(forecast, includes_platform=other > 0)


def forecast_descriptors(report: Report, limit: int, in_use: int) -> Forecast | None:
    parts = [(leak.counts["fds"], leak.pace) for leak in report.leaks if leak.counts.get("fds")]
    return _forecast(report, limit, limit - in_use, parts) if parts else None


def with_nearer_limit(report: Report, ceiling: Ceiling) -> Report:
    """Forecast a supervisor's `--max-memory` in place of the cgroup's limit, if it comes first."""
    usual, forecast = report.memory_forecast, forecast_memory(report, ceiling)
    if usual is None or forecast is None or usual.steps < forecast.steps:
        return report
    return replace(report, memory_forecast=forecast)


def _host_rate(leak: Finding) -> float:
    return leak.cost.value - leak.gpu.value


def _forecast(
    report: Report, limit: int, room: float, parts: list[tuple[float, Pace]], fastest: float = 0
) -> Forecast:
    counts_units = report.unit_name != "second"
    per_second = report.units_per_second if counts_units else 1
    rate = sum(each for each, _ in parts)
    acceleration = sum(
        each / pace.doubling_seconds / per_second
        for each, pace in parts
        if pace.doubling_seconds and per_second
    )
    low = max(sum(each * pace.low_ratio for each, pace in parts), rate / _WIDEST_RATIO)
    high = max(sum(each * pace.high_ratio for each, pace in parts), fastest)
    steps, soonest, latest = (
        steps_until(room, each, acceleration * each / rate) for each in (rate, high, low)
    )
    if not counts_units:  # It may be the work that sped up, and that will not go on for ever.
        latest = steps_until(room, low)
    is_unsure = steps > soonest * _SURE_RATIO or latest > steps * _SURE_RATIO
    return Forecast(
        limit,
        round(steps) if counts_units else None,
        round(steps / per_second, 1) if per_second else None,
        (round(soonest), round(latest)) if is_unsure and counts_units else None,
        (round(soonest / per_second, 1), round(latest / per_second, 1))
        if is_unsure and per_second
        else None,
        is_speeding_up=steps_until(room, rate) > steps * _SURE_RATIO,
    )
