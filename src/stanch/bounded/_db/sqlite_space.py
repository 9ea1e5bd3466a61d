"""Keep a little of a SQLite store's disk free, so that `prune` can always make room.

A deletion is itself written to the write-ahead log, and a full disk can take no more of that. So the
store refuses to grow into the last few megabytes.
"""

import math
import os
from pathlib import Path

_RESERVE_BYTES = 8 * 2**20
_MOST_RESERVE_SHARE = 1 / 4


def spare_bytes(path: Path) -> float:
    """Return the free space on the file's disk beyond the reserve. This may be negative."""
    free, reserve = _free_and_reserve(path)
    return free - reserve


def free_bytes(path: Path) -> float:
    return _free_and_reserve(path)[0]


def _free_and_reserve(path: Path) -> tuple[float, float]:
    try:
        disk = os.statvfs(path)
    except OSError:  # such as after giving up privileges, when the open file still works
        return math.inf, 0
    if not disk.f_blocks:  # a file system that has no size, such as ramfs
        return math.inf, 0
    # Only root may use the blocks that the file system sets aside.
    free = disk.f_bavail if os.geteuid() else disk.f_bfree
    size = disk.f_blocks * disk.f_frsize
    return free * disk.f_frsize, min(_RESERVE_BYTES, size * _MOST_RESERVE_SHARE)
