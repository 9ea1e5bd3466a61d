"""Follow the memory of one watched process, and tell its probe when a record is wanted."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..._model.errors import RecordingError
from ..._model.journal import ProcessEntry
from ..._model.peak_record import Head, read_head
from ..._model.stored_peak import NOTABLE_BYTES, Level, StoredPeak, Subject, rise_path
from ..._recording.peak_files import PeakFiles
from ..._system.memory import Allowance, high_water
from ..._system.status import is_in_our_pid_namespace
from ..capture.control_page import Control
from .rise_tracker import RiseTracker, is_near_limit, wiggle_bytes

_MIB = 1 << 20
_NEVER = sys.maxsize
_UNRECORDED_BYTES = NOTABLE_BYTES // 2
_RING_VALID_SECONDS = 5
# After the probe has rung, we poll quickly for the first time. For the second, only a rise that is
# twice as large may ring again, so that a loop over large buffers does not keep us awake.
_EAGER_SECONDS = 0.25
_QUIET_SECONDS = 5
# Each checkpoint of a rise is worth another when the rise has grown by this factor.
_LOOK_FACTOR = 3
_IMPORTS_IN_A_BURST = 2
# Python's allocator and malloc need a little more than was asked of them.
_OVERHEAD_FACTOR = 1.25
_FAILURE_SECONDS = 5
_ROUNDING_NS = 10**6


class ProcessPeaks:
    """Times are seconds since `began_ns`. If `is_durable`, the probe saves its own records too."""

    def __init__(
        self,
        member: ProcessEntry,
        control: Control,
        files: PeakFiles,
        began_ns: int,
        *,
        is_durable: bool,
    ) -> None:
        self.member, self.control = member, control
        self.tracker: RiseTracker | None = None
        self.eager_until = 0.0
        self._files = files
        self._rise_path = rise_path(files.folder, member.pid) if is_durable else None
        self._may_have_saved = False
        self._record: str | None = None
        self._head: Head | None = None
        self._is_record_current = False
        self._refusal: tuple[int, StoredPeak] | None = None
        self._high_water_bytes = self._backed_bytes = self._imports = 0
        self._ring_level, self._rung_bytes, self._quiet_until = _NEVER, 0, 0.0
        self._last_started = self._seen_bytes = self._seen_rise = 0
        self._heap_bytes = self._heap_rise = 0
        control.run_began_ns = began_ns
        control.launcher_pid = os.getpid() * is_in_our_pid_namespace(member.pid)
        control.rise_path = os.fsencode(self._rise_path or "")

    def poll(self, now: float, resident_bytes: int, memory: Allowance | None) -> None:
        control = self.control
        if control.has_exited or not resident_bytes:  # The fall at its end is not that of a peak.
            return
        level = Level(round(now, 3), resident_bytes, control.live_bytes, control.units)
        tracker = self._tracker(level)
        is_new, was_current = self._read_record(now), self._is_record_current
        step = _step_bytes(resident_bytes, memory)
        if head := self._head:
            slack = max(2 * step, head.risen_bytes // 4)
            self._is_record_current = abs(level.live_bytes - head.live_bytes) <= slack
        if is_new and (marks := high_water(self.member.pid)):
            self._backed_bytes = marks[1]
        has_passed = (is_new or was_current) and not self._is_record_current
        is_importing = not level.units and control.imports >= self._imports + _IMPORTS_IN_A_BURST
        self._imports = control.imports
        tracker.identity.unit_name = self.member.unit_name
        tracker.update(
            level,
            memory,
            top_bytes=self._passed_top() if has_passed else 0,
            record=self._record if has_passed or self._is_record_current else None,
            is_importing=is_importing and not self._is_record_of_large_rise(),
        )
        if control.started != self._last_started:
            self._last_started = control.started
            self._seen_bytes, self._seen_rise = resident_bytes, tracker.number
        self._read_refusal()
        self._set_terms(tracker, now, memory, step)

    def _tracker(self, level: Level) -> RiseTracker:
        """The first poll may come in the middle of a rise, so start from the probe's own first level."""
        if self.tracker is None:
            control, member = self.control, self.member
            risen = max(level.live_bytes - control.calm_live_bytes, 0)
            began = (control.calm_ns - control.run_began_ns) / 1e9 if control.calm_ns else level[0]
            resident = max(level.resident_bytes - risen, 0)
            first = Level(round(began, 3), resident, control.calm_live_bytes)
            identity = StoredPeak(
                subject=Subject.PROCESS,
                top=first,
                calm=first,
                low=first,
                pid=member.pid,
                name=member.role,
                program=member.program,
                working_folder=member.working_folder,
                is_start_up=True,
            )
            self.tracker = RiseTracker(identity, self._files)
        return self.tracker

    def _is_record_of_large_rise(self) -> bool:
        """An import in the middle of such a rise does not make it a part of the start-up."""
        head = self._head if self._is_record_current else None
        return bool(head and head.risen_bytes >= NOTABLE_BYTES)

    def _read_record(self, now: float) -> bool:
        """Take in the probe's latest record, and return whether it is new."""
        if self.control.record_serial == (self._head.serial if self._head else 0):
            return False
        text = self.control.latest_record()
        try:
            self._head, self._record = read_head(text or ""), text
        except RecordingError:
            return False
        self._may_have_saved |= self._head.live_bytes >= self.control.save_above_bytes
        if self._head.live_bytes >= self._ring_level:
            self.eager_until, self._quiet_until = now + _EAGER_SECONDS, now + _QUIET_SECONDS
            self._rung_bytes = self._head.risen_bytes
        return True

    def _projected_bytes(self, factor: float = 1) -> int:
        assert self._head is not None
        assert self.tracker is not None
        baseline = self._head.calm_resident_bytes or self.tracker.calm.resident_bytes
        return baseline + round(self._head.risen_bytes * factor)

    def _passed_top(self, most_bytes: int = 0) -> int:
        """Return the top of a rise that came and went between two polls, or 0 if it was no new height.

        The kernel's high-water mark has it. That mark also counts mapped files, so it is believed only
        as far as the record's allocations could explain it.
        """
        if marks := None if most_bytes else high_water(self.member.pid):
            most_bytes, self._backed_bytes = marks
        has_risen = most_bytes > self._high_water_bytes
        self._high_water_bytes = max(most_bytes, self._high_water_bytes)
        top = min(most_bytes - self._backed_bytes, self._projected_bytes(_OVERHEAD_FACTOR))
        return top if has_risen else 0

    def _read_refusal(self) -> None:
        control, tracker = self.control, self.tracker
        if control.refusals == control.refusals_read or tracker is None:
            return
        now = tracker.level.seconds
        # A later refusal that follows closely comes from handling the first one.
        is_first = not self._refusal or now > self._refusal[1].top.seconds + _FAILURE_SECONDS
        if is_first and (record := control.refusal_record()):
            number = self._refusal[0] if self._refusal else self._files.new_number()
            self._refusal = number, tracker.snapshot(tracker.level.resident_bytes, record)
            self._refusal[1].is_up = False
            self._files.save(*self._refusal, is_refusal=True)
        control.refusals_read = control.refusals

    def _set_terms(
        self, tracker: RiseTracker, now: float, memory: Allowance | None, step: int
    ) -> None:
        control, level, calm = self.control, tracker.level, tracker.calm
        live, free = level.live_bytes, memory.free_bytes if memory else _NEVER // 2
        at_height = live + tracker.height_bytes - level.resident_bytes
        at_risk = live + free // 4
        floor = min(max(tracker.low.live_bytes + _UNRECORDED_BYTES, at_height - 2 * step), at_risk)
        if memory and memory.is_cgroup:  # Several processes may fill it, each below its own height.
            floor = min(floor, calm.live_bytes + max(_UNRECORDED_BYTES, memory.limit_bytes // 16))
        control.calm_ns = control.run_began_ns + round(calm.seconds * 1e9) - _ROUNDING_NS
        control.calm_live_bytes, control.calm_resident_bytes = calm.live_bytes, calm.resident_bytes
        control.room_bytes = level.resident_bytes + free if memory else 0
        control.step_bytes = step
        control.record_floor_bytes = 0 if is_near_limit(memory) else floor
        if live < control.recorded_bytes - max(min(_UNRECORDED_BYTES, free // 8), step):
            control.recorded_bytes = live
        ring = min(max(calm.live_bytes + self._next_look_bytes(tracker), at_height + step), at_risk)
        if now < self._quiet_until:
            ring = max(ring, calm.live_bytes + 2 * self._rung_bytes)
        control.ring_above_bytes = self._ring_level = ring
        control.ring_until_ns = time.monotonic_ns() + _RING_VALID_SECONDS * 10**9
        if self._may_have_saved and not self._is_record_current:
            self._delete_rise()
        control.save_above_bytes = at_risk if self._rise_path else _NEVER

    def _next_look_bytes(self, tracker: RiseTracker) -> int:
        """Return the size of rise from which a checkpoint is wanted."""
        calm_bytes = tracker.calm.resident_bytes
        seen = self._seen_bytes - calm_bytes if self._seen_rise == tracker.number else 0
        return max(NOTABLE_BYTES, calm_bytes // 8, _LOOK_FACTOR * seen)

    @property
    def rise_bytes_per_second(self) -> float:
        """The pace at which memory was allocated or touched since it last held still."""
        if (tracker := self.tracker) is None or tracker.level.seconds <= tracker.calm.seconds:
            return 0
        level, calm = tracker.level, tracker.calm
        risen = max(level.resident_bytes - calm.resident_bytes, level.live_bytes - calm.live_bytes)
        return risen / (level.seconds - calm.seconds)

    def wants_look(self, memory: Allowance | None) -> bool:
        """Whether a checkpoint right now could show the holder of a peak, at no risk of causing a kill."""
        if (tracker := self.tracker) is None or self.control.has_exited:
            return False
        level, calm = tracker.level, tracker.calm
        risen, wanted = level.resident_bytes - calm.resident_bytes, self._next_look_bytes(tracker)
        allocated = level.live_bytes - calm.live_bytes
        is_tight = bool(memory and memory.is_half_used)
        is_height = level.resident_bytes > tracker.height_bytes + wiggle_bytes(level.resident_bytes)
        # A thread in C code goes on touching its block, even while a capture pauses the others.
        is_safe = memory is None or allocated - risen < memory.free_bytes / 2
        is_large = risen >= wanted / 2 and max(risen, allocated) >= wanted
        return is_large and is_safe and (is_height or is_tight)

    def note_look(self) -> None:
        """Note that a look was tried, so that one which cannot be had is not asked for at each poll."""
        if self.tracker:
            self._seen_bytes, self._seen_rise = self.tracker.level[1], self.tracker.number

    def offer_heap(self, checkpoint: Path, reached_bytes: int) -> None:
        """Keep the checkpoint that has just ended, if it is the fullest of a rise."""
        tracker = self.tracker
        if tracker is None or self._seen_bytes < tracker.low.resident_bytes + _UNRECORDED_BYTES:
            return
        if self._seen_rise != self._heap_rise or reached_bytes >= self._heap_bytes:
            self._heap_rise, self._heap_bytes = self._seen_rise, reached_bytes
            self._files.save_heap(self._seen_rise, checkpoint)

    def at_kill(self, now: float, memory: Allowance | None, *, is_victim: bool) -> None:
        """Save the state at a kill. The victim's size is then what its last record was about to touch."""
        control = self.control
        is_first = self.tracker is None
        tracker = self._tracker(Level(round(now, 3), 0, control.live_bytes))
        self._read_record(now)
        head, top_bytes = self._head, 0
        is_current = head and control.live_bytes >= head.live_bytes - max(
            2 * control.step_bytes, head.risen_bytes // 4
        )
        if is_current and is_victim:
            room = control.room_bytes or (memory.free_bytes if memory and is_first else _NEVER)
            top_bytes = min(self._projected_bytes(), room)
        tracker.level = tracker.level._replace(units=control.units)
        tracker.at_kill(now, top_bytes, self._record if is_current else None, is_victim=is_victim)

    def close(self, now: float) -> None:
        """Take in what happened since the last poll, and stop following the process."""
        control = self.control
        if (tracker := self.tracker) is not None:
            if control.most_resident_bytes and (self._read_record(now) or self._is_record_current):
                top_bytes = self._passed_top(control.most_resident_bytes)
                if top_bytes > tracker.level.resident_bytes:
                    level = Level(round(now, 3), top_bytes, control.live_bytes, control.units)
                    tracker.update(level, tracker.memory_at(top_bytes), record=self._record)
            tracker.level = tracker.level._replace(seconds=round(now, 3))
            self._read_refusal()
            tracker.close()
        control.save_above_bytes, control.launcher_pid = _NEVER, 0
        self._delete_rise()

    def note_failure(self, now: float) -> None:
        """Note that the program has ended with an error, which a recent refusal then explains."""
        if self._refusal and now <= self._refusal[1].top.seconds + _FAILURE_SECONDS:
            self._refusal[1].failed_seconds = round(now, 3)
            self._files.save(*self._refusal, is_refusal=True)

    def _delete_rise(self) -> None:
        self._may_have_saved = False
        if self._rise_path:
            with suppress(OSError):
                self._rise_path.unlink()


def _step_bytes(resident_bytes: int, memory: Allowance | None) -> int:
    step = wiggle_bytes(resident_bytes)
    return max(min(step, memory.free_bytes // 8), _MIB) if memory else step
