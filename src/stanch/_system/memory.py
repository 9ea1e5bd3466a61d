"""How much memory a process has, and how much more it may take. Linux only."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .cgroup_files import PROC, groups_around, read_numbers
from .status import read_briefly


@dataclass(frozen=True)
class Allowance:
    """The tightest of the machine's memory and the limits of the cgroups around a process."""

    limit_bytes: int
    free_bytes: int
    is_cgroup: bool
    cgroup: Path | None = field(default=None, compare=False)
    """The folder of the cgroup whose limit that is."""


def resident_bytes(pid: int) -> int | None:
    """Resident memory that no file backs, or None when the process is gone."""
    sizes = resident_parts(pid)
    return sizes and sizes[0]


def resident_parts(pid: int | str) -> tuple[int, int] | None:
    """The resident bytes that no file backs, and those that one does."""
    fields = read_briefly(f"/proc/{pid}/statm").split()
    if len(fields) < 3:
        return None
    resident, backed = (int(each) * os.sysconf("SC_PAGE_SIZE") for each in fields[1:3])
    return resident - backed, backed


class Gauge:
    """Finds the limits around a process once, so that its allowance is cheap to read again."""

    def __init__(self, proc: Path = PROC, pid: int | None = None) -> None:
        self._proc = proc
        self._limits = {group: size for group in groups_around(pid, proc) if (size := group.limit)}

    def read(self) -> Allowance | None:
        """None where /proc does not say."""
        machine = read_numbers(self._proc / "meminfo")
        if not {"MemTotal:", "MemAvailable:"} <= machine.keys():
            return None
        limit, free, cgroup = machine["MemTotal:"] * 1024, machine["MemAvailable:"] * 1024, None
        for folder, (used, group_limit) in self.cgroups().items():
            free = min(free, max(group_limit - used, 0))
            if group_limit < limit:
                limit, cgroup = group_limit, folder
        return Allowance(limit, free, cgroup is not None, cgroup)

    def cgroups(self) -> dict[Path, tuple[int, int]]:
        """The bytes in use and the limit of each that has a limit."""
        return {
            group.folder: (used, limit)
            for group, limit in self._limits.items()
            if (used := group.unreclaimable) is not None
        }


def allowance(proc: Path = PROC, pid: int | None = None) -> Allowance | None:
    """By default this process's, which its children share. None where /proc does not say."""
    return Gauge(proc, pid).read()


def tightest_cgroup(proc: Path = PROC) -> tuple[int, int] | None:
    """The bytes in use and the limit of this process's fullest cgroup, or None when none has a limit."""
    return max(Gauge(proc).cgroups().values(), key=lambda group: group[0] / group[1], default=None)


def counts_copies_in_full() -> bool:
    """With overcommit off, even an untouched copy of a process takes from what all may allocate."""
    return read_briefly("/proc/sys/vm/overcommit_memory") == b"2\n"
