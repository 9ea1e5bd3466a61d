"""Sort the stored peaks of a run into events, such as a kill, and find whose memory caused each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._model.journal import ProcessEntry
from ..._model.peak import PeakOutcome
from ..._model.peak_record import Head, read_head, read_record
from ..._model.recording import Run
from ..._model.stored_peak import (
    NEAR_LIMIT_SHARE,
    NOTABLE_BYTES,
    SETTLE_SECONDS,
    Level,
    StoredPeak,
    Subject,
)

# A rise that takes less than this share of the limit is ordinary. The blame for a kill then lies with
# whatever was largest.
_BLAMED_SHARE = 0.15


@dataclass(frozen=True)
class Event:
    outcome: PeakOutcome
    culprit: StoredPeak
    members: Sequence[StoredPeak] = ()
    """At a kill, everything that stood high, the culprit included."""

    @property
    def is_kill(self) -> bool:
        return self.outcome in (PeakOutcome.KILLED, PeakOutcome.PROBABLY_KILLED)

    @property
    def is_failure(self) -> bool:
        """Whether memory ran out."""
        return self.is_kill or self.outcome is PeakOutcome.REFUSED

    @property
    def was_fatal(self) -> bool:
        return self.is_kill or self.culprit.failed_seconds is not None

    @property
    def victim(self) -> StoredPeak | None:
        return next((each for each in self.members if each.is_victim), None)


def find_events(
    run: Run,
    peaks: Sequence[StoredPeak],
    rises: Sequence[str] | None,
    members: Sequence[ProcessEntry] = (),
) -> list[Event]:
    """Return the events, worst first. `rises` is None unless the recording breaks off."""
    limit = run.memory_limit_bytes or 0
    kills: dict[float, list[StoredPeak]] = defaultdict(list)
    for each in peaks:
        if each.kill_seconds is not None:
            kills[each.kill_seconds].append(each)
    events = [Event(PeakOutcome.KILLED, _culprit(each, limit), each) for each in kills.values()]
    others = [each for each in peaks if each.kill_seconds is None]
    if rises is not None:
        standing = _standing_at_the_end(run, others, rises, members)
        if any(_is_near_limit(each, limit) for each in standing):
            events.append(Event(PeakOutcome.PROBABLY_KILLED, _culprit(standing, limit), standing))
            others = [each for each in others if not each.is_up]
    events += [Event(_outcome(each, limit), each) for each in others if _matters(run, each, limit)]
    return sorted(events, key=_severity)


def _severity(event: Event) -> tuple[bool, int, float]:
    peak = event.culprit
    rank = peak.top.seconds if event.was_fatal else peak.top.resident_bytes - peak.low[1]
    return (
        not event.was_fatal,
        0 if event.is_kill else list(PeakOutcome).index(event.outcome),
        -rank,
    )


def taken_bytes(peak: StoredPeak) -> int:
    """Return what the latest rise took, or what the units in flight hold if that is more."""
    parts = read_record(peak.record).parts if peak.record else []
    in_flight = sum(each.in_flight_bytes for each in parts if not each.mapped_bytes)
    return max(peak.risen_bytes, min(in_flight, peak.top.resident_bytes - peak.low.resident_bytes))


def _culprit(members: Sequence[StoredPeak], limit: int) -> StoredPeak:
    def wanted_bytes(peak: StoredPeak) -> int:
        asked = read_head(peak.record).risen_bytes if peak.record and peak.is_victim else 0
        return max(taken_bytes(peak), asked)

    victim = next((each for each in members if each.is_victim), None)
    hungriest = max(members, key=wanted_bytes)
    if wanted_bytes(hungriest) >= _BLAMED_SHARE * limit:
        return hungriest
    if victim and not victim.top.resident_bytes:  # It came and was killed between two polls.
        return victim
    return max(members, key=lambda each: each.top.resident_bytes)


def _is_near_limit(peak: StoredPeak, limit: int) -> bool:
    return peak.free_bytes is not None and peak.free_bytes < NEAR_LIMIT_SHARE * limit


def _is_refusal(peak: StoredPeak) -> bool:
    return bool(peak.record and read_record(peak.record).refusal)


def _outcome(peak: StoredPeak, limit: int) -> PeakOutcome:
    if _is_refusal(peak):
        return PeakOutcome.REFUSED
    # A machine's memory is everyone's, so a small process may find it nearly full.
    is_cause = peak.top.resident_bytes >= (peak.free_bytes or 0)
    is_near = is_cause and _is_near_limit(peak, limit)
    return PeakOutcome.NEAR_LIMIT if is_near else PeakOutcome.SURVIVED


def _matters(run: Run, peak: StoredPeak, limit: int) -> bool:
    """What a program loads at its start, and then keeps, is no peak."""
    if _outcome(peak, limit) is not PeakOutcome.SURVIVED:
        return True
    if peak.subject is Subject.CALL:
        return run.max_peak_bytes is not None or (peak.needed_bytes or 0) >= NOTABLE_BYTES
    if peak.subject is not Subject.PROCESS:
        return False
    after = peak.after or peak.top
    was_freed = (
        peak.record and after.live_bytes <= read_head(peak.record).live_bytes - NOTABLE_BYTES
    )
    if after.resident_bytes <= peak.top.resident_bytes - NOTABLE_BYTES:
        return True
    has_lasted = after.seconds >= peak.top.seconds + SETTLE_SECONDS
    return peak.is_sharp and bool(was_freed or not (peak.is_start_up and has_lasted))


def _standing_at_the_end(
    run: Run, peaks: Sequence[StoredPeak], rises: Sequence[str], members: Sequence[ProcessEntry]
) -> list[StoredPeak]:
    """Bring the peaks that were still up to the size that their last records were about to touch."""
    standing = {
        (each.subject, each.pid): each
        for each in sorted(peaks, key=lambda each: each.top.seconds)
        if each.is_up
    }
    for record in rises:
        head = read_head(record)
        known = standing.get((Subject.PROCESS, head.pid)) or _from_head(run, head, members)
        if not known.record or read_head(known.record).serial < head.serial:
            standing[Subject.PROCESS, head.pid] = replace(known, record=record)
    return [_projected(each) for each in standing.values()]


def _from_head(run: Run, head: Head, members: Sequence[ProcessEntry]) -> StoredPeak:
    calm = Level(head.seconds(head.calm_ns), head.calm_resident_bytes, head.calm_live_bytes)
    member = next((each for each in reversed(members) if each.pid == head.pid), None)
    return StoredPeak(
        subject=Subject.PROCESS,
        top=calm,
        calm=calm,
        low=calm,
        pid=head.pid,
        name=member.role if member else "process",
        program=member.program if member else run.program,
        working_folder=member.working_folder if member else run.folder,
    )


def _projected(peak: StoredPeak) -> StoredPeak:
    head = read_head(peak.record) if peak.record else None
    if head is None or not head.room_bytes or head.projected_bytes <= peak.top.resident_bytes:
        return peak
    calm = Level(head.seconds(head.calm_ns), head.calm_resident_bytes, head.calm_live_bytes)
    resident = max(min(head.projected_bytes, head.room_bytes), peak.top.resident_bytes)
    seconds = max(head.seconds(head.at_ns), peak.top.seconds)
    return replace(
        peak,
        top=Level(seconds, resident, head.live_bytes, peak.top.units),
        calm=calm._replace(units=peak.calm.units),
        free_bytes=max(head.room_bytes - resident, 0),
    )
