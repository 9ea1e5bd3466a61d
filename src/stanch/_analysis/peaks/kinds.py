"""Tell the kinds of peak apart, from the sizes, ages and makers of the blocks."""

from dataclasses import dataclass

from ..._model.checkpoint import Place
from ..._model.peak import PeakKind
from ..._model.report import Finding, Kind, Report
from ..._model.site import Site
from ..._model.stored_peak import NOTABLE_BYTES, StoredPeak, Subject
from ..attribute.holder_path import RUNNING_CALLS
from .events import Event, taken_bytes
from .makeup import Makeup, Span

_HUGE_SHARE = 0.75
# One strand with this share of a rise has made it alone.
_DOMINANT_SHARE = 0.6
# A strand or a worker takes part in a rise if it has this share of what the largest one has.
_PEER_SHARE = 0.25
# More strands than this for each unit in flight mean that a unit has fanned out.
_STRANDS_PER_UNIT = 3
_FEWEST_LEAKING_UNITS = 8
# Sampling blurs sizes below this, so only their mean can be trusted.
_EXACT_BYTES = 8 << 20
_SUDDEN_SECONDS = 5
_SHORT_SECONDS = 60


@dataclass(frozen=True)
class Crowd:
    """The workers, or else the threads and tasks, that each took a like share of a peak."""

    count: int
    each_bytes: int
    are_workers: bool = False


@dataclass(frozen=True)
class Diagnosis:
    kind: PeakKind
    asked_bytes: int | None = None
    crowd: Crowd | None = None
    """Also set for one unit that has fanned out."""
    leak: Finding | None = None
    """The finding behind a peak of that kind, if the run was long enough to have one."""


def diagnose_peak(event: Event, makeup: Makeup, report: Report, site: Site | None) -> Diagnosis:
    peak = event.culprit
    if peak.subject in (Subject.CHILD, Subject.TMPFS):
        return Diagnosis(PeakKind.CHILD if peak.subject is Subject.CHILD else PeakKind.TMPFS)
    asked = _asked_bytes(makeup)
    if leak := _leak_to_blame(event, makeup, report, site, asked):
        return Diagnosis(PeakKind.LEAK, asked, leak=leak)
    if workers := _workers(event):
        return Diagnosis(PeakKind.CONCURRENCY, crowd=workers)
    has_fallen = peak.after and peak.after[1] <= peak.top.resident_bytes - NOTABLE_BYTES
    if makeup.span is Span.ALL and not (has_fallen or _is_still_adding(makeup)):
        return Diagnosis(PeakKind.NO_ROOM)
    if not makeup.is_explained:
        return Diagnosis(PeakKind.UNKNOWN)
    if event.is_failure and _is_left_by_ended_units(peak, makeup):
        return Diagnosis(PeakKind.LEAK)
    strands = _strands(makeup)
    in_flight = makeup.record.head.in_flight if makeup.record else 0
    is_fan_out = peak.subject is Subject.CALL or (
        strands and in_flight and (in_flight == 1 or strands.count > _STRANDS_PER_UNIT * in_flight)
    )
    if strands and not is_fan_out:
        count = min(strands.count, in_flight or strands.count)
        return Diagnosis(PeakKind.CONCURRENCY, crowd=Crowd(count, strands.each_bytes))
    if asked and not strands:
        return Diagnosis(PeakKind.ALLOCATION, asked)
    return Diagnosis(PeakKind.PILE_UP, crowd=strands)


def is_made_by_handler(makeup: Makeup) -> bool:
    """Whether the leading stack runs through the handler of a unit in flight."""
    units = makeup.record.units if makeup.record else []
    return any(_runs_through(makeup, each.handler) for each in units if each.handler)


def _runs_through(makeup: Makeup, function: Place) -> bool:
    stack = makeup.leading.stack if makeup.leading else ()
    return any((each.file, each.function) == (function.file, function.function) for each in stack)


def _is_still_adding(makeup: Makeup) -> bool:
    """Whether the line that made most of a gradual rise also made most of its last step."""
    risen = sum(part.risen_bytes for _, part in makeup.sizes)
    return bool(makeup.leading and 2 * makeup.leading.risen_bytes > risen)


def _asked_bytes(makeup: Makeup) -> int | None:
    huge = sum(min(part.huge_bytes, size) for size, part in makeup.sizes)
    if makeup.span is Span.ALL or not huge or huge < _HUGE_SHARE * makeup.allocated_bytes:
        return None
    return max(part.largest_block_bytes for _, part in makeup.sizes)


