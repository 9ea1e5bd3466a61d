"""How much memory a process has, and how much more it may take. Linux only."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cgroup_files import PROC, groups_around, read_numbers
from .status import read_briefly


@dataclass(frozen=True)
class Allowance:
    """The tightest of the machine's memory and the limits of the cgroups around a process."""

    limit_bytes: int
    free_bytes: int
    is_cgroup: bool


def resident_bytes(pid: int) -> int | None:
    """Resident memory that no file backs, or None when the process is gone."""
    sizes = resident_parts(pid)
    return sizes and sizes[0]


def resident_parts(pid: int) -> tuple[int, int] | None:
    """The resident bytes that no file backs, and those that one does."""
    fields = read_briefly(f"/proc/{pid}/statm").split()
    if len(fields) < 3:
        return None
    resident, backed = (int(each) * os.sysconf("SC_PAGE_SIZE") for each in fields[1:3])
    return resident - backed, backed


def allowance(proc: Path = PROC, pid: int | None = None) -> Allowance | None:
    """By default this process's, which its children share. None where /proc does not say."""
    machine = read_numbers(proc / "meminfo")
    if not {"MemTotal:", "MemAvailable:"} <= machine.keys():
        return None
    limit, free, is_cgroup = machine["MemTotal:"] * 1024, machine["MemAvailable:"] * 1024, False
    for used, group_limit in _limited_groups(proc, pid):
        free = min(free, max(group_limit - used, 0))
        if group_limit < limit:
            limit, is_cgroup = group_limit, True
    return Allowance(limit, free, is_cgroup)


def tightest_cgroup(proc: Path = PROC) -> tuple[int, int] | None:
    """The bytes in use and the limit of this process's fullest cgroup, or None when none has a limit."""
    return max(_limited_groups(proc, None), key=lambda group: group[0] / group[1], default=None)


def _limited_groups(proc: Path, pid: int | None) -> Iterator[tuple[int, int]]:
    for group in groups_around(pid, proc):
        if (limit := group.limit) and (used := group.unreclaimable) is not None:
            yield used, limit
