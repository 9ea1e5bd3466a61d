"""Line checkpoints up, so that a path can be followed through them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from ..._model.checkpoint import Checkpoint, Edge, Family, Node, Root, Shape, Step
from ..._model.report import GrowthShape
from .series import Series
from .trend import Trend, TrendKind, judge, window_start

_CURVED = (GrowthShape.SATURATING, GrowthShape.ACCELERATING)
_ABSENT = Node._make([0] * len(Node._fields))
_TOP = Step(Edge.ROOT, "", Shape("", "", Family.OTHER, False))


class Path:
    """One path to some objects, such as `app.sessions[*]`, with its row in each checkpoint."""

    def __init__(self, timeline: "Timeline", parent: "Path | None", step: Step) -> None:
        self.timeline = timeline
        self.parent = parent
        self.step = step
        self.rows: list[int | None] = [None] * len(timeline.checkpoints)
        self.nodes = [_ABSENT] * len(timeline.checkpoints)

    @cached_property
    def children(self) -> dict[Step, "Path"]:
        children: dict[Step, Path] = {}
        for index, (checkpoint, row) in enumerate(
            zip(self.timeline.checkpoints, self.rows, strict=True)
        ):
            for child_row, node in checkpoint.children(row) if row is not None else ():
                step = checkpoint.step(node)
                child = children.get(step) or children.setdefault(
                    step, Path(self.timeline, self, step)
                )
                if node.total_bytes >= child.nodes[index].total_bytes:
                    child.rows[index], child.nodes[index] = child_row, node
        return children

    @property
    def shape(self) -> Shape:
        return self.step.shape

    @property
    def total_bytes(self) -> list[int]:
        return [node.total_bytes for node in self.nodes]

    @property
    def objects(self) -> list[int]:
        return [node.objects for node in self.nodes]

    @property
    def entries(self) -> list[int]:
        return [node.entries for node in self.nodes]

    @cached_property
    def lineage(self) -> list["Path"]:
        """The paths that lead here, from the root's group down to this path itself."""
        return [*self.parent.lineage, self] if self.parent else []

    @property
    def root(self) -> str:
        return self.lineage[0].step.name

    @property
    def starts_in_user_code(self) -> bool:
        return len(self.lineage) > 1 and self.lineage[1].shape.is_user

    @property
    def is_held_from_c(self) -> bool:
        """Whether no Python variable leads to this path."""
        return self.root in (Root.C, Root.UNREACHED)

    def last_stable_ancestor(self) -> "Path":
        """Return the deepest path of the lineage that lies above any whose objects multiply."""
        holder = self.lineage[0]
        for each in self.lineage[1:]:
            counts = [count for count in each.objects[self.timeline.start :] if count]
            if counts and counts[-1] > counts[0]:
                break
            holder = each
        return holder

    def subtree(self, index: int) -> range:
        row = self.rows[index]
        return range(0) if row is None else range(row, row + self.nodes[index].span)


class Timeline:
    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        xs: Sequence[float],
        unhindered_xs: Sequence[float] | None = None,
    ) -> None:
        self._unhindered_xs = unhindered_xs
        self.checkpoints = checkpoints
        self.xs = xs
        self.start = window_start(xs)
        self.top = Path(self, None, _TOP)
        self.top.rows = [0] * len(checkpoints)
        self.top.nodes = [checkpoint.node(0) for checkpoint in checkpoints]

    def group(self, name: str, under: Path | None = None) -> Path:
        step = _TOP._replace(name=name)
        parent = under or self.top
        return parent.children.get(step) or Path(self, parent, step)

    def judge(self, series: Sequence[float], least_gain: float) -> Trend:
        trend = judge(Series(self.xs, series), least_gain)
        if self._unhindered_xs and trend.shape in _CURVED:
            # A machine that gets busier, or quieter, bends even growth. Its pace is still the latest.
            unhindered = judge(Series(self._unhindered_xs, series), least_gain)
            if unhindered.kind is TrendKind.RISING and unhindered.shape not in _CURVED:
                return Trend(
                    TrendKind.RISING, trend.start, trend.rate, low=trend.low, high=trend.high
                )
        return trend

    def path_at(self, index: int, row: int) -> Path:
        checkpoint = self.checkpoints[index]
        steps = []
        while row:
            node = checkpoint.node(row)
            steps.append(checkpoint.step(node))
            row = node.parent
        path = self.top
        for step in reversed(steps):
            if step not in path.children:  # of two siblings with one name, only the larger is kept
                break
            path = path.children[step]
        return path

    def gain_by_shape(
        self, paths: Iterable[Path], start: int, measure: Callable[[Node], int]
    ) -> Counter[Shape]:
        """Return how much of `measure` each shape gained since `start`, anywhere under `paths`."""
        gains: Counter[Shape] = Counter()
        for path in paths:
            for index, sign in ((-1, 1), (start, -1)):
                checkpoint = self.checkpoints[index]
                for node in map(checkpoint.node, path.subtree(index)):
                    gains[checkpoint.shapes[node.shape]] += sign * measure(node)
        return +gains
