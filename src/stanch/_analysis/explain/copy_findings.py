"""Put copy-on-write in a forked process into words.

The finding is bounded here. `verdict/copies_and_limit.py` makes it a leak if the copies of all the
workers together will not fit.
"""

from collections import Counter

from ..._model.checkpoint import Tally
from ..._model.quantities import format_size
from ..._model.recording import Run
from ..._model.report import Cause, Finding, Kind, Verdict
from ..detect.copied_pages import Contents, CopiedPages, find_copied_pages
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import PathNamer, fingerprint, name_shape
from ..series.sites import Locator, innermost_own, leading_stack, total_by_stack
from ..series.timeline import Timeline

_OTHER_HOLDERS_SHOWN = 6
_TYPES_SHOWN = 3

_PACK = (
    "in one buffer that holds no Python objects, such as a NumPy array of numbers, an Arrow table "
    "or a mapped file"
)
_ADVICE = {
    Contents.OBJECTS: (
        "Even reading an object writes its reference count, so copy-on-write gives each worker its "
        f"own copy of the page. Keep this data {_PACK}. gc.freeze() before the fork stops only the "
        "garbage collector's writes."
    ),
    Contents.BUFFERS: (
        "These pages hold no reference counts, so it is a write to the data itself that sets off "
        "copy-on-write. Leave it unchanged after the fork, or put it in shared memory if the "
        "workers are to see each other's changes."
    ),
    Contents.NATIVE: (
        "Reference counts are unlikely to cause this copy-on-write. Look for an array or a native "
        "library's data that is loaded before the fork and changed after it."
    ),
    Contents.UNKNOWN: (
        "The usual cause of copy-on-write is that reading an object writes its reference count. "
        f"Look for large lists and dicts that are loaded before the fork, and keep such data {_PACK}."
    ),
}


def copy_findings(timeline: Timeline, run: Run, axis: Axis, locator: Locator) -> list[Finding]:
    copies = find_copied_pages(timeline)
    if copies is None:
        return []
    names = [PathNamer(run.program).path(path) for path in copies.holders]
    holder = f"copy-on-write of {names[0] if names else 'inherited memory'}"
    rows = {row for path in copies.holders[:1] for row in path.subtree(-1)}
    sites = total_by_stack(timeline.checkpoints[-1], rows, Tally.SITES)
    stack = leading_stack(locator.without_probe(sites)) or ()
    finding = Finding(
        verdict=Verdict.BOUNDED,
        kind=Kind.COPY,
        holder=holder,
        holds=_describe(copies, timeline, rows),
        also_held_by=names[1 : 1 + _OTHER_HOLDERS_SHOWN],
        site=locator.site(innermost_own(stack)) if stack else None,
        stack=[locator.site(place) for place in stack],
        bytes_per_unit=axis.per_unit(copies.trend.rate),
        bytes_per_second=axis.per_second(copies.trend.rate),
        held_bytes=copies.sizes[-1],
        cap_bytes=copies.sizes[-1] + copies.bytes_to_come,
        pace=pace_of([(copies.trend, 1)], axis),
        fingerprint=fingerprint(holder),
        cause=Cause.COPY_ON_WRITE,
        advice=_ADVICE[copies.contents],
        history_bytes=copies.sizes,
    )
    return [finding]


def _describe(copies: CopiedPages, timeline: Timeline, rows: set[int]) -> str:
    last = timeline.checkpoints[-1]
    sizes: Counter[str] = Counter()
    for node in map(last.node, rows):
        sizes[name_shape(last.shapes[node.shape])] += node.own_bytes
    types = ", ".join(name for name, _ in sizes.most_common(_TYPES_SHOWN) if name) or "objects"
    what = {
        Contents.OBJECTS: f"{types}, on pages that were shared at the fork",
        Contents.BUFFERS: f"the contents of {types}, on pages that were shared at the fork",
        Contents.NATIVE: "pages that were shared at the fork; most of their bytes belong to no Python "
        "object, so stanch cannot say which data they are",
        Contents.UNKNOWN: "pages that were shared at the fork; stanch could not list them, so it "
        "cannot say which data they are",
    }[copies.contents]
    return (
        f"{what}. In one worker {format_size(copies.sizes[-1])} became private while it was watched, "
        f"and up to {format_size(copies.bytes_to_come)} may follow. RSS does not show this"
    )
