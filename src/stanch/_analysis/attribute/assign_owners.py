"""Give growth outside the Python heap to the holder that causes it, where there is one.

The best evidence is a pointer from the holder's objects. Failing that, growth goes with other
growth from the same line, or from the same library, whose holder is known.
"""

from collections import Counter
from dataclasses import replace

from ..._model.checkpoint import Edge, Root, Tally
from ..detect.holders import Growth
from ..detect.resource_growth import HANDLES, Heap, ResourceGrowth, Source
from ..series.path_names import package_of_module
from ..series.sites import Locator
from ..series.timeline import Path, Timeline
from ..series.trend import Trend
from .groups import GrowthGroup, group_of

_OWNED_SHARE = 0.3
_MINOR_SHARE = 0.1
_MANY_THREADS = 4
_LEAST_UNHELD_BYTES = 256 << 10
_NAMELESS_ROOTS = {Root.C, Root.UNREACHED, Root.BUFFERS, Root.GARBAGE, Root.THREADS}


def assign_owners(
    timeline: Timeline, locator: Locator, groups: list[GrowthGroup], resources: list[ResourceGrowth]
) -> tuple[list[GrowthGroup], list[ResourceGrowth]]:
    """Return the groups with the resources that they own, and the notable resources left over."""
    groups, remaining = _assign_by_pointer(timeline, locator, groups, resources)
    unowned = []
    for resource in remaining:
        if related := _related_group(resource, groups):
            extended = replace(related, resources=(*related.resources, resource))
            groups = [extended if each is related else each for each in groups]
        elif _is_notable(timeline, resource):
            unowned.append(resource)
    return _fold_descriptor_tables(list(map(_without_minor_fragmentation, groups))), unowned


def _assign_by_pointer(
    timeline: Timeline, locator: Locator, groups: list[GrowthGroup], resources: list[ResourceGrowth]
) -> tuple[list[GrowthGroup], list[ResourceGrowth]]:
    """Give each resource to the holder that points to it. Return the groups and the remainder."""
    by_row = _groups_by_row(timeline, groups)
    by_path = {growth.path: group for group in groups for growth in group.parts}
    owned = {group: group.resources for group in groups}
    remaining = []
    for resource in sorted(resources, key=lambda each: each.bytes_rate, reverse=True):
        owner = _owner(timeline, resource, by_row)
        if isinstance(owner, Path) and owner not in by_path and not _is_involved(owner, resource):
            owner = None
        if isinstance(owner, Path) and owner not in by_path and _is_notable(timeline, resource):
            # This holder does not grow in the Python heap, so it has no group yet.
            trend = Trend(resource.trend.kind, resource.trend.start)
            by_path[owner] = group_of([Growth(owner, [], [0] * len(timeline.xs), trend)], locator)
        if group := by_path.get(owner) if isinstance(owner, Path) else owner:
            owned[group] = (*owned.get(group, ()), resource)
        else:
            remaining.append(resource)
    return [replace(group, resources=owned[group]) for group in owned], remaining


def _groups_by_row(timeline: Timeline, groups: list[GrowthGroup]) -> dict[int, GrowthGroup]:
    """Map each row of the last checkpoint to the group that is blamed for what the row owns.

    The walk gives a shared object to its nearest holder. But if the library that defines the object
    also keeps it in a table, that table is blamed: dropping the object elsewhere frees nothing.
    """
    by_row = {row: group for group in groups for each in group.all_growth for row in each.rows(-1)}
    last, listed = timeline.checkpoints[-1], {}
    for link in last.links:
        table, holder = by_row.get(link.source), by_row.get(link.target)
        if table and holder and not table.main.is_weak:
            target = timeline.path_at(-1, link.target)
            package = package_of_module(target.shape.module)
            is_most = 2 * link.references >= target.objects[-1]
            if package and is_most and _package(table) == package != _package(holder):
                listed.update(dict.fromkeys(last.subtree(link.target), table))
    return by_row | listed


def _package(group: GrowthGroup) -> str | None:
    """Return the library in whose module the holder's path begins, if any."""
    path = group.main.path
    is_global = path.root == Root.MODULES and len(path.lineage) > 1 and not path.starts_in_user_code
    return package_of_module(path.lineage[1].shape.module) if is_global else None


def _is_notable(timeline: Timeline, resource: ResourceGrowth) -> bool:
    """Whether the growth deserves its own finding. Libraries have many small, slow-filling tables."""
    if resource.source is Source.FRAGMENTS:
        # malloc gives each thread an arena, whose free space grows until the thread has peaked.
        last = timeline.checkpoints[-1]
        threads = len(list(last.tallies(Tally.THREADS)))
        has_arenas = resource.heap is Heap.MALLOC and threads >= _MANY_THREADS
        return not has_arenas or 2 * resource.sizes[-1] > last.vitals.resident_bytes
    gain = resource.sizes[-1] - resource.sizes[resource.trend.start]
    return resource.source in HANDLES or gain >= _LEAST_UNHELD_BYTES


