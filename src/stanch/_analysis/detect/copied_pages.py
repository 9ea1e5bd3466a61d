"""Find copy-on-write in a forked process: inherited pages that keep becoming its own.

Resident memory stays flat meanwhile, so only the split into shared and private pages shows it. The
evidence says which data lies on the copied pages. It does not say which process wrote to them, as
a page also becomes private when every other process has copied it.

Every worker copies some of the interpreter and its libraries as it first runs their code. That is
spread over many modules, and is taken for warm-up. A copy that is made all at once, or before the
first checkpoint, is no growth and is not reported.
"""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from ..._model.checkpoint import Root, Shared
from ..series.timeline import Path, Timeline
from ..series.trend import Trend, TrendKind

_LEAST_GAIN_BYTES = 8 << 20
_LEAST_UNKNOWN_GAIN_BYTES = 16 << 20
"""If the pages could not be listed, only their amount tells copied data from warm-up."""
_LEAST_HOLDER_BYTES = 2 << 20
_NAMELESS_ROOTS = (Root.GARBAGE, Root.UNREACHED, Root.BUFFERS)
_NOTHING = Shared(0, 0)


class Contents(Enum):
    """What most of the copied pages hold."""

    OBJECTS = auto()  # Python objects, with their reference counts
    BUFFERS = auto()  # the inside of large Python objects
    NATIVE = auto()  # nothing that belongs to a Python object
    UNKNOWN = auto()  # the kernel gave only totals


@dataclass(frozen=True)
class CopiedPages:
    trend: Trend
    sizes: list[int]
    """The bytes copied since the first checkpoint."""
    bytes_to_come: int
    """The most that can still be copied: what is still shared of the holders, or else of all."""
    contents: Contents
    holders: list[Path]
    """The data on the copied pages, heaviest first. Empty for NATIVE and UNKNOWN."""


def find_copied_pages(timeline: Timeline) -> CopiedPages | None:
    checkpoints = timeline.checkpoints
    pages = [each.pages for each in checkpoints if each.pages]
    if len(pages) < len(checkpoints):
        return None
    # A copy moves a page from shared to private. Freeing inherited memory does only the first, and
    # allocating only the second. New objects that fill inherited gaps count under their own holder.
    sizes = [
        max(min(pages[0].shared_bytes - shared, private - pages[0].private_bytes) - filled, 0)
        for (shared, private), filled in zip(pages, _filled_gaps(timeline), strict=True)
    ]
    trend = timeline.judge(sizes, _LEAST_GAIN_BYTES)
    if trend.kind is TrendKind.FLAT or trend.rate <= 0:
        return None
    start, shared_bytes = trend.start, pages[-1].shared_bytes
    gain = sizes[-1] - sizes[start]
    # A large worker may get too few checkpoints for a sure trend. Copies end by themselves, so it is
    # enough that they did not come all at once, as they seem to when the parent ends.
    is_one_step = max(after - before for before, after in pairwise(sizes[start:])) > 0.75 * gain
    if trend.kind is TrendKind.UNSURE and is_one_step:
        return None
    if not (checkpoints[start].shared and checkpoints[-1].shared):
        is_large = gain >= _LEAST_UNKNOWN_GAIN_BYTES
        return CopiedPages(trend, sizes, shared_bytes, Contents.UNKNOWN, []) if is_large else None
    if 2 * _copied(timeline.top, start) < gain:
        native_bytes = max(shared_bytes - sum(_shared(timeline.top, -1)), 0)
        return CopiedPages(trend, sizes, native_bytes, Contents.NATIVE, [])

    holders = [
        holder
        for root in timeline.top.children.values()
        if root.step.name not in _NAMELESS_ROOTS
        for member in root.children.values()
        for holder in _holders(member, start)
    ]
    named = sum(_copied(each, start) for each in holders)
    if 2 * named < gain:
        return None
    holders.sort(key=lambda each: _copied(each, start), reverse=True)
    before, after = _total(holders, start), _total(holders, -1)
    in_heads = before.head_bytes - after.head_bytes >= before.body_bytes - after.body_bytes
    # The holders' bytes are scaled up for the gaps and the other objects on their pages.
    to_come = round((after.head_bytes if in_heads else sum(after)) * max(gain / named, 1))
    contents = Contents.OBJECTS if in_heads else Contents.BUFFERS
    return CopiedPages(trend, sizes, min(to_come, shared_bytes), contents, holders)


def _filled_gaps(timeline: Timeline) -> list[int]:
    first = timeline.checkpoints[0].free_bytes
    return [max(first - each.free_bytes, 0) for each in timeline.checkpoints]


def _shared(path: Path, index: int) -> Shared:
    row = path.rows[index]
    return _NOTHING if row is None else path.timeline.checkpoints[index].shared.get(row, _NOTHING)


def _total(paths: list[Path], index: int) -> Shared:
    return Shared._make(map(sum, zip(*(_shared(path, index) for path in paths), strict=True)))


def _copied(path: Path, start: int) -> int:
    """Return how many of a path's bytes stopped being shared since `start`, and were not freed."""
    freed = max(path.nodes[start].total_bytes - path.nodes[-1].total_bytes, 0)
    return sum(_shared(path, start)) - sum(_shared(path, -1)) - freed


def _holders(path: Path, start: int) -> list[Path]:
    """Return the deepest single objects at or under `path` that account for most of its copies."""
    copied = _copied(path, start)
    if copied < _LEAST_HOLDER_BYTES:
        return []
    singles = [each for each in path.children.values() if each.objects[-1] == 1 and each.step.name]
    deeper = [holder for each in singles for holder in _holders(each, start)]
    return deeper if 2 * sum(_copied(each, start) for each in deeper) > copied else [path]
