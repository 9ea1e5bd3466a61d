"""What can be said of a process with no probe in it."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from ..._analysis.series.trend import slope
from ..._model.quantities import format_duration, format_size
from ..._model.recording import most_crowded
from ..._system.memory import resident_bytes

_LOOKS_KEPT = 256


class _Look(NamedTuple):
    seconds: float
    resident: int
    descriptors: int
    threads: int
    children: int
    childrens_resident: int


class OutsideView:
    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._looks: list[_Look] = []

    def look(self, seconds: float) -> None:
        with suppress(psutil.Error):
            process = self._process
            children = process.children(recursive=True)
            sizes = [resident_bytes(each.pid) or 0 for each in (process, *children)]
            counts = process.num_fds(), process.num_threads(), len(children)
            if sizes[0]:
                self._looks.append(_Look(seconds, sizes[0], *counts, sum(sizes[1:])))
        if len(self._looks) > _LOOKS_KEPT:
            del self._looks[most_crowded([each.seconds for each in self._looks], keep_last=1)]

    @property
    def resident_bytes(self) -> int | None:
        return self._looks[-1].resident if self._looks else None

    def per_second(self, name: str) -> int:
        times = [each.seconds for each in self._looks]
        return round(slope(times, [getattr(each, name) for each in self._looks])) if times else 0

    def summary(self) -> str:
        if not self._looks:
            return "It ended before it could be measured."
        first, last = self._looks[0], self._looks[-1]

        def memory(name: str) -> str:
            sizes = f"{format_size(getattr(first, name))} to {format_size(getattr(last, name))}"
            return f"{sizes} ({format_size(self.per_second(name))} per second)"

        counts = [
            f"{name} from {getattr(first, name):,} to {getattr(last, name):,}"
            for name in ("descriptors", "threads", "children")
        ]
        if first.children or last.children:
            counts.append(f"the children's memory from {memory('childrens_resident')}")
        return (
            f"From outside, over {format_duration(last.seconds - first.seconds)}, its resident memory "
            f"(RSS) went from {memory('resident')}, {', '.join(counts[:-1])} and {counts[-1]}."
        )
