"""One start of a program, as measured from outside: its size, its growth and its latest report."""

import threading
import time
from contextlib import suppress

from .._analysis.verdict.forecast import Ceiling
from .._model.errors import StanchError
from .._runner.watch.watcher import Watcher
from .._system.tree import ProcessTree
from .analysis_client import Analysis, analyse
from .growth_rate import MemoryHistory
from .threads import in_background

_MEASURE_SECONDS = 0.04
_JUDGE_SECONDS = 3
_AGE_PER_JUDGEMENT = 10
_JUDGE_CPU_SHARE = 0.1
_EARLY_CPU_SHARE = 0.4
_EARLY_SECONDS = 60


class InstanceStats:
    """`limit_bytes` is the supervisor's limit for it."""

    def __init__(
        self, watcher: Watcher, pid: int, mark: str | None = None, limit_bytes: int | None = None
    ) -> None:
        self.watcher = watcher
        self.limit_bytes = limit_bytes
        self.tree = ProcessTree(pid, mark)
        self.history = MemoryHistory()
        self.began = time.monotonic()
        self.resident_bytes = 0
        self.analysis: Analysis | None = None
        self._measure_at = 0.0
        self._judge_at = self.began + _JUDGE_SECONDS
        self._judging: threading.Thread | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.began

    @property
    def has_probe(self) -> bool:
        return self.watcher.announced > 0

    def measure(self) -> None:
        now = time.monotonic()
        if now < self._measure_at:
            return
        self._measure_at = now + _MEASURE_SECONDS
        self.tree.refresh()
        if self.tree.pids:
            self.resident_bytes = self.tree.resident_bytes()
            self.history.add(now, self.resident_bytes)

    def analyse(self) -> Analysis:
        """Blocks."""
        ceiling = Ceiling(self.limit_bytes, self.resident_bytes) if self.limit_bytes else None
        return analyse(self.watcher.folder, ceiling)

    def judge_if_due(self) -> None:
        """Keep `analysis` fresh. Like checkpoints, judgements thin out as the program ages."""
        is_judging = self._judging is not None and self._judging.is_alive()
        if self.has_probe and not is_judging and time.monotonic() >= self._judge_at:
            with suppress(RuntimeError):  # no thread to be had just now
                self._judging = in_background(self._judge)

    def _judge(self) -> None:
        began = time.monotonic()
        with suppress(StanchError):  # the last one stands, and the final report tells of a fault
            self.analysis = self.analyse()
        cost = time.monotonic() - began
        share = _EARLY_CPU_SHARE if self.age < _EARLY_SECONDS else _JUDGE_CPU_SHARE
        gap = max(_JUDGE_SECONDS, min(self.age / _AGE_PER_JUDGEMENT, 300), cost / share)
        self._judge_at = began + gap
