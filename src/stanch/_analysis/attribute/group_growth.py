"""Gather the growth that has one cause, so that it makes one finding.

The heap walk gives each object to one path, so bytes are never counted twice. A checkpoint's links
say which other paths hold the same objects.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from ..._model.checkpoint import Family, Root
from ..detect.holders import Growth
from ..series.path_names import package_of_file, package_of_module
from ..series.sites import Locator, innermost_own
from ..series.timeline import Path, Timeline
from .groups import (
    GrowthGroup,
    group_of,
    is_dependent,
    is_lasting_context,
    is_thread_machinery,
    owner_of,
)


def _is_threads(growth: Growth) -> bool:
    """Whether what grows is the number of threads that run one function."""
    return growth.is_population and growth.path.root == Root.THREADS


def _serves_any_thread(growth: Growth) -> bool:
    """Whether any kind of thread adds to this growth: a table of threads, or a library's frames."""
    if growth.path.root == Root.FRAMES:
        return growth.is_population and not growth.path.starts_in_user_code
    return is_thread_machinery(growth.path) and not _is_threads(growth)


def group_growth(timeline: Timeline, found: list[Growth], locator: Locator) -> list[GrowthGroup]:
    found = [growth for growth in found if not _waits_for_collector(timeline, growth)]
    shared, other_holders = _shared_bytes(timeline, found)
    joined = {growth: [growth] for growth in found}

    def merge(one: Growth, other: Growth) -> None:
        if joined[one] is not joined[other]:
            parts = joined[one] + joined[other]
            joined.update(dict.fromkeys(parts, parts))

    def has_threads(growth: Growth) -> bool:
        return any(_is_threads(each) for each in joined[growth])

    joints = [pair for pair, size in shared.most_common() if _is_joint(*pair, size)]
    common = [pair for pair in joints if any(map(_serves_any_thread, pair))]
    for pair in joints:
        if pair not in common:
            merge(*pair)
    # Threads that run different functions stay separate findings, though they share some growth.
    if threads := max(filter(_is_threads, found), key=lambda each: each.gain, default=None):
        common += [(growth, threads) for growth in found if is_thread_machinery(growth.path)]
    for one, other in common:
        if not (has_threads(one) and has_threads(other)):
            merge(one, other)
    by_owner: dict[Path, Growth] = {}
    for growth in found:
        merge(growth, by_owner.setdefault(owner_of(growth), growth))

    groups = []
    for parts in {id(parts): parts for parts in joined.values()}.values():
        parts.sort(key=lambda growth: _naming_priority(growth, shared), reverse=True)
        holders = dict.fromkeys(path for each in parts for path in other_holders[each])
        groups.append(replace(group_of(parts, locator), other_holders=tuple(holders)))
    return _fold_symptoms(groups)


def _waits_for_collector(timeline: Timeline, growth: Growth) -> bool:
    """Whether these are mostly weak entries for garbage, which the next collection removes."""
    if not growth.is_weak:
        return False
    start = growth.trend.start
    doomed = timeline.gain_by_shape(growth.members, start, lambda node: node.doomed).total()
    counts = timeline.gain_by_shape(growth.members, start, lambda node: node.objects)
    weak = sum(count for shape, count in counts.items() if shape.family is Family.WEAKREF)
    return doomed > 0.5 * weak


def _shared_bytes(
    timeline: Timeline, found: list[Growth]
) -> tuple[Counter[tuple[Growth, Growth]], dict[Growth, list[Path]]]:
    """Return the bytes that each pair of growths shares, and each growth's `other_holders`."""
    references: Counter[tuple[Growth | Path, Growth, Path]] = Counter()
    for index, sign in ((-1, 1), (timeline.start, -1)):
        ordered = sorted(found, key=lambda growth: len(growth.path.lineage))
        at_row = {row: growth for growth in ordered for row in growth.rows(index)}
        checkpoint, held_from_c = timeline.checkpoints[index], timeline.group(Root.C).subtree(index)
        # Elsewhere a pointer in C memory may be stale, but among these it may close a cycle.
        hidden = (each for each in checkpoint.hidden_links if each.source in held_from_c)
        for link in (*checkpoint.links, *hidden):
            target = at_row.get(link.target)
            if target is None or at_row.get(link.source) is target:
                continue
            source: Growth | Path | None = at_row.get(link.source)
            source = source or timeline.path_at(index, link.source).last_stable_ancestor()
            path = timeline.path_at(index, link.target)
            references[source, target, path] += sign * link.references

    covered: dict[tuple[Growth | Path, Growth], dict[Path, float]] = defaultdict(dict)
    for (source, target, path), count in references.items():
        added = path.objects[-1] - path.objects[timeline.start]
        if count > 0 and added > 0:
            gain = path.total_bytes[-1] - path.total_bytes[timeline.start]
            covered[source, target][path] = gain * min(count / added, 1)

    shared: Counter[tuple[Growth, Growth]] = Counter()
    other_holders: dict[Growth, list[Path]] = defaultdict(list)
    for (source, target), sizes in covered.items():
        size = min(round(sum(sizes.values())), target.gain)
        if isinstance(source, Growth):
            # Threads belong to whatever holds their Thread objects, however small those objects are.
            has_threads = any(path.shape.family is Family.THREAD for path in sizes)
            shared[source, target] = target.gain if _is_threads(source) and has_threads else size
        elif size >= 0.5 * target.gain and _is_strong_holder(source):
            other_holders[target].append(source)
    return shared, other_holders


