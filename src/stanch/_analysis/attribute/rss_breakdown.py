"""Reconcile the findings with what the kernel and the GPU's driver count."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Root, Tally
from ..._model.report import Finding, Gpu, Rate
from ..detect.holders import LEAST_GAIN_BYTES
from ..detect.resource_growth import FEWEST_NATIVE_SAMPLES, ResourceGrowth
from ..series.axis import Axis
from ..series.series import Series, slope
from ..series.timeline import Timeline
from ..series.trend import Trend, TrendKind, smallest_visible_rate

_LEAST_UNEXPLAINED_BYTES = 8 << 20
_LEAST_UNHELD_BYTES = 256 << 10
_LEAST_GPU_BYTES = 32 << 20
_LATE_SHARE = 0.75
_NOTABLE_SHARE = 0.1


class CounterGrowth(NamedTuple):
    """A counter of the whole process, or of the GPU, that grows by more than the findings."""

    name: str
    sizes: list[int]
    trend: Trend
    is_on_gpu: bool = False


def _total(checkpoint: Checkpoint, *sections: Tally) -> int:
    return sum(amount for section in sections for _, _, amount in checkpoint.tallies(section))


def _split(checkpoint: Checkpoint, mapped: int) -> dict[str, int]:
    vitals = checkpoint.vitals
    parts = {
        "python_heap": checkpoint.heap_bytes,
        "native": _total(checkpoint, Tally.NATIVE, Tally.THREADS) + mapped,
        "fragmentation": checkpoint.free_bytes,
    }
    resident = vitals.resident_bytes - vitals.probe_bytes
    return {
        "resident": resident,
        **parts,
        "unexplained": resident - sum(parts.values()),
        "children": checkpoint.children_bytes,
    }


class RssBreakdown:
    """Splits resident memory into Python heap, native, fragmentation and unexplained.

    The memory of child processes and of the GPU is followed too, but is no part of that sum.
    """

    def __init__(self, timeline: Timeline, axis: Axis, resources: list[ResourceGrowth]) -> None:
        self._timeline = timeline
        self._axis = axis
        mappings = [each.sizes for each in resources if each.is_mapped]
        splits = [
            _split(checkpoint, sum(mapped))
            for checkpoint, *mapped in zip(timeline.checkpoints, *mappings, strict=True)
        ]
        self._series = {name: [split[name] for split in splits] for name in splits[0]}
        # Each GPU counter includes the counter before it, so the first that rises is blamed.
        counters = {
            "torch_allocated": self._measured(lambda each: each.vitals.torch_allocated_bytes),
            "torch_reserved": self._measured(lambda each: each.vitals.torch_reserved_bytes),
            "driver": self._measured(lambda each: each.census.gpu_bytes if each.census else None),
        }
        self._gpu_series = {name: series for name, series in counters.items() if series}

    def _slope(self, series: Sequence[int]) -> float:
        start = self._timeline.start
        return slope(self._timeline.xs[start:], series[start:])

    def rate(self, name: str) -> float:
        return self._slope(self._series[name])

    def growth(self) -> dict[str, Rate]:
        """Return the mean rate of each part, and as `lasting` the rate at which the whole goes on."""
        trend = self._timeline.judge(self._series["resident"], _LEAST_UNHELD_BYTES)
        lasting = self._axis.rate(trend.rate if trend.kind is TrendKind.RISING else 0)
        return {name: self._axis.rate(self.rate(name)) for name in self._series} | {
            "lasting": lasting
        }

    def window(self, name: str) -> Series:
        return Series(self._timeline.xs, self._series[name])[self._timeline.start :]

    def smallest_visible_in_heap(self) -> int:
        """A leak may lie under the most restless holder, whose noise the whole heap shows too."""
        return self._smallest_visible(self._live_heap(), LEAST_GAIN_BYTES)

    def smallest_visible_outside_heap(self) -> int:
        if interval := self._timeline.checkpoints[-1].vitals.native_interval:
            # Malloc is sampled, so a smaller gain may have left too few samples to be seen.
            least = max(_LEAST_UNHELD_BYTES, FEWEST_NATIVE_SAMPLES * interval)
            return self._smallest_visible(self._series["native"], least)
        return self._smallest_visible(self._series["unexplained"], _LEAST_UNEXPLAINED_BYTES)

    def _smallest_visible(self, sizes: list[int], least_gain: int) -> int:
        return max(round(smallest_visible_rate(Series(self._timeline.xs, sizes), least_gain)), 1)

    def _live_heap(self) -> list[int]:
        garbage = self._timeline.group(Root.GARBAGE).total_bytes
        return [a - b for a, b in zip(self._series["python_heap"], garbage, strict=True)]

    def _measured(self, read: Callable[[Checkpoint], int | None]) -> list[int] | None:
        """Return a GPU counter's values, or None if one is unknown after warm-up."""
        values = [read(checkpoint) for checkpoint in self._timeline.checkpoints]
        if any(value is None or value < 0 for value in values[self._timeline.start :]):
            return None
        return [max(value or 0, 0) for value in values]

    def gpu(self) -> dict[str, Gpu] | None:
        return {
            name: Gpu(series[-1], self._axis.rate(self._slope(series)))
            for name, series in self._gpu_series.items()
        } or None

    def unattributed(self, found: list[Finding]) -> list[CounterGrowth]:
        """Return the growth that `found` leaves out, so that it is never called steady."""
        cost = sum(each.cost.value for each in found)
        growths = []
        if self.rate("unexplained") > 4 * cost or not cost:
            growths += self._if_rising("unexplained", self._series["unexplained"])
        if not found:
            growths += self._if_rising("python_heap", self._live_heap())
            growths = growths or self._uneven_growth()
        if not any(each.gpu.value for each in found):
            on_gpu = (self._if_rising(*each, is_on_gpu=True) for each in self._gpu_series.items())
            growths += next(filter(None, on_gpu), [])
        return growths

    def growth_of_children(self, found: list[Finding]) -> list[CounterGrowth]:
        """Return the growth of child processes that get larger, rather than more numerous."""
        if any(each.children.value for each in found):
            return []
        return self._if_rising("children", self._series["children"])

    def _if_rising(
        self, name: str, sizes: list[int], is_on_gpu: bool = False
    ) -> list[CounterGrowth]:
        least = _LEAST_GPU_BYTES if is_on_gpu else _LEAST_UNEXPLAINED_BYTES
        trend = self._timeline.judge(sizes, least)
        return [CounterGrowth(name, sizes, trend, is_on_gpu)] * (trend.kind is TrendKind.RISING)

    def _uneven_growth(self) -> list[CounterGrowth]:
        """Judge the process as a whole, which may grow although each of its parts is too uneven."""
        garbage = self._timeline.group(Root.GARBAGE).total_bytes
        parts = zip(self._series["resident"], self._series["fragmentation"], garbage, strict=True)
        sizes = [resident - free - dead for resident, free, dead in parts]
        trend = self._timeline.judge(sizes, _LEAST_UNEXPLAINED_BYTES)
        # A large rise near the end leaves no time to show that it was the last.
        xs, start = self._timeline.xs, self._timeline.start
        earlier = [size for x, size in zip(xs, sizes, strict=True) if x <= _LATE_SHARE * xs[-1]]
        rise = min(sizes[-2:]) - max(earlier or sizes)
        if trend.kind is TrendKind.FLAT and rise > max(
            _LEAST_UNEXPLAINED_BYTES, _NOTABLE_SHARE * sizes[-1]
        ):
            trend = Trend(TrendKind.UNSURE, start, rise / (xs[-1] - xs[start]))
        is_growing = trend.kind in (TrendKind.RISING, TrendKind.UNSURE)
        return [CounterGrowth("resident", sizes, trend)] * is_growing
