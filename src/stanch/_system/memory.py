"""How much memory a process has, and how much more it may take. Linux only."""

import os
from dataclasses import dataclass
from pathlib import Path

_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


@dataclass(frozen=True)
class Allowance:
    """The tightest of the machine's memory and the limits of the cgroups around a process."""

    limit_bytes: int
    free_bytes: int
    is_cgroup: bool


def resident_bytes(pid: int) -> int | None:
    """Resident memory that no file backs, or None when the process is gone."""
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (OSError, ValueError):
        return None
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


def allowance(proc: Path = Path("/proc"), pid: int | None = None) -> Allowance | None:
    """By default this process's, which its children share. None where /proc does not say."""
    try:
        machine = _numbers(proc / "meminfo")
        limit, free = machine["MemTotal:"] * 1024, machine["MemAvailable:"] * 1024
    except (OSError, KeyError):
        return None
    is_cgroup = False
    for folder, (limit_file, usage_file, prefix) in _cgroup_folders(proc, pid):
        try:
            group_limit = int((folder / limit_file).read_text())
            usage = int((folder / usage_file).read_text())
            usage -= _reclaimable(_numbers(folder / "memory.stat"), prefix)
        except (OSError, ValueError):  # no memory controller here, or "max"
            continue
        free = min(free, max(group_limit - usage, 0))
        if group_limit < limit:
            limit, is_cgroup = group_limit, True
    return Allowance(limit, free, is_cgroup)


def _reclaimable(stat: dict[str, int], prefix: str) -> int:
    """The kernel drops page cache before it kills, even if it is active. Mapped files are running code."""
    mapped = stat.get("total_mapped_file", stat.get("file_mapped", 0))
    return stat.get(f"{prefix}inactive_file", 0) + max(
        stat.get(f"{prefix}active_file", 0) - mapped, 0
    )


def _numbers(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _cgroup_folders(proc: Path, pid: int | None = None) -> list[tuple[Path, tuple[str, str, str]]]:
    """A process's memory cgroup and its ancestors, with their files' names and their keys' prefix."""
    try:
        memberships = (
            (proc / f"{pid or 'self'}/cgroup").read_text(errors="surrogateescape").splitlines()
        )
        mounts = (proc / "self/mountinfo").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    groups = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    folders = []
    for line in mounts:
        words = line.split(" ")
        root, mount_point, kind, options = Path(words[3]), Path(words[4]), words[-3], words[-1]
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container may see its own cgroup mounted as the root.
        inside = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
        folders += [(mount_point / part, _FILES[kind]) for part in (inside, *inside.parents)]
    return folders
