"""Project where growth ends when its holder declares a limit on entries."""

from dataclasses import dataclass

from ..._model.checkpoint import Edge, Family
from ..detect.resource_growth import Source
from ..knowledge import entry_limit
from ..series.timeline import Path
from ..series.trend import TrendKind
from .groups import GrowthGroup, is_dependent, is_thread_machinery


@dataclass(frozen=True)
class Cap:
    size_bytes: int
    entries: int | None
    """The declared limit, or None when there is no limit and the growth merely slows."""
    entries_now: int = 0


def project_cap(group: GrowthGroup) -> Cap | None:
    history, start = group.history, group.main.trend.start
    named = [growth for growth in group.parts if not is_dependent(growth)]
    others = [path for path in group.other_holders if not is_thread_machinery(path)]
    holders = [growth.path for growth in named] + others or [group.main.path]
    limits = [_declared_limit(path) for path in holders]
    if all(limits):
        counts = holders[0].entries
        if counts[-1] == counts[start] and group.main.via:
            counts = group.main.members[0].objects
        added = counts[-1] - counts[start]
        if added > 0 and counts[-1] <= max(limits):
            to_come = (max(limits) - counts[-1]) * (history[-1] - history[start]) / added
            return Cap(round(history[-1] + to_come), max(limits), counts[-1])
    trends = [growth.trend for growth in named or group.parts]
    is_rising_outside = any(each.trend.kind is TrendKind.RISING for each in group.resources)
    if all(trend.kind is TrendKind.SLOWING for trend in trends) and not is_rising_outside:
        trends += [each.trend for each in group.resources if each.source is Source.NATIVE]
        return Cap(round(history[-1] + sum(trend.still_to_come for trend in trends)), None)
    return None


def _declared_limit(path: Path) -> int:
    """Return the path's limit on entries, or that of the queue or cache it is part of, or 0."""
    if path.nodes[-1].cap:
        return path.nodes[-1].cap
    owner = path.parent
    if owner is None or path.step.edge is not Edge.ATTRIBUTE:
        return 0
    if owner.shape.family is Family.MODULE:
        return entry_limit(owner.shape.module, path.step.name)
    is_storage = owner.shape.family is not Family.LRU_CACHE
    return owner.nodes[-1].cap if is_storage else 0
