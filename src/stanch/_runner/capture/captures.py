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
# A probe counts as awake for this long after it looks for a permit, since it may wait for the GIL next.
_AWAKE_SECONDS = 5
_ESTIMATE_DECAY = 0.8
# Beside one busy process, this niceness leaves a capture a sixth of the core instead of half.
_NICENESS = 7
_WATCHDOG_FACTOR_WHEN_NICE = 5
_UNKNOWN_MEMORY = Allowance(sys.maxsize, sys.maxsize, is_cgroup=False)


class Captures:
    """The captures of one process. If it `is_live`, it has users, so it may be paused only briefly."""

    def __init__(self, control: Control, folder: Path, pid: int, *, is_live: bool) -> None:
        self.control = control
        self.folder = folder
        self.requested_at = 0.0
        self.deferred_at: float | None = None
        """When the requested capture first had to wait for another capture."""
        self.shortage: str | None = None
        """A message for the user, if there was too little memory for the latest checkpoint."""
        self._pid = pid
        self._is_live = is_live
        self._gauge = Gauge(pid=pid)
        self._watchdog_seconds = _WATCHDOG_SECONDS
        self._last_table_bytes = self._expected_table_bytes = 0
        """The size of the last capture's tables, and the size expected for the next capture's."""
        self._may_copy = True
        self._permits: dict[bool, Permit] = {}
        """The latest permit by `in_place`. A capture may begin under one that was just replaced."""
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
        """Whether the probe is looking for a permit. In an idle forked worker it does not look."""
        now, looked_at = time.monotonic(), self.control.waiting_ns / 1e9
        if looked_at < self.requested_at:
            return now < self.requested_at + _FIRST_LOOK_SECONDS
        return now < looked_at + _AWAKE_SECONDS

    def look_for_filters(self) -> bool:
        """Return whether the process is under more seccomp filters than are known to be safe.

        The count goes on the control page too, since a filter may forbid the probe to read it.
        """
        self.control.seen_filters = seccomp_filters(self._pid)
        return self.control.seen_filters > self.control.known_filters

    def has_room(self) -> bool:
        """Whether a checkpoint is worth asking for. If it is not, `shortage` says why."""
        control = self.control
        if control.capture_bytes:
            self._last_table_bytes = self._expected_table_bytes = control.capture_bytes
            control.capture_bytes = 0
        elif self.shortage:
            # The heap may have shrunk since the last capture, so lower the estimate until one fits.
            self._expected_table_bytes = round(self._expected_table_bytes * _ESTIMATE_DECAY)
        # If the last capture was cancelled because memory ran out, take the next one in place.
        self._may_copy = control.outcome != errno.ECANCELED and not counts_copies_in_full()
        self._gauge, self.shortage = Gauge(pid=self._pid), None
        if self.choose(memory := self.memory()) is None:
            self.note_shortage(memory)
        return self.shortage is None

    def request(self, census: Census | None, *, can_wait: bool = False) -> None:
        """Ask for a capture, which begins once it has a permit. If it `can_wait`, its priority is low."""
        extra_seconds = (resident_bytes(self._pid) or 0) * _WATCHDOG_SECONDS_PER_GIB >> 30
        factor = _WATCHDOG_FACTOR_WHEN_NICE if can_wait else 1
        self._watchdog_seconds = factor * (_WATCHDOG_SECONDS + extra_seconds)
        self.control.niceness = _NICENESS if can_wait else 0
        if census:
            path = census_path(checkpoint_path(self.folder, self.control.requested + 1))
            with suppress(StanchError):  # the capture meets the same full disk, and reports it
                write_private(path, census.to_json())
        self.allow(None, 0)
        self.requested_at, self.deferred_at = time.monotonic(), None
        self.control.requested += 1

    def memory(self) -> Allowance:
        return self._gauge.read() or _UNKNOWN_MEMORY

    def choose(self, memory: Allowance, *, may_copy: bool = True) -> Permit | None:
        """Return terms that fit in `memory`, for a copy if possible, or None if none fit."""
        resident, needed = resident_bytes(self._pid) or 0, self._expected_table_bytes
        copy = permit_to_copy(memory, resident, needed) if may_copy and self._may_copy else None
        return copy or permit_in_place(memory, needed)

    def allow(self, permit: Permit | None, seconds: float) -> None:
        """Let the probe begin under `permit` within `seconds`. None withdraws the last permit."""
        control = self.control
        if permit is None:
            control.permit_until_ns = 0
            return
        self._permits[permit.in_place], self.shortage = permit, None
        is_brief = permit.in_place and self._is_live
        control.watchdog_seconds = _LONGEST_PAUSE_SECONDS if is_brief else self._watchdog_seconds
        control.in_place, control.allowed_bytes = permit.in_place, permit.table_bytes
        control.permit_until_ns = time.monotonic_ns() + round(seconds * 1e9)

    def cancel_if_short(self, memory: Allowance) -> Permit | None:
        """Cancel the capture if free memory is below its permit's floor. Return the permit."""
        permit = self._permits.get(bool(self.control.was_in_place))
        if permit and memory.free_bytes < permit.floor_bytes:
            self.call_off()
        return permit

    def call_off(self) -> None:
        self.control.permit_until_ns, self.control.allowed_bytes = 0, -1

    def poll(self) -> None:
        """Bring the control page up to date. A probe does that by itself."""

    def close(self) -> None:
        self.call_off()  # We would no longer stop the capture if memory ran out.

    def note_shortage(self, memory: Allowance) -> None:
        needed = room_in_place(self._last_table_bytes)
        self.shortage = (
            f"Skipped checkpoints: one needs at least {format_size(needed)}, but only "
            f"{format_size(memory.free_bytes)} of memory was left. Raise the limit to see more."
        )

    def failure(self) -> str | None:
        return describe_failure(self.control, self.folder)

    def files(self, number: int) -> tuple[Path, Path]:
        path = checkpoint_path(self.folder, number)
        return path, census_path(path)


def known_filters() -> int:
    """Return how many seccomp filters are safe. The launcher's are, as it forks under them too."""
    return sys.maxsize if os.environ.get("STANCH_TRUST_SECCOMP") == "1" else seccomp_filters("self")