def _is_strong_holder(path: Path) -> bool:
    has_grown = path.entries[-1] > path.entries[path.timeline.start]
    is_weak = any(each.shape.family is Family.WEAK_CONTAINER for each in path.lineage)
    is_named = len(path.lineage) > 1 and not is_lasting_context(path)
    return has_grown and not is_weak and is_named and path.root != Root.GARBAGE


def _is_joint(source: Growth, target: Growth, size: int) -> bool:
    """Whether two growths share enough bytes to be one leak. A shared request id is not enough."""
    if size < 0.3 * target.gain:
        return False
    return is_dependent(source) or is_dependent(target) or size >= 0.15 * source.gain


def _naming_priority(growth: Growth, shared: Counter[tuple[Growth, Growth]]) -> tuple[bool, float]:
    """Rank growths to name a group: independent ones first, then by size, doubled in user code."""
    held = growth.gain + sum(size for (source, _), size in shared.items() if source is growth)
    held *= not is_lasting_context(growth.path)
    return not is_dependent(growth), held * (2 if growth.path.starts_in_user_code else 1)


def _keeps_buffers(holder: GrowthGroup, buffers: GrowthGroup) -> bool:
    """Whether ownerless buffers come from the holder's own line, and from a library on its path.

    Such buffers only seem ownerless: the walk loses the way to them at any block that was not sampled.
    """
    if any(growth.path.root != Root.BUFFERS for growth in buffers.parts) or holder.main.is_nameless:
        return False
    owners = (each.shape for each in holder.main.path.lineage if each.shape.is_instance)
    packages = {package_of_module(shape.module) for shape in owners if not shape.is_user} - {None}
    return any(
        innermost_own(stack) in holder.sites and package_of_file(stack[0].file) in packages
        for stack, _ in buffers.stacks.most_common(1)
    )


def _fold_symptoms(groups: list[GrowthGroup]) -> list[GrowthGroup]:
    """Make a weak table or an ownerless buffer a symptom of a larger group.

    Objects held from C become a symptom too, if the larger group is allocated on the same line. Buffers
    of any size go with a library's object that grows in the same calls of that library.
    """

    def is_symptom(group: GrowthGroup) -> bool:
        return all(growth.is_weak or growth.path.root == Root.BUFFERS for growth in group.parts)

    def is_part_of(group: GrowthGroup, larger: GrowthGroup) -> bool:
        shares_site = any(site in larger.sites for site, _ in group.sites.most_common(1))
        # Small dicts held from C beside growing threads are the threads' keyword arguments.
        threads = sum(growth.gain for growth in larger.parts if _is_threads(growth))
        is_keywords = group.main.path.shape.name == "dict" and group.main.gain < 0.1 * threads
        if is_symptom(larger):  # a weak table whose entries keep their own keys
            return larger.main.is_weak and is_symptom(group) and shares_site
        return is_symptom(group) or (group.main.is_nameless and (shares_site or is_keywords))

    def weight(group: GrowthGroup) -> float:
        if any(_keeps_buffers(each, group) for each in groups):
            return -math.inf  # They come last, so that their keeper is there to take them.
        # A symptom's size is only estimated from samples, so it may come out larger than its group.
        return group.rate / (1 + is_symptom(group))

    symptoms: dict[GrowthGroup, tuple[Growth, ...]] = {}
    for group in sorted(groups, key=weight, reverse=True):
        keepers = [each for each in symptoms if _keeps_buffers(each, group)]
        if larger := next((each for each in keepers or symptoms if is_part_of(group, each)), None):
            symptoms[larger] += group.parts
        else:
            symptoms[group] = ()
    return [replace(group, symptoms=symptoms[group]) for group in symptoms]
