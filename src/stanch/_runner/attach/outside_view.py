"""Sample the memory, descriptors, threads and children of a process that has no probe."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from ..._analysis.series.series import slope
from ..._model.quantities import format_duration, format_size
from ..._model.recording import most_crowded
from ..._system.memory import resident_bytes

_SAMPLES_KEPT = 256


class _Sample(NamedTuple):
    seconds: float
    resident: int
    descriptors: int
    threads: int
    children: int
    childrens_resident: int


class OutsideView:
    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._samples: list[_Sample] = []

    def sample(self, seconds: float) -> None:
        with suppress(psutil.Error):
            process = self._process
            children = process.children(recursive=True)
            sizes = [resident_bytes(each.pid) or 0 for each in (process, *children)]
            counts = process.num_fds(), process.num_threads(), len(children)
            if sizes[0]:
                self._samples.append(_Sample(seconds, sizes[0], *counts, sum(sizes[1:])))
        if len(self._samples) > _SAMPLES_KEPT:
            del self._samples[most_crowded([each.seconds for each in self._samples], keep_last=1)]

    @property
    def resident_bytes(self) -> int | None:
        return self._samples[-1].resident if self._samples else None

    def per_second(self, name: str) -> int:
        times = [each.seconds for each in self._samples]
        return round(slope(times, [getattr(each, name) for each in self._samples])) if times else 0

    def summary(self) -> str:
        if not self._samples:
            return "It ended before it could be measured."
        first, last = self._samples[0], self._samples[-1]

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
