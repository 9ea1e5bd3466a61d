"""Add a run's worst peak to its report, with all that the recording knows of it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._model.checkpoint import Checkpoint, Place, Stack, Vitals
from ..._model.peak import Peak, PeakKind, PeakMark, PeakPart, UnitsInFlight
from ..._model.peak_record import PeakRecord, read_origin
from ..._model.recording import Recording, Run
from ..._model.report import Report, Verdict
from ..._model.stored_peak import NOTABLE_BYTES, Subject
from ..series.path_names import PathNamer, running_program
from ..series.sites import Locator, NameFunction, ReadLine, leading_function, no_name
from .advice import advise, how_many_fit
from .events import Event
from .holder import find_holder
from .kinds import diagnose_peak
from .makeup import Makeup, find_makeup, site_of
from .sentences import Story, aftermath, summary

_UNIT_NAMES = ("unit", "request", "task", "run")  # by kind, as in _native/probe/control.h
_REQUEST = 1
_BURST_SECONDS = 10
_SMALLEST_PART_SHARE = 0.005


@dataclass(frozen=True)
class Sources:
    """What the explanation may read, beside the events."""

    read_line: ReadLine
    name_function: NameFunction = no_name
    read_heap: Callable[[int], Checkpoint | None] = lambda number: None
    last_vitals: Mapping[int | None, Vitals] = field(default_factory=dict)
    """By pid."""


def with_peak(report: Report, run: Run, events: Sequence[Event], sources: Sources) -> Report:
    """`events` are sorted, worst first."""
    run = replace(run, program=report.program)
    stories = [_tell(report, run, each, sources) for each in events]
    told = [(story, locator) for story, locator in stories if not _is_a_finding(story, report)]
    if not told:
        return report
    marks = [
        PeakMark(
            each.peak.top.seconds,
            each.peak.top.resident_bytes,
            each.makeup.baseline_bytes,
            each.event.outcome,
            each.peak.pid,
        )
        for each, _ in told
        if each.peak.subject is not Subject.CALL
    ]
    marks.sort(key=lambda each: each.at_seconds)
    return replace(report, peak=_explain(*told[0], sources), peaks=marks)


def is_fatal_burst(peak: Peak) -> bool:
    """Whether a peak's checkpoints show growth that never stops, and yet are no evidence of a leak."""
    is_passing = peak.kind not in (PeakKind.LEAK, PeakKind.NO_ROOM, PeakKind.CHILD, PeakKind.TMPFS)
    return peak.was_fatal and is_passing and peak.rise_seconds < _BURST_SECONDS


def before_burst(recording: Recording, peak: Peak) -> Recording:
    """Leave out the last checkpoints, as far back as memory stood above the peak's baseline."""
    kept = list(recording.checkpoints)
    while kept and kept[-1].vitals.resident_bytes > peak.baseline_bytes + NOTABLE_BYTES // 4:
        kept.pop()
    return replace(recording, checkpoints=kept)


def _tell(report: Report, run: Run, event: Event, sources: Sources) -> tuple[Story, Locator]:
    peak = event.culprit
    own = replace(run, folder=peak.working_folder or run.folder)
    locator = Locator(own, sources.read_line, sources.name_function)
    leaks_per_unit = report.verdict is Verdict.LEAK and report.unit_name != "second"
    makeup = find_makeup(event, locator, leaks_per_unit=leaks_per_unit)
    diagnosis = diagnose_peak(event, makeup, report, makeup.site and locator.site(makeup.site))
    kind = next((each.kind for each in makeup.record.units), None) if makeup.record else None
    # The journal knows if a server's requests are better called sessions or tool calls.
    is_named = kind is None or (kind == _REQUEST and peak.unit_name not in _UNIT_NAMES)
    unit_name = peak.unit_name if is_named else _UNIT_NAMES[(kind or 0) % len(_UNIT_NAMES)]
    return Story(run, event, makeup, diagnosis, unit_name), locator


def _is_a_finding(story: Story, report: Report) -> bool:
    """Whether this is only the top of growth that the findings and their forecast already tell."""
    peak = story.peak
    if story.event.is_failure or peak.subject is Subject.CALL:
        return False
    gained = peak.top.resident_bytes - story.makeup.baseline_bytes
    has_stayed = peak.after is None or 2 * (peak.top[1] - peak.after.resident_bytes) < gained
    held = sum(each.held_bytes or 0 for each in report.findings)
    return story.diagnosis.kind is PeakKind.LEAK or (has_stayed and 2 * held >= gained)


