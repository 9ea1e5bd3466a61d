"""List the steps from a root to a holder, and on to what piles up in that holder."""

from ..._model.checkpoint import Edge, Root
from ..._model.report import Hop
from ..series.path_names import PathNamer, name_shape, name_step
from ..series.timeline import Path
from .groups import GrowthGroup

RUNNING_CALLS = "running calls"
_ROOTS: dict[str, str] = {
    Root.MODULES: "modules",
    Root.FRAMES: RUNNING_CALLS,
    Root.LOOPS: "event loops",
    Root.CONTEXTVARS: "context variables",
    Root.THREADS: "threads",
    Root.INTERPRETER: "the interpreter's callbacks",
    Root.C: "held from C",
    Root.UNREACHED: "reached by no variable",
    Root.BUFFERS: "buffers that no object owns",
    Root.GARBAGE: "garbage awaiting collection",
}


def name_hop(path: Path, namer: PathNamer) -> str:
    """Return what this path adds to its parent's name."""
    match len(path.lineage):
        case 1:
            return _ROOTS.get(path.step.name, path.step.name)
        case 2 if path.root == Root.GARBAGE:
            return f"{path.step.name} generation"
        case 3 if path.root == Root.GARBAGE:
            return name_shape(path.shape)
        case 2 if path.is_held_from_c:
            return name_shape(path.shape)
        case 2:
            return namer.path(path)
        case _:
            return name_step(path.step)


def hops_to_holder(group: GrowthGroup, namer: PathNamer) -> list[Hop]:
    main = group.main
    # End at a dictionary's values rather than its keys: they tell more, even when smaller.
    end = max(
        main.members,
        key=lambda each: (each.step.edge is not Edge.KEY, each.total_bytes[-1]),
        default=main.path,
    )
    return [
        Hop(
            name_hop(path, namer),
            name_shape(path.shape),
            path.objects[-1],
            path.total_bytes[-1],
            is_holder=path is main.path,
        )
        for path in end.lineage
    ]
