"""Put a checkpoint's largest holders into words: their names, and what they hold."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..._model.checkpoint import Checkpoint, Edge, Family, Node, Root, Shape
from ..._model.report import MOST_LARGEST, LargeHolder
from ..attribute.largest_holders import Holding, find_holdings
from ..attribute.sharers import Sharers
from ..series.path_names import PathNamer, name_shape, with_article
from ..series.timeline import Path
from ..verdict.merge_largest import add_up
from .contents import is_owner

_SHAPES_SHOWN = 3
_NOTABLE_SHARE = 0.15


@dataclass
class _Contents:
    """What a holding is made of. Shapes are given by their numbers."""

    objects: float = 0
    native_bytes: float = 0
    bytes_by_shape: dict[int, float] = field(default_factory=lambda: defaultdict(float))


def largest_holders(checkpoint: Checkpoint, namer: PathNamer) -> list[LargeHolder]:
    sharers = Sharers(checkpoint, namer)
    holders = []
    for holding in find_holdings(checkpoint, MOST_LARGEST):
        name, contents = sharers.name(holding), _measure(checkpoint, holding, sharers)
        holders.append(
            LargeHolder(
                holder=name.holder,
                holds=_describe(checkpoint, holding, sharers.path(holding.row), contents),
                retained_bytes=holding.size_bytes,
                objects=max(round(contents.objects), 1),
                native_bytes=min(max(round(contents.native_bytes), 0), holding.size_bytes),
                shared_by=name.shared_by,
            )
        )
    return add_up([holders])


def _measure(checkpoint: Checkpoint, holding: Holding, sharers: Sharers) -> _Contents:
    """Total the subtree, counting of each path only the share that belongs to the holding."""
    retained, reached, _ = checkpoint.retention(holding.row)
    shares = sharers.shared_shares(holding.row) if retained < reached else {}
    shared, rest = _total(checkpoint, holding.row, shares)
    # The known references may explain too much of the shared bytes, or too little.
    lost, explained = max(reached - retained, 0), sum(shared.bytes_by_shape.values())
    of_shared = min(lost / explained, 1) if explained > 0 else 1
    of_rest = min(max(lost - explained, 0) / max(reached - explained, 1), 1)
    contents = _Contents()
    for part, share in ((shared, of_shared), (rest, of_rest)):
        share = share if holding.is_shared else 1 - share
        contents.objects += share * part.objects
        for shape, size in part.bytes_by_shape.items():
            contents.bytes_by_shape[shape] += share * size
        contents.native_bytes += share * part.native_bytes
    return contents


def _total(
    checkpoint: Checkpoint, top: int, shares: dict[int, float]
) -> tuple[_Contents, _Contents]:
    """Return the part of a subtree that lies under the rows in `shares`, and the rest."""
    shared, rest = _Contents(), _Contents()

    def add(node: Node, share: float, objects: int, heap_bytes: int, native_bytes: int) -> None:
        for part, weight in ((shared, share), (rest, 1 - share)) if share else ((rest, 1),):
            part.objects += weight * objects
            part.native_bytes += weight * native_bytes
            part.bytes_by_shape[node.shape] += weight * (heap_bytes + native_bytes)

    has_native = checkpoint.retention(top).native_bytes
    above: list[tuple[int, Node, float]] = []
    for row in checkpoint.subtree(top):
        node = checkpoint.node(row)
        while above and above[-1][0] != node.parent:
            above.pop()
        share = max(above[-1][2], shares.get(row, 0)) if above else 0
        native = checkpoint.retention(row).native_bytes if has_native else 0
        add(node, share, node.objects * (node.edge != Edge.ROOT), node.own_bytes, native)
        if above and native:  # a row's native bytes include its children's
            add(above[-1][1], above[-1][2], 0, 0, -native)
        above.append((row, node, share))
    return shared, rest


def _describe(checkpoint: Checkpoint, holding: Holding, path: Path, contents: _Contents) -> str:
    """Name the holder's entries if they are of a class, and then the types that have its bytes."""
    by_bytes = sorted(contents.bytes_by_shape.items(), key=lambda each: -each[1])
    heavy = [
        checkpoint.shapes[number]
        for rank, (number, size) in enumerate(by_bytes[:_SHAPES_SHOWN])
        if not rank or size >= _NOTABLE_SHARE * holding.size_bytes
    ]
    shapes = [*_entries(checkpoint, holding, contents), *heavy]
    names = list(dict.fromkeys(filter(None, map(name_shape, shapes))))[:_SHAPES_SHOWN]
    text = ", ".join(names) or "buffers"
    if path.root == Root.GARBAGE:
        return f"{text} (in cycles that gc.collect() would free)"
    if path.shape.family is Family.LRU_CACHE:
        return f"{text} (in an lru_cache)"
    owners = (name_shape(each.shape) for each in reversed(path.lineage) if is_owner(each.shape))
    owner = next((each for each in owners if each not in names), None)
    return f"{text} (in {with_article(owner)})" if owner else text


def _entries(checkpoint: Checkpoint, holding: Holding, contents: _Contents) -> list[Shape]:
    items = [
        (checkpoint.retention(row).reached_bytes, node.shape)
        for row, node in checkpoint.children(holding.row)
        if node.edge == Edge.ITEM and contents.bytes_by_shape[node.shape] >= 1
    ]
    size, number = max(items, default=(0, 0))
    is_notable = size >= _NOTABLE_SHARE * holding.size_bytes
    return [checkpoint.shapes[number]] if is_notable and is_owner(checkpoint.shapes[number]) else []
