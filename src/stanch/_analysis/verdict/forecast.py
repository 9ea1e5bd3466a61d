"""Forecast a limit that is nearer than the cgroup's: the `--max-memory` of a supervised instance."""

from dataclasses import replace
from typing import NamedTuple

from ..._model.report import Forecast, Rate, Report, Verdict


class Ceiling(NamedTuple):
    limit_bytes: int
    used_bytes: int
    """As the supervisor measures it. Unlike a checkpoint, it counts children and mapped files."""


def forecast_ceiling(report: Report, ceiling: Ceiling) -> Report:
    usual, growth = report.memory_forecast, report.growth
    if usual is None or growth is None:
        return report

    def total(verdict: Verdict) -> int:
        return sum(_per_second(each.own) for each in report.findings if each.verdict is verdict)

    resident = _per_second(growth["resident"])
    if len(report.processes) <= 1:  # with more, the children have findings of their own
        resident += _per_second(growth["children"])
    rate = max(total(Verdict.LEAK), resident - total(Verdict.BOUNDED))
    if rate < 1:
        return report
    seconds = max(ceiling.limit_bytes - ceiling.used_bytes, 0) / rate
    if usual.seconds is not None and usual.seconds < seconds:
        return report
    leak = report.leaks[0]
    units_per_second = _per_second(leak.own) / leak.bytes_per_unit if leak.bytes_per_unit else None
    units = round(seconds * units_per_second) if units_per_second else None
    return replace(report, memory_forecast=Forecast(ceiling.limit_bytes, units, round(seconds, 1)))


def _per_second(rate: Rate) -> int:
    return rate.bytes_per_second or 0
