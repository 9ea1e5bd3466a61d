"""Find the processes that belong to one start of a command, and add up what they use.

A process belongs if its parent does, if it is in the root's session, or if the launcher has adopted
it and it has the tree's mark in its environment. A process is missed if, between two refreshes, it
is orphaned, leaves the session and drops its environment.
"""

import os
import time
from contextlib import suppress

from .memory import bytes_charged_to_others, resident_parts
from .status import Status, read_status, started_with_variable

_SHARING_SECONDS = 1
_SHARING_CPU_SHARE = 0.02


class ProcessTree:
    """The process `root` and its family. `mark` is a NAME=value of the root's environment."""

    def __init__(self, root: int, mark: str | None = None) -> None:
        self.root = root
        self._mark = mark
        self._members: dict[int, Status] = {}
        self._outsiders: set[int] = set()
        self._shared_bytes: dict[int, int] = {}
        self._measured_at = self._cost_seconds = 0.0
        if status := _live_status(root):
            self._members[root] = status

    @property
    def pids(self) -> list[int]:
        """The live members at the last `refresh`, without stanch's captures."""
        return [pid for pid, status in self._members.items() if not status.is_capture]

    @property
    def threads(self) -> int:
        return sum(self._members[pid].threads for pid in self.pids)

    def refresh(self) -> None:
        """Update the members. Unrelated processes are read only once, so this can be polled."""
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._outsiders &= present
        found = {pid: status for pid in present - self._outsiders if (status := _live_status(pid))}
        members = {pid: found.pop(pid) for pid in self._members if pid in found}
        while joining := [pid for pid in found if self._belongs(pid, found[pid], members)]:
            members.update({pid: found.pop(pid) for pid in joining})
        # Our own children are read again, since one that is in exec() shows no environment yet.
        self._outsiders |= {pid for pid, status in found.items() if status.parent != os.getpid()}
        self._members = members

    def _belongs(self, pid: int, status: Status, members: dict[int, Status]) -> bool:
        if status.parent in members or status.session == self.root:
            return True
        is_adopted = status.parent == os.getpid()
        return bool(self._mark and is_adopted and started_with_variable(pid, self._mark))

    def resident_bytes(self, cpu_share: float | None = None) -> int:
        """The sum of the members' RSS, with the pages that they share counted once.

        `cpu_share` is what finding those pages again may take, for as long as no member is new.
        """
        is_known = self._shared_bytes.keys() >= set(self.pids)
        self._measure_sharing(cpu_share if cpu_share and is_known else _SHARING_CPU_SHARE)
        private = mapped = 0
        # A new fork looks as large as its parent, so skip it until its shared pages are measured.
        for pid in {self.root, *self._shared_bytes}.intersection(self._members):
            anonymous, backed = resident_parts(pid) or (0, 0)
            private += max(anonymous - self._shared_bytes.get(pid, 0), 0)
            mapped = max(mapped, backed)
        return private + mapped

    def _measure_sharing(self, cpu_share: float) -> None:
        """Measure the pages that members share. The kernel walks page tables, so do it seldom."""
        pids, began = self.pids, time.monotonic()
        is_due = began >= self._measured_at + max(_SHARING_SECONDS, self._cost_seconds / cpu_share)
        if len(pids) == 1:
            self._shared_bytes = {pids[0]: 0}
        elif is_due and len(pids) == len(self._members):
            cpu = time.thread_time()
            self._shared_bytes = {pid: bytes_charged_to_others(pid) for pid in pids}
            self._measured_at, self._cost_seconds = began, time.thread_time() - cpu

    def descriptors(self) -> int | None:
        """Count the members' descriptors. None if a member is unreadable, as after setuid()."""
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


def _live_status(pid: int) -> Status | None:
    status = read_status(pid)
    return status if status and not status.has_ended else None
