"""A group is all the growth, in the Python heap and outside it, that makes one finding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ..._model.checkpoint import Edge, Family, Place, Root, Stack
from ..detect.holders import Growth
from ..detect.resource_growth import IN_PROCESS, ResourceGrowth
from ..series.path_names import is_context
from ..series.sites import Locator, gain_by_site, python_stacks
from ..series.timeline import Path
from ..series.trend import Trend

# Roots that list objects, such as tasks and frames, which some other path may be keeping alive.
_GATHERING_ROOTS = {Root.FRAMES, Root.LOOPS, Root.CONTEXTVARS, Root.THREADS}


@dataclass(frozen=True, eq=False)
class GrowthGroup:
    parts: tuple[Growth, ...]
    """The growth in the Python heap. The part that names the finding comes first."""
    stacks: Counter[Stack]
    """The bytes of Python objects that the parts gained, by the stack that allocated them."""
    other_holders: tuple[Path, ...] = ()
    """Paths that also hold half or more of a part's gain, but were not found to grow in bytes."""
    symptoms: tuple[Growth, ...] = ()
    """Growth that only follows from the parts. It adds to the rate, but is not named."""
    resources: tuple[ResourceGrowth, ...] = ()

    @property
    def main(self) -> Growth:
        return self.parts[0]

    @cached_property
    def sites(self) -> Counter[Place]:
        return gain_by_site(self.stacks)

    @property
    def all_growth(self) -> tuple[Growth, ...]:
        return self.parts + self.symptoms

    @property
    def rate(self) -> float:
        """The rate of growth of the bytes in this process, native memory included."""
        outside = (each.bytes_rate for each in self.resources if each.source in IN_PROCESS)
        return sum(growth.trend.rate for growth in self.all_growth) + sum(outside)

    @property
    def weighted_trends(self) -> list[tuple[Trend, float]]:
        """The trend of each growth and resource, with the rate of its bytes."""
        inside = [(growth.trend, growth.trend.rate) for growth in self.all_growth]
        return inside + [(each.trend, each.bytes_rate) for each in self.resources]

    @property
    def history(self) -> list[int]:
        outside = (each.sizes for each in self.resources if each.source in IN_PROCESS)
        inside = (growth.series for growth in self.all_growth)
        return [sum(sizes) for sizes in zip(*inside, *outside, strict=True)]

    @property
    def members(self) -> list[Path]:
        return [member for growth in self.parts for member in growth.members]

    def rows(self, index: int) -> set[int]:
        return _rows(self.parts, index)

    def entry_rows(self, index: int) -> set[int]:
        """Return the rows of the holder's entries, looking through plain containers around them."""
        rows, paths = set(), list(self.main.members)
        while paths:
            path = paths.pop()
            if path.shape.family is Family.CONTAINER:
                paths += path.children.values()
            elif path.step.edge is not Edge.KEY and (row := path.rows[index]):
                rows.add(row)
        return rows


def group_of(parts: list[Growth], locator: Locator) -> GrowthGroup:
    timeline, start = parts[0].path.timeline, parts[0].trend.start
    return GrowthGroup(tuple(parts), python_stacks(timeline, locator, partial(_rows, parts), start))


def _rows(parts: Sequence[Growth], index: int) -> set[int]:
    return set().union(*(growth.rows(index) for growth in parts))


def is_dependent(growth: Growth) -> bool:
    """Whether this growth would only be a consequence of another holder's, if there is one."""
    is_gathered = growth.is_population and growth.path.root in _GATHERING_ROOTS
    return (
        is_gathered
        or is_thread_machinery(growth.path)
        or is_lasting_context(growth.path)
        or growth.is_weak
        or growth.path.root == Root.BUFFERS
    )


def is_lasting_context(path: Path) -> bool:
    """Whether these are contexts that gain values but do not multiply, so that the variable is at fault."""
    return is_context(path.shape) and path.objects[-1] <= path.objects[path.timeline.start]


def is_thread_machinery(path: Path) -> bool:
    """Whether the interpreter or `threading` keeps this path for every thread that runs."""
    names = [each.step.name or each.shape.name or each.shape.module for each in path.lineage]
    return names[:-1] == [Root.THREADS] or names in (
        [Root.MODULES, "threading", "_active"],
        [Root.C, "Thread._bootstrap"],
    )


def owner_of(growth: Growth) -> Path:
    """Return the library object of which this holder is a private table, or else the holder."""
    parent = growth.path.parent
    if parent and growth.path.step.edge in (Edge.ATTRIBUTE, Edge.UNNAMED):
        shape = parent.shape
        if shape.is_instance and shape.module not in ("", "types") and not shape.is_user:
            return parent
    return growth.path
