"""Find the lines whose files pile up, or keep growing, in a tmpfs such as /dev/shm.

A checkpoint lists only files that its own process made. Files that a child program makes by itself
are not seen, nor are those that another process has renamed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ..._model.checkpoint import Place, Stack
from ..series.sites import Locator, innermost_own
from ..series.timeline import Timeline
from ..series.trend import Trend, TrendKind

_LEAST_GAIN_BYTES = 64 << 10


@dataclass(frozen=True)
class TmpfsGrowth:
    """The files that one line made in one tmpfs."""

    mount_point: str
    """Empty for files without a name, which only a descriptor keeps alive."""
    stack: Stack
    trend: Trend
    sizes: list[int]
    files: list[int]
    free_bytes: int | None
    """The room left in the tmpfs at the last checkpoint, if it has a limit."""


def find_tmpfs_growth(timeline: Timeline, locator: Locator) -> list[TmpfsGrowth]:
    length = len(timeline.checkpoints)
    sizes: dict[tuple[str, Place | None], list[int]] = defaultdict(lambda: [0] * length)
    files: dict[tuple[str, Place | None], list[int]] = defaultdict(lambda: [0] * length)
    stacks: dict[tuple[str, Place | None], Counter[Stack]] = defaultdict(Counter)
    free: dict[str, int | None] = {}
    for index, checkpoint in enumerate(timeline.checkpoints):
        for row in checkpoint.tmpfs_files:
            stack = locator.python_frames(checkpoint.stack(row.stack))
            key = row.mount_point, innermost_own(stack) if stack else None
            sizes[key][index] += row.size_bytes
            files[key][index] += row.files
            stacks[key][stack] += row.size_bytes
            free[row.mount_point] = row.free_bytes
    found = []
    for key, series in sizes.items():
        trend = timeline.judge(series, _LEAST_GAIN_BYTES)
        if trend.kind is not TrendKind.FLAT and trend.rate > 0:
            [(stack, _)] = stacks[key].most_common(1)
            found.append(TmpfsGrowth(key[0], stack, trend, series, files[key], free[key[0]]))
    return found
