"""Say what piles up in a holder, and what kind of finding that makes."""

from collections import Counter
from dataclasses import dataclass

from ..._model.checkpoint import Edge, Family, Root, Shape, Tally
from ..._model.report import Kind
from ..attribute.groups import GrowthGroup
from ..causes.choose import Evidence
from ..detect.holders import Growth
from ..detect.resource_growth import Source
from ..series.path_names import name_shape, name_step, package_of_file, with_article
from ..series.sites import Locator, Rows, gain_by_stack, innermost_own
from ..series.timeline import Timeline
from .resource_wording import describe_memory, heaviest, rate_of

_SHAPES_SHOWN = 4
_FEWEST_WORKERS = 3
_THREAD_INTERNALS = ("Thread.", "_worker", "_WorkItem.")
_TENSORS = (Family.TENSOR, Family.TENSOR_WITH_GRAPH)


@dataclass(frozen=True)
class Workers:
    """Tasks or threads that pile up."""

    kind: Kind
    runs: str
    parked: str
    rate: float
    are_greenlets: bool
    library: str | None
    """The package that they run, if they run none of the user's code."""

    @property
    def name(self) -> str:
        return "greenlets" if self.are_greenlets else f"{self.kind}s"

    @property
    def title(self) -> str:
        return f"{self.name} running {self.runs}"


def find_workers(timeline: Timeline, locator: Locator, group: GrowthGroup) -> Workers | None:
    start, kinds = group.main.trend.start, timeline.group(Root.THREADS).children.values()

    def threads(index: int) -> set[int]:
        return {row for each in kinds if (row := each.rows[index])}

    options: list[tuple[Kind, Rows]] = [
        (Kind.TASK, lambda index: group.rows(index) - threads(index)),
        (Kind.THREAD, lambda index: group.rows(index) & threads(index)),
    ]
    found = []
    for kind, rows in options:
        gains = locator.without_probe(gain_by_stack(timeline, rows, start, Tally.PARKED))
        if gains.total() >= _FEWEST_WORKERS:
            stack = max(
                gains,
                key=lambda each: (innermost_own(each).is_user and gains[each] > 1, gains[each]),
            )
            found.append((innermost_own(stack).is_user, gains.total(), kind, stack))
    if not found:
        return None
    _, count, kind, stack = max(found)
    working = tuple(
        at for at in stack if at.is_user or not at.function.startswith(_THREAD_INTERNALS)
    )
    working = working or stack[:1]
    entry = next((place for place in reversed(working) if place.is_user), working[-1])
    rate = count / (timeline.xs[-1] - timeline.xs[start])
    # A library that only starts tasks and makes them wait, as anyio does, lies at both ends of the stack.
    packages = (
        [] if entry.is_user else list(filter(None, (package_of_file(at.file) for at in stack)))
    )
    library = next(
        (each for each in packages if each != packages[-1]), packages[-1] if packages else None
    )
    last = timeline.checkpoints[-1]
    are_greenlets = any(
        last.shapes[last.node(row).shape].family is Family.GREENLET
        and locator.python_frames(last.stack(number)) == stack
        for row, number, _ in last.tallies(Tally.PARKED)
    )
    return Workers(
        kind, entry.function, locator.brief(innermost_own(working)), rate, are_greenlets, library
    )


def describe_contents(
    group: GrowthGroup, counts: Counter[Shape], sizes: Counter[Shape], workers: Workers | None
) -> str:
    piling_up = _shapes_to_name(group.main, counts, sizes)
    if workers:
        own = dict.fromkeys(
            name_shape(each) for each in piling_up if each.is_user and is_owner(each)
        )
        objects = f"{workers.title}, parked at {workers.parked}"
        objects += f", which keep {', '.join(own)}" if own else ""
    else:
        names = ", ".join(dict.fromkeys(map(name_shape, piling_up)))
        objects = _describe_objects(group.main, names)
    notable = [each for each in group.resources if each.bytes_rate >= group.rate / 10]
    return "; ".join([objects, *describe_memory(notable)])


