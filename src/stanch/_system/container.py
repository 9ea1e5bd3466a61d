"""How near this process's cgroups are to an OOM kill. Linux only."""

from pathlib import Path

from .memory import _cgroup_folders, _numbers

_RECLAIMABLE = {
    "memory.limit_in_bytes": ("total_inactive_file", "total_active_file"),
    "memory.max": ("inactive_file", "active_file", "slab_reclaimable"),
}
_UNLIMITED = 2**62  # version 1 writes a huge number where version 2 writes "max"


def tightest_cgroup(proc: Path = Path("/proc")) -> tuple[int, int] | None:
    """The bytes in use and the limit of the fullest cgroup, or None when none has a limit.

    Unlike the working set, this leaves out active page cache too. A process that reads its own
    large files fills the cgroup with that, and is in no danger.
    """
    groups = []
    for folder, (limit_file, usage_file, _) in _cgroup_folders(proc):
        try:
            limit = int((folder / limit_file).read_text())
            if not 0 < limit < _UNLIMITED:
                continue
            usage = int((folder / usage_file).read_text())
            stat = _numbers(folder / "memory.stat")
        except (OSError, ValueError):
            continue
        groups.append((usage - sum(stat.get(key, 0) for key in _RECLAIMABLE[limit_file]), limit))
    return max(groups, key=lambda group: group[0] / group[1], default=None)
