"""Find growth outside the Python heap: native memory, GPU memory, descriptors, threads, processes.

Growth is totalled by site, so a mistake about its owner cannot hide it. `assign_owners` later gives
it to a holder, where there is one.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum
from functools import cache
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Place, Root, Stack, Tally
from ..series.series import Series, slope
from ..series.sites import Locator, innermost_own, native_frames
from ..series.timeline import Timeline
from ..series.trend import Trend, TrendKind

FEWEST_NATIVE_SAMPLES = 4

_LEAST_NATIVE_BYTES = 32 << 10
_LEAST_BLOCK_BYTES = 256 << 10
_FLOORS_WHEN_SCATTERED = 8
_LEAST_GPU_BYTES = 1 << 20
_LEAST_FRAGMENTED_BYTES = 8 << 20
_LEAST_HANDLES = 6
_CLOCK_TICK_NS = 10**7


class Source(Enum):
    """The kinds of resource. The values of those in HANDLES are keys of `resources_per_unit`."""

    NATIVE = "native"
    FRAGMENTS = "fragments"
    GPU = "gpu"
    DESCRIPTORS = "fds"
    THREADS = "threads"
    PROCESSES = "processes"


class Heap(StrEnum):
    MALLOC = "malloc"
    PYMALLOC = "pymalloc"


HANDLES = (Source.DESCRIPTORS, Source.THREADS, Source.PROCESSES)
IN_PROCESS = (Source.NATIVE, Source.FRAGMENTS, Source.THREADS)


@dataclass(frozen=True, eq=False)
class ResourceGrowth:
    """One thing that piles up outside the Python heap."""

    source: Source
    trend: Trend
    """The trend of the count for descriptors, threads and processes, and of the bytes otherwise."""
    sizes: list[int]
    bytes_rate: float
    what: str = ""
    """The kind of a descriptor, or the name of a process."""
    stack: Stack = ()
    library: str | None = None
    """The path of the shared library that asked for the resource."""
    owners: Counter[int] = field(default_factory=Counter)
    """How much of the resource each row of the last checkpoint owns. Row 0 stands for no owner."""
    is_mapped: bool = False
    """Native memory that came from mmap() rather than malloc()."""
    is_page_cache: bool = False
    """Native memory that fits within the page caches of open files. `apply_page_caches` sets this."""
    is_orphaned: bool = False
    """Processes whose parent has ended."""
    heap: Heap | None = None
    """For fragmentation, the heap that is fragmented."""
    site_count: int = 1
    """If several sites were added up, `stack` and `library` are those of the heaviest."""
    count_gained: int = 0
    """For descriptors, threads and processes, how many were added in the judged window."""
    native_gains: Counter[Stack] = field(default_factory=Counter)
    """For native memory, the bytes that each stack of native frames gained in the judged window."""

    @property
    def site(self) -> Place | None:
        return innermost_own(self.stack) if self.stack else None


class _Item(NamedTuple):
    row: int
    stack: int | None
    size: int
    what: str = ""
    is_orphaned: bool = False


@dataclass
class _Group:
    sizes: list[int]
    counts: list[int]
    latest: list[tuple[_Item, Stack, str | None]] = field(default_factory=list)


def find_resource_growth(timeline: Timeline, locator: Locator) -> list[ResourceGrowth]:
    finder = _Finder(timeline, locator)
    resources = [
        *finder.memory(is_mapped=False),
        *finder.handles(Source.THREADS, lambda checkpoint: _rows(checkpoint, Tally.THREADS)),
        *_gpu(timeline),
        *_fragmentation(timeline),
    ]
    # Mappings are judged only when malloc is sampled. Under another allocator they are its arenas,
    # which do not show who allocates from them.
    if timeline.checkpoints[-1].vitals.native_interval:
        resources += finder.memory(is_mapped=True)
    if all(checkpoint.census for checkpoint in timeline.checkpoints):
        resources += finder.handles(Source.DESCRIPTORS, _descriptors)
        resources += finder.handles(Source.PROCESSES, _children)
    return resources


def library_of(stack: Stack) -> str | None:
    """Return the path of the shared library that made a native call, if the stack names one."""
    return stack[0].file if stack and not stack[0].line else None


def _rows(checkpoint: Checkpoint, section: Tally) -> Iterator[_Item]:
    return (_Item(*row) for row in checkpoint.tallies(section))


def _descriptors(checkpoint: Checkpoint) -> Iterator[_Item]:
    opened = {number: (row, stack) for row, stack, number in checkpoint.tallies(Tally.DESCRIPTORS)}
    for number, kind in checkpoint.census.descriptors if checkpoint.census else ():
        row, stack = opened.get(number, (0, None))
        yield _Item(row, stack, 0, kind)


def _children(checkpoint: Checkpoint) -> Iterator[_Item]:
    spawns = sorted((time, stack) for _, stack, time in checkpoint.tallies(Tally.SPAWNS))
    for child in checkpoint.census.children if checkpoint.census else ():
        # The kernel rounds a start time down to its clock's tick.
        before = bisect_left(spawns, (child.started_boot_ns + _CLOCK_TICK_NS,))
        what = f"orphaned {child.name}" if child.is_orphan else child.name
        stack = spawns[before - 1][1] if before else None
        yield _Item(0, stack, child.memory_bytes, what, child.is_orphan)


Items = Callable[[Checkpoint], Iterable[_Item]]


class _Finder:
    def __init__(self, timeline: Timeline, locator: Locator) -> None:
        self._timeline = timeline
        self._garbage = timeline.group(Root.GARBAGE)

        @cache
        def split(index: int, number: int | None) -> tuple[Stack, Place | None, str | None]:
            stack = () if number is None else timeline.checkpoints[index].stack(number)
            frames = locator.python_frames(stack)
            return frames, innermost_own(frames) if frames else None, library_of(stack)

        self._split = split

    def _grouped(
        self, items: Items, key: Callable[[_Item, Place | None, str | None], Hashable]
    ) -> Iterable[_Group]:
        length = len(self._timeline.checkpoints)
        groups: dict[Hashable, _Group] = defaultdict(lambda: _Group([0] * length, [0] * length))
        for index, checkpoint in enumerate(self._timeline.checkpoints):
            garbage = self._garbage.subtree(index)
            for item in items(checkpoint):
                if item.row in garbage:  # `uncollected_cycles` judges what garbage owns
                    continue
                frames, site, library = self._split(index, item.stack)
                group = groups[key(item, site, library)]
                group.sizes[index] += item.size
                group.counts[index] += 1
                if index == length - 1:
                    group.latest.append((item, frames, library))
        return groups.values()

    def memory(self, *, is_mapped: bool) -> Iterator[ResourceGrowth]:
        timeline = self._timeline
        interval = timeline.checkpoints[-1].vitals.native_interval
        least = max(_LEAST_NATIVE_BYTES, FEWEST_NATIVE_SAMPLES * interval)
        section = Tally.MAPPINGS if is_mapped else Tally.NATIVE
        small = []
        for group in self._grouped(
            lambda checkpoint: _rows(checkpoint, section),
            lambda item, site, library: (site, library),
        ):
            trend = timeline.judge(group.sizes, least)
            if trend.kind in (TrendKind.FLAT, TrendKind.UNSURE) and not is_mapped:
                trend = self._by_resident_memory(group.sizes) or trend
            late = group.sizes[timeline.start :]
            is_arena = is_mapped and group.counts[-1] - group.counts[trend.start] < _LEAST_HANDLES
            if trend.kind is not TrendKind.FLAT and trend.rate > 0 and not is_arena:
                resource = _summarise(Source.NATIVE, trend, trend.rate, group)
                yield self._with_native_gains(replace(resource, is_mapped=is_mapped), section)
            elif not is_mapped and max(late) - min(late) < least:
                small.append(group)
        if small and (scattered := self._scattered(small, _FLOORS_WHEN_SCATTERED * least)):
            yield self._with_native_gains(scattered, section)

    def _with_native_gains(self, resource: ResourceGrowth, section: Tally) -> ResourceGrowth:
        """Split the site's gain by native stack. The stack that holds most may not be one that grows."""
        gains: Counter[Stack] = Counter()
        origin, checkpoints = (resource.site, resource.library), self._timeline.checkpoints
        for index, sign in ((len(checkpoints) - 1, 1), (resource.trend.start, -1)):
            checkpoint, garbage = checkpoints[index], self._garbage.subtree(index)
            for row, number, size in checkpoint.tallies(section):
                if row not in garbage and self._split(index, number)[1:] == origin:
                    gains[native_frames(checkpoint.stack(number))] += sign * size
        return replace(resource, native_gains=gains)

    def _by_resident_memory(self, sizes: list[int]) -> Trend | None:
        """Judge a site that takes its memory in a few large blocks by how fast those are filled.

        Resident memory outside the Python heap shows that, if the site accounts for most of it.
        """
        timeline = self._timeline
        site = Series(timeline.xs, sizes)[timeline.start :]
        if sum(change >= _LEAST_BLOCK_BYTES for change in site.changes) < 2:
            return None
        resident = [
            each.vitals.resident_bytes - each.vitals.probe_bytes - each.free_bytes - each.heap_bytes
            for each in timeline.checkpoints
        ]
        trend = timeline.judge(resident, _LEAST_BLOCK_BYTES)
        is_most = 2 * site.gain > resident[-1] - resident[timeline.start]
        return trend if is_most and trend.kind is TrendKind.RISING else None

    def _scattered(self, groups: list[_Group], least: int) -> ResourceGrowth | None:
        """Judge the sum of sites that are each too small to judge alone.

        Sites that shrank are in the sum too, or chance alone would make it rise.
        """
        sizes = [sum(each) for each in zip(*(group.sizes for group in groups), strict=True)]
        trend = self._timeline.judge(sizes, least)
        grown = [each for each in groups if each.sizes[-1] > 1.25 * each.sizes[trend.start]]
        if trend.kind is not TrendKind.RISING or trend.rate <= 0 or not grown:
            return None
        pooled = _Group(sizes, [], [each for group in grown for each in group.latest])
        resource = _summarise(Source.NATIVE, trend, trend.rate, pooled)
        return replace(resource, site_count=len(grown))

    def handles(self, source: Source, items: Items) -> Iterator[ResourceGrowth]:
        timeline = self._timeline

        # Sockets are grouped without their peer, which is lost when the other end hangs up.
        # Processes are grouped by name, because their site is only inferred.
        def key(item: _Item, site: Place | None, library: str | None) -> Hashable:
            return item.what if source is Source.PROCESSES else (site, item.what.partition(" ")[0])

        for group in self._grouped(items, key):
            trend = timeline.judge(group.counts, _LEAST_HANDLES)
            if trend.kind is not TrendKind.FLAT and trend.rate > 0:
                rate = slope(timeline.xs[trend.start :], group.sizes[trend.start :])
                gained = group.counts[-1] - group.counts[trend.start]
                yield replace(_summarise(source, trend, max(rate, 0), group), count_gained=gained)


