"""Decide which stretch of a process's life made its peak, and which stacks that memory came from.

A record has what was allocated, and the launcher has what was resident. The two differ where memory
was reserved and never touched, or where it came through a door that the probe does not see.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from ..._model.checkpoint import Place, Stack
from ..._model.peak_record import Part, PeakRecord, read_record
from ..._model.stored_peak import StoredPeak, Subject
from ..series.sites import Locator, innermost_own
from .events import Event

_CLOCK_SLACK_SECONDS = 0.01
_EXPLAINED_SHARE = 0.4
_SAMPLING_ERROR = 0.3
# A fatal rise is ordinary if the process was this many times as large before it.
_ORDINARY_RATIO = 3


class Span(Enum):
    """The allocations that are taken to make up a peak."""

    RISE = auto()  # those since memory last held still
    IN_FLIGHT = auto()  # those since the oldest unit in flight began
    ALL = auto()  # all, because memory rose gradually


@dataclass(frozen=True)
class Makeup:
    record: PeakRecord | None
    span: Span
    baseline_bytes: int
    seconds: float
    """How long the span lasted."""
    units_before: int
    """How many units had ended when it began."""
    sizes: list[tuple[int, Part]]
    """The bytes of each part within the span, largest first."""
    is_explained: bool
    """Whether the parts account for the resident memory that was gained."""
    site: Place | None = None
    """The line that allocated the most."""
    leading: Part | None = None
    """The largest part of that line."""

    @property
    def allocated_bytes(self) -> int:
        return sum(size for size, _ in self.sizes)


def find_makeup(event: Event, locator: Locator, *, leaks_per_unit: bool) -> Makeup:
    peak = event.culprit
    record = read_record(peak.record) if peak.record else None
    parts = _parts(peak, record)
    top = peak.top
    span = _choose_span(event, parts, leaks_per_unit=leaks_per_unit)
    start = peak.low if span is Span.ALL else peak.calm
    baseline, seconds = start.resident_bytes, top.seconds - start.seconds
    sized = [(_bytes_in(span, each), each) for each in parts]
    if record and span is Span.IN_FLIGHT:
        baseline = max(top.resident_bytes - sum(size for size, _ in sized), peak.low.resident_bytes)
        began_ns = min((each.began_ns for each in record.units), default=record.head.at_ns)
        seconds = top.seconds - record.head.seconds(began_ns)
    gained = top.resident_bytes - baseline
    if peak.subject is not Subject.CALL and not (record and record.refusal):
        sized = _touched(sized, top.resident_bytes if span is Span.ALL else gained, event.is_kill)
        sized = sized if event.is_kill or span is Span.ALL else _calibrated(sized, gained)
    sizes = sorted((each for each in sized if each[0] > 0), key=lambda each: -each[0])
    is_explained = bool(sizes) and sum(size for size, _ in sizes) >= _EXPLAINED_SHARE * gained
    site, leading = _leading(sizes, locator) if is_explained else (None, None)
    return Makeup(
        record, span, baseline, max(seconds, 0), start.units, sizes, is_explained, site, leading
    )


def _parts(peak: StoredPeak, record: PeakRecord | None) -> list[Part]:
    if record is None:
        return []
    if refusal := record.refusal:
        size = refusal.size_bytes
        return [*record.parts, Part(refusal.stack, size, size, size, 0, size, size)]
    is_stale = record.head.seconds(record.head.at_ns) < peak.calm.seconds - _CLOCK_SLACK_SECONDS
    if is_stale and peak.subject is Subject.PROCESS:  # Its rise is an earlier one.
        return [each._replace(risen_bytes=0, huge_bytes=0) for each in record.parts]
    return record.parts


def _choose_span(event: Event, parts: list[Part], *, leaks_per_unit: bool) -> Span:
    peak = event.culprit
    if peak.subject is Subject.CALL:
        return Span.RISE
    blocks = [each for each in parts if not each.mapped_bytes]
    risen = max(peak.risen_bytes, sum(each.risen_bytes for each in blocks) * event.is_failure)
    in_flight = sum(each.in_flight_bytes for each in blocks)
    # A stream that stays open makes all that leaks meanwhile look like work in flight.
    if not leaks_per_unit and in_flight >= max(1.5 * risen, peak.top.resident_bytes / 3):
        return Span.IN_FLIGHT
    is_large = risen * _ORDINARY_RATIO >= peak.calm.resident_bytes
    return Span.RISE if is_large or (peak.is_sharp and not event.is_failure) else Span.ALL


def _bytes_in(span: Span, part: Part) -> int:
    sizes = {Span.RISE: part.risen_bytes, Span.IN_FLIGHT: part.in_flight_bytes}
    return sizes.get(span, part.size_bytes)


def _touched(sizes: list[tuple[int, Part]], gained: int, is_kill: bool) -> list[tuple[int, Part]]:
    """Leave out what cannot have been resident, if the other parts explain the gain without it.

    That is a mapping, or a block that is larger than the whole gain. At a kill, such a block counts in
    full, since the process died while it filled the block.
    """

    def is_doubtful(part: Part) -> bool:
        return bool(part.mapped_bytes) or part.largest_block_bytes > 1.25 * gained

    sure = [(size, part) for size, part in sizes if not is_doubtful(part)]
    rest = gained - sum(size for size, _ in sure)
    if rest < gained / 4:
        return sure
    doubtful = [(size, part) for size, part in sizes if is_doubtful(part)]
    scale = min(rest / max(sum(size for size, _ in doubtful), 1), 1)
    return sure + [
        (size if is_kill and not part.mapped_bytes else round(size * scale), part)
        for size, part in doubtful
    ]


def _calibrated(sizes: list[tuple[int, Part]], gained: int) -> list[tuple[int, Part]]:
    """Scale the sampled sizes to the gain that was measured, if they differ by no more than they may.

    Samples miss what the allocators add to each block, and have an error of several percent.
    """
    exact = sum(min(part.huge_bytes, size) for size, part in sizes)
    scale = (gained - exact) / max(sum(size for size, _ in sizes) - exact, 1)
    if abs(scale - 1) > _SAMPLING_ERROR:
        return sizes
    return [
        (size + round(max(size - part.huge_bytes, 0) * (scale - 1)), part) for size, part in sizes
    ]


def site_of(stack: Stack, locator: Locator) -> Place | None:
    frames = locator.python_frames(stack)
    return innermost_own(frames) if frames else None


def _leading(sizes: list[tuple[int, Part]], locator: Locator) -> tuple[Place | None, Part]:
    by_site: Counter[Place | None] = Counter()
    for size, part in sizes:
        by_site[site_of(part.stack, locator)] += size
    site = by_site.most_common(1)[0][0]
    return site, next(part for _, part in sizes if site_of(part.stack, locator) == site)
