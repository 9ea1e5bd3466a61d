"""Say which holders grew, shrank, came or went between two snapshots of a heap.

Each large holder of either snapshot is looked up by its path in the other, so one that merely
dropped out of the list of the largest is not said to be gone. Nor is one that is now listed under
another of its names.
"""

from collections.abc import Iterator
from dataclasses import replace

from ..._model.checkpoint import Checkpoint, Family, Step
from ..._model.recording import Recording
from ..._model.report import Comparison, HolderChange, HolderStatus, Report
from ..attribute.largest_holders import SMALLEST_HOLDER_BYTES, find_holdings, size_of
from ..attribute.sharers import UNKNOWN_SHARER, HolderName, Sharers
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
        self.holdings = dict(self._name_holdings())

    def _name_holdings(self) -> Iterator[tuple[tuple[_Route, bool], HolderName]]:
        for holding in find_holdings(self.checkpoint, _HOLDERS_COMPARED):
            route = tuple(_key(each.step) for each in self.sharers.path(holding.row).lineage)
            yield (route, holding.is_shared), self.sharers.name(holding)

    def locate(self, route: _Route, name: HolderName, *, is_shared: bool) -> _Route:
        """Return the route that the other snapshot's holder has here, where its name may differ."""
        if not is_shared and not self.size(route, is_shared=False):
            names = {name.holder, *name.shared_by} - {UNKNOWN_SHARER}
            for (other, is_shared_too), its in self.holdings.items():
                if not is_shared_too and names & {its.holder, *its.shared_by}:
                    return other
        return route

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
    chosen: dict[tuple[_Route, _Route, bool], str] = {}
    for heap in (after, before):
        for (route, is_shared), name in heap.holdings.items():
            old, new = (each.locate(route, name, is_shared=is_shared) for each in (before, after))
            if not any(_overlap(new, other) for _, other, _ in chosen):
                chosen.setdefault((old, new, is_shared), name.holder)
    changes = [
        change
        for (old, new, is_shared), name in chosen.items()
        if (change := _change(name, [(before, old), (after, new)], is_shared=is_shared))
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
    name: str, places: list[tuple[_Heap, _Route]], *, is_shared: bool
) -> HolderChange | None:
    had, has = (heap.size(route, is_shared=is_shared) for heap, route in places)
    shared = min(heap.size(route, is_shared=True) for heap, route in places)
    if abs(has - had) < max(SMALLEST_HOLDER_BYTES, _SAMPLING_NOISE * shared):
        return None
    if has > had:
        return HolderChange(HolderStatus.GREW if had else HolderStatus.CAME, name, had, has)
    return HolderChange(HolderStatus.SHRANK if has else HolderStatus.WENT, name, had, has)