def _summarise(source: Source, trend: Trend, rate: float, group: _Group) -> ResourceGrowth:
    owners: Counter[int] = Counter()
    origins: Counter[tuple[Stack, str | None]] = Counter()
    for item, frames, library in group.latest:
        weight = 1 if source in HANDLES else item.size
        owners[item.row] += weight
        origins[frames, library] += weight
    [((stack, library), _)] = origins.most_common(1)
    [(what, _)] = Counter(item.what for item, _, _ in group.latest).most_common(1)
    is_orphaned = all(item.is_orphaned for item, _, _ in group.latest)
    return ResourceGrowth(
        source, trend, group.sizes, rate, what, stack, library, owners, is_orphaned=is_orphaned
    )


def _gpu(timeline: Timeline) -> Iterator[ResourceGrowth]:
    length = len(timeline.checkpoints)
    sizes: dict[Hashable, list[int]] = defaultdict(lambda: [0] * length)
    owners: dict[Hashable, Counter[int]] = defaultdict(Counter)
    for index, checkpoint in enumerate(timeline.checkpoints):
        for row, _, size in checkpoint.tallies(Tally.DEVICE):
            holder = timeline.path_at(index, row).last_stable_ancestor()
            sizes[holder][index] += size
            owners[holder][row] += size * (index == length - 1)
    for key, series in sizes.items():
        trend = timeline.judge(series, _LEAST_GPU_BYTES)
        if trend.kind is not TrendKind.FLAT:
            yield ResourceGrowth(Source.GPU, trend, series, trend.rate, owners=+owners[key])