def _owner(
    timeline: Timeline, resource: ResourceGrowth, by_row: dict[int, GrowthGroup]
) -> GrowthGroup | Path | None:
    votes: Counter[GrowthGroup | Path] = Counter()
    for row, amount in resource.owners.items():
        if row in by_row:
            votes[by_row[row]] += amount
        elif row:
            holder = _enclosing_object(timeline.path_at(-1, row).last_stable_ancestor())
            if len(holder.lineage) > 1 and holder.root not in _NAMELESS_ROOTS:
                votes[holder] += amount
    for owner, amount in votes.most_common(1):
        if amount >= _OWNED_SHARE * resource.owners.total():
            return owner
    return None


def doubted_owner(timeline: Timeline, resource: ResourceGrowth) -> Path | None:
    """Return the holder that points to this growth, if nothing else ties the two together."""
    owner = _owner(timeline, resource, {})
    return owner if isinstance(owner, Path) and not _is_involved(owner, resource) else None


def _is_involved(holder: Path, resource: ResourceGrowth) -> bool:
    """Whether there is more than a pointer to tie native growth to a holder that does not grow itself.

    One stale word can lead to all of a library's linked cache. So a path that lies wholly in libraries
    counts only if the memory is allocated by the code of a module on that path.
    """
    shapes = [each.shape for each in holder.lineage]
    if (
        resource.source is not Source.NATIVE
        or not resource.stack
        or any(it.is_user for it in shapes)
    ):
        return True
    files = [place.file.removesuffix(".py").removesuffix("/__init__") for place in resource.stack]
    modules = tuple(f"/{it.module.replace('.', '/')}" for it in shapes if it.module)
    return any(file.endswith(modules) for file in files)


def _enclosing_object(path: Path) -> Path:
    """Climb from an object's unnamed parts to the object, as from a statement to its connection."""
    for each in reversed(path.lineage):
        if each.step.edge is Edge.UNNAMED and each.parent:
            path = each.parent
        elif each.step.name:
            break
    return path


def _related_group(resource: ResourceGrowth, groups: list[GrowthGroup]) -> GrowthGroup | None:
    """Find a group from the same line or library, for a resource that no holder points to."""
    groups = sorted(groups, key=lambda group: group.rate, reverse=True)
    if resource.source is Source.FRAGMENTS:
        # Python's arenas are pinned by the small objects that stay, so blame the largest leak.
        return groups[0] if groups and resource.heap is Heap.PYMALLOC else None
    site = resource.site
    for group in groups:
        if site and any(site == other.site for other in group.resources):
            return group
    if site and any(site in group.sites for group in groups):
        group = max(groups, key=lambda group: group.sites[site])
        # One line may both keep a Python object and leak in C, so large native growth stays apart.
        if resource.source in HANDLES or resource.bytes_rate < _MINOR_SHARE * group.rate:
            return group
    for group in groups:
        native = [each for each in group.resources if each.source is Source.NATIVE]
        rates = [each.bytes_rate for each in native if each.library == resource.library]
        if resource.library and rates and sum(rates) >= 0.05 * resource.bytes_rate:
            return group
    return None


def _fold_descriptor_tables(groups: list[GrowthGroup]) -> list[GrowthGroup]:
    """Count an event loop's table of descriptors as a symptom of the group that keeps them open."""
    tables = [group for group in groups if all(map(_lists_descriptors, group.parts))]
    owners = [
        group
        for group in groups
        if group not in tables and any(each.source in HANDLES for each in group.resources)
    ]
    if not owners:
        return groups
    owner = max(owners, key=lambda group: group.rate)
    merged = replace(
        owner,
        symptoms=sum((table.all_growth for table in tables), owner.symptoms),
        resources=sum((table.resources for table in tables), owner.resources),
    )
    return [merged if group is owner else group for group in groups if group not in tables]


def _lists_descriptors(growth: Growth) -> bool:
    in_selector = any(each.shape.module == "selectors" for each in growth.path.lineage)
    return growth.path.root == Root.LOOPS and in_selector


def _without_minor_fragmentation(group: GrowthGroup) -> GrowthGroup:
    """Drop fragmentation that is under half of the group's rate, since every leak leaves some."""
    kept = (
        each
        for each in group.resources
        if each.source is not Source.FRAGMENTS or each.bytes_rate >= group.rate / 2
    )
    return replace(group, resources=tuple(kept))
