"""How much memory a process has, and how much more it may take."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .cgroup import cgroups_of
from .kernel_files import PROC, read_numbers, read_short_file


@dataclass(frozen=True)
class Allowance:
    """The memory that a process may use: the machine's, or less if a cgroup limits it."""

    limit_bytes: int
    free_bytes: int
    is_cgroup: bool
    cgroup: Path | None = field(default=None, compare=False)
    """The folder of the cgroup that sets `limit_bytes`, if a cgroup does."""

    @property
    def is_half_used(self) -> bool:
        return self.free_bytes < self.limit_bytes / 2


def resident_bytes(pid: int) -> int | None:
    """Return the resident memory that no file backs, or None when the process is gone."""
    sizes = resident_parts(pid)
    return sizes and sizes[0]


def resident_parts(pid: int | str) -> tuple[int, int] | None:
    """Return the anonymous and the file-backed resident bytes, or None when the process is gone."""
    fields = read_short_file(f"/proc/{pid}/statm").split()
    if len(fields) < 3:
        return None
    resident, backed = (int(each) * os.sysconf("SC_PAGE_SIZE") for each in fields[1:3])
    return resident - backed, backed


def high_water(pid: int) -> tuple[int, int] | None:
    """Return the most that a process has had resident, files included, and what files back now."""
    kib = read_numbers(PROC / f"{pid}/status")
    if not {"VmHWM:", "VmRSS:", "RssAnon:"} <= kib.keys():
        return None
    return kib["VmHWM:"] * 1024, (kib["VmRSS:"] - kib["RssAnon:"]) * 1024


def reset_high_water(pid: int) -> bool:
    """Lower a process's high-water mark to its present size. Returns False if that is not possible."""
    try:
        return bool((PROC / f"{pid}/clear_refs").write_bytes(b"5"))
    except OSError:
        return False


def anonymous_pss_bytes(pid: int | str) -> int:
    """Return a process's anonymous memory, with each shared page divided among its users."""
    kib = read_numbers(PROC / f"{pid}/smaps_rollup")
    return kib.get("Pss_Anon:", kib.get("Anonymous:", 0)) * 1024


def bytes_charged_to_others(pid: int) -> int:
    """Return the part of a process's anonymous memory that PSS charges to other processes."""
    kib = read_numbers(PROC / f"{pid}/smaps_rollup")
    return (kib["Anonymous:"] - kib["Pss_Anon:"]) * 1024 if "Pss_Anon:" in kib else 0


class Gauge:
    """Reads a process's allowance again and again. It looks up the cgroups' limits only once."""

    def __init__(self, proc: Path = PROC, pid: int | None = None) -> None:
        self._proc = proc
        self._limits = {each: size for each in cgroups_of(pid, proc) if (size := each.limit_bytes)}

    def read(self) -> Allowance | None:
        """Return the allowance now, or None if /proc/meminfo cannot be read."""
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
        """Map the folder of each cgroup that has a limit to its bytes in use and its limit."""
        return {
            group.folder: (used, limit)
            for group, limit in self._limits.items()
            if (used := group.unreclaimable_bytes) is not None
        }


def allowance(proc: Path = PROC, pid: int | None = None) -> Allowance | None:
    """Read a process's allowance once. The default is this process, whose children share it."""
    return Gauge(proc, pid).read()


def tightest_cgroup(proc: Path = PROC) -> tuple[int, int] | None:
    """Return the bytes in use and the limit of our fullest cgroup, or None if none has a limit."""
    return max(Gauge(proc).cgroups().values(), key=lambda group: group[0] / group[1], default=None)


def counts_copies_in_full() -> bool:
    """Whether overcommit is off, so that even an untouched fork is charged its full size."""
    return read_short_file("/proc/sys/vm/overcommit_memory") == b"2\n"
