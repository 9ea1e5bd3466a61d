"""Find a cycle that the collector cannot free, because a C type does not show it one of the edges.

The collector takes the object at the end of such an edge to be held from C. The walk then finds a
pointer to that object in the memory of something that the object itself keeps alive.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..._model.checkpoint import Edge, Family, Link, Root, Shape, Step
from ..attribute.groups import GrowthGroup
from ..detect.uncollected_cycles import name_edges
from ..series.timeline import Path, Timeline

_MOST_LINKS = 3
_MOST_TRIED = 32
# A stale word points at an object now and then, but an edge of the leak does so for a good share of them.
_LEAST_SHARE = 0.3
_FEWEST_REFERENCES = 4


class HiddenCycle(NamedTuple):
    edges: tuple[str, ...]
    """Such as `Chunk.document`, beginning with the best one to break."""
    hider: Shape
    """The type that holds a reference without telling the collector."""


def find_hidden_cycle(group: GrowthGroup) -> HiddenCycle | None:
    timeline = group.main.path.timeline
    last, rows = timeline.checkpoints[-1], timeline.group(Root.C).subtree(-1)

    def is_common(link: Link) -> bool:
        objects = min(last.node(link.source).objects, last.node(link.target).objects)
        return link.references >= max(_LEAST_SHARE * objects, _FEWEST_REFERENCES)

    # Many C types point at their own Python object, without holding a reference to it.
    links = [
        each
        for each in (*last.hidden_links, *last.links)
        if each.source in rows and each.target in rows and each.source != each.target
    ]
    links = sorted(filter(is_common, links), key=lambda each: -each.references)[:_MOST_TRIED]
    own = group.rows(-1)
    cycles = (
        chain
        for first in links
        if first.edge is Edge.HIDDEN
        for chain in _closed_chains(timeline, [first], links)
        if any(each.target in own for each in chain)
    )
    shortest = min(cycles, key=len, default=None)
    return _describe(timeline, shortest) if shortest else None


def _closed_chains(
    timeline: Timeline, chain: list[Link], links: list[Link]
) -> Iterator[list[Link]]:
    below = timeline.checkpoints[-1].subtree(chain[-1].target)
    if chain[0].source in below:
        yield chain
    elif len(chain) < _MOST_LINKS:
        for link in links:
            if link.source in below and link not in chain:
                yield from _closed_chains(timeline, [*chain, link], links)


def _describe(timeline: Timeline, chain: list[Link]) -> HiddenCycle:
    def path(row: int) -> Path:
        return timeline.path_at(-1, row)

    steps = []
    for link, following in zip(chain, [*chain[1:], chain[0]], strict=True):
        target = path(link.target)
        steps.append(Step(link.edge, link.name, target.shape))
        steps += (each.step for each in path(following.source).lineage[len(target.lineage) :])
    # An item's reference back to its owner comes early. The local that keeps an exception comes late.
    has_frames = any(step.shape.family is Family.FRAME for step in steps)
    return HiddenCycle(name_edges(steps, break_early=not has_frames), path(chain[0].source).shape)
