"""Give growth outside the Python heap to the holder that causes it, where there is one.

The best evidence is a pointer from the holder's objects. Failing that, growth goes with other
growth from the same line, or from the same library, whose holder is known.
"""

from collections import Counter

from .._model.checkpoint import Edge
from .holders import Growth
from .joining import Cause, cause_of
from .outside import HANDLES, Burden, Source
from .sites import Locator
from .timeline import Path, Timeline

_OWNED_SHARE = 0.3
_LEAST_UNHELD_BYTES = 256 << 10
_NAMELESS_ROOTS = {"c", "unreached", "buffers", "garbage", "threads"}


def charge(
    timeline: Timeline, locator: Locator, causes: list[Cause], burdens: list[Burden]
) -> list[Burden]:
    """Add to `causes`, and to their burdens. Return the burdens that have no holder."""
    by_row = {row: cause for cause in causes for row in cause.rows(-1) | _symptom_rows(cause)}
    by_path: dict[Path, Cause] = {growth.path: cause for cause in causes for growth in cause.parts}
    unowned = []
    for burden in sorted(burdens, key=lambda each: each.bytes_rate, reverse=True):
        owner = _owner(timeline, burden, by_row)
        if isinstance(owner, Path) and owner not in by_path and _is_notable(burden):
            nothing = Growth(owner, [], [0] * len(timeline.xs), burden.trend.without_rate())
            causes.append(by_path.setdefault(owner, cause_of([nothing], locator)))
        cause = by_path.get(owner) if isinstance(owner, Path) else owner
        if cause:
            cause.burdens.append(burden)
        else:
            unowned.append(burden)

    strays = []
    for burden in unowned:
        if cause := _companion(burden, causes):
            cause.burdens.append(burden)
        elif _is_notable(burden):
            strays.append(burden)
    for cause in causes:
        _drop_minor_fragmentation(cause)
    return strays


def _symptom_rows(cause: Cause) -> set[int]:
    return {row for growth in cause.symptoms for row in growth.rows(-1)}


def _is_notable(burden: Burden) -> bool:
    """Enough for a finding of its own. Libraries have many small tables that take long to fill."""
    gain = burden.sizes[-1] - burden.sizes[burden.trend.start]
    return burden.source in HANDLES or gain >= _LEAST_UNHELD_BYTES


def _owner(timeline: Timeline, burden: Burden, by_row: dict[int, Cause]) -> Cause | Path | None:
    votes: Counter[Cause | Path] = Counter()
    for row, amount in burden.owners.items():
        if row in by_row:
            votes[by_row[row]] += amount
        elif row:
            holder = _named(timeline.path_at(-1, row).steady_ancestor())
            if len(holder.lineage) > 1 and holder.root not in _NAMELESS_ROOTS:
                votes[holder] += amount
    for owner, amount in votes.most_common(1):
        if amount >= _OWNED_SHARE * burden.owners.total():
            return owner
    return None


def _named(path: Path) -> Path:
    """The object whose private parts these are, such as the connection that caches a statement."""
    for each in reversed(path.lineage):
        if each.step.edge is Edge.UNNAMED and each.parent:
            path = each.parent
        elif each.step.name:
            break
    return path


def _companion(burden: Burden, causes: list[Cause]) -> Cause | None:
    causes = sorted(causes, key=lambda cause: cause.rate, reverse=True)
    if burden.source is Source.FRAGMENTS:
        # Python's arenas are pinned by whichever small objects stay, and those are the ones that grow.
        return causes[0] if causes and burden.what == "pymalloc" else None
    site = burden.site
    for cause in causes:
        if site and any(site == other.site for other in cause.burdens):
            return cause
    # A line may both keep a Python object and leak in C, so for memory a shared line is not enough.
    if site and burden.source in HANDLES and any(site in cause.sites for cause in causes):
        return max(causes, key=lambda cause: cause.sites[site])
    for cause in causes:
        held = [
            each
            for each in cause.burdens
            if each.source is Source.NATIVE and each.library == burden.library
        ]
        if (
            burden.library
            and held
            and sum(each.bytes_rate for each in held) >= 0.05 * burden.bytes_rate
        ):
            return cause
    return None


def _drop_minor_fragmentation(cause: Cause) -> None:
    """Every leak leaves some gaps. They are worth a finding only when they outweigh it."""
    gaps = [each for each in cause.burdens if each.source is Source.FRAGMENTS]
    if gaps and gaps[0].bytes_rate < cause.rate / 2:
        cause.burdens.remove(gaps[0])
