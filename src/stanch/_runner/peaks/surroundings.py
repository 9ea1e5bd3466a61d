"""Follow the memory that the program takes outside its watched processes: in children, and in tmpfs.

Reading the cgroup's usage is cheap, so that is polled. The rest is read only when the usage has moved.
"""

import os
import time
from collections.abc import Collection, Sequence

from ..._model.stored_peak import NOTABLE_BYTES, Level, StoredPeak, Subject
from ..._recording.peak_files import PeakFiles
from ..._system.cgroup import own_and_limiting_cgroup
from ..._system.memory import Allowance, Gauge, resident_bytes
from ..._system.processes import with_descendants
from ..._system.status import Status, read_status
from ..capture.control_page import Control, Origin, OriginKind
from .rise_tracker import RiseTracker

_MOVE_BYTES = 4 << 20
_REFRESH_SECONDS = 5
# The page cache keeps the usage at the limit, so from this share on the usage says nothing.
_FULL_SHARE = 0.9
_SEARCH_CPU_SHARE = 0.002
_MOST_CHILDREN = 16
_MOST_ANCESTORS = 16
# The kernel gives a process's start in clock ticks, and a spawn is noted just before it.
_TICK_NS = 10**7
_SPAWN_NS = 10**9
_UNSEEN_CHILD_NS = 5 * 10**9


class Surroundings:
    """`pid` is the program's, if we did not start it. Times are seconds since the run began."""

    def __init__(self, files: PeakFiles, pid: int | None) -> None:
        self.memory: Allowance | None = None
        self.children: dict[int, RiseTracker] = {}
        self.tmpfs: RiseTracker | None = None
        self._files = files
        self._pid = pid
        self._gauge = Gauge(pid=pid)
        self._cgroup = own_and_limiting_cgroup(pid)[1]
        self._read_at, self._usage_bytes, self._watched_bytes = -float("inf"), 0, 0
        self._tmpfs_bytes = self._others_bytes = 0
        self._searched_bytes: int | None = None
        self._search_at = 0.0

    def measure(self, now: float, watched_bytes: int) -> None:
        """Bring `memory` up to date. `watched_bytes` is what the watched processes have together."""
        usage = (self._cgroup and self._cgroup.usage_bytes) or 0
        is_full = bool(self.memory and usage >= _FULL_SHARE * self.memory.limit_bytes)
        moved = max(abs(usage - self._usage_bytes), abs(watched_bytes - self._watched_bytes))
        if moved < _MOVE_BYTES and not is_full and now < self._read_at + _REFRESH_SECONDS:
            return
        if now >= self._read_at + _REFRESH_SECONDS:  # the limit may have been changed
            self._gauge = Gauge(pid=self._pid)
        self._read_at, self._usage_bytes, self._watched_bytes = now, usage, watched_bytes
        self.memory = self._gauge.read()
        if whole := self._cgroup and self._cgroup.breakdown():
            self._tmpfs_bytes, self._others_bytes = whole.tmpfs, whole.anonymous - watched_bytes

    def follow(
        self, now: float, watched: dict[int, Control], roots: Collection[int]
    ) -> list[RiseTracker]:
        """Follow tmpfs and the large children. Returns the children that have ended."""
        if self.memory and self.memory.is_cgroup:  # without a limit, the cgroup may be everyone's
            self._follow_tmpfs(now, list(watched.values()))
        self._search_if_due(now, watched, roots)
        return self.follow_children(now, watched)

    def follow_children(self, now: float, watched: Collection[int]) -> list[RiseTracker]:
        ended = []
        for pid, tracker in list(self.children.items()):
            if pid in watched:  # it has loaded the probe since
                del self.children[pid]
            elif resident := resident_bytes(pid):
                tracker.update(Level(round(now, 3), resident), self.memory)
            else:
                ended.append(self.children.pop(pid))
        return ended

    def _follow_tmpfs(self, now: float, controls: Sequence[Control]) -> None:
        level = Level(round(now, 3), self._tmpfs_bytes)
        if self.tmpfs is None:
            identity = StoredPeak(subject=Subject.TMPFS, top=level, calm=level, low=level)
            self.tmpfs = RiseTracker(identity, self._files)
        if level.resident_bytes > self.tmpfs.level.resident_bytes:
            self.tmpfs.identity.origin = _text(_latest(controls, OriginKind.FILE))
        self.tmpfs.update(level, self.memory)

    def _search_if_due(
        self, now: float, watched: dict[int, Control], roots: Collection[int]
    ) -> None:
        """Look for large children when other processes of the cgroup have grown.

        That reads every process of the machine, so it keeps to a budget unless memory is short.
        """
        others = self._others_bytes - sum(e.level.resident_bytes for e in self.children.values())
        if self._searched_bytes is None or others < self._searched_bytes:
            self._searched_bytes = others
        is_short = bool(self.memory and self.memory.free_bytes < self.memory.limit_bytes * 3 / 4)
        has_rested = now >= self._search_at or (is_short and self.memory and self.memory.is_cgroup)
        if others < self._searched_bytes + NOTABLE_BYTES // 2 or not has_rested:
            return
        cpu, self._searched_bytes = time.thread_time(), others
        for pid in with_descendants({*roots, *watched}) - {os.getpid(), *watched, *self.children}:
            status, resident = read_status(pid), resident_bytes(pid) or 0
            is_large = resident >= NOTABLE_BYTES // 2 and len(self.children) < _MOST_CHILDREN
            if status and is_large and not status.is_capture:
                self.children[pid] = self._follow_child(now, pid, status, watched)
        self._search_at = now + (time.thread_time() - cpu) / _SEARCH_CPU_SHARE

    def _follow_child(
        self, now: float, pid: int, status: Status, watched: dict[int, Control]
    ) -> RiseTracker:
        age = (time.clock_gettime_ns(time.CLOCK_BOOTTIME) - status.started_boot_ns) / 1e9
        birth = Level(round(now - age, 3), 0)
        identity = StoredPeak(
            subject=Subject.CHILD,
            top=birth,
            calm=birth,
            low=birth,
            pid=pid,
            name=status.name,
            origin=_text(_spawn_of(status, watched)),
            is_start_up=True,
        )
        return RiseTracker(identity, self._files)

    def unseen_child(self, now: float, controls: Sequence[Control]) -> RiseTracker | None:
        """Stand in for a child that was killed before it was seen, if one has just been started."""
        origin = _latest(controls, OriginKind.CHILD)
        age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - (origin.last_ns if origin else 0)
        if origin is None or age_ns > _UNSEEN_CHILD_NS:
            return None
        birth = Level(round(now - age_ns / 1e9, 3), 0)
        identity = StoredPeak(
            subject=Subject.CHILD, top=birth, calm=birth, low=birth, origin=_text(origin)
        )
        return RiseTracker(identity, self._files)


