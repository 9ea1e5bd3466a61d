"""Find a process's memory cgroups and read their limits and usage, under cgroup v1 or v2."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .kernel_files import PROC, read_file, read_numbers

_UNLIMITED_BYTES = 2**60  # Version 1 writes a huge number where version 2 writes "max".
_KERNEL_PARTS = ("slab", "kernel_stack", "pagetables", "percpu", "vmalloc")
_V1_STAT_NAMES = {
    "anon": "total_rss",
    "file": "total_cache",
    "shmem": "total_shmem",
    "file_mapped": "total_mapped_file",
    "active_file": "total_active_file",
    "inactive_file": "total_inactive_file",
}


class Breakdown(NamedTuple):
    """A cgroup's memory by kind, in bytes."""

    anonymous: int
    page_cache: int
    tmpfs: int
    kernel: int
    working_set: int
    """Usage less the inactive page cache, which is how the kubelet counts it."""


class Cgroup(NamedTuple):
    folder: Path
    is_v2: bool

    @property
    def limit_bytes(self) -> int | None:
        """`memory.high` counts as a limit too: above it the kernel slows the program to a crawl."""
        names = ("memory.max", "memory.high") if self.is_v2 else ("memory.limit_in_bytes",)
        limit = min(self._number(name) or _UNLIMITED_BYTES for name in names)
        return limit if limit < _UNLIMITED_BYTES else None

    @property
    def usage_bytes(self) -> int | None:
        """None if the memory controller is not enabled for this cgroup."""
        return self._number("memory.current" if self.is_v2 else "memory.usage_in_bytes")

    @property
    def unreclaimable_bytes(self) -> int | None:
        """Usage less what the kernel would drop before it kills a process.

        The kernel drops even active page cache. Mapped files still count: they are running code.
        """
        usage, stat = self.usage_bytes, self._stat()
        active = max(stat["active_file"] - stat["file_mapped"], 0)
        reclaimable = stat["inactive_file"] + active + stat["slab_reclaimable"]
        return None if usage is None else max(usage - reclaimable, 0)

    def breakdown(self) -> Breakdown | None:
        usage, stat = self.usage_bytes, self._stat()
        if usage is None:
            return None
        if self.is_v2:
            kernel = (stat["kernel"] or sum(stat[part] for part in _KERNEL_PARTS)) + stat["sock"]
        else:
            kernel = self._number("memory.kmem.usage_in_bytes") or 0
        page_cache, working_set = stat["file"] - stat["shmem"], usage - stat["inactive_file"]
        return Breakdown(stat["anon"], page_cache, stat["shmem"], kernel, max(working_set, 0))

    def oom_kills(self) -> int:
        name = "memory.events" if self.is_v2 else "memory.oom_control"
        return read_numbers(self.folder / name).get("oom_kill", 0)

    def _stat(self) -> Counter[str]:
        """Read memory.stat for the cgroup and its descendants, under version 2's names."""
        stat = Counter(read_numbers(self.folder / "memory.stat"))
        return stat if self.is_v2 else Counter({v2: stat[v1] for v2, v1 in _V1_STAT_NAMES.items()})

    def _number(self, name: str) -> int | None:
        try:
            return int(read_file(self.folder / name))
        except ValueError:
            return None


def cgroups_of(pid: int | None = None, proc: Path = PROC) -> Iterator[Cgroup]:
    """Yield the cgroup of a process, by default the calling one, and then its ancestors."""
    paths = {}
    for line in read_file(proc / f"{pid or 'self'}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in read_file(proc / "self/mountinfo").splitlines() if paths else ():
        words = line.split(" ")
        root, mount_point, kind, options = Path(words[3]), Path(words[4]), words[-3], words[-1]
        if kind not in paths or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container may see its own cgroup mounted as the root.
        inside = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
        for part in (inside, *inside.parents):
            yield Cgroup(mount_point / part, is_v2=kind == "cgroup2")


def own_and_limiting_cgroup(
    pid: int | None = None, proc: Path = PROC
) -> tuple[Cgroup | None, Cgroup | None]:
    """Return a process's own memory cgroup, and the one around it that has the lowest limit.

    If none has a limit, both are its own. Both are None on a machine with no memory controller.
    """
    groups = [each for each in cgroups_of(pid, proc) if each.usage_bytes is not None]
    if not groups:
        return None, None
    return groups[0], min(groups, key=lambda each: each.limit_bytes or math.inf)


def shares_our_cgroups(pid: int) -> bool:
    return read_file(PROC / f"{pid}/cgroup") == read_file(PROC / f"{os.getpid()}/cgroup")


def is_on_tmpfs(path: Path) -> bool:
    try:
        device = path.stat().st_dev
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = map(str.split, read_file(PROC / "self/mountinfo").splitlines())
    return any(words[2] == number and words[-3] == "tmpfs" for words in mounts)