def _leak_to_blame(
    event: Event, makeup: Makeup, report: Report, site: Site | None, asked: int | None
) -> Finding | None:
    """Return the worst leak if the rise is that leak itself, or would have fitted without the leaks."""
    peak = event.culprit
    if not report.leaks or peak.subject is Subject.CALL or makeup.span is Span.IN_FLIGHT:
        return None
    worst = max(report.leaks, key=lambda each: each.held_bytes or 0)
    leaked = sum(each.held_bytes or 0 for each in report.leaks)
    gained = peak.top.resident_bytes - makeup.baseline_bytes
    own = next((each for each in report.leaks if site and each.site == site), None)
    if own and not asked:
        return None if _is_one_piece_of_work(peak, makeup, own) else own
    if makeup.span is Span.ALL:
        return worst if 4 * leaked >= gained else None
    return worst if event.is_failure and leaked >= max(gained, makeup.allocated_bytes) else None


def _is_one_piece_of_work(peak: StoredPeak, makeup: Makeup, growth: Finding) -> bool:
    """Whether steady growth is work that has not ended yet, which checkpoints cannot tell from a leak.

    Where the program has units, one of them must have made the rise. Elsewhere the rise must be a
    sudden one, or a short one that is held by the very call which is allocating it. A program that
    leaks from its start also rises suddenly, so there the threads or tasks themselves must hold it.
    """
    if not (makeup.record and makeup.leading):
        return False
    is_alone = peak.top.units == makeup.units_before
    if not is_alone or makeup.record.units:
        in_flight = sum(min(part.in_flight_bytes, size) for size, part in makeup.sizes)
        oldest = min(makeup.record.units, key=lambda each: each.began_ns, default=None)
        is_its_work = oldest and oldest.handler and _runs_through(makeup, oldest.handler)
        has_one_strand = 2 * sum(makeup.record.strands[:1]) > makeup.allocated_bytes
        is_most = 2 * in_flight > makeup.allocated_bytes
        return is_most and (is_alone or bool(is_its_work and has_one_strand))
    functions = [each.function for each in makeup.leading.stack]
    is_in_strands = growth.kind in (Kind.THREAD, Kind.TASK) or any(
        growth.holder.endswith(f".{each}") for each in functions
    )
    if makeup.seconds < _SUDDEN_SECONDS and (is_in_strands or not peak.is_start_up):
        return True
    # A call such as list() or fetchall() holds its result from C until it returns.
    is_in_call = growth.holder == "<list held from C>" or any(
        growth.path
        and f".{each}." in f"{growth.path[1].name}."
        and growth.path[0].name == RUNNING_CALLS
        for each in functions
    )
    return is_in_call and makeup.seconds < _SHORT_SECONDS


def _is_left_by_ended_units(peak: StoredPeak, makeup: Makeup) -> bool:
    """Whether a leak was so fast that it filled the memory before there was a verdict."""
    left = sum(max(size - part.in_flight_bytes, 0) for size, part in makeup.sizes)
    has_units = peak.top.units - makeup.units_before >= _FEWEST_LEAKING_UNITS
    return has_units and left >= _HUGE_SHARE * makeup.allocated_bytes and is_made_by_handler(makeup)


def _workers(event: Event) -> Crowd | None:
    processes = [each for each in event.members if each.subject is Subject.PROCESS]
    sizes = [size for size in map(taken_bytes, processes) if size >= NOTABLE_BYTES // 2]
    crowd = _crowd(sorted(sizes, reverse=True), sum(sizes))
    return crowd and Crowd(crowd.count, crowd.each_bytes, are_workers=True)


def _strands(makeup: Makeup) -> Crowd | None:
    strands = makeup.record.strands if makeup.record and makeup.span is not Span.ALL else []
    # The strands cover the longer of the two spans, so they say nothing of a much smaller one.
    is_of_span = sum(strands) <= 2 * makeup.allocated_bytes
    return _crowd(strands, makeup.allocated_bytes) if is_of_span else None


def _crowd(sizes: list[int], total: int) -> Crowd | None:
    """`sizes` are sorted, largest first. Some members are still growing, so take a large one as typical."""
    peers = [each for each in sizes if each >= _PEER_SHARE * sizes[0]]
    if len(peers) < 2 or peers[0] > _DOMINANT_SHARE * total or 2 * sum(peers) < total:
        return None
    typical = peers[len(peers) // 3]
    return Crowd(len(peers), typical if typical >= _EXACT_BYTES else sum(peers) // len(peers))
