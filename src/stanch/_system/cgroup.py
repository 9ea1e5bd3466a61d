"""What a memory cgroup is made of, under version 1 or 2. Linux only."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .cgroup_files import PROC, Group, groups_around, read_numbers

_KERNEL_PARTS = ("slab", "kernel_stack", "pagetables", "percpu", "vmalloc")


@dataclass(frozen=True)
class Breakdown:
    anonymous: int
    page_cache: int
    tmpfs: int
    kernel: int
    working_set: int
    """As the kubelet counts it: usage less the inactive page cache."""


class Cgroup:
    """The one with the tightest limit around a process or, where none has a limit, its own."""

    def __init__(self, limiting: Group, own: Group) -> None:
        self._limiting = limiting
        self._own = own

    @classmethod
    def around(cls, pid: int | None = None, proc: Path = PROC) -> "Cgroup | None":
        groups = [each for each in groups_around(pid, proc) if each.usage is not None]
        return (
            cls(min(groups, key=lambda each: each.limit or math.inf), groups[0]) if groups else None
        )

    def breakdown(self) -> Breakdown | None:
        group = self._limiting
        usage, stat = group.usage, Counter(group.stat)
        if usage is None:
            return None
        if group.is_v2:
            kernel = (stat["kernel"] or sum(stat[part] for part in _KERNEL_PARTS)) + stat["sock"]
        else:
            kernel = group.number("memory.kmem.usage_in_bytes") or 0
        working_set = max(usage - stat["inactive_file"], 0)
        return Breakdown(
            stat["anon"], stat["file"] - stat["shmem"], stat["shmem"], kernel, working_set
        )

    def oom_kills(self) -> int:
        """Version 1 counts a kill only in the victim's own cgroup."""
        name = "memory.events" if self._own.is_v2 else "memory.oom_control"
        return read_numbers(self._own.folder / name).get("oom_kill", 0)


def anonymous_share(pid: int | str) -> int:
    """A process's anonymous memory, each shared page divided among its users. 0 once it is gone."""
    sizes = read_numbers(PROC / f"{pid}/smaps_rollup")
    return sizes.get("Pss_Anon:", sizes.get("Anonymous:", 0)) * 1024


def is_on_tmpfs(path: Path) -> bool:
    try:
        device = path.stat().st_dev
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    return any(words[2] == number and words[-3] == "tmpfs" for words in map(str.split, mounts))
