"""Set apart the growth that only follows rising traffic.

Objects that stay young are not enough to show it: a transcript that is copied whole at each step is
always young, and still leaks. So the load must be seen to rise too, in tasks, threads or units.
"""

from ..._model.checkpoint import Tally
from ..detect.in_flight import constant_age, read_ages
from ..series.sites import gain_by_stack
from ..series.timeline import Timeline
from .causes import Cause

_LEAST_RISE_OF_THROUGHPUT = 1.25


def find_in_flight(timeline: Timeline, causes: list[Cause]) -> dict[Cause, float]:
    """Return the causes that are work in flight, each with its objects' mean age in seconds."""
    young = {}
    for cause in causes:
        ages = read_ages(timeline.checkpoints, cause.main.trend.start, cause.rows)
        if ages and (age := constant_age(ages)) is not None:
            young[cause] = age
    has_more_workers = any(
        gain_by_stack(timeline, cause.rows, cause.main.trend.start, Tally.PARKED).total() > 0
        for cause in young
    )
    return young if has_more_workers or _has_throughput_risen(timeline) else {}


def _has_throughput_risen(timeline: Timeline) -> bool:
    window = [each.vitals for each in timeline.checkpoints[timeline.start :]]
    first, middle, last = window[0], window[len(window) // 2], window[-1]
    early = (middle.units - first.units) * (last.seconds - middle.seconds)
    late = (last.units - middle.units) * (middle.seconds - first.seconds)
    return late > _LEAST_RISE_OF_THROUGHPUT * early
