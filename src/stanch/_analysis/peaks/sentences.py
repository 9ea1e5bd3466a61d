"""Say what happened at a peak, and what became of the memory afterwards."""

from dataclasses import dataclass

from ..._model.checkpoint import Vitals
from ..._model.peak import PeakKind, PeakOutcome
from ..._model.quantities import format_duration, format_size, plural
from ..._model.recording import Run
from ..._model.stored_peak import StoredPeak, Subject
from .events import Event
from .kinds import Diagnosis, is_made_by_handler
from .makeup import Makeup, Span

_FULL_SHARE = 0.1
_SHORTEST_SECONDS = 0.1
_WATCHED_AFTER_SECONDS = 1
_BACK_SHARE = 0.25


@dataclass(frozen=True)
class Story:
    """All that is known of one event."""

    run: Run
    event: Event
    makeup: Makeup
    diagnosis: Diagnosis
    unit_name: str

    @property
    def peak(self) -> StoredPeak:
        return self.event.culprit

    @property
    def in_flight(self) -> int:
        return self.makeup.record.head.in_flight if self.makeup.record else 0

    @property
    def is_within_allowance(self) -> bool:
        allowed = self.run.max_peak_bytes
        is_within = allowed is not None and (self.peak.needed_bytes or 0) <= allowed
        return is_within and not self.event.is_failure

    @property
    def limit(self) -> str:
        size = format_size(self.run.memory_limit_bytes or 0)
        return f"the {size} limit" if self.run.limit_is_cgroup else f"this machine's {size}"

    def name(self, peak: StoredPeak) -> str:
        if peak.subject is Subject.CHILD:
            return f"the child process {peak.name}" if peak.name else "a child process"
        if peak.subject is Subject.TMPFS:
            return "files in tmpfs and shared memory"
        is_main = peak.subject is Subject.CALL or peak.name == "main"
        return self.run.program if is_main else f"{peak.name} {peak.pid} of {self.run.program}"


def summary(story: Story) -> str:
    event, peak = story.event, story.peak
    if event.outcome is PeakOutcome.REFUSED:
        return _refusal(story)
    if peak.subject is Subject.CALL:
        return _call(story)
    if not peak.top.resident_bytes:
        return (
            f"the kernel killed a process in the cgroup of {story.run.program} before stanch had seen "
            f"it. It was most likely the child that was started {_time(story.makeup.seconds)} before "
            "the kill was noticed."
        )
    sentences = [_rise(story), _outcome(story), _cause(story)]
    return " ".join(filter(None, sentences))


def _time(seconds: float) -> str:
    return format_duration(max(seconds, _SHORTEST_SECONDS))


def _is_full(story: Story) -> bool:
    free = story.peak.free_bytes
    return free is not None and free <= _FULL_SHARE * (story.run.memory_limit_bytes or 0)


def _rise(story: Story) -> str:
    peak, makeup = story.peak, story.makeup
    top = format_size(peak.top.resident_bytes)
    if story.event.is_kill:
        top = f"about {top}" if _is_full(story) else f"{top} or more"
    start = f"went from {format_size(makeup.baseline_bytes)}" if makeup.baseline_bytes else "grew"
    if story.event.outcome is PeakOutcome.PROBABLY_KILLED and peak.record:
        start = start.replace("went", "was going")
    return f"{story.name(peak)} {start} to {top} within {_time(makeup.seconds)}{_setting(story)}."


def _setting(story: Story) -> str:
    count, unit = story.in_flight, story.unit_name
    if not count or story.makeup.span is Span.ALL or story.diagnosis.kind is PeakKind.LEAK:
        return ""
    if count == 1 and is_made_by_handler(story.makeup):
        return f", inside one {unit}"
    return f", with {plural(count, unit)} in flight"


def _cause(story: Story) -> str | None:
    diagnosis, peak, unit = story.diagnosis, story.peak, story.unit_name
    if leak := diagnosis.leak:
        held = f", which held {format_size(leak.held_bytes)}" if leak.held_bytes else ""
        if story.makeup.span is Span.RISE and (leak.held_bytes or 0) <= story.makeup.baseline_bytes:
            return f"That rise would have fitted but for a leak in {leak.holder}{held}."
        return f"It leaks in {leak.holder}{held} at the last checkpoint." if held else "It leaks."
    if diagnosis.kind is PeakKind.LEAK:
        ended = plural(peak.top.units - story.makeup.units_before, unit)
        return f"Most of the rise was left behind by the {ended} that ended meanwhile."
    if crowd := diagnosis.crowd:
        each = format_size(crowd.each_bytes)
        if crowd.are_workers:
            return f"{crowd.count} of the program's processes had each taken about {each} at that time."
        return f"At least {crowd.count:,} threads or tasks shared the rise, with about {each} each."
    if diagnosis.kind is PeakKind.NO_ROOM:
        last = format_size(max(peak.risen_bytes, 0))
        return f"Its last rise was only {last}." if peak.risen_bytes > 0 else None
    if diagnosis.kind is PeakKind.UNKNOWN:
        return _why_unexplained(story)
    return None