def _is_left_by_release(timeline: Timeline, free: list[int], start: int) -> bool:
    """Whether free memory last rose because the program freed some, so that the process did not grow."""
    halfway = (free[start] + free[-1]) / 2
    since = max(index for index in range(start, len(free)) if free[index] <= halfway)
    first, last = (timeline.checkpoints[at].vitals.resident_bytes for at in (since, -1))
    return 2 * (last - first) < free[-1] - free[since]


def _fragmentation(timeline: Timeline) -> Iterator[ResourceGrowth]:
    vitals = [checkpoint.vitals for checkpoint in timeline.checkpoints]
    sizes = [checkpoint.free_bytes for checkpoint in timeline.checkpoints]
    trend = timeline.judge(sizes, _LEAST_FRAGMENTED_BYTES)
    if trend.kind is TrendKind.FLAT or _is_left_by_release(timeline, sizes, trend.start):
        return
    is_malloc = (
        vitals[-1].malloc_free_bytes - vitals[trend.start].malloc_free_bytes
        > (sizes[-1] - sizes[trend.start]) / 2
    )
    owners: Counter[int] = Counter()
    if is_malloc:
        pinned = timeline.checkpoints[-1].tallies(Tally.PINNED)
        owners.update({row: size for row, _, size in pinned})
        owners[0] += max(vitals[-1].malloc_free_bytes - owners.total(), 0)
    heap = Heap.MALLOC if is_malloc else Heap.PYMALLOC
    yield ResourceGrowth(Source.FRAGMENTS, trend, sizes, trend.rate, owners=owners, heap=heap)
