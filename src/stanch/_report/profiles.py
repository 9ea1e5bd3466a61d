"""Total a recording's memory by holder path and by allocation stack.

Figures are those of one checkpoint, and growth is counted from the end of warm-up. The processes
of a server are added up, so pages that they share since a fork count once for each.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, count

from .._analysis.attribute.holder_path import name_hop
from .._analysis.series.axis import choose_axis
from .._analysis.series.path_names import PathNamer, name_shape, package_of_module
from .._analysis.series.sites import Locator
from .._analysis.series.timeline import Path, Timeline
from .._analysis.series.trend import window_start
from .._model.checkpoint import Checkpoint, Family, Place, Root, Source, Stack, Tally
from .._model.profile import Branch, Frame, Profile
from .._model.recording import Recording
from .._model.report import Report, Verdict

_MOST_PATHS = 12_000
"""The paths kept for each process. Lighter ones count towards their parents."""
_DEEPEST_PATH = 100
_DEEPEST_STACK = 256
_UNOWNED = "native memory that no object owns"
_STANDARD_LIBRARY = Frame("the standard library", "the standard library")
_IMPORTLIB = "<frozen importlib"
_UNKNOWN_STACK = Frame("(no Python frame)", "(no Python frame)")


def build_profile(report: Report, recordings: Sequence[Recording]) -> Profile:
    by_holder, by_stack, seconds, is_latest = Branch(), Branch(), 0.0, True
    starts: list[Checkpoint | None] = []
    for recording in recordings:
        if not recording.checkpoints:
            starts.append(None)
            continue
        start, end = _window(recording, is_leaking=report.verdict is Verdict.LEAK)
        starts.append(start)
        _add_paths(by_holder, start, end, PathNamer(recording.run.program))
        if end.source is Source.PROBE:  # from outside, no allocation has a stack
            _add_stacks(by_stack, start, end, Locator(recording.run, lambda file, line: None))
        seconds = max(seconds, end.vitals.seconds - start.vitals.seconds)
        if recording is recordings[0]:
            is_latest = end is recording.checkpoints[-1]
    return Profile(by_holder, by_stack, starts, seconds, is_latest)


def _window(recording: Recording, *, is_leaking: bool) -> tuple[Checkpoint, Checkpoint]:
    checkpoints = recording.checkpoints
    axis = choose_axis(recording.run, checkpoints)
    start = axis.checkpoints[window_start(axis.xs)] if axis.xs else checkpoints[0]
    later = checkpoints[checkpoints.index(start) :]
    totals = [each.heap_bytes for each in later]
    # By the time a script exits, what its main() piled up is gone, so use the fullest checkpoint.
    is_released = max(totals) - totals[-1] > (max(totals) - totals[0]) / 2
    return start, later[totals.index(max(totals)) if is_leaking and is_released else -1]


class _PathSizes:
    """The sizes of paths in one checkpoint, with the native memory that its objects own."""

    def __init__(self, checkpoint: Checkpoint, index: int) -> None:
        self._index = index
        self.native: Counter[int] = Counter()
        for row, _, size in checkpoint.tallies(Tally.NATIVE):
            self.native[row] += size
        rows = range(checkpoint.node(0).span)
        self._native_before = list(accumulate((self.native[row] for row in rows), initial=0))

    def own_native(self, path: Path) -> int:
        row = path.rows[self._index]
        return 0 if row is None else self.native[row]

    def total(self, path: Path) -> int:
        rows, before = path.subtree(self._index), self._native_before
        native = before[min(rows.stop, len(before) - 1)] - before[rows.start]
        return path.total_bytes[self._index] + native


def _add_paths(top: Branch, start: Checkpoint, end: Checkpoint, namer: PathNamer) -> None:
    """Add paths to `top`, heaviest first, stopping at _MOST_PATHS however large the heap is."""
    earlier, later = _PathSizes(start, 0), _PathSizes(end, 1)
    order = count()

    def add(branch: Branch, before: int, after: int) -> None:
        branch.held_bytes += after
        branch.grown_bytes += after - before

    root = Timeline([start, end], [0, 1]).top
    add(top, earlier.total(root), later.total(root))
    waiting: list[tuple[int, int, Path, Branch | None]] = [(0, next(order), root, None)]
    for _ in range(_MOST_PATHS):
        if not waiting:
            break
        _, _, path, parent = heapq.heappop(waiting)
        branch = top
        if parent is not None:
            if package := _package(path):
                parent = parent.child(package)
                add(parent, earlier.total(path), later.total(path))
            branch = parent.child(_frame_of_path(path, namer))
            branch.objects += path.objects[1]
            add(branch, earlier.total(path), later.total(path))
        if later.own_native(path):
            name = f"{_full_name(path, namer)} (native memory)" if parent else _UNOWNED
            native = branch.child(Frame(name, " (native memory)" if parent else name))
            add(native, earlier.own_native(path), later.own_native(path))
        for child in path.children.values() if len(path.lineage) < _DEEPEST_PATH else ():
            if size := later.total(child):
                # Growth weighs extra, so that a small leak is not crowded out by large libraries.
                weight = size + 20 * max(size - earlier.total(child), 0)
                heapq.heappush(waiting, (-weight, next(order), child, branch))


def _package(path: Path) -> Frame | None:
    """Return a frame for a library module's package, since thousands of modules need grouping."""
    if path.shape.family is not Family.MODULE or len(path.lineage) != 2 or path.shape.is_user:
        return None
    package = package_of_module(path.shape.module)
    return Frame(f"package {package}", package, "package") if package else _STANDARD_LIBRARY


