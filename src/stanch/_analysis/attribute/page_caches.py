"""Recognise native growth that is only a library's cache of a file's pages, and say where it ends.

knowledge/known_limits.toml lists the libraries. A database in memory is allocated by the same code
but has no limit, so the allowance goes only to an object that has a file open. A cache that was set
larger than its library's default looks like a leak while it fills beyond that.
"""

import os
from collections import Counter
from dataclasses import replace

from ..._model.checkpoint import Checkpoint, Tally
from ..detect.resource_growth import ResourceGrowth, Source, library_of
from ..knowledge import page_cache_bytes
from ..series.sites import without_native_frames
from ..series.timeline import Timeline
from ..series.trend import Trend, TrendKind

_NEGLIGIBLE_SHARE = 0.1


def apply_page_caches(timeline: Timeline, resources: list[ResourceGrowth]) -> list[ResourceGrowth]:
    """Mark each growth that fits within the page caches of its owners as slowing."""
    return [
        _limited(timeline, each) if each.source is Source.NATIVE else each for each in resources
    ]


def _limited(timeline: Timeline, resource: ResourceGrowth) -> ResourceGrowth:
    last, library = timeline.checkpoints[-1], os.path.basename(resource.library or "")
    shapes = {row: last.step(last.node(row)).shape for row in resource.owners if row}
    per_file = {
        row: page_cache_bytes(f"{shape.module}.{shape.name}", library)
        for row, shape in shapes.items()
    }
    if not any(per_file.values()):
        return resource
    files = _files_by_owner(last, resource.library)
    limits = {
        row: limit
        for row, size in per_file.items()
        if resource.owners[row] < (limit := min(last.node(row).objects, files[row]) * size)
    }
    # One line may open both files and in-memory databases, and the latter have no limit.
    rest = Counter({row: size for row, size in resource.owners.items() if row not in limits})
    if rest.total() - rest[0] > _NEGLIGIBLE_SHARE * resource.owners.total():
        return replace(resource, owners=rest)
    room = sum(limits.values()) - resource.sizes[-1]
    if room <= 0 or 2 * rest[0] > resource.owners.total():
        return resource
    trend = Trend(TrendKind.SLOWING, resource.trend.start, resource.trend.rate, still_to_come=room)
    return replace(resource, trend=trend, is_page_cache=True)


def _files_by_owner(checkpoint: Checkpoint, library: str | None) -> Counter[int]:
    """Count each row's open files: those opened by a stack that also allocated one of its blocks.

    When a library opens a file, the probe records its next few blocks. Their owner, which for SQLite
    is a connection or a statement depending on the build, also owns the pages.
    """
    descriptors = checkpoint.census.descriptors if checkpoint.census else ()
    still_open = {number for number, _ in descriptors}
    openings = Counter(
        checkpoint.stack(stack)
        for _, stack, number in checkpoint.tallies(Tally.DESCRIPTORS)
        if number in still_open and library_of(checkpoint.stack(stack)) == library
    )
    # The stack of a block also has native frames, which that of a descriptor lacks.
    owned = {(row, stack) for row, stack, _ in checkpoint.tallies(Tally.NATIVE) if row}
    files: Counter[int] = Counter()
    for row, stack in {(row, without_native_frames(checkpoint.stack(each))) for row, each in owned}:
        files[row] += openings[stack]
    return files
