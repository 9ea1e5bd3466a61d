"""One watched process, as its launcher sees it. It has the probe, or else is read from outside."""

import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ..._model.census import Census
from ..._model.recording import checkpoint_path
from ..._recording.private_files import copy_private
from ..._system.status import ProcessHandle
from ..capture.captures import Captures
from ..capture.failures import FOR_WANT_OF_MEMORY
from ..peaks.process_peaks import ProcessPeaks
from .outside_captures import OutsideCaptures
from .schedule import KEPT_CHECKPOINTS, Schedule

_COMPUTING_SHARE = 0.02
_NEW_SECONDS = 2
# A first capture is expected to cost this much. Beyond the most, memory tends to be in a few large blocks.
_COST_SECONDS_PER_GIB = 4
_MOST_EXPECTED_COST_SECONDS = 0.25


class ProbedProcess:
    """Requests and stores the checkpoints of one process. Times are seconds since the run began."""

    def __init__(self, peaks: ProcessPeaks, handle: ProcessHandle, recording: Path) -> None:
        member, control = peaks.member, peaks.control
        self.peaks = peaks
        self.member = member
        self.pid = member.pid
        self.control = control
        self.handle = handle
        self.schedule = Schedule()
        self.captures = Captures(control, recording / member.folder, member.pid, is_live=True)
        self.checkpoint_bytes: dict[int, int] = {}
        """The disk space that each stored checkpoint takes, by the checkpoint's number."""
        self.checkpoint_count = 0
        """How many checkpoints have been stored, including any that were deleted since."""
        self.resident_bytes = 0
        """As of the last `measure`."""
        self.is_checkpoint_forced = False
        self.requested_at = 0.0
        self.failures_in_a_row = 0
        """Captures that failed for lack of memory do not count, because a shortage may pass."""
        self.is_read_from_outside = False
        self._probes_page = control
        self._cost_seconds: float | None = None
        self._missed = 0
        self._last_collected = 0
        self._last_started, self._started_at = 0, 0.0
        self._spool: Path | None = None
        self._spool_user = -1
        self._cpu_read_at, self._cpu_seconds_then = member.began, self._cpu_seconds()

    @property
    def is_probe_on(self) -> bool:
        return not self.control.probe_off

    @property
    def capture_cost_seconds(self) -> float:
        """The CPU time that the last capture cost, or an estimate for the first."""
        if self._cost_seconds is not None:
            return self._cost_seconds
        return min(self.resident_bytes * _COST_SECONDS_PER_GIB / 2**30, _MOST_EXPECTED_COST_SECONDS)

    def may_enter_sandbox(self, now: float) -> bool:
        """Whether it is a new child, whose probe must learn of a seccomp filter before it starts a thread."""
        return bool(self.member.folder) and now < self.member.began + _NEW_SECONDS

    def measure(self) -> int:
        self.resident_bytes = self.handle.resident_bytes()
        self.member.resident_bytes = max(self.resident_bytes, self.member.resident_bytes)
        return self.resident_bytes

    def turn_probe_off(self) -> None:
        self.control.probe_off = True

    def read_from_outside(self, now: float) -> None:
        """Turn the probe off, if there is one, and go on without it. Raises UnreadableError."""
        began = time.monotonic() - (now - self.member.began)
        outside = OutsideCaptures(self.captures.folder, self.pid, began)
        self.turn_probe_off()
        self.captures.close()
        self._last_collected = number = self.control.requested
        self.captures, self.control, self.is_read_from_outside = outside, outside.control, True
        self.control.requested = self.control.started = self.control.finished = number
        self.schedule = Schedule(
            taken_at=self.schedule.taken_at, working_since=now - self.member.began
        )
        self.failures_in_a_row, self._missed, self.member.obstacle = 0, 0, None

    def has_lost_probe(self) -> bool:
        """Whether the control page is no longer mapped, as after exec(). False during an exit."""
        files = self.handle.mapped_files()
        return bool(files) and not any("/memfd:stanch-" in each for each in files)

    def is_computing(self, now: float) -> bool:
        """Whether the process has kept using the CPU since its last checkpoint was requested.

        A worker that counts no units, and leaks into free memory, shows no other sign of work.
        """
        used = self._cpu_seconds() - self._cpu_seconds_then
        return used > _COMPUTING_SHARE * (now - self._cpu_read_at)

    def is_idle(self, now: float) -> bool:
        """Whether the process has shown no sign of work since its last checkpoint was requested."""
        is_quiet = self.schedule.is_quiet(self.control.units, self.resident_bytes)
        return is_quiet and not self.is_computing(now)

    def note_if_stuck_in_c(self, now: float) -> None:
        """Record why a late checkpoint has not begun, if the probe's thread cannot run."""
        control = self.control
        is_silent = time.monotonic_ns() - control.waiting_ns > 10**9
        is_waiting = self.is_probe_on and control.started < control.requested
        if is_waiting and is_silent and self.is_computing(now) and not self.member.obstacle:
            self.record_miss(
                f"Process {self.pid} spent over a second in one call into C, and its checkpoints "
                "had to wait for such calls to return."
            )

    def _cpu_seconds(self) -> float:
        try:
            return time.clock_gettime(~self.pid << 3 | 2)  # as clock_getcpuclockid() numbers it
        except OSError:
            return 0

    def is_capture_running(self, now: float) -> bool:
        """Whether a capture has begun and not ended.

        A capture that is killed while its program is stopped never reports its end, so every
        capture counts as ended once its watchdog's time has passed.
        """
        control = self.control
        if self._last_started != (started := control.started):
            self._last_started, self._started_at = started, now
        return control.finished < started and now < self._started_at + control.watchdog_seconds

    def update_member(self) -> None:
        """Copy the probe's counts of units and imports into the journal's entry."""
        control = self._probes_page
        request = [*control.fields, "", "", "", ""][4] or "request"
        kinds = {request: control.requests, "task": control.tasks, "run": control.runs}
        self.member.units, self.member.imports = control.units, control.imports
        if control.units:
            self.member.unit_name = (
                "unit" if control.marked_units else max(kinds, key=kinds.__getitem__)
            )

    def request(self, now: float, census: Census | None, *, can_wait: bool) -> None:
        with suppress(OSError, psutil.Error):  # The capture then fails, and reports why.
            self.captures.folder.mkdir(mode=0o700, exist_ok=True)
            if not self.is_read_from_outside:
                self._make_spool_if_needed()
        self.requested_at = now
        self._cpu_read_at, self._cpu_seconds_then = now, self._cpu_seconds()
        self.captures.request(census, can_wait=can_wait)

    def look(self, now: float) -> None:
        """Have a checkpoint taken at once, for a peak. A request that has not begun becomes that look."""
        self.peaks.note_look()
        if self.captures.is_capturing:
            self.control.look, self.control.niceness = self.control.requested, 0
        elif not self.captures.look_for_filters() and self.captures.has_room():
            self.control.look = self.control.requested + 1
            self.request(now, None, can_wait=False)

    @property
    def is_looking(self) -> bool:
        return self.control.look == self.control.requested > 0

    def _make_spool_if_needed(self) -> None:
        """Make a spool folder for a worker that changed its user and cannot write the recording."""
        user = psutil.Process(self.pid).uids().effective
        if user != os.geteuid() and self._spool is None:
            self._spool_user = user
            self._spool = Path(tempfile.mkdtemp(prefix="stanch-", dir="/tmp"))
            os.chown(self._spool, user, -1)
            self.control.folder = os.fsencode(self._spool)

    def collect(self) -> bool:
        """Take in the result of a capture, and return whether one has ended."""
        if self.is_read_from_outside:
            self.control.units = self._probes_page.units
        self.captures.poll()
        number = min(self.control.finished, self.control.requested)
        if number <= self._last_collected:
            return False
        self._last_collected = number
        if self.is_looking:
            self._collect_look(number)
        else:
            self._collect_checkpoint(number)
        # Count the pause twice: tearing down the clone, and the page faults that the program then
        # takes, cost about as much as making the clone.
        cloning_ns = 0 if self.control.was_in_place else 2 * self.control.pause_ns
        self._cost_seconds = (self.control.capture_cpu_ns + cloning_ns) / 1e9
        return True

    def _collect_look(self, number: int) -> None:
        """A look shows the middle of a unit, so it is kept out of the series that verdicts rest on."""
        with suppress(OSError):
            self._move_from_spool(number)
        self.peaks.offer_heap(self.captures.files(number)[0], self.control.reached_bytes)
        self._delete(number)

    def _collect_checkpoint(self, number: int) -> None:
        try:
            self._move_from_spool(number)
            checkpoint, census = self.captures.files(number)
            self.checkpoint_bytes[number] = checkpoint.stat().st_size + census.exists() * 4096
        except OSError as error:
            self.failures_in_a_row += self.control.outcome not in FOR_WANT_OF_MEMORY
            cause = self.captures.failure() or f"A checkpoint went missing: {error.strerror}."
            self.record_miss(cause)
            self._delete(number)
        else:
            self.failures_in_a_row = 0
            self.checkpoint_count += 1
            if len(self.checkpoint_bytes) > 2 * self._missed:
                self.member.obstacle = None
            self.schedule.note_taken(number, self.control.reached_bytes)
            self.peaks.offer_heap(checkpoint, self.control.reached_bytes)
        if len(self.checkpoint_bytes) > KEPT_CHECKPOINTS:
            self.delete_one_checkpoint()

    def record_miss(self, cause: str) -> None:
        """Record why a checkpoint is missing, so that the report can explain having too few."""
        self._missed += 1
        self.member.obstacle = cause

    def _move_from_spool(self, number: int) -> None:
        if self._spool is None or self.control.outcome or self.is_read_from_outside:
            return
        source, target = checkpoint_path(self._spool, number), self.captures.files(number)[0]
        partial = target.with_suffix(".partial")
        # Another user owns the spool. Follow no link, and accept only a plain file of that user's,
        # so that the user cannot make us read some other file.
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as theirs:
            source.unlink()
            status = os.fstat(theirs.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_uid == self._spool_user:
                copy_private(theirs, partial)
                partial.rename(target)

    def delete_one_checkpoint(self) -> None:
        self._delete(self.schedule.drop_least_useful())

    def _delete(self, number: int) -> None:
        self.checkpoint_bytes.pop(number, None)
        checkpoint, census = self.captures.files(number)
        for path in (checkpoint, census, checkpoint.with_suffix(".partial")):
            with suppress(OSError):
                path.unlink()

    def delete_all_checkpoints(self) -> None:
        for number in [*self.checkpoint_bytes, self.control.requested]:
            self._delete(number)
        if self.member.folder:
            shutil.rmtree(self.captures.folder, ignore_errors=True)

    def close(self) -> None:
        self.turn_probe_off()
        self.captures.close()
        if self._spool is not None:
            shutil.rmtree(self._spool, ignore_errors=True)
