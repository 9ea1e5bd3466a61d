"""Account for the growth of a steady program, so that its figures do not read as a missed leak."""

from collections.abc import Iterator

from ..._model.checkpoint import Root
from ..._model.quantities import format_duration, format_size
from ..._model.report import Finding
from ..attribute.holder_path import name_hop
from ..attribute.rss_breakdown import RssBreakdown
from ..detect.holders import LEAST_GAIN_BYTES
from ..series.path_names import PathNamer
from ..series.timeline import Path, Timeline

_NOTABLE_SHARE = 0.2
_PARTS = {
    "native": "native memory",
    "fragmentation": "free memory that the allocators have not returned",
    "unexplained": "memory whose use stanch could not see",
    "children": "the memory of child processes",
}


def describe_in_flight(finding: Finding, age_seconds: float) -> str:
    age = f"about {format_duration(age_seconds)}" if age_seconds >= 0.1 else "under 0.1 s"
    return (
        f"Grew with the traffic, which is no leak: {finding.holder} "
        f"({format_size(finding.held_bytes or 0)}). Its objects became more numerous, but stayed "
        f"{age} old."
    )


def describe_resident_gain(breakdown: RssBreakdown, tolerance: int, is_alone: bool) -> str | None:
    """Account for the fastest part outside the Python heap, if it would pass for a leak."""
    part = max((each for each in _PARTS if is_alone or each != "children"), key=breakdown.rate)
    if breakdown.rate(part) <= max(tolerance, breakdown.smallest_visible_outside_heap()):
        return None
    series = breakdown.window(part)
    how = "unevenly" if 2 * series.deepest_fall < series.gain else "with falls of a like size"
    return (
        f"After warm-up, {_PARTS[part]} changed by {format_size(series.gain)}, {how}. "
        "No one place was seen to keep growing."
    )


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
