"""Ask one process for checkpoints, and tell its probe on what terms it may take them."""

import errno
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..._model.census import Census
from ..._model.errors import StanchError
from ..._model.quantities import format_size
from ..._model.recording import census_path, checkpoint_path
from ..._recording.private_files import write_private
from ..._system.memory import Allowance, Gauge, counts_copies_in_full, resident_bytes
from ..._system.status import seccomp_filters
from .control_page import Control
from .failures import describe_failure
from .memory_needs import Permit, permit_in_place, permit_to_copy, room_in_place

_WATCHDOG_SECONDS = 20
_WATCHDOG_SECONDS_PER_GIB = 30
_LONGEST_PAUSE_SECONDS = 5
_FIRST_LOOK_SECONDS = 0.2
# Between two looks, the probe may have to wait for the GIL.
_AWAKE_SECONDS = 5
_FADING = 0.8
# Beside one busy process, that leaves a capture a sixth of the core instead of half.
_NICENESS = 7
_PATIENCE_WHEN_NICE = 5
_UNKNOWN_MEMORY = Allowance(sys.maxsize, sys.maxsize, is_cgroup=False)


class Captures:
    """A program that `is_live` has others waiting on it, so a capture may pause it only briefly."""

    def __init__(self, control: Control, folder: Path, pid: int, *, is_live: bool) -> None:
        self.control = control
        self.folder = folder
        self.requested_at = 0.0
        self.put_off_at: float | None = None
        """When the capture that is wanted first had to wait for another."""
        self.shortage: str | None = None
        """Why the checkpoint that was last wanted has had no room."""
        self._pid = pid
        self._is_live = is_live
        self._gauge = Gauge(pid=pid)
        self._watchdog_seconds = _WATCHDOG_SECONDS
        self._last_needed = self._needed = 0
        """What the tables of the last capture took, and what the next one's are expected to."""
        self._may_copy = True
        self._permits: dict[bool, Permit] = {}
        """The latest of each kind, since the probe may begin just as we change our mind."""
        control.folder = os.fsencode(folder)
        control.known_filters = known_filters()

    @property
    def is_capturing(self) -> bool:
        return self.control.finished < self.control.requested

    @property
    def has_begun(self) -> bool:
        return self.control.started == self.control.requested

    @property
    def is_awake(self) -> bool:
        """Whether the probe looks for its permit. That of a forked worker does not until it works."""
        now, looked_at = time.monotonic(), self.control.waiting_ns / 1e9
        if looked_at < self.requested_at:
            return now < self.requested_at + _FIRST_LOOK_SECONDS
        return now < looked_at + _AWAKE_SECONDS

    def look_for_filters(self) -> bool:
        """Whether it is under an unknown one. The probe is told, since it may be forbidden to look."""
        self.control.seen_filters = seccomp_filters(self._pid)
        return self.control.seen_filters > self.control.known_filters

    def has_room(self) -> bool:
        """Whether a checkpoint is worth asking for. If it is not, `shortage` says why."""
        control = self.control
        if control.capture_bytes:
            self._last_needed = self._needed = control.capture_bytes
            control.capture_bytes = 0
        elif self.shortage:
            # The last capture may have met a passing state, so in time another one is tried.
            self._needed = round(self._needed * _FADING)
        # A program that has just outrun a copy is paused for the next capture.
        self._may_copy = control.outcome != errno.ECANCELED and not counts_copies_in_full()
        self._gauge, self.shortage = Gauge(pid=self._pid), None
        if self.choose(memory := self.memory()) is None:
            self.note_shortage(memory)
        return self.shortage is None

    def request(self, census: Census | None, *, can_wait: bool = False) -> None:
        """It begins once `Permits` allows it. One that `can_wait` gives way where the cores are busy."""
        extra_seconds = (resident_bytes(self._pid) or 0) * _WATCHDOG_SECONDS_PER_GIB >> 30
        patience = _PATIENCE_WHEN_NICE if can_wait else 1
        self._watchdog_seconds = patience * (_WATCHDOG_SECONDS + extra_seconds)
        self.control.niceness = _NICENESS if can_wait else 0
        if census:
            path = census_path(checkpoint_path(self.folder, self.control.requested + 1))
            with suppress(StanchError):  # the capture meets the same full disk, and reports it
                write_private(path, census.to_json())
        self.allow(None, 0)
        self.requested_at, self.put_off_at = time.monotonic(), None
        self.control.requested += 1

    def memory(self) -> Allowance:
        return self._gauge.read() or _UNKNOWN_MEMORY

    def choose(self, memory: Allowance, *, may_copy: bool = True) -> Permit | None:
        resident, needed = resident_bytes(self._pid) or 0, self._needed
        copy = permit_to_copy(memory, resident, needed) if may_copy and self._may_copy else None
        return copy or permit_in_place(memory, needed)

    def allow(self, permit: Permit | None, seconds: float) -> None:
        control = self.control
        if permit is None:
            control.permit_until_ns = 0
            return
        self._permits[permit.in_place], self.shortage = permit, None
        is_brief = permit.in_place and self._is_live
        control.watchdog_seconds = _LONGEST_PAUSE_SECONDS if is_brief else self._watchdog_seconds
        control.in_place, control.allowed_bytes = permit.in_place, permit.table_bytes
        control.permit_until_ns = time.monotonic_ns() + round(seconds * 1e9)

    def keep_watch(self, memory: Allowance) -> Permit | None:
        """Call off the capture that has begun if memory runs out. Returns the permit that it has."""
        permit = self._permits.get(bool(self.control.was_in_place))
        if permit and memory.free_bytes < permit.floor_bytes:
            self.call_off()
        return permit

    def call_off(self) -> None:
        self.control.permit_until_ns, self.control.allowed_bytes = 0, -1

    def note_shortage(self, memory: Allowance) -> None:
        needed = room_in_place(self._last_needed)
        self.shortage = (
            f"Skipped checkpoints: one needs at least {format_size(needed)}, but only "
            f"{format_size(memory.free_bytes)} of memory was left. Raise the limit to see more."
        )

    def failure(self) -> str | None:
        """Why the last capture left no checkpoint."""
        return describe_failure(self.control, self.folder)

    def files(self, number: int) -> tuple[Path, Path]:
        path = checkpoint_path(self.folder, number)
        return path, census_path(path)


def known_filters() -> int:
    """The seccomp filters that the launcher has too are known to allow new processes."""
    return sys.maxsize if os.environ.get("STANCH_TRUST_SECCOMP") == "1" else seccomp_filters("self")
