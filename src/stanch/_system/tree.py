"""Which processes belong to one start of a command, and what they use together. Linux only.

A process belongs if its parent does, if it is in the root's session, or if the launcher has adopted
it and it has the tree's mark in its environment. One that is orphaned, leaves the session and drops
its environment, all between two looks, is missed.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from .cgroup_files import PROC, read_numbers
from .memory import resident_parts
from .status import Status, read_status

_SHARING_SECONDS = 1
_SHARING_CPU_SHARE = 0.02


class ProcessTree:
    """`mark` is an entry of the root's environment, as `NAME=value`."""

    def __init__(self, root: int, mark: str | None = None) -> None:
        self.root = root
        self._mark = mark.encode() if mark else None
        self._members: dict[int, Status] = {}
        self._strangers: set[int] = set()
        self._shared_bytes: dict[int, int] = {}
        self._sharing_due = 0.0
        if status := _status(root):
            self._members[root] = status

    @property
    def pids(self) -> list[int]:
        """The live members at the last `refresh`, without stanch's captures."""
        return [pid for pid, status in self._members.items() if not status.is_capture]

    @property
    def threads(self) -> int:
        return sum(self._members[pid].threads for pid in self.pids)

    def refresh(self) -> None:
        """Cheap enough for ten times a second: a stranger is read once, when it first appears."""
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._strangers &= present
        found = {pid: status for pid in present - self._strangers if (status := _status(pid))}
        members = {pid: found.pop(pid) for pid in self._members if pid in found}
        while joining := [pid for pid in found if self._belongs(pid, found[pid], members)]:
            members.update({pid: found.pop(pid) for pid in joining})
        # A child of ours may be in the middle of an exec, when it shows no environment.
        self._strangers |= {pid for pid, status in found.items() if status.parent != os.getpid()}
        self._members = members

    def _belongs(self, pid: int, status: Status, members: dict[int, Status]) -> bool:
        if status.parent in members or status.session == self.root:
            return True
        if self._mark and status.parent == os.getpid():
            with suppress(OSError):
                return self._mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return False

    def resident_bytes(self) -> int:
        """The sum of the members' RSS, with the pages that they share counted once."""
        self._measure_sharing()
        private = mapped = 0
        # A fresh fork looks as large as its parent, so it counts once its share is known.
        for pid in {self.root, *self._shared_bytes}.intersection(self._members):
            anonymous, backed = resident_parts(pid) or (0, 0)
            private += max(anonymous - self._shared_bytes.get(pid, 0), 0)
            mapped = max(mapped, backed)
        return private + mapped

    def _measure_sharing(self) -> None:
        """The kernel walks page tables for this, so it is done seldom."""
        pids, began = self.pids, time.monotonic()
        if len(pids) == 1:
            self._shared_bytes = {pids[0]: 0}
        elif began >= self._sharing_due and len(pids) == len(self._members):
            cpu = time.thread_time()
            self._shared_bytes = {pid: _others_share(pid) for pid in pids}
            cost = time.thread_time() - cpu
            self._sharing_due = began + max(_SHARING_SECONDS, cost / _SHARING_CPU_SHARE)

    def descriptors(self) -> int | None:
        """None when a member's cannot be read, as after it changes its user."""
        count = 0
        for pid in self.pids:
            try:
                count += len(os.listdir(f"/proc/{pid}/fd"))
            except PermissionError:
                return None
            except OSError:
                continue
        return count

    def signal(self, number: int) -> None:
        for pid in self.pids:
            with suppress(OSError):
                os.kill(pid, number)


def _status(pid: int) -> Status | None:
    """None once it has ended."""
    status = read_status(pid)
    return status if status and not status.has_ended else None


def _others_share(pid: int) -> int:
    """The part of a process's anonymous memory that falls to those it shares pages with."""
    kib = read_numbers(PROC / f"{pid}/smaps_rollup")
    return (kib["Anonymous:"] - kib["Pss_Anon:"]) * 1024 if "Pss_Anon:" in kib else 0
