"""Project where growth ends when its holder declares a limit on entries."""

from dataclasses import dataclass

from .._model.checkpoint import Edge, Family
from .joining import Cause, is_dependent
from .timeline import Path
from .trend import Course


@dataclass(frozen=True)
class Cap:
    size_bytes: int
    entries: int | None
    """None when no limit is declared, and the growth merely slows."""


def project_cap(cause: Cause) -> Cap | None:
    held = sum(growth.series[-1] for growth in cause.everything)
    holders = [growth for growth in cause.parts if not is_dependent(growth)] or cause.parts
    limits = [_declared_limit(growth.path) for growth in holders]
    if all(limits) and all(map(_declared_limit, cause.other_holders)):
        main = holders[0]
        counts = main.path.entries
        if counts[-1] == counts[main.trend.start] and main.via:
            counts = main.members[0].objects
        added = counts[-1] - counts[main.trend.start]
        if added > 0 and counts[-1] <= max(limits):
            gain = sum(each.series[-1] - each.series[main.trend.start] for each in cause.everything)
            return Cap(round(held + (max(limits) - counts[-1]) * gain / added), max(limits))
    if all(growth.trend.course is Course.SLOWING for growth in holders):
        return Cap(round(held + sum(each.trend.still_to_come for each in cause.everything)), None)
    return None


def _declared_limit(path: Path) -> int:
    """Its own limit, or that of the queue or cache object whose storage it is."""
    if path.nodes[-1].cap:
        return path.nodes[-1].cap
    owner = path.parent
    if owner is None or path.step.edge is not Edge.ATTRIBUTE:
        return 0
    is_storage = owner.shape.family not in (Family.LRU_CACHE, Family.MODULE)
    return owner.nodes[-1].cap if is_storage else 0
