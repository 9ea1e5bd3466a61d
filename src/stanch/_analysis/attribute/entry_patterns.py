"""Recognise patterns that explain why a holder has so many entries, or why each is so large."""

from collections.abc import Iterator

from ..._model.checkpoint import Edge, Family, Shape
from ..detect.holders import Growth
from ..series.timeline import Path
from .groups import GrowthGroup

_LONGEST_CHAIN = 4
_FEWEST_VIEWS = 8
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
        is_wrapper = entry.shape.family is Family.OTHER and entry.step.edge is Edge.ITEM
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


def keeps_array_views(group: GrowthGroup) -> bool:
    """Whether many arrays are kept only as the `base` of views of them."""
    last = group.main.path.timeline.checkpoints[-1]
    steps = ((last.step(node), node.objects) for node in map(last.node, group.rows(-1)))
    bases = (n for step, n in steps if step.name == "base" and step.shape.family is Family.TENSOR)
    return sum(bases) >= _FEWEST_VIEWS


def _reference_chains(chain: list[Path]) -> Iterator[list[Path]]:
    for child in chain[-1].children.values() if len(chain) <= _LONGEST_CHAIN else ():
        if child.step.edge in _POINTERS:
            yield [*chain, child]
            yield from _reference_chains([*chain, child])


def _is_users_object(path: Path) -> bool:
    return path.shape.is_user and path.shape.family is Family.OTHER