def _describe_objects(main: Growth, names: str) -> str:
    path = main.path
    if main.via:
        return f"{names} (a chain through {''.join(name_step(each.step) for each in main.via)})"
    if path.shape.family is Family.TENSOR_WITH_GRAPH and not main.is_population:
        names = "a tensor whose autograd graph gets ever longer"
    if main.is_population:
        return f"{names} (held from C)" if path.is_held_from_c else names
    if not names and path.shape.family is Family.CONTAINER:
        names = "more references to the same objects" if main.gain else "small objects"
    names = names or f"one growing {name_shape(path.shape) or 'buffer'}"
    if path.shape.family is Family.LRU_CACHE:
        return f"{names} (in an lru_cache)"
    above = path.lineage if main.members else path.lineage[:-1]
    owner = next((each for each in reversed(above) if is_owner(each.shape)), None)
    return f"{names} (in {with_article(name_shape(owner.shape))})" if owner else names


def _is_builtin(shape: Shape) -> bool:
    return shape.module in ("", "builtins", "collections") and shape.family in (
        Family.OTHER, Family.CONTAINER, Family.TEXT
    )  # fmt: skip


def is_owner(shape: Shape) -> bool:
    is_instance = shape.is_instance or shape.family in (Family.CONTAINER, Family.WEAK_CONTAINER)
    return is_instance and bool(shape.name) and not _is_builtin(shape)


def _shapes_to_name(main: Growth, counts: Counter[Shape], sizes: Counter[Shape]) -> list[Shape]:
    """Choose the holder's direct entries, then the user's own types, then the heaviest types."""
    start = main.trend.start
    direct = sorted(main.members, key=lambda each: each.total_bytes[start] - each.total_bytes[-1])
    values = [each for each in direct if each.step.edge is not Edge.KEY or each is direct[0]]
    usual = max((each.objects[-1] - each.objects[start] for each in direct), default=0)
    common = [shape for shape, _ in sizes.most_common() if counts[shape] >= usual / 4]
    own = [shape for shape in common if shape.is_user]
    named = [shape for shape in common if is_owner(shape) or shape.family is Family.CLASS]
    heavy = [shape for shape, size in sizes.most_common(2) if size >= sizes.total() / 5]
    shapes = [*(each.shape for each in values[:2]), *own[:2], *heavy[:1], *named[:2], *heavy[1:]]
    return [shape for shape in dict.fromkeys(shapes) if shape.name or shape.module][:_SHAPES_SHOWN]


def kind_of(evidence: Evidence, counts: Counter[Shape], workers: Workers | None) -> Kind:
    group, has_cap = evidence.group, evidence.cap and evidence.cap.entries
    main, path, resources = group.main, group.main.path, group.resources
    by_family: Counter[Family] = Counter()
    for shape, count in counts.items():
        by_family[shape.family] += count
    has_tensors = path.shape.family in _TENSORS or any(by_family[family] for family in _TENSORS)
    is_mostly_native = rate_of(resources, Source.NATIVE, Source.GPU) >= group.rate / 2
    entries = path.entries[-1] - path.entries[main.trend.start]
    names = "".join(each.step.name + each.shape.name for each in path.lineage[-2:]).lower()
    rules = [
        (heaviest(resources, Source.FRAGMENTS), Kind.FRAGMENTATION),
        (heaviest(resources, Source.PROCESSES), Kind.PROCESS),
        (workers, workers.kind if workers else Kind.TASK),
        (heaviest(resources, Source.DESCRIPTORS), Kind.CONNECTION),
        (has_tensors and is_mostly_native, Kind.TENSOR),
        (main.via, Kind.CHAIN),
        (evidence.cycle or (main.is_nameless and by_family[Family.TRACEBACK]), Kind.CYCLE),
        (main.is_nameless or (is_mostly_native and not main.members), Kind.NATIVE),
        (by_family[Family.CLASS] >= max(entries / 4, 3), Kind.CLASS),
        (has_cap or "cache" in names, Kind.CACHE),
    ]
    return next((kind for applies, kind in rules if applies), Kind.CONTAINER)
