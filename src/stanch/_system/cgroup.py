"""What a memory cgroup is made of, under version 1 or 2. Linux only."""

import os
from dataclasses import dataclass
from pathlib import Path

from .memory import _cgroup_folders, _numbers

_UNLIMITED = 2**60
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

    def __init__(self, folder: Path, own_folder: Path) -> None:
        self._folder = folder
        self._own_folder = own_folder

    @classmethod
    def around(cls, pid: int | None = None, proc: Path = Path("/proc")) -> "Cgroup | None":
        limits = {}
        for folder, (limit_file, usage_file, _) in _cgroup_folders(proc, pid):
            if (folder / usage_file).exists():
                limits[folder] = min(_number(folder / limit_file) or _UNLIMITED, _UNLIMITED)
        return cls(min(limits, key=limits.__getitem__), next(iter(limits))) if limits else None

    def breakdown(self) -> Breakdown | None:
        try:
            stat = _numbers(self._folder / "memory.stat")
            if (usage := _number(self._folder / "memory.current")) is not None:
                kernel = stat.get("kernel", sum(stat.get(part, 0) for part in _KERNEL_PARTS))
                kernel += stat.get("sock", 0)
                names = "anon", "file", "shmem", "inactive_file"
            else:
                usage = int((self._folder / "memory.usage_in_bytes").read_text())
                kernel = _number(self._folder / "memory.kmem.usage_in_bytes") or 0
                names = "total_rss", "total_cache", "total_shmem", "total_inactive_file"
        except (OSError, ValueError):
            return None
        anonymous, files, shared, inactive = (stat.get(name, 0) for name in names)
        return Breakdown(anonymous, files - shared, shared, kernel, max(usage - inactive, 0))

    def oom_kills(self) -> int:
        """Version 1 counts a kill only in the victim's own cgroup."""
        for name in ("memory.events", "memory.oom_control"):
            try:
                return _numbers(self._own_folder / name).get("oom_kill", 0)
            except OSError:
                continue
        return 0


def anonymous_share(pid: int | str) -> int:
    """A process's anonymous memory, each shared page divided among its users. 0 once it is gone."""
    try:
        sizes = _numbers(Path(f"/proc/{pid}/smaps_rollup"))
    except OSError:
        return 0
    return sizes.get("Pss_Anon:", sizes.get("Anonymous:", 0)) * 1024


def is_on_tmpfs(path: Path) -> bool:
    try:
        device = path.stat().st_dev
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    return any(words[2] == number and words[-3] == "tmpfs" for words in map(str.split, mounts))


def _number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):  # no such file in this version, or "max"
        return None
