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
from .causes import Cause, cause_of

_OWNED_SHARE = 0.3
_MINOR_SHARE = 0.1
_MANY_THREADS = 4
_LEAST_UNHELD_BYTES = 256 << 10
_NAMELESS_ROOTS = {Root.C, Root.UNREACHED, Root.BUFFERS, Root.GARBAGE, Root.THREADS}


def assign_owners(
    timeline: Timeline, locator: Locator, causes: list[Cause], resources: list[ResourceGrowth]
) -> tuple[list[Cause], list[ResourceGrowth]]:
    """Return the causes with the resources that they own, and the notable resources left over."""
    causes, remaining = _assign_by_pointer(timeline, locator, causes, resources)
    unowned = []
    for resource in remaining:
        if related := _related_cause(resource, causes):
            extended = replace(related, resources=(*related.resources, resource))
            causes = [extended if each is related else each for each in causes]
        elif _is_notable(timeline, resource):
            unowned.append(resource)
    return _fold_descriptor_tables(list(map(_without_minor_fragmentation, causes))), unowned


def _assign_by_pointer(
    timeline: Timeline, locator: Locator, causes: list[Cause], resources: list[ResourceGrowth]
) -> tuple[list[Cause], list[ResourceGrowth]]:
    """Give each resource to the holder that points to it. Return the causes and the remainder."""
    by_row = _causes_by_row(timeline, causes)
    by_path = {growth.path: cause for cause in causes for growth in cause.parts}
    owned = {cause: cause.resources for cause in causes}
    remaining = []
    for resource in sorted(resources, key=lambda each: each.bytes_rate, reverse=True):
        owner = _owner(timeline, resource, by_row)
        if isinstance(owner, Path) and owner not in by_path and _is_notable(timeline, resource):
            # This holder does not grow in the Python heap, so it has no cause yet.
            trend = Trend(resource.trend.kind, resource.trend.start)
            by_path[owner] = cause_of([Growth(owner, [], [0] * len(timeline.xs), trend)], locator)
        if cause := by_path.get(owner) if isinstance(owner, Path) else owner:
            owned[cause] = (*owned.get(cause, ()), resource)
        else:
            remaining.append(resource)
    return [replace(cause, resources=owned[cause]) for cause in owned], remaining


def _causes_by_row(timeline: Timeline, causes: list[Cause]) -> dict[int, Cause]:
    """Map each row of the last checkpoint to the cause that is blamed for what the row owns.

    The walk gives a shared object to its nearest holder. But if the library that defines the object
    also keeps it in a table, that table is blamed: dropping the object elsewhere frees nothing.
    """
    by_row = {row: cause for cause in causes for each in cause.all_growth for row in each.rows(-1)}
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


def _package(cause: Cause) -> str | None:
    """Return the library in whose module the holder's path begins, if any."""
    path = cause.main.path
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
    timeline: Timeline, resource: ResourceGrowth, by_row: dict[int, Cause]
) -> Cause | Path | None:
    votes: Counter[Cause | Path] = Counter()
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


def _enclosing_object(path: Path) -> Path:
    """Climb from an object's unnamed parts to the object, as from a statement to its connection."""
    for each in reversed(path.lineage):
        if each.step.edge is Edge.UNNAMED and each.parent:
            path = each.parent
        elif each.step.name:
            break
    return path


def _related_cause(resource: ResourceGrowth, causes: list[Cause]) -> Cause | None:
    """Find a cause from the same line or library, for a resource that no holder points to."""
    causes = sorted(causes, key=lambda cause: cause.rate, reverse=True)
    if resource.source is Source.FRAGMENTS:
        # Python's arenas are pinned by the small objects that stay, so blame the largest leak.
        return causes[0] if causes and resource.heap is Heap.PYMALLOC else None
    site = resource.site
    for cause in causes:
        if site and any(site == other.site for other in cause.resources):
            return cause
    if site and any(site in cause.sites for cause in causes):
        cause = max(causes, key=lambda cause: cause.sites[site])
        # One line may both keep a Python object and leak in C, so large native growth stays apart.
        if resource.source in HANDLES or resource.bytes_rate < _MINOR_SHARE * cause.rate:
            return cause
    for cause in causes:
        native = [each for each in cause.resources if each.source is Source.NATIVE]
        rates = [each.bytes_rate for each in native if each.library == resource.library]
        if resource.library and rates and sum(rates) >= 0.05 * resource.bytes_rate:
            return cause
    return None


def _fold_descriptor_tables(causes: list[Cause]) -> list[Cause]:
    """Count an event loop's table of descriptors as a symptom of the cause that keeps them open."""
    tables = [cause for cause in causes if all(map(_lists_descriptors, cause.parts))]
    owners = [
        cause
        for cause in causes
        if cause not in tables and any(each.source in HANDLES for each in cause.resources)
    ]
    if not owners:
        return causes
    owner = max(owners, key=lambda cause: cause.rate)
    merged = replace(
        owner,
        symptoms=sum((table.all_growth for table in tables), owner.symptoms),
        resources=sum((table.resources for table in tables), owner.resources),
    )
    return [merged if cause is owner else cause for cause in causes if cause not in tables]


def _lists_descriptors(growth: Growth) -> bool:
    in_selector = any(each.shape.module == "selectors" for each in growth.path.lineage)
    return growth.path.root == Root.LOOPS and in_selector


def _without_minor_fragmentation(cause: Cause) -> Cause:
    """Drop fragmentation that is under half of the cause's rate, since every leak leaves some."""
    kept = (
        each
        for each in cause.resources
        if each.source is not Source.FRAGMENTS or each.bytes_rate >= cause.rate / 2
    )
    return replace(cause, resources=tuple(kept))