def _text(origin: Origin | None) -> str | None:
    return origin.whole_text() if origin else None


def _origins(control: Control, kind: OriginKind) -> list[Origin]:
    return [each for each in control.origins if each.last_ns and each.kind == kind]


def _latest(controls: Sequence[Control], kind: OriginKind) -> Origin | None:
    origins = (each for control in controls for each in _origins(control, kind))
    return max(origins, key=lambda each: each.last_ns, default=None)


def _spawn_of(child: Status | None, watched: dict[int, Control]) -> Origin | None:
    """Find the stack that started a child, or the shell above it, by the time at which it started."""
    for _ in range(_MOST_ANCESTORS):
        if child is None or child.parent in watched:
            break
        child = read_status(child.parent)
    if child is None or child.parent not in watched:
        return None
    started = child.started_boot_ns + _TICK_NS
    origins = _origins(watched[child.parent], OriginKind.CHILD)
    # Only the first and the last use of a stack are known. One in between cannot be told from others.
    between = [each for each in origins if each.first_ns <= started < each.last_ns]
    uses = [(at, each) for each in origins for at in (each.first_ns, each.last_ns) if at <= started]
    at, nearest = max(uses, key=lambda each: each[0], default=(0, None))
    if started - at <= _SPAWN_NS and all(each is nearest for each in between):
        return nearest
    return between[0] if len(between) == 1 and started - at > _SPAWN_NS else None
