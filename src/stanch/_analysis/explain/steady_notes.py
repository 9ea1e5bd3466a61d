"""Say where the heap of a steady program gained, so that its rate does not read as a missed leak."""

from collections.abc import Iterator

from ..._model.checkpoint import Root
from ..._model.quantities import format_size
from ..attribute.holder_path import name_hop
from ..detect.holders import LEAST_GAIN_BYTES
from ..series.path_names import PathNamer
from ..series.timeline import Path, Timeline

_NOTABLE_SHARE = 0.2


def describe_past_growth(timeline: Timeline, namer: PathNamer) -> str | None:
    least = max(_NOTABLE_SHARE * _gain(timeline.top), LEAST_GAIN_BYTES)
    places = sorted(_places(timeline.top, least), key=_gain, reverse=True)
    named = [f"{_name(path, namer)} ({format_size(_gain(path))})" for path in places[:3]]
    return f"Grew for a while, but not steadily to the end: {', '.join(named)}." if named else None


def _gain(path: Path) -> int:
    return path.nodes[-1].total_bytes - path.nodes[path.timeline.start].total_bytes


def _places(path: Path, least: float) -> Iterator[Path]:
    """Yield the deepest holders under `path` that gained at least `least` bytes."""
    for child in path.children.values():
        if _gain(child) >= least and child.last_stable_ancestor() is child:
            deeper = [] if child.root == Root.GARBAGE else list(_places(child, least))
            yield from deeper or [child]


def _name(path: Path, namer: PathNamer) -> str:
    return name_hop(path, namer) if len(path.lineage) == 1 else namer.path(path)