def _why_unexplained(story: Story) -> str:
    record = story.makeup.record
    if not story.run.is_preloaded and not (record and record.head.sees_malloc):
        return "Stanch did not see where the memory was allocated: only run and check see malloc."
    return (
        "Stanch did not see most of the memory being allocated. It may have been reserved earlier, as a "
        "library with its own allocator does, and only now been touched."
    )


def _outcome(story: Story) -> str | None:
    event, peak = story.event, story.peak
    if event.outcome is PeakOutcome.NEAR_LIMIT:
        return f"That left {format_size(peak.free_bytes or 0)} of {story.limit}."
    if event.outcome is PeakOutcome.PROBABLY_KILLED:
        left = f"leaves {format_size(peak.free_bytes or 0)} of" if peak.free_bytes else "fills"
        return f"That {left} {story.limit}, and the recording breaks off there."
    if victim := event.victim:
        whom = "it" if victim is peak else story.name(victim)
        return f"The kernel killed {whom} at {story.limit}."
    return None


def _refusal(story: Story) -> str:
    peak, record = story.peak, story.makeup.record
    assert record is not None
    assert record.refusal is not None
    asked, had = (
        record.refusal.size_bytes,
        max(peak.top.resident_bytes, record.head.projected_bytes),
    )
    having = f" when it had about {format_size(had)}" if had else ""
    asking = f"{story.name(peak)} asked for {format_size(asked)}{having}{_setting(story)}"
    is_pythons = all(place.line for place in record.refusal.stack)
    raising = ", which raises MemoryError" if is_pythons else ""
    failing = " The program then failed." if story.event.was_fatal else ""
    return f"{asking}, and was refused{raising}.{failing}"


def _call(story: Story) -> str:
    peak, record, allowed = story.peak, story.makeup.record, story.run.max_peak_bytes
    number = record.head.call if record and story.makeup.is_explained else None
    who = "the import" if number == 0 else f"call {number:,}" if number else "one call"
    needed = format_size(peak.needed_bytes or 0)
    if story.event.is_kill:
        killed = f"The kernel killed it at {story.limit}."
        return f"{who} of {story.run.program} had allocated {needed}. {killed}"
    within = "within" if story.is_within_allowance else "over"
    against = "" if allowed is None else f", {within} the {format_size(allowed)} allowed"
    cause = None if story.is_within_allowance else _cause(story)
    return " ".join(
        filter(None, [f"{who} of {story.run.program} needed {needed}{against}.", cause])
    )


def aftermath(story: Story, vitals: Vitals | None) -> str | None:
    """Say whether the memory came back. `vitals` are of the process's last checkpoint."""
    peak, baseline, after = story.peak, story.makeup.baseline_bytes, story.peak.after
    if after is None or story.event.is_failure or story.diagnosis.kind is PeakKind.NO_ROOM:
        return None
    least, kept = format_size(after.resident_bytes), after.resident_bytes - baseline
    gained = peak.top.resident_bytes - baseline
    if kept <= _BACK_SHARE * gained:
        return f"Memory came back down, to {least}."
    if after.seconds < peak.top.seconds + _WATCHED_AFTER_SECONDS:
        return None
    stayed = f"Memory did not come back: the least since was {least}."
    if not (story.makeup.is_explained and story.makeup.record):
        return stayed
    freed = story.makeup.record.head.live_bytes - after.live_bytes
    if story.makeup.allocated_bytes - freed >= kept / 2:
        return f"{stayed} Most of that is still in use."
    return f"{stayed} Most of that was freed, but {_keeper(vitals, kept)}"


def _keeper(vitals: Vitals | None, kept_bytes: int) -> str:
    if vitals and vitals.malloc_free_bytes >= kept_bytes / 2:
        return (
            "malloc keeps it, since blocks that are still in use lie among the free ones. The process "
            "can use it again, and malloc_trim(0) returns it to the system."
        )
    if vitals and vitals.pymalloc_free_bytes >= kept_bytes / 2:
        return (
            "Python's allocator keeps it, since objects that are still alive pin its arenas. The "
            "process can use it again for small objects."
        )
    return "the allocator has not returned it to the system."