def _explain(story: Story, locator: Locator, sources: Sources) -> Peak:
    peak, makeup, event = story.peak, story.makeup, story.event
    role, stack = _blamed_stack(story)
    site = _part(0, stack, locator)
    heap = sources.read_heap(peak.heap) if peak.heap is not None and makeup.site else None
    program = peak.program or story.run.program
    namer = PathNamer(running_program(program, heap) if heap else program)
    held = find_holder(heap, makeup.site, locator, namer) if heap and makeup.site else None
    explained = Peak(
        kind=story.diagnosis.kind,
        outcome=event.outcome,
        was_fatal=event.was_fatal,
        summary=summary(story),
        resident_bytes=peak.top.resident_bytes,
        baseline_bytes=makeup.baseline_bytes,
        at_seconds=peak.top.seconds,
        rise_seconds=round(makeup.seconds, 3),
        pid=peak.pid,
        site=site.site,
        stack=site.stack,
        site_role=role,
        library=site.library,
        native_function=site.native_function,
        holder=held[0] if held else None,
        holder_bytes=held[1] if held else None,
        asked_bytes=story.diagnosis.asked_bytes,
        in_flight=story.in_flight,
        unit_name=story.unit_name,
        units=_units(makeup.record, locator, peak.top.seconds) if makeup.record else [],
        fit=how_many_fit(story) if story.diagnosis.kind is PeakKind.CONCURRENCY else None,
        parts=_parts(makeup, locator),
        after_bytes=peak.after.resident_bytes if peak.after and not event.is_failure else None,
        aftermath=aftermath(story, sources.last_vitals.get(peak.pid)),
        needed_bytes=peak.needed_bytes,
        allowed_bytes=story.run.max_peak_bytes,
        advice=advise(story),
    )
    if leak := story.diagnosis.leak:
        return replace(
            explained,
            site=leak.site,
            stack=leak.stack,
            site_role="allocated",
            library=explained.library if leak.site == explained.site else None,
            native_function=leak.native_function,
            holder=leak.holder,
            holder_bytes=None,
        )
    return explained


def _blamed_stack(story: Story) -> tuple[str, Stack]:
    """Return what the stack did, and the stack."""
    peak, makeup = story.peak, story.makeup
    if peak.subject in (Subject.CHILD, Subject.TMPFS):
        stack = read_origin(peak.origin) if peak.origin else ()
        frames = tuple(place for place in stack if place.line)
        return "started" if peak.subject is Subject.CHILD else "opened", frames
    if makeup.leading:
        return "allocated", makeup.leading.stack
    threads = makeup.record.threads if makeup.record else []
    return ("running", threads[0]) if len(threads) == 1 else ("allocated", ())


def _parts(makeup: Makeup, locator: Locator) -> list[PeakPart]:
    least = _SMALLEST_PART_SHARE * makeup.allocated_bytes
    return [_part(size, part.stack, locator) for size, part in makeup.sizes if size >= least]


def _part(size: int, stack: Stack, locator: Locator) -> PeakPart:
    site, calls = site_of(stack, locator), locator.native_calls(stack)
    return PeakPart(
        size_bytes=size,
        site=site and locator.site(site),
        stack=list(map(locator.site, locator.python_frames(stack))),
        library=stack[0].file.rpartition("/")[2] if stack and not stack[0].line else None,
        native_function=leading_function(calls),
        native_stack=calls,
    )


def _units(record: PeakRecord, locator: Locator, at_seconds: float) -> list[UnitsInFlight]:
    began: dict[Place | None, list[float]] = defaultdict(list)
    for unit in record.units:
        began[unit.handler].append(record.head.seconds(unit.began_ns))
    at_seconds = max(at_seconds, record.head.seconds(record.head.at_ns))
    units = [
        UnitsInFlight(handler and locator.site(handler), len(at), round(at_seconds - min(at), 3))
        for handler, at in began.items()
    ]
    return sorted(units, key=lambda each: (-each.count, -each.oldest_seconds))
