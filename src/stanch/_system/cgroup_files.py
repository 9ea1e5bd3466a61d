"""Find a process's memory cgroups, under version 1 or 2, and read their files. Linux only."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc")

_UNLIMITED = 2**60  # version 1 writes a huge number where version 2 writes "max"


class Group(NamedTuple):
    folder: Path
    is_v2: bool

    @property
    def limit(self) -> int | None:
        """Past `memory.high` the kernel slows the program to a crawl, so that is a limit too."""
        names = ("memory.max", "memory.high") if self.is_v2 else ("memory.limit_in_bytes",)
        limit = min(self.number(name) or _UNLIMITED for name in names)
        return limit if limit < _UNLIMITED else None

    @property
    def usage(self) -> int | None:
        """None where the memory controller is not enabled."""
        return self.number("memory.current" if self.is_v2 else "memory.usage_in_bytes")

    @property
    def stat(self) -> dict[str, int]:
        """With its descendants, and under version 2's names."""
        stat = read_numbers(self.folder / "memory.stat")
        return (
            stat
            if self.is_v2
            else {ours: stat.get(f"total_{name}", 0) for ours, name in _V1.items()}
        )

    @property
    def unreclaimable(self) -> int | None:
        """The kernel drops page cache before it kills, even if active. Mapped files are running code."""
        usage, stat = self.usage, self.stat
        active = max(stat.get("active_file", 0) - stat.get("file_mapped", 0), 0)
        spare = stat.get("inactive_file", 0) + active + stat.get("slab_reclaimable", 0)
        return None if usage is None else max(usage - spare, 0)

    def number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except (OSError, ValueError):
            return None


_V1 = {
    "anon": "rss",
    "file": "cache",
    "shmem": "shmem",
    "file_mapped": "mapped_file",
    "active_file": "active_file",
    "inactive_file": "inactive_file",
}


def read_numbers(path: Path) -> dict[str, int]:
    """From lines of a name and a number. Empty if the file cannot be read."""
    try:
        rows = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def groups_around(pid: int | None = None, proc: Path = PROC) -> Iterator[Group]:
    """A process's own, by default this one's, and then its ancestors."""
    try:
        memberships = (proc / f"{pid or 'self'}/cgroup").read_text(errors="surrogateescape")
        mounts = (proc / "self/mountinfo").read_text(errors="surrogateescape")
    except OSError:
        return
    paths = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        words = line.split(" ")
        root, mount_point, kind, options = Path(words[3]), Path(words[4]), words[-3], words[-1]
        if kind not in paths or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container may see its own cgroup mounted as the root.
        inside = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
        for part in (inside, *inside.parents):
            yield Group(mount_point / part, is_v2=kind == "cgroup2")
