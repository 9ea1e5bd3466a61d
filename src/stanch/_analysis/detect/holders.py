"""Find holders: paths whose own count of objects is stable while what they hold keeps growing."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from ..._model.checkpoint import Edge, Family, Root
from ..series.series import slope
from ..series.timeline import Path, Timeline
from ..series.trend import Trend, TrendKind

LEAST_GAIN_BYTES = 4096
"""Smaller gains are ignored, because checkpoints leave out paths of under 2 KiB."""

LEAST_GAIN_ENTRIES = 8
_LEAST_SAMPLES = 10

# Roots whose members are unrelated to each other, so that each member is judged alone.
_POPULATIONS = {Root.FRAMES, Root.LOOPS, Root.CONTEXTVARS, Root.THREADS, Root.C, Root.UNREACHED}
_SAMPLED = {Root.UNREACHED, Root.BUFFERS}


@dataclass(frozen=True, eq=False)
class Growth:
    """Bytes that pile up at one place."""

    path: Path
    members: list[Path]
    """The paths whose objects multiply: those below `path`, or else `path` itself."""
    series: list[int]
    trend: Trend
    via: list[Path] = field(default_factory=list)
    """For a chain of objects, the steps from one link to the next."""

    @property
    def gain(self) -> int:
        return self.series[-1] - self.series[self.trend.start]

    @property
    def is_population(self) -> bool:
        """Whether the objects at `path` itself multiply, so that it does not name their holder."""
        return self.path in self.members

    @property
    def is_nameless(self) -> bool:
        """Whether these are objects or buffers that multiply with only C code to hold them."""
        return self.path.root == Root.BUFFERS or (self.is_population and self.path.is_held_from_c)

    @property
    def is_traceback(self) -> bool:
        """Whether this is one exception's traceback, which lengthens each time it is raised."""
        return bool(self.via) and self.path.shape.family is Family.TRACEBACK

    @cached_property
    def is_weak(self) -> bool:
        """Whether the holder's references are weak, so that something else keeps the objects."""
        if any(
            step.shape.family is Family.WEAK_CONTAINER or step.step.name == "__subclasses__()"
            for step in self.path.lineage
        ):
            return True
        values = [member for member in self.members if member.step.edge is not Edge.KEY]
        return any(
            paths and all(each.shape.family is Family.WEAKREF for each in paths)
            for paths in (values, [each for each in self.members if each not in values])
        )

    def rows(self, index: int) -> set[int]:
        own = self.path.rows[index]
        rows = {row for member in self.members for row in member.subtree(index)}
        return rows if own is None else rows | {own}


def find_growth(timeline: Timeline) -> list[Growth]:
    found: list[Growth] = []
    for root in timeline.top.children.values():
        if root.step.name in _POPULATIONS:
            for member in root.children.values():
                found += _search_population(member)
        elif root.step.name != Root.GARBAGE:
            found += _search(root)
    return [_as_chain(growth) for growth in found if _has_enough_evidence(growth)]


def _varies(path: Path) -> bool:
    totals = path.total_bytes[path.timeline.start :]
    return totals[-1] - min(totals) >= LEAST_GAIN_BYTES


def _multiplies(path: Path) -> bool:
    # A checkpoint leaves out small paths, so a count of zero means unknown.
    counts = [count for count in path.objects[path.timeline.start :] if count]
    if not counts or not path.objects[-1] or counts[-1] <= counts[0]:
        return False
    falls = sum(max(before - after, 0) for before, after in pairwise(counts))
    return falls <= 2 * (counts[-1] - counts[0])


def _number_explains_growth(path: Path, series: list[int]) -> bool:
    start, counts = path.timeline.start, path.objects
    by_number = (counts[-1] - counts[start]) * series[-1] / max(counts[-1], 1)
    return by_number >= 0.5 * (series[-1] - series[start])


def _appeared_and_stayed_flat(path: Path) -> bool:
    """Whether the path appeared during the run and then kept its size, as a new class does."""
    totals = path.total_bytes[path.timeline.start :]
    present = [total for total in totals if total]
    return not totals[0] and bool(totals[-1]) and present[-1] - present[0] < LEAST_GAIN_BYTES


def _search_population(path: Path) -> list[Growth]:
    if not _varies(path):
        return []
    if not _multiplies(path):
        return _search(path)
    inner = _search_within_each(path)
    rest = _subtract(path.total_bytes, *(growth.series for growth in inner))
    return inner + _growth_if_any(path, [path], rest, path.objects)


