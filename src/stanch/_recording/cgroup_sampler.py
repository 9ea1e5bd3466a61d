"""Sample the cgroup around a program, to tell the program's growth from the platform's."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from .._model.journal import Usage
from .._model.recording import most_crowded
from .._system.cgroup import Cgroup, anonymous_share, is_on_tmpfs

_SAMPLES_KEPT = 128
_OOM_MEMORY_SECONDS = 5


class CgroupSampler:
    """`pid` is a process in the cgroup, where that may not be ours."""

    def __init__(self, recording: Path, pid: int | None = None) -> None:
        self.samples: list[Usage] = []
        self._cgroup = Cgroup.around(pid)
        self._is_shared = pid is None or _membership(pid) == _membership(os.getpid())
        self._is_on_tmpfs = is_on_tmpfs(recording)
        self._oom_kills = self._cgroup.oom_kills() if self._cgroup else 0
        self._unclaimed_kills = 0
        self._polled_at, self._killed_at = 0.0, -float("inf")

    def sample(self, now: float, roots: Collection[int], recorded_bytes: int) -> None:
        """The application is `roots` and their descendants. No capture may be under way."""
        application = sum(map(anonymous_share, _families(roots) - {os.getpid()}))
        whole = self._cgroup.breakdown() if self._cgroup else None
        if whole is None or not application:
            return
        own = anonymous_share("self") * self._is_shared
        in_tmpfs = recorded_bytes * (self._is_shared and self._is_on_tmpfs)
        in_cache = recorded_bytes * self._is_shared - in_tmpfs
        self.samples.append(
            Usage(
                round(now, 3),
                application,
                max(whole.anonymous - application - own, 0),
                max(whole.page_cache - in_cache, 0),
                max(whole.tmpfs - in_tmpfs, 0),
                whole.kernel,
                max(whole.working_set - own - in_tmpfs, 0),
                whole.anonymous + whole.tmpfs + whole.kernel,
            )
        )
        if len(self.samples) > _SAMPLES_KEPT:
            del self.samples[most_crowded([each.seconds for each in self.samples], keep_last=1)]

    def poll(self, now: float, *, at_once: bool = False) -> None:
        """A kill is dated when it is noticed, so the counter must be read often."""
        if self._cgroup is None or (now < self._polled_at + 1 and not at_once):
            return
        self._polled_at, kills = now, self._cgroup.oom_kills()
        if now > self._killed_at + _OOM_MEMORY_SECONDS:
            self._unclaimed_kills = 0
        if kills > self._oom_kills:
            self._unclaimed_kills += kills - self._oom_kills
            self._oom_kills, self._killed_at = kills, now

    def seconds_since_oom_kill(self, now: float) -> float:
        """Whoever the victim was. Infinite if there has been none."""
        self.poll(now, at_once=True)
        return now - self._killed_at

    def claim_oom_kill(self, now: float) -> bool:
        """For a process that has just ended: whether the OOM killer has a fresh victim unaccounted for."""
        self.poll(now, at_once=True)
        is_victim = self._unclaimed_kills > 0
        self._unclaimed_kills -= is_victim
        return is_victim


def _families(roots: Collection[int]) -> set[int]:
    members: set[int] = set()
    for pid in roots:
        if pid not in members:
            with suppress(psutil.Error):
                members |= {
                    pid,
                    *(each.pid for each in psutil.Process(pid).children(recursive=True)),
                }
    return members


def _membership(pid: int) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_bytes()
    return b""
