"""How fast memory is rising, from samples of its size."""

from bisect import bisect_left
from collections import deque
from itertools import pairwise
from statistics import median

LONGEST_WINDOW_SECONDS = 600

_SHORTEST_WINDOW_SECONDS = 1
_GAP_SECONDS = 0.2


class MemoryHistory:
    def __init__(self) -> None:
        kept = round(LONGEST_WINDOW_SECONDS / _GAP_SECONDS)
        self._samples: deque[tuple[float, int]] = deque(maxlen=kept)

    def add(self, now: float, size: int) -> None:
        if not self._samples or now - self._samples[-1][0] >= _GAP_SECONDS:
            self._samples.append((now, size))

    def clear(self) -> None:
        self._samples.clear()

    def burst_bytes_per_second(self) -> float:
        """Return the growth over the last three samples, about half a second, sustained or not."""
        if len(self._samples) < 2:
            return 0
        began, first = self._samples[-min(len(self._samples), 3)]
        ended, last = self._samples[-1]
        return max((last - first) / (ended - began), 0)

    def bytes_per_second(self, window_seconds: float) -> float:
        """Return the rate of sustained growth over the window, or zero.

        This is the lower of two slopes. The median slope of the window's thirds ignores a single
        jump, and the slope of the whole window ignores a sawtooth.
        """
        samples, last = self._samples, len(self._samples) - 1
        first = bisect_left(samples, (samples[-1][0] - window_seconds,)) if samples else 0
        if last - first < 3 or samples[-1][0] - samples[first][0] < _SHORTEST_WINDOW_SECONDS:
            return 0

        def slope(begin: int, end: int) -> float:
            return (samples[end][1] - samples[begin][1]) / (samples[end][0] - samples[begin][0])

        thirds = pairwise(first + (last - first) * part // 3 for part in range(4))
        return max(min(median(slope(*third) for third in thirds), slope(first, last)), 0)