def _frame_of_path(path: Path, namer: PathNamer) -> Frame:
    name, label = _full_name(path, namer), name_hop(path, namer)
    return Frame(name, label, name_shape(path.shape), is_user=path.starts_in_user_code)


def _full_name(path: Path, namer: PathNamer) -> str:
    if len(path.lineage) <= 2:
        return name_hop(path, namer)
    if path.root == Root.GARBAGE:
        steps = [name_hop(each, namer) for each in path.lineage[2:]]
        if len(steps) > 6:
            steps[2:-4] = [".…"]
        return "garbage " + "".join(steps)
    return namer.path(path)


def _add_stacks(top: Branch, start: Checkpoint, end: Checkpoint, locator: Locator) -> None:
    before, after = _by_stack(start, locator), _by_stack(end, locator)
    frames: dict[Place, Frame] = {}
    for stack in dict.fromkeys([*after, *before]):
        branches = [top]
        for place in reversed(stack):
            if place not in frames:
                frames[place] = _frame_of_place(place, locator)
            branches.append(branches[-1].child(frames[place]))
        if not stack:
            branches.append(top.child(_UNKNOWN_STACK))
        for branch in branches:
            branch.held_bytes += after[stack]
            branch.grown_bytes += after[stack] - before[stack]


def _by_stack(checkpoint: Checkpoint, locator: Locator) -> Counter[Stack]:
    by_number: Counter[int] = Counter()
    for section in (Tally.SITES, Tally.NATIVE):
        for _, number, size in checkpoint.tallies(section):
            by_number[number] += size
    sizes: Counter[Stack] = Counter()
    for number, size in by_number.items():
        stack = checkpoint.stack(number)[:_DEEPEST_STACK]
        library = stack[:1] if stack and not stack[0].line else ()
        # What an import allocates is charged to the line that imports.
        frames = (at for at in locator.python_frames(stack) if not at.file.startswith(_IMPORTLIB))
        sizes[(*library, *frames)] += size
    return sizes


def _frame_of_place(place: Place, locator: Locator) -> Frame:
    if not place.line:
        library = place.file.rpartition("/")[2] or "native code"
        return Frame(library, library, "native memory", place.file)
    site = locator.site(place)
    name = site.function
    if name.startswith("<"):  # there is a <module> in every file
        name = f"{name} {locator.brief(place).rpartition(':')[0]}"
    return Frame(name, name, "", site.file, site.line, place.is_user)
