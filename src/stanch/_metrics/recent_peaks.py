"""Remember the latest peak of each outcome, across analyses and across instances.

A peak cannot simply be read from the analysis whose verdict is exported. An instance that is killed
early has no verdict, and the analysis of its replacement knows nothing of the kill.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .analysis_client import PeakFigures

_MOST_REMEMBERED = 64


class RecentPeak(NamedTuple):
    figures: PeakFigures
    seen_at: float
    """The Unix time at which an analysis first showed it."""


class RecentPeaks:
    """Any thread may call its methods."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._by_outcome: dict[str, RecentPeak] = {}
        self._seen: deque[object] = deque(maxlen=_MOST_REMEMBERED)

    def note(self, peak: PeakFigures) -> None:
        """Every analysis of an instance repeats its peak, so only the first one sets the time."""
        key = peak.outcome, peak.latest
        with self._lock:
            held = self._by_outcome.get(peak.outcome)
            if held and held.figures.latest == peak.latest:
                self._by_outcome[peak.outcome] = held._replace(figures=peak)
            elif key not in self._seen:
                self._seen.append(key)
                self._by_outcome[peak.outcome] = RecentPeak(peak, self._clock())

    def current(self) -> list[RecentPeak]:
        with self._lock:
            return list(self._by_outcome.values())