def _search_within_each(path: Path) -> list[Growth]:
    """Find growth inside objects that also multiply slowly, such as each session's messages."""
    if _number_explains_growth(path, path.total_bytes) or path.nodes[-1].folded:
        return []
    return [each for each in _search(path) if not _number_explains_growth(each.path, each.series)]


def _search(path: Path) -> list[Growth]:
    if not _varies(path):
        return []
    takes_entries = path.entries[-1] > path.entries[path.timeline.start]
    found: list[Growth] = []
    members: list[Path] = []
    elsewhere: list[list[int]] = []
    for child in path.children.values():
        if _multiplies(child):
            inner = _search_within_each(child)
            members.append(child)
            elsewhere += [growth.series for growth in inner]
            found += inner
        elif takes_entries and _appeared_and_stayed_flat(child):
            members.append(child)
        else:
            elsewhere.append(child.total_bytes)
            found += _search(child)
    rest = _subtract(path.total_bytes, *elsewhere)
    return found + _growth_if_any(path, members, rest, path.entries)


def _subtract(series: list[int], *others: list[int]) -> list[int]:
    return [value - sum(rest) for value, *rest in zip(series, *others, strict=True)]


def _growth_if_any(
    path: Path, members: list[Path], series: list[int], counts: list[int]
) -> list[Growth]:
    timeline = path.timeline
    trend = timeline.judge(series, LEAST_GAIN_BYTES)
    if series[-1] - series[timeline.start] >= LEAST_GAIN_BYTES:
        # A hash table's bytes grow in jumps, but its count of entries grows evenly.
        by_count = timeline.judge(counts, LEAST_GAIN_ENTRIES)
        if by_count.kind is TrendKind.RISING and trend.kind is not TrendKind.RISING:
            rate = slope(timeline.xs[by_count.start :], series[by_count.start :])
            trend = by_count.scaled(rate / by_count.rate)
        elif by_count.kind is TrendKind.FLAT and _has_filled(counts, series, timeline.start):
            return []
    if trend.kind is TrendKind.FLAT or trend.rate <= 0:
        return []
    return [Growth(path, members, series, trend)]


def _has_filled(counts: list[int], series: list[int], start: int) -> bool:
    """Whether the entries grew and then stopped, with at most a resize or two since."""
    full = max(counts.index(counts[-1]), start)
    later_rises = sum(after > before for before, after in pairwise(series[full:]))
    has_grown = counts[-1] - counts[start] >= LEAST_GAIN_ENTRIES
    return has_grown and len(counts) - full > 3 and later_rises <= 2


def _has_only_moved(growth: Growth) -> bool:
    """Whether the last checkpoint reached old objects by a new path, as a local at shutdown does."""
    heap = [each.heap_bytes for each in growth.path.timeline.checkpoints[growth.trend.start :]]
    return not any(growth.series[:-1]) and 2 * (heap[-1] - min(heap)) < growth.gain


def _has_enough_evidence(growth: Growth) -> bool:
    path, start = growth.path, growth.trend.start
    if growth.trend.kind is TrendKind.UNSURE and _has_only_moved(growth):
        return False
    if path.root in _SAMPLED:
        return path.entries[-1] - path.entries[start] >= _LEAST_SAMPLES
    names = [each.step.name or each.shape.module for each in path.lineage]
    if names in ([Root.MODULES], [Root.MODULES, "sys", "path_importer_cache"]):
        # Lazy imports come now and then. Only modules made for each unit add to every interval.
        return path.timeline.judge(path.entries, LEAST_GAIN_ENTRIES).is_every_interval
    return True


def _as_chain(growth: Growth) -> Growth:
    """If the growth is a linked chain, move it up from the links to the variable that holds them."""
    start = growth.trend.start
    folding = [m for m in growth.members if m.nodes[-1].folded > m.nodes[start].folded]
    has_doubled = growth.path.entries[-1] > 2 * growth.path.entries[start] > 0
    if growth.is_population or not folding or has_doubled:
        return growth
    link = max(folding, key=lambda member: member.total_bytes[-1])
    lineage = link.lineage
    same = [i for i, each in enumerate(lineage) if each.step == link.step]
    if len(same) < 2:
        return growth
    holder = lineage[same[0] - 1]
    while holder.parent and holder.shape == holder.parent.shape == link.shape:
        holder = holder.parent
    turn = lineage[same[-2] + 1 :]
    first = next((i for i, each in enumerate(turn) if each.step.name), 0)
    return Growth(holder, growth.members, growth.series, growth.trend, turn[first:] + turn[:first])
