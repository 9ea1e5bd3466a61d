"""Keep work under a memory limit, and refuse work only when nothing milder has helped.

Two limits apply: the caller's limit on the process's resident memory, and the cgroup's limit. Near
either, the guard tries "relief": it flushes buffers, shrinks caches and collects garbage. Memory is
read only in `admit`, so a single step that takes more than is left still ends at the OOM killer.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .._model.errors import StanchError
from .._model.quantities import Size, as_bytes, format_size
from .._system.memory import resident_bytes, tightest_cgroup
from ._loops import blocking_the_loop, running_loop
from ._relief import collect_and_trim, shrink_caches

_PRESSURE_FRACTION = 0.85  # relief starts at this share of a limit
_CGROUP_FULL_FRACTION = 0.95  # a cgroup counts as full here, since the kernel kills at 100%
_REGROWTH_FRACTION = 0.05  # growth by this share of a limit allows relief again at once
_HOLD_SECONDS = 5.0
_POLL_SECONDS = 0.1


class MemoryLimitExceeded(StanchError, MemoryError):
    """Memory stayed at its limit after every attempt to free some, so new work was refused.

    `used_bytes` and `limit_bytes` describe the container if `is_cgroup` is true, and otherwise the
    process and its `memory_limit`.
    """

    def __init__(self, used_bytes: int, limit_bytes: int, is_cgroup: bool = False) -> None:
        super().__init__(used_bytes, limit_bytes, is_cgroup)
        self.used_bytes = used_bytes
        self.limit_bytes = limit_bytes
        self.is_cgroup = is_cgroup

    def __str__(self) -> str:
        who, limit = ("container", "limit") if self.is_cgroup else ("process", "memory_limit")
        return (
            f"Refused to start more work: the {who} uses {format_size(self.used_bytes)} and its "
            f"{limit} is {format_size(self.limit_bytes)}, even after caches were shrunk and garbage "
            "collected. What was logged so far is stored. Find what holds the memory with "
            "`stanch run`, or raise the limit."
        )


@dataclass(frozen=True)
class _Reading:
    used_bytes: int
    limit_bytes: int
    is_cgroup: bool

    @property
    def is_under_pressure(self) -> bool:
        return self.used_bytes > _PRESSURE_FRACTION * self.limit_bytes

    @property
    def is_over(self) -> bool:
        return self.used_bytes > self.limit_bytes * (_CGROUP_FULL_FRACTION if self.is_cgroup else 1)


class _ProcessState:
    """The state that all guards in a process share, because they watch the same memory."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.relief_lock = threading.RLock()
        self.relieving_thread: int | None = None
        self._next_relief = 0.0
        self._resident_after_relief = 0
        self._cgroup: _Reading | None = None
        self._resident_at_reading = 0
        self._stale_at = 0.0

    def is_relief_due(self, reading: _Reading) -> bool:
        """Rate-limit relief, or a process that stays near its limit would collect constantly."""
        growth = _resident() - self._resident_after_relief
        return (
            time.monotonic() >= self._next_relief
            or growth > _REGROWTH_FRACTION * reading.limit_bytes
        )

    def note_relief(self, seconds: float) -> None:
        self._next_relief = time.monotonic() + max(1, 20 * seconds)
        self._resident_after_relief = _resident()

    def cgroup(self, *, fresh: bool) -> _Reading | None:
        """Return the cgroup's usage and limit, or None if no cgroup sets a limit.

        The cgroup's files are slow to read. Unless `fresh` is true, a recent reading is reused,
        with this process's growth since then added.
        """
        now = time.monotonic()
        if fresh or now >= self._stale_at:
            found = tightest_cgroup()
            self._resident_at_reading = _resident()
            self._cgroup = _Reading(*found, is_cgroup=True) if found else None
            self._stale_at = now + (0.25 if found else 5)
            return self._cgroup
        if (last := self._cgroup) is None:
            return None
        growth = _resident() - self._resident_at_reading
        return _Reading(last.used_bytes + growth, last.limit_bytes, is_cgroup=True)


_process = _ProcessState()
os.register_at_fork(after_in_child=_process.reset)


def _resident() -> int:
    return resident_bytes(os.getpid()) or 0


class MemoryGuard:
    """Call `admit` before each piece of work. `flush` writes out what the caller has buffered."""

    def __init__(self, memory_limit: Size | None, flush: Callable[[], object]) -> None:
        self.limit_bytes = as_bytes(memory_limit, "memory_limit")
        if self.limit_bytes is not None and resident_bytes(os.getpid()) is None:
            raise ValueError("memory_limit needs Linux's /proc, which is not here. Leave it out.")
        self._flush = flush

    def admit(self) -> None:
        """Return when memory is under the limits. If it stays over, flush and raise."""
        if not self._needs_relief() or not self._relieve():
            return
        # Do not wait on an event loop's thread: that would stop the tasks that might free memory.
        deadline = time.monotonic() + (0 if running_loop() else _HOLD_SECONDS)
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if not self._is_still_over():
                return
        self._refuse_if_over()

    async def aadmit(self) -> None:
        import asyncio  # importing it costs megabytes, so only async programs do

        if not self._needs_relief() or not await asyncio.to_thread(self._relieve):
            return
        deadline = time.monotonic() + _HOLD_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            if not await asyncio.to_thread(self._is_still_over):
                return
        await asyncio.to_thread(self._refuse_if_over)

    def _worst_reading(self, *, fresh: bool = True) -> _Reading | None:
        """Return a reading that is over its limit, else one under pressure, else None."""
        readings = [_process.cgroup(fresh=fresh)]
        if self.limit_bytes is not None:
            readings.append(_Reading(_resident(), self.limit_bytes, is_cgroup=False))
        pressed = [each for each in readings if each and each.is_under_pressure]
        return max(pressed, key=lambda each: each.is_over, default=None)

    def _needs_relief(self) -> bool:
        reading = self._worst_reading(fresh=False)
        if (
            reading is None or _process.relieving_thread == threading.get_ident()
            # A pressure callback may enter a span itself, which must not start relief again.
        ):
            return False
        return reading.is_over or _process.is_relief_due(reading)

    def _relieve(self, *, force: bool = False) -> bool:
        """Run the relief steps until the pressure is gone. Return True if still over a limit."""
        # The thread that holds the lock may be closing a client on this thread's event loop, so
        # tell it not to wait for that loop.
        with blocking_the_loop(), _process.relief_lock:
            started = time.monotonic()
            if (reading := self._worst_reading()) and (force or _process.is_relief_due(reading)):
                _process.relieving_thread = threading.get_ident()
                try:
                    for step in (self._try_to_flush, shrink_caches, collect_and_trim):
                        if self._worst_reading() is None:
                            break
                        step()
                finally:
                    _process.relieving_thread = None
                    _process.note_relief(time.monotonic() - started)
        return self._is_over()

    def _is_over(self) -> bool:
        reading = self._worst_reading()
        return reading is not None and reading.is_over

    def _try_to_flush(self) -> None:
        """Flush, ignoring a store that is down: it keeps its queue and logs its own warning."""
        with suppress(StanchError):
            self._flush()

    def _is_still_over(self) -> bool:
        return self._is_over() and self._relieve()

    def _refuse_if_over(self) -> None:
        self._relieve(force=True)
        reading = self._worst_reading()
        if reading is not None and reading.is_over:
            self._flush()
            raise MemoryLimitExceeded(reading.used_bytes, reading.limit_bytes, reading.is_cgroup)
