"""Choose the cause of a group of growth. What a class or a variable is called plays no part."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._model.checkpoint import Edge, Family, Root, Shape, Tally
from ..._model.report import Cause
from ..attribute.declared_caps import Cap
from ..attribute.groups import GrowthGroup
from ..detect.holders import Growth
from ..detect.resource_growth import Source
from ..series.timeline import Path
from .entry_patterns import count_small_views, find_copies, find_queue
from .extensions import find_likely_keeper
from .hidden_cycles import HiddenCycle, find_hidden_cycle
from .turnover import Turnover, find_turnover

# Shares of `Turnover.kept_share`. An object's small attributes count as its own bytes, and replacing
# those lowers the share too. So the evidence must be stronger where the entries are objects in a table.
_NOTHING_LEAVES = 0.95
_QUEUE_DRAINS = 0.85
_TABLE_DRAINS = 0.6
_ALL_REPLACED = 0.02


class Expiry(NamedTuple):
    seconds: float
    declared_by: Shape
    """The holder, or the object that it is part of."""


@dataclass(frozen=True)
class Evidence:
    group: GrowthGroup
    cap: Cap | None
    has_workers: bool
    turnover: Turnover | None
    queue: Path | None
    copies: Path | None
    small_views: int
    cycle: HiddenCycle | None
    likely_keeper: Shape | None
    expiry: Expiry | None

    @property
    def nothing_leaves(self) -> bool:
        return self.turnover is not None and self.turnover.kept_share >= _NOTHING_LEAVES

    @property
    def is_backlog(self) -> bool:
        if self.turnover is None or self.turnover.losses < 2:
            return False
        # A value that is overwritten leaves too, so only a mapping's keys show that its entries do.
        are_keys = all(each.step.edge is Edge.KEY for each in self.turnover.paths)
        if _is_mapping(self.group.main) and not (are_keys or self.has_workers):
            return False
        are_plain = all(each.shape.family is Family.TEXT for each in self.turnover.paths)
        is_in_line = self.queue or self.has_workers or self.group.main.path.shape.name == "deque"
        most = _QUEUE_DRAINS if is_in_line or are_plain else _TABLE_DRAINS
        return _ALL_REPLACED < self.turnover.kept_share < most

    @property
    def is_before_expiry(self) -> bool:
        run_seconds = self.group.main.path.timeline.checkpoints[-1].vitals.seconds
        return self.expiry is not None and run_seconds < self.expiry.seconds

    @property
    def is_lost_greenlets(self) -> bool:
        """Whether greenlets pile up that are parked, and that no variable reaches."""
        paths = (growth.path for growth in self.group.parts if growth.is_nameless)
        return self.has_workers and any(each.shape.family is Family.GREENLET for each in paths)

    @property
    def is_recursion(self) -> bool:
        main = self.group.main
        return main.path.root == Root.THREADS and len(main.path.lineage) == 2 and not main.members


def gather_evidence(group: GrowthGroup, cap: Cap | None, *, has_workers: bool) -> Evidence:
    return Evidence(
        group,
        cap,
        has_workers,
        find_turnover(group),
        find_queue(group.main),
        find_copies(group),
        count_small_views(group),
        find_hidden_cycle(group) if group.main.is_nameless and not has_workers else None,
        find_likely_keeper(group.main) if group.main.is_nameless else None,
        _declared_expiry(group.main),
    )


def choose_cause(evidence: Evidence) -> Cause:
    group, main, cap = evidence.group, evidence.group.main, evidence.cap
    sources = {each.source for each in group.resources}
    has_page_cache = any(each.is_page_cache for each in group.resources)
    is_one_object = (
        not main.members and main.path.entries[-1] <= main.path.entries[main.trend.start]
    )
    rules = [
        (cap and (cap.entries or has_page_cache), Cause.LIMIT_NOT_REACHED),
        (cap, Cause.UNKNOWN),
        (Source.FRAGMENTS in sources, Cause.FRAGMENTATION),
        (evidence.cycle or evidence.is_lost_greenlets, Cause.HIDDEN_CYCLE),
        (evidence.is_backlog, Cause.BACKLOG),
        (Source.PROCESSES in sources, Cause.NEVER_CLOSED),
        (evidence.has_workers or evidence.is_recursion, Cause.NEVER_ENDS),
        (Source.DESCRIPTORS in sources or Source.THREADS in sources, Cause.NEVER_CLOSED),
        (main.via or main.path.shape.family is Family.TENSOR_WITH_GRAPH, Cause.CHAIN),
        (evidence.small_views, Cause.VIEW_PINS_BUFFER),
        (evidence.copies, Cause.COPIES_HISTORY),
        (evidence.likely_keeper or (main.is_nameless and _holds_tracebacks(group)), Cause.UNKNOWN),
        (main.is_nameless, Cause.LOST_REFERENCE),
        (is_one_object and sources, Cause.LIBRARY_GROWTH),
        (evidence.is_before_expiry, Cause.LIMIT_NOT_REACHED),
        (evidence.nothing_leaves, Cause.NEVER_REMOVED),
    ]
    return next((cause for applies, cause in rules if applies), Cause.UNKNOWN)


def _holds_tracebacks(group: GrowthGroup) -> bool:
    """An exception's traceback keeps frames, so it is often part of a cycle, even if none was found."""
    last = group.main.path.timeline.checkpoints[-1]
    return any(
        last.shapes[last.node(row).shape].family is Family.TRACEBACK for row in group.rows(-1)
    )


def _is_mapping(growth: Growth) -> bool:
    has_keys = any(each.step.edge is Edge.KEY for each in growth.members)
    return has_keys or growth.path.shape.name in ("dict", "defaultdict", "OrderedDict")


def _declared_expiry(growth: Growth) -> Expiry | None:
    """Only a mapping can be the cache that its owner's ttl is about."""
    path = growth.path
    shapes = {
        each.rows[-1]: each.shape
        for each in (path.lineage[-2:] if _is_mapping(growth) else [path])
        if each.objects[-1] == 1 and each.shape.family not in (Family.MODULE, Family.CLASS)
    }
    tallies = path.timeline.checkpoints[-1].tallies(Tally.EXPIRIES)
    return next((Expiry(ms / 1000, shapes[row]) for row, _, ms in tallies if row in shapes), None)
