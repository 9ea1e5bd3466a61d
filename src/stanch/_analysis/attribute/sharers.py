"""Name a large holder, and find who else refers to it or to the objects under it."""

from collections import Counter
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Edge, Family, Link, Root
from ..series.path_names import PathNamer, name_step
from ..series.timeline import Path, Timeline
from .holder_path import name_hop
from .largest_holders import Holding

UNKNOWN_SHARER = "something else"

_MOST_SHARERS = 3
# A sharer is named if it holds this share of the shared bytes. Unless those named hold the second
# share together, there is also an unknown one.
_NOTABLE_SHARE = 0.05
_EXPLAINED_SHARE = 0.7


class HolderName(NamedTuple):
    holder: str
    shared_by: list[str]
    """Everything that must let go before the memory is freed. Empty if the holder alone keeps it."""


class Sharers:
    def __init__(self, checkpoint: Checkpoint, namer: PathNamer) -> None:
        self._checkpoint, self._namer = checkpoint, namer
        self._timeline = Timeline([checkpoint], [0])
        self._garbage = self._timeline.group(Root.GARBAGE).subtree(0)

    def path(self, row: int) -> Path:
        """Make the path alone. `Timeline.path_at` would also make all of its ancestors' children."""
        nodes = []
        while row:
            nodes.append(self._checkpoint.node(row))
            row = nodes[-1].parent
        path = self._timeline.top
        for node in reversed(nodes):
            path = Path(self._timeline, path, self._checkpoint.step(node))
        return path

    def name(self, holding: Holding) -> HolderName:
        own = self._name_row(holding.row)
        if not holding.is_shared:
            others = self._other_names(holding.row)
            return HolderName(own, [own, *others] if others else [])
        *most, last = everyone = list(dict.fromkeys([own, *self._sharers(holding)]))
        if not most:  # the other holder has the same name, as in two calls of one function
            most, last, everyone = [own], UNKNOWN_SHARER, [own, UNKNOWN_SHARER]
        return HolderName(f"shared by {', '.join(most)} and {last}", everyone)

    def shared_shares(self, row: int) -> dict[int, float]:
        """For rows under `row`, return the share of their objects that something outside refers to."""
        shares: dict[int, float] = {}
        for link in self._links_into(row):
            shares[link.target] = min(shares.get(link.target, 0) + self._share(link), 1)
        return shares

    def _name_row(self, row: int) -> str:
        path = self.path(row)
        return name_hop(path, self._namer) if len(path.lineage) == 1 else self._namer.path(path)

    def _other_names(self, row: int) -> list[str]:
        checkpoint, node = self._checkpoint, self._checkpoint.node(row)
        # A link to a member of a root says only who led the walk to it.
        is_member = checkpoint.node(node.parent).edge == Edge.ROOT
        links = [
            each
            for each in (*checkpoint.aliases, *(() if is_member else checkpoint.links))
            if each.target == row and self._is_outside(each, row)
        ]
        # Where a path stands for many objects, second names for a few do not make it shared.
        if 2 * sum(each.references for each in links) < node.objects:
            return []
        links.sort(key=lambda each: -each.references)
        return list(dict.fromkeys(map(self._name_source, links[:_MOST_SHARERS])))

    def _is_outside(self, link: Link, row: int) -> bool:
        """Whether the link comes from a live object that does not lie under `row`."""
        return link.source not in self._checkpoint.subtree(row) and link.source not in self._garbage

    def _links_into(self, row: int) -> list[Link]:
        checkpoint, rows = self._checkpoint, self._checkpoint.subtree(row)
        return [
            link
            for link in (*checkpoint.links, *checkpoint.aliases)
            if row < link.target < rows.stop and self._is_outside(link, row)
        ]

    def _share(self, link: Link) -> float:
        return min(link.references / max(self._checkpoint.node(link.target).objects, 1), 1)

    def _sharers(self, holding: Holding) -> list[str]:
        sizes: Counter[Link] = Counter()
        for link in self._links_into(holding.row):
            reached = self._checkpoint.retention(link.target).reached_bytes
            sizes[link._replace(target=0, references=min(link.references, 2))] += round(
                self._share(link) * reached
            )
        notable = [
            (link, size)
            for link, size in sizes.most_common(_MOST_SHARERS + 1)
            if size >= _NOTABLE_SHARE * holding.size_bytes
        ]
        named = notable[:_MOST_SHARERS]
        is_explained = sum(size for _, size in named) >= _EXPLAINED_SHARE * holding.size_bytes
        unknown = [] if is_explained and named == notable else [UNKNOWN_SHARER]
        return [self._name_source(link) for link, _ in named] + unknown

    def _name_source(self, link: Link) -> str:
        if not link.source:
            return UNKNOWN_SHARER
        node = self._checkpoint.node(link.source)
        step, name = self._checkpoint.step(node), self._name_row(link.source)
        # A small referrer has no row, and its references are then listed as those of an ancestor.
        if link.edge in (Edge.ITEM, Edge.KEY):
            is_container = step.shape.family in (Family.CONTAINER, Family.LRU_CACHE)
            return name if is_container else f"something in {name}"
        is_view = (step.shape.name, link.name) == ("ndarray", "base")
        if link.edge is Edge.UNNAMED or step.edge is Edge.ROOT or is_view:
            return name
        if link.name and link.references > node.objects:
            return f"something in {name}"
        return name + name_step(step._replace(edge=link.edge, name=link.name))
