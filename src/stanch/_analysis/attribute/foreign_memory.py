"""Find the holder whose objects point into memory that an unknown allocator manages.

Such memory has no blocks that could be measured, so the holder is a suspect and is charged nothing.
"""

from ..._model.checkpoint import Tally
from ..detect.holders import LEAST_GAIN_ENTRIES
from ..series.sites import total_by_stack
from ..series.timeline import Timeline
from ..series.trend import TrendKind
from .groups import GrowthGroup


def find_suspect(timeline: Timeline, groups: list[GrowthGroup]) -> GrowthGroup | None:
    """Return the group whose pointers into such memory grow fastest, if any group's keep growing."""
    if not any(timeline.checkpoints[-1].tallies(Tally.FOREIGN)):
        return None
    rates = {}
    for group in groups:
        counts = [
            total_by_stack(checkpoint, group.rows(index), Tally.FOREIGN).total()
            for index, checkpoint in enumerate(timeline.checkpoints)
        ]
        trend = timeline.judge(counts, LEAST_GAIN_ENTRIES)
        if trend.kind is TrendKind.RISING:
            rates[group] = trend.rate
    return max(rates, key=rates.__getitem__, default=None)
