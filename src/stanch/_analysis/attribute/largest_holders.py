"""Choose the paths in one checkpoint that a maintainer would name as its largest holders.

The search starts at the roots and opens the largest path first, so it reads little of a large tree.
It goes down through modules, classes and frames, and into an object whose memory lies in a few named
parts. It stops at a container. No chosen path lies under another, so no byte is counted twice.
"""

import heapq
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Edge, Family, Node, Root, Step

SMALLEST_HOLDER_BYTES = 64 << 10
"""For anything smaller, a checkpoint does not say whether it has a second name."""

# An object is split if this many of its parts, at most, have this share of its memory.
_MOST_PARTS = 8
_SHARE_OF_PARTS = 0.8
# A checkpoint keeps no second names below a container's items. So the search passes through an item
# only if the container retains this share of what it reaches.
_UNSHARED_SHARE = 0.95
# Below this size, what Python or a framework hangs on a class or function counts as code.
_LARGEST_CODE_BYTES = 4 << 20
# A library's table of functions or classes counts as code too, unless it has outgrown any import, or
# its entries are so large that they must hold data.
_LARGEST_CODE_TABLE_BYTES = 64 << 20
_LARGEST_FUNCTION_BYTES = 256 << 10
_DEEPEST_SPLIT = 40

_CODE = (Family.MODULE, Family.CLASS, Family.FUNCTION)
_WHOLE = (Family.TENSOR, Family.TENSOR_WITH_GRAPH, Family.LRU_CACHE)
_NAMING_EDGES = (Edge.ATTRIBUTE, Edge.NAMED_ITEM, Edge.LOCAL, Edge.CLOSURE)
_DATA_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__wrapped__")


class Holding(NamedTuple):
    """The memory under one path that it alone retains, or else the part that others hold too."""

    size_bytes: int
    row: int
    is_shared: bool


def size_of(checkpoint: Checkpoint, row: int, *, is_shared: bool) -> int:
    retained, reached, _ = checkpoint.retention(row)
    return max(reached - retained, 0) if is_shared else retained


def find_holdings(checkpoint: Checkpoint, most: int) -> list[Holding]:
    """Return the largest first. There are none in a checkpoint without retained sizes."""
    kept: list[Holding] = []
    waiting = [(0, 0)] if checkpoint.has_retained_sizes else []
    while waiting:
        negative_bytes, row = heapq.heappop(waiting)
        if len(kept) == most and -negative_bytes <= kept[0].size_bytes:
            break
        node = checkpoint.node(row)
        step = checkpoint.step(node)
        if not row or _is_namespace(node, step) or _is_split(checkpoint, row):
            for reached, child, its_node in _large_children(checkpoint, row):
                if not _is_code(step, checkpoint.step(its_node), reached):
                    heapq.heappush(waiting, (-reached, child))
            continue
        if _is_table_of_code(checkpoint, row):
            continue
        for is_shared in (False, True):
            size = size_of(checkpoint, row, is_shared=is_shared)
            if size >= SMALLEST_HOLDER_BYTES:
                push = heapq.heappushpop if len(kept) == most else heapq.heappush
                push(kept, Holding(size, row, is_shared))
    return sorted(kept, key=lambda each: (-each.size_bytes, each.row))


def _large_children(checkpoint: Checkpoint, row: int) -> list[tuple[int, int, Node]]:
    has_native = checkpoint.retention(row).native_bytes
    sized = (
        (checkpoint.retention(child).reached_bytes if has_native else node.total_bytes, child, node)
        for child, node in checkpoint.children(row)
    )
    return [each for each in sized if each[0] >= SMALLEST_HOLDER_BYTES]


def _is_namespace(node: Node, step: Step) -> bool:
    """Whether this only gives names to its children, and is never a holder itself."""
    if step.edge is Edge.ROOT:
        return step.name not in (Root.GARBAGE, Root.BUFFERS)
    return step.shape.family in _CODE and node.objects == 1


def _is_code(owner: Step, step: Step, reached_bytes: int) -> bool:
    if owner.shape.family not in _CODE or reached_bytes >= _LARGEST_CODE_BYTES:
        return False
    is_special = step.name.startswith("__") and step.name.endswith("__")
    return step.edge is Edge.UNNAMED or (is_special and step.name not in _DATA_ATTRIBUTES)


def _is_table_of_code(checkpoint: Checkpoint, row: int) -> bool:
    """Whether a library's module holds this, and most of its bytes lie in libraries' functions."""
    reached, above = checkpoint.retention(row).reached_bytes, checkpoint.node(row)
    while above.parent and checkpoint.node(above.parent).edge != Edge.ROOT:
        above = checkpoint.node(above.parent)
    module = checkpoint.shapes[above.shape]
    if module.family is not Family.MODULE or module.is_user or reached >= _LARGEST_CODE_TABLE_BYTES:
        return False
    code_bytes, end = 0, checkpoint.subtree(row).stop
    while row < end:
        node = checkpoint.node(row)
        shape = checkpoint.shapes[node.shape]
        is_code = shape.family in _CODE or shape.name == "builtin_function_or_method"
        size = checkpoint.retention(row).reached_bytes if is_code and not shape.is_user else 0
        is_counted = 0 < size < _LARGEST_FUNCTION_BYTES * node.objects
        code_bytes += size * is_counted
        row += node.span if is_counted else 1
    return 2 * code_bytes > reached


def _is_split(checkpoint: Checkpoint, row: int, depth: int = 0, is_private: bool = False) -> bool:
    """Whether this object's parts say more than its own name does.

    `is_private` says that the way here led through a library's private attribute. The library's
    names mean nothing to its user from there on, though the user's own objects still do.
    """
    node = checkpoint.node(row)
    shape = checkpoint.shapes[node.shape]
    is_one = node.objects == 1 or shape.family is Family.FRAME
    is_group = node.edge == Edge.ROOT
    if not is_one or is_group or shape.family in _WHOLE or depth == _DEEPEST_SPLIT:
        return False
    retained, reached, _ = checkpoint.retention(row)
    is_private &= not shape.is_user
    is_librarys = not (shape.is_user or shape.family is Family.FRAME or shape.module == "types")
    named_bytes = 0
    for size, child, its_node in heapq.nlargest(_MOST_PARTS, _large_children(checkpoint, row)):
        step = checkpoint.step(its_node)
        if step.edge in _NAMING_EDGES and step.name:
            if step.shape == shape and shape.is_instance and _is_chain(checkpoint, child):
                continue
            is_hidden = step.edge is not Edge.NAMED_ITEM and (
                is_private or (is_librarys and step.name.startswith("_"))
            )
            is_named = not is_hidden or _is_split(checkpoint, child, depth + 1, True)
        else:
            is_unshared = retained >= _UNSHARED_SHARE * reached
            is_named = is_unshared and _is_split(checkpoint, child, depth + 1, is_private)
        named_bytes += size * is_named
    return named_bytes >= _SHARE_OF_PARTS * reached > 0


def _is_chain(checkpoint: Checkpoint, row: int) -> bool:
    """Whether the step that leads to this path repeats below it, as in a linked list."""
    node = checkpoint.node(row)
    return bool(node.folded) or any(
        (each.name, each.shape) == (node.name, node.shape) for _, each in checkpoint.children(row)
    )
