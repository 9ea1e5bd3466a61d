"""Let captures begin only while there is room for them, and cancel them when it runs out.

A probe begins a capture only under a permit that is moments old. So the decision rests on fresh
figures, and no capture begins while its launcher is stopped or too slow to watch it.
"""

import fcntl
import os
import time
from collections.abc import Iterable
from dataclasses import replace

from ..._system.memory import Allowance
from .captures import Captures
from .memory_needs import Permit

_PERMIT_SECONDS = 0.1
_POLL_SECONDS = (0.005, 0.2)
# About the fastest that a program can touch new memory.
_FASTEST_BYTES_PER_SECOND = 4 << 30
# With this share of the memory limit free, every process under it could be copied at once.
_AMPLE_SHARE = 0.65
# How long a capture waits for others to end. This is longer than a capture in place may pause a live program.
_LONGEST_WAIT_SECONDS = 6


class Permits:
    """Shares the free memory among the captures of all the processes of one launcher."""

    def __init__(self) -> None:
        self.rest_seconds = float("inf")
        """How soon `renew` must be called again."""
        self._lock: int | None = None

    def renew(self, everyone: Iterable[Captures]) -> None:
        """Renew or withdraw the permit of each requested capture. Earlier ones get memory first."""
        busy = [each for each in everyone if each.is_capturing]
        self.rest_seconds, promised_bytes = float("inf"), 0
        for captures in sorted(busy, key=lambda each: (not each.has_begun, not each.is_awake)):
            memory = captures.memory()
            if captures.has_begun:
                permit = captures.cancel_if_short(memory)
            else:
                permit = self._offer(captures, memory, promised_bytes)
            if permit:
                promised_bytes += permit.cost_bytes
            # An idle probe may not look for its permit for hours, and is not worth staying awake for.
            if permit and (captures.has_begun or captures.is_awake):
                self.rest_seconds = min(self.rest_seconds, _poll_seconds(permit))
        if not promised_bytes:
            self.close()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _offer(self, captures: Captures, memory: Allowance, promised_bytes: int) -> Permit | None:
        room = replace(memory, free_bytes=memory.free_bytes - promised_bytes)
        permit = captures.choose(room)
        if permit is None:
            if not promised_bytes:
                captures.note_shortage(memory)
        elif not captures.is_awake:
            # This probe may never wake, so it gets a permit only for a copy, when memory is ample.
            permit = permit if _is_ample(memory) and not permit.in_place else None
        elif (permit.in_place and promised_bytes) or not self._take_turn(memory):
            # Wait for the other captures. If they seem stuck, capture in place, which costs the least.
            captures.deferred_at = since = captures.deferred_at or time.monotonic()
            keeps_waiting = time.monotonic() < since + _LONGEST_WAIT_SECONDS
            permit = None if keeps_waiting else captures.choose(room, may_copy=False)
        captures.allow(permit, _PERMIT_SECONDS + 2 * _poll_seconds(permit) if permit else 0)
        return permit

    def _take_turn(self, memory: Allowance) -> bool:
        """Whether we may capture now. Launchers in one cgroup take turns by locking its folder."""
        if self._lock is not None or memory.cgroup is None or _is_ample(memory):
            return True
        try:
            self._lock = os.open(memory.cgroup, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            return not isinstance(error, BlockingIOError)
        return True


def _is_ample(memory: Allowance) -> bool:
    return memory.free_bytes >= _AMPLE_SHARE * memory.limit_bytes


def _poll_seconds(permit: Permit) -> float:
    """How often to read the free memory, so that the permit's floor cannot be used up in between."""
    shortest, longest = _POLL_SECONDS
    return min(max(permit.floor_bytes / _FASTEST_BYTES_PER_SECOND, shortest), longest)
