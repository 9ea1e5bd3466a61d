"""Set apart the growth that only follows rising traffic.

Objects that stay young are not enough to show it: a transcript that is copied whole at each step is
always young, and still leaks. So the load must be seen to rise too, in tasks, threads or units, and
the growth must be in proportion to it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._model.checkpoint import Root, Tally
from ..detect.in_flight import Ageing, compare_halves, read_ages
from ..detect.resource_growth import HANDLES, ResourceGrowth, Source
from ..series.sites import gain_by_stack
from ..series.timeline import Timeline
from .groups import GrowthGroup

_LEAST_RISE_OF_LOAD = 1.15
# What is in flight grows as the first power of the load, and what piles up as the second.
_POWERS_OF_THE_LOAD = (0.5, 1.5)
_ENTRIES_PER_WORKER = 2


class _Load(NamedTuple):
    rise: float
    """The ratio of the second half of the window to the first."""
    per_second: float


@dataclass(frozen=True)
class InFlight:
    ages: dict[GrowthGroup, float] = field(default_factory=dict)
    """The groups that are work in flight, the most telling first, with their mean age in seconds."""
    workers_gained: int = 0
    """By how many the tasks and threads among them grew."""

    def explains(self, resource: ResourceGrowth) -> bool:
        """Whether these are sockets, and few enough for the added workers to have them open."""
        is_socket = resource.source is Source.DESCRIPTORS and resource.what.startswith("socket")
        return is_socket and resource.count_gained <= _ENTRIES_PER_WORKER * self.workers_gained


def find_in_flight(timeline: Timeline, groups: list[GrowthGroup]) -> InFlight:
    ageings, gains = {}, {}
    for group in sorted(groups, key=lambda each: each.rate, reverse=True):
        start = group.main.trend.start
        gains[group] = gain_by_stack(timeline, group.rows, start, Tally.PARKED).total()
        if ages := read_ages(timeline.checkpoints, start, group.rows):
            ageings[group] = compare_halves(ages)
    load = _throughput(timeline)
    workers = [
        group
        for group, ageing in ageings.items()
        if (gains[group] > 0 or (group.main.is_population and group.main.path.root == Root.FRAMES))
        and (ageing.stays_young or _follows(ageing, load))
    ]
    gained = 0
    if workers:
        lasting = sum(gain for group, gain in gains.items() if group not in workers)
        gained = _count_workers(timeline, -1) - _count_workers(timeline, timeline.start) - lasting
        first = ageings[workers[0]]
        if not load.per_second:
            load = _Load(first.size_ratio, gained / (2 * first.mean_age_seconds or 1))
    others = [
        group
        for group, ageing in ageings.items()
        if group not in workers
        and (_follows(ageing, load) or _is_workers_table(group, ageing, gained))
    ]
    in_flight = [group for group in workers + others if _has_few_handles(group, gained)]
    return InFlight({group: ageings[group].mean_age_seconds for group in in_flight}, gained)


def _count_workers(timeline: Timeline, index: int) -> int:
    return sum(count for _, _, count in timeline.checkpoints[index].tallies(Tally.PARKED))


def _entries_gained(group: GrowthGroup) -> int:
    entries = group.main.path.entries
    return entries[-1] - entries[group.main.trend.start]


def _has_few_handles(group: GrowthGroup, workers_gained: int) -> bool:
    """Work that ends may still leave its descriptors or child processes behind."""
    most = _ENTRIES_PER_WORKER * max(workers_gained, _entries_gained(group))
    return all(each.count_gained <= most for each in group.resources)


def _follows(ageing: Ageing, load: _Load) -> bool:
    """Objects that are younger than the gap between two units are replaced by each, not in flight."""
    least, most = (load.rise**power for power in _POWERS_OF_THE_LOAD)
    return (
        ageing.has_enough_samples
        and ageing.is_brief
        and load.rise > _LEAST_RISE_OF_LOAD
        and ageing.mean_age_seconds * load.per_second >= 1
        and ageing.size_ratio <= most
        and (ageing.size_ratio <= load.rise or ageing.size_ratio >= least * ageing.age_ratio)
    )


def _is_workers_table(group: GrowthGroup, ageing: Ageing, workers_gained: int) -> bool:
    """Whether a holder with too few samples to judge has only an entry or two for each worker."""
    is_small = 0 < _entries_gained(group) <= _ENTRIES_PER_WORKER * workers_gained
    has_native = any(each.source not in HANDLES for each in group.resources)
    return is_small and not ageing.has_enough_samples and not has_native


def _throughput(timeline: Timeline) -> _Load:
    window = [each.vitals for each in timeline.checkpoints[timeline.start :]]
    first, middle, last = window[0], window[len(window) // 2], window[-1]
    early, late = (
        (after.units - before.units) / (after.seconds - before.seconds or 1)
        for before, after in ((first, middle), (middle, last))
    )
    return _Load(late / early if early > 0 else 1, max(late, 0))
