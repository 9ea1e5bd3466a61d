"""Say which holders grew, shrank, came or went between two snapshots of a heap.

Each large holder of either snapshot is looked up by its path in the other, so one that merely
dropped out of the list of the largest is not said to be gone.
"""

from collections.abc import Iterator
from dataclasses import replace

from ..._model.checkpoint import Checkpoint, Family, Step
from ..._model.recording import Recording
from ..._model.report import Comparison, HolderChange, HolderStatus, Report
from ..attribute.largest_holders import SMALLEST_HOLDER_BYTES, Holding, find_holdings, size_of
from ..attribute.sharers import Sharers
from ..series.path_names import PathNamer

_HOLDERS_COMPARED = 100
# The split of a large holder's memory into its own and shared is estimated from a sample.
_SAMPLING_NOISE = 0.03

_Key = tuple[object, ...]
_Route = tuple[_Key, ...]


class _Heap:
    def __init__(self, recording: Recording) -> None:
        self.checkpoint: Checkpoint = recording.checkpoints[-1]
        self.sharers = Sharers(self.checkpoint, PathNamer(recording.run.program))
        self._children: dict[int, dict[_Key, list[int]]] = {}

    def holdings(self) -> Iterator[tuple[_Route, Holding]]:
        for holding in find_holdings(self.checkpoint, _HOLDERS_COMPARED):
            lineage = self.sharers.path(holding.row).lineage
            yield tuple(_key(each.step) for each in lineage), holding

    def size(self, route: _Route, *, is_shared: bool) -> int:
        rows = [0]
        for key in route:
            rows = [child for row in rows for child in self._children_of(row).get(key, ())]
        return sum(size_of(self.checkpoint, row, is_shared=is_shared) for row in rows)

    def _children_of(self, row: int) -> dict[_Key, list[int]]:
        if row not in self._children:
            children = self._children[row] = {}
            for child, node in self.checkpoint.children(row):
                children.setdefault(_key(self.checkpoint.step(node)), []).append(child)
        return self._children[row]


def _key(step: Step) -> _Key:
    """A variable is the same holder whatever its type. A step without a name is known by its type."""
    if step.name and step.shape.family is not Family.MODULE:
        return step.edge, step.name
    module = "__main__" if step.shape.module == "__mp_main__" else step.shape.module
    return step.edge, step.name, module, step.shape.name


def compare_heaps(
    report: Report, recording: Recording, earlier: Report, its_recording: Recording, against: str
) -> Report:
    after, before = _Heap(recording), _Heap(its_recording)
    chosen: dict[tuple[_Route, bool], str] = {}
    for heap in (after, before):
        for route, holding in heap.holdings():
            if not any(_overlap(route, other) for other, _ in chosen):
                chosen.setdefault((route, holding.is_shared), heap.sharers.name(holding).holder)
    changes = [
        change
        for (route, is_shared), name in chosen.items()
        if (change := _change(name, route, before, after, is_shared=is_shared))
    ]
    changes.sort(key=lambda each: -abs(each.after_bytes - each.before_bytes))
    caveat = " ".join(_caveats(report, earlier)) or None
    comparison = Comparison(against, [], caveat, False, changes, earlier.snapshot)
    return replace(report, comparison=comparison)


def _caveats(report: Report, earlier: Report) -> Iterator[str]:
    if earlier.program != report.program:
        yield f"The earlier snapshot is of {earlier.program}."
    if report.snapshot and earlier.snapshot:
        if earlier.snapshot.is_partial:
            yield "The earlier snapshot is partial, so it may lack a holder."
        if earlier.snapshot.source != report.snapshot.source:
            yield "One is of a core and one of a process, whose totals are measured differently."


def _overlap(route: _Route, other: _Route) -> bool:
    return route != other and route[: len(other)] == other[: len(route)]


def _change(
    name: str, route: _Route, before: _Heap, after: _Heap, *, is_shared: bool
) -> HolderChange | None:
    had, has = (heap.size(route, is_shared=is_shared) for heap in (before, after))
    shared = min(heap.size(route, is_shared=True) for heap in (before, after))
    if abs(has - had) < max(SMALLEST_HOLDER_BYTES, _SAMPLING_NOISE * shared):
        return None
    if has > had:
        return HolderChange(HolderStatus.GREW if had else HolderStatus.CAME, name, had, has)
    return HolderChange(HolderStatus.SHRANK if has else HolderStatus.WENT, name, had, has)
