"""Let captures begin only while there is room for them, and call them off when the room goes.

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
_LOOK_SECONDS = (0.005, 0.2)
# About the fastest that a program can touch new memory.
_FASTEST_BYTES_PER_SECOND = 4 << 30
# With this share of a limit free, every process under it could be copied at once.
_AMPLE_SHARE = 0.65
# This outlasts the longest capture in place.
_PATIENCE_SECONDS = 6


class Permits:
    """For all the processes of one launcher."""

    def __init__(self) -> None:
        self.rest_seconds = float("inf")
        """How soon `renew` must be called again."""
        self._lock: int | None = None

    def renew(self, everyone: Iterable[Captures]) -> None:
        """Those that come first get room first."""
        busy = [each for each in everyone if each.is_capturing]
        self.rest_seconds, promised = float("inf"), 0
        for captures in sorted(busy, key=lambda each: (not each.has_begun, not each.is_awake)):
            memory = captures.memory()
            if captures.has_begun:
                permit = captures.keep_watch(memory)
            else:
                permit = self._offer(captures, memory, promised)
            if permit:
                promised += permit.cost_bytes
                self.rest_seconds = min(self.rest_seconds, _look_seconds(permit))
        if not promised:
            self.close()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _offer(self, captures: Captures, memory: Allowance, promised: int) -> Permit | None:
        room = replace(memory, free_bytes=memory.free_bytes - promised)
        permit = captures.choose(room)
        if permit is None:
            if not promised:
                captures.note_shortage(memory)
        elif not captures.is_awake:
            # It may sleep for good, so it gets no room that anyone else could miss.
            permit = permit if _is_ample(memory) and not permit.in_place else None
        elif (permit.in_place and promised) or not self._has_the_turn(memory):
            # It waits for the others to end. After that they count as stuck, and it takes little.
            captures.put_off_at = since = captures.put_off_at or time.monotonic()
            is_patient = time.monotonic() < since + _PATIENCE_SECONDS
            permit = None if is_patient else captures.choose(room, may_copy=False)
        captures.allow(permit, _PERMIT_SECONDS + 2 * _look_seconds(permit) if permit else 0)
        return permit

    def _has_the_turn(self, memory: Allowance) -> bool:
        """Other launchers may share the cgroup. They take turns through a lock on its folder."""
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


def _look_seconds(permit: Permit) -> float:
    shortest, longest = _LOOK_SECONDS
    return min(max(permit.floor_bytes / _FASTEST_BYTES_PER_SECOND, shortest), longest)
