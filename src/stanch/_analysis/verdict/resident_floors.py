"""Say what resident memory shows of a run that was always on, where its few checkpoints do not reach."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..._model.journal import Floor, ProcessEntry
from ..._model.quantities import format_duration, format_size
from ..._model.report import Report, Verdict
from ..series.phases import FEWEST_UNITS
from ..series.trend import WARM_UP_SHARE

LAST_FLOORS = 4
"""Memory is still rising if each of this many last floors lies above the one before."""

_RISE_SHARE = 1 / 256
_SMALLEST_RISE_BYTES = 256 << 10
_NEXT_STEP = "Let it run for longer, or watch it without always-on for a verdict in seconds."


def least_rise_bytes(resident: int) -> float:
    """Resident memory of this size has risen only if it gained this much."""
    return max(resident * _RISE_SHARE, _SMALLEST_RISE_BYTES)


def with_late_growth(report: Report, spans: Sequence[tuple[ProcessEntry, float]]) -> Report:
    """Withdraw a verdict of steady if memory has kept rising since the checkpoints that gave it.

    `spans` has each process with the time up to which it was judged.
    """
    for member, judged_until in spans if report.verdict is Verdict.STEADY else ():
        if _is_rising([each for each in member.floors if each.seconds > judged_until]):
            return replace(report, verdict=Verdict.INCONCLUSIVE, reason=_describe_rise(member))
    return report


def without_checkpoints(report: Report, members: Sequence[ProcessEntry]) -> Report:
    """Give a report that has no verdict the bound on a leak that resident memory supports."""
    if rising := next((each for each in members if _is_rising(each.floors)), None):
        return replace(report, reason=_describe_rise(rising))
    counting = [each for each in members if _units_in(_after_warm_up(each)) >= FEWEST_UNITS]
    known = counting or [each for each in members if len(_after_warm_up(each)) > 1]
    opening = "Always-on takes few checkpoints, and this run ended with too few for a verdict."
    if not known:
        return replace(report, reason=f"{opening} {_NEXT_STEP}")

    def bound(member: ProcessEntry) -> int:
        floors = _after_warm_up(member)
        gain = floors[-1].resident_bytes - min(each.resident_bytes for each in floors)
        extent = _units_in(floors) if counting else floors[-1].seconds - floors[0].seconds
        return math.ceil((gain + least_rise_bytes(floors[-1].resident_bytes)) / extent)

    worst = max(known, key=bound)
    unit_name = worst.unit_name if counting else "second"
    reason = (
        f"{opening} After warm-up, resident memory grew by less than {format_size(bound(worst))} "
        f"per {unit_name}. A larger leak would have shown there, unless it is still filling memory "
        f"that was free. {_NEXT_STEP}"
    )
    return replace(report, reason=reason, unit_name=unit_name, smallest_visible_bytes=bound(worst))


def _after_warm_up(member: ProcessEntry) -> list[Floor]:
    if not (floors := member.floors):
        return []
    start = member.began + (floors[-1].seconds - member.began) * WARM_UP_SHARE
    later = [each for each in floors if each.seconds >= start]
    return later if later[0].seconds < later[-1].seconds else []


def _units_in(floors: Sequence[Floor]) -> int:
    return floors[-1].units - floors[0].units if floors else 0


def _is_rising(floors: Sequence[Floor]) -> bool:
    sizes = [each.resident_bytes for each in floors[-LAST_FLOORS:]]
    rises = sum(after - before >= least_rise_bytes(after) for before, after in pairwise(sizes))
    return rises == LAST_FLOORS - 1


def _describe_rise(member: ProcessEntry) -> str:
    first, last = member.floors[-LAST_FLOORS], member.floors[-1]
    whose = (
        "Its resident memory" if member.role == "main" else f"The memory of process {member.pid}"
    )
    return (
        f"{whose} rose by {format_size(last.resident_bytes - first.resident_bytes)} in the last "
        f"{format_duration(last.seconds - first.seconds)} that was measured, and there are too few "
        f"checkpoints of that growth to name a holder. {_NEXT_STEP}"
    )
