"""Recognise patterns that explain why a holder has so many entries, or why each is so large."""

from collections.abc import Iterator

from ..._model.checkpoint import Edge, Family, Shape, Tally
from ..attribute.groups import GrowthGroup
from ..detect.holders import Growth
from ..series.timeline import Path

_LONGEST_CHAIN = 4
_FEWEST_VIEWS = 8
_FEWEST_COPIES = 3
_DEEPEST_COPY = 5
_QUEUES = ("_queue", "anyio.streams.memory", "asyncio.queues", "multiprocessing.queues", "queue")
_POINTERS = (Edge.ATTRIBUTE, Edge.CLOSURE)


def find_object_key(growth: Growth) -> Shape | None:
    """If most of a cache's keys hold distinct instances of one user's class, return that class."""
    keys = [each for each in growth.members if each.step.edge is Edge.KEY]
    for key in keys:
        for path in [key, *key.children.values()] if key.shape.name == "tuple" else [key]:
            if _is_users_object(path) and 2 * path.objects[-1] > growth.path.entries[-1]:
                return path.shape
    return None


def find_back_reference(growth: Growth) -> list[Path] | None:
    """Find the chain from a table's entry back to its owner, as from a tool to its agent.

    The owner is the `self` of a method that the entry keeps, or an object that lists the entry.
    """
    links = growth.path.timeline.checkpoints[-1].links
    for entry in growth.members:
        is_wrapper = entry.shape.is_instance and entry.step.edge is Edge.ITEM
        if not is_wrapper or entry.objects[-1] > 2 * growth.path.entries[-1]:
            continue
        listers = [
            each.source
            for each in links
            if each.target == entry.rows[-1] and each.edge is Edge.ITEM
        ]
        for chain in _reference_chains([entry]):
            owner = chain[-1]
            is_self = chain[-2].shape.family is Family.METHOD
            is_lister = any(row in owner.subtree(-1) for row in listers)
            is_heavy = 2 * owner.total_bytes[-1] >= entry.total_bytes[-1]
            if _is_users_object(owner) and is_heavy and (is_self or is_lister):
                return chain
    return None


def find_queue(growth: Growth) -> Path | None:
    """Return the queue whose items these are. It is known by its real type or its bases."""
    path = growth.path
    is_part = path.step.edge in (Edge.ATTRIBUTE, Edge.UNNAMED) and not path.shape.is_user
    for each in path.lineage[-2:] if is_part else [path]:
        if each.shape.family is Family.QUEUE or each.shape.module in _QUEUES:
            return each if each.shape.family is not Family.MODULE else None
    return None


def count_small_views(group: GrowthGroup) -> int:
    """Return the number of small views that are kept, if their buffers are most of the growth."""
    timeline, rows = group.main.path.timeline, group.rows(-1)
    last = timeline.checkpoints[-1]
    views = {row: count for row, _, count in last.tallies(Tally.SMALL_VIEWS) if row in rows}
    # Where the views are all cut from one buffer, that buffer does not multiply and is not theirs.
    pinned = sum(
        last.retention(child).reached_bytes
        for row in views
        for child, node in last.children(row)
        if node.objects >= _FEWEST_VIEWS
    )
    return sum(views.values()) if 2 * pinned >= group.history[-1] > 0 else 0


def find_copies(group: GrowthGroup) -> Path | None:
    """Return the lists or texts whose mean size grows in step with their number, if they weigh much."""
    start, paths = group.main.trend.start, [*group.members, *(it.path for it in group.parts)]
    least_gain = sum(growth.gain for growth in group.parts) / 3
    for _ in range(_DEEPEST_COPY):
        paths = [it for it in paths if it.total_bytes[-1] - it.total_bytes[start] >= least_gain]
        if found := next((each for each in paths if _lengthens(each, start)), None):
            return found
        paths = [child for each in paths for child in each.children.values()]
    return None


def _lengthens(path: Path, start: int) -> bool:
    first, last = path.nodes[start], path.nodes[-1]
    if path.shape.family is Family.TEXT:
        sizes = first.own_bytes, last.own_bytes
    elif path.shape.family is Family.CONTAINER and path.shape.name not in ("deque", "SimpleQueue"):
        sizes = first.entries, last.entries
    else:
        return False
    if first.objects < _FEWEST_COPIES or not sizes[0] or last.objects < 1.5 * first.objects:
        return False
    # With a copy in each, the total grows as the square of their number. Allow for a fixed part too.
    return bool(sizes[1] / sizes[0] >= (last.objects / first.objects) ** 1.7)


def _reference_chains(chain: list[Path]) -> Iterator[list[Path]]:
    for child in chain[-1].children.values() if len(chain) <= _LONGEST_CHAIN else ():
        if child.step.edge in _POINTERS:
            yield [*chain, child]
            yield from _reference_chains([*chain, child])


def _is_users_object(path: Path) -> bool:
    return path.shape.is_user and path.shape.is_instance
