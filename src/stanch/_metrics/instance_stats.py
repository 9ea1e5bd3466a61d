"""The size, growth and latest analysis of an instance, which is one start of a program."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from .._analysis.verdict.forecast import Ceiling
from .._model.errors import StanchError
from .._system.tree import ProcessTree
from .analysis_client import Analysis, analyse
from .growth_rate import MemoryHistory
from .threads import in_background

_MEASURE_SECONDS = 0.04
_SHORTEST_GAP_SECONDS = 3
_LONGEST_GAP_SECONDS = 300
_CPU_SHARE = 0.1
_EARLY_CPU_SHARE = 0.4
_EARLY_SECONDS = 60
# When always on, analyses may take these parts of the CPU budget, with and without news to report.
_PART_FOR_NEWS, _PART_FOR_ROUTINE = 1, 0.1
_FIRST_COST_SECONDS = 0.5
_PART_FOR_SHARING = 0.05
_ROOMY_SHARE = 0.75


class Watcher(Protocol):
    """The part of the runner's watcher, which records the instance, that the metrics use."""

    folder: Path
    probe_count: int
    capture_count: int

    @property
    def always_on_share(self) -> float | None: ...

    @property
    def news_count(self) -> int: ...

    @property
    def is_capturing(self) -> bool: ...

    def request_checkpoints(self) -> None: ...


class InstanceStats:
    """`mark` is an environment entry by which the instance's orphaned children are recognised.

    `limit_bytes` is --max-memory.
    """

    def __init__(
        self,
        watcher: Watcher,
        pid: int,
        mark: str | None = None,
        limit_bytes: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.watcher = watcher
        self.limit_bytes = limit_bytes
        self.tree = ProcessTree(pid, mark)
        self.history = MemoryHistory()
        self.started_at = clock()
        self.resident_bytes = 0
        self.analysis: Analysis | None = None
        self._clock = clock
        self._measure_at = 0.0
        self._analyse_at = self.started_at + _SHORTEST_GAP_SECONDS
        self._analysed_at, self._cost_seconds = self.started_at, _FIRST_COST_SECONDS
        self._analysed_captures = self._analysed_news = 0
        self._analysing: threading.Thread | None = None

    @property
    def age_seconds(self) -> float:
        return self._clock() - self.started_at

    @property
    def has_probe(self) -> bool:
        return self.watcher.probe_count > 0

    def measure(self) -> None:
        now = self._clock()
        if now < self._measure_at:
            return
        self._measure_at = now + _MEASURE_SECONDS
        self.tree.refresh()
        if self.tree.pids:
            self.resident_bytes = self.tree.resident_bytes(self._share_for_sharing())
            self.history.add(now, self.resident_bytes)

    def _share_for_sharing(self) -> float | None:
        """Pages that stop being shared are noticed late when always on, unless the limit is near."""
        share, limit = self.watcher.always_on_share, self.limit_bytes
        has_room = not limit or self.resident_bytes < limit * _ROOMY_SHARE
        return share * _PART_FOR_SHARING if share and has_room else None

    def analyse(self) -> Analysis:
        """Analyse the recording so far. Blocks."""
        ceiling = Ceiling(self.limit_bytes, self.resident_bytes) if self.limit_bytes else None
        return analyse(self.watcher.folder, ceiling)

    def analyse_if_due(self, *, is_needed: bool = False) -> None:
        """Refresh `analysis` in a thread when due. If it `is_needed`, every new checkpoint is news."""
        is_analysing = self._analysing is not None and self._analysing.is_alive()
        if self.has_probe and not is_analysing and self._is_analysis_due(is_needed):
            self._analysed_captures = self.watcher.capture_count
            self._analysed_news = self.watcher.news_count
            with suppress(RuntimeError):  # If no thread can start, the next call tries again.
                self._analysing = in_background(self._refresh_analysis)

    def _is_analysis_due(self, is_needed: bool) -> bool:
        """The gaps grow as the instance ages. When always on, each cost is earned before it is spent."""
        watcher, now = self.watcher, self._clock()
        if (share := watcher.always_on_share) is None:
            return now >= self._analyse_at
        has_more = watcher.capture_count > self._analysed_captures
        has_news = watcher.news_count > self._analysed_news or (has_more and is_needed)
        earned = (
            (now - self._analysed_at) * share * (_PART_FOR_NEWS if has_news else _PART_FOR_ROUTINE)
        )
        return (has_more or has_news) and earned >= self._cost_seconds

    def _refresh_analysis(self) -> None:
        began = self._clock()
        # On failure the last analysis stands. The final report will show the error.
        with suppress(StanchError):
            self.analysis = self.analyse()
        self._analysed_at, self._cost_seconds = began, self._clock() - began
        share = _EARLY_CPU_SHARE if self.age_seconds < _EARLY_SECONDS else _CPU_SHARE
        gap = min(self.age_seconds / 10, _LONGEST_GAP_SECONDS)
        self._analyse_at = began + max(gap, _SHORTEST_GAP_SECONDS, self._cost_seconds / share)
