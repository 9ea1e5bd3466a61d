"""Sample the memory of a program's cgroup, and notice when the OOM killer strikes there.

The samples let the analysis tell the program's growth from that of the page cache, tmpfs, the kernel
or other processes.
"""

import os
from collections.abc import Collection
from pathlib import Path

from .._model.journal import Usage
from .._model.recording import most_crowded
from .._system.cgroup import is_on_tmpfs, own_and_limiting_cgroup, shares_our_cgroups
from .._system.memory import anonymous_pss_bytes, resident_bytes
from .._system.processes import with_descendants

_SAMPLES_KEPT = 128
# A kill can be attributed to a process that ends within this time of it.
_OOM_CLAIM_SECONDS = 5


class CgroupSampler:
    """Samples the cgroup of the process `pid`, or ours. Times are seconds since the run began."""

    def __init__(self, recording: Path, pid: int | None = None) -> None:
        self.samples: list[Usage] = []
        # Kills are read from the program's own cgroup, because cgroup v1 counts them only there.
        self._own, self._limiting = own_and_limiting_cgroup(pid)
        self._is_shared = pid is None or shares_our_cgroups(pid)
        self._is_on_tmpfs = is_on_tmpfs(recording)
        self._oom_kills = self._own.oom_kills() if self._own else 0
        self._unclaimed_kills = 0
        self._polled_at, self._killed_at = 0.0, -float("inf")

    def sample(self, now: float, roots: Collection[int], recorded_bytes: int) -> None:
        """Add a sample, in which `roots` and their descendants are the application.

        The launcher's memory and the recording's files are subtracted. Do not call this while a
        capture runs, because the capture's memory would count as the application's.
        """
        pids = with_descendants(roots) - {os.getpid()}
        # A lone process shares no pages, so the kernel need not walk its page tables.
        measure = anonymous_pss_bytes if len(pids) > 1 else resident_bytes
        application = sum(measure(pid) or 0 for pid in pids)
        whole = self._limiting.breakdown() if self._limiting else None
        if whole is None or not application:
            return
        launcher = anonymous_pss_bytes("self") * self._is_shared
        in_tmpfs = recorded_bytes * (self._is_shared and self._is_on_tmpfs)
        in_cache = recorded_bytes * self._is_shared - in_tmpfs
        self.samples.append(
            Usage(
                round(now, 3),
                application,
                max(whole.anonymous - application - launcher, 0),
                max(whole.page_cache - in_cache, 0),
                max(whole.tmpfs - in_tmpfs, 0),
                whole.kernel,
                max(whole.working_set - launcher - in_tmpfs, 0),
                whole.anonymous + whole.tmpfs + whole.kernel,
            )
        )
        if len(self.samples) > _SAMPLES_KEPT:
            del self.samples[most_crowded([each.seconds for each in self.samples], keep_last=1)]

    def poll_oom_kills(self, now: float, *, at_once: bool = False) -> None:
        """Read the count of OOM kills, once a second. A kill is dated when this notices it."""
        if self._own is None or (now < self._polled_at + 1 and not at_once):
            return
        self._polled_at, kills = now, self._own.oom_kills()
        if now > self._killed_at + _OOM_CLAIM_SECONDS:
            self._unclaimed_kills = 0
        if kills > self._oom_kills:
            self._unclaimed_kills += kills - self._oom_kills
            self._oom_kills, self._killed_at = kills, now

    def seconds_since_oom_kill(self, now: float) -> float:
        """Return the time since any process in the cgroup was OOM-killed, or infinity."""
        self.poll_oom_kills(now, at_once=True)
        return now - self._killed_at

    def has_unclaimed_kill(self, *, before: float) -> bool:
        return self._unclaimed_kills > 0 and self._killed_at < before

    def claim_oom_kill(self, now: float) -> bool:
        """Attribute a recent, unclaimed OOM kill to a process that has just ended, if there is one."""
        self.poll_oom_kills(now, at_once=True)
        is_victim = self._unclaimed_kills > 0
        self._unclaimed_kills -= is_victim
        return is_victim
