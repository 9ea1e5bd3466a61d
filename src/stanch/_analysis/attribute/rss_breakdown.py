"""Reconcile the findings with what the kernel and the GPU's driver count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..._model.checkpoint import Checkpoint, Root, Tally
from ..._model.report import Finding, Gpu, Kind, Rate, Verdict
from ..detect.holders import LEAST_GAIN_BYTES
from ..detect.resource_growth import ResourceGrowth
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import fingerprint
from ..series.series import Series, slope
from ..series.timeline import Timeline
from ..series.trend import Trend, TrendKind, smallest_visible_rate

_LEAST_UNEXPLAINED_BYTES = 8 << 20
_LEAST_UNHELD_BYTES = 256 << 10
_LEAST_GPU_BYTES = 32 << 20
_LATE_SHARE = 0.75
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class _CounterWording:
    """The words for a finding on a counter that rises although no holder was found."""

    kind: Kind
    holder: str
    holds: str
    advice: str
    is_on_gpu: bool = True


_UNEXPLAINED = _CounterWording(
    Kind.NATIVE,
    holder="unexplained resident memory",
    holds="memory from an allocator that stanch cannot see into, such as jemalloc or mimalloc",
    advice="Look with that allocator's own profiler, or run again with the system's malloc.",
    is_on_gpu=False,
)
_SCATTERED = _CounterWording(
    Kind.CONTAINER,
    holder="Python objects in many places",
    holds="a little more under each of many names, none of which keeps growing by itself",
    advice="Look for modules, classes or globals that are made as the program runs. The flame graph "
    "of the HTML report shows where the growth lies.",
    is_on_gpu=False,
)
_UNEVEN = _CounterWording(
    Kind.NATIVE,
    holder="resident memory",
    holds="growth of the whole process that no one holder or allocating line keeps up",
    advice="Let it run for longer, so that the steps repeat. The flame graph of the HTML report "
    "shows where the growth so far lies.",
    is_on_gpu=False,
)
_GPU_WORDING = {
    "torch_allocated": _CounterWording(
        Kind.TENSOR,
        holder="GPU tensors that no variable holds directly",
        holds="memory that torch has allocated",
        advice="An autograd graph usually keeps these. Run under torch.inference_mode(), or "
        "detach() what you keep.",
    ),
    "torch_reserved": _CounterWording(
        Kind.FRAGMENTATION,
        holder="torch's cache of GPU memory",
        holds="memory that torch has reserved but no tensor uses",
        advice="Tensor sizes vary too much for its blocks to be reused. Pad to a few fixed sizes, or set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    ),
    "driver": _CounterWording(
        Kind.NATIVE,
        holder="GPU memory outside torch's allocator",
        holds="memory that the driver charges to this program",
        advice="Create each model, session and stream once, and close those that are done.",
    ),
}


def _total(checkpoint: Checkpoint, *sections: Tally) -> int:
    return sum(amount for section in sections for _, _, amount in checkpoint.tallies(section))


def _split(checkpoint: Checkpoint, mapped: int) -> dict[str, int]:
    vitals = checkpoint.vitals
    parts = {
        "python_heap": checkpoint.heap_bytes,
        "native": _total(checkpoint, Tally.NATIVE, Tally.THREADS) + mapped,
        "fragmentation": vitals.malloc_free_bytes + vitals.pymalloc_free_bytes,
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
        if self._timeline.checkpoints[-1].vitals.native_interval:
            return self._smallest_visible(self._series["native"], _LEAST_UNHELD_BYTES)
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

    def unattributed_findings(self, found: list[Finding]) -> list[Finding]:
        """Make findings of the growth that `found` leaves out, so that it is never called steady."""
        cost = sum(each.cost.value for each in found)
        findings = []
        if self.rate("unexplained") > 4 * cost or not cost:
            findings += self._finding(self._series["unexplained"], _UNEXPLAINED)
        if not found:
            findings += self._finding(self._live_heap(), _SCATTERED)
        if not found and not findings:
            findings += self._uneven_growth()
        if not any(each.gpu.value for each in found):
            findings += self._gpu_remainder()
        return findings

    def _uneven_growth(self) -> list[Finding]:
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
        return [self._write(sizes, trend, _UNEVEN)] if is_growing else []

    def _gpu_remainder(self) -> list[Finding]:
        for name, series in self._gpu_series.items():
            if findings := self._finding(series, _GPU_WORDING[name]):
                return findings
        return []

    def _finding(self, series: list[int], wording: _CounterWording) -> list[Finding]:
        least = _LEAST_GPU_BYTES if wording.is_on_gpu else _LEAST_UNEXPLAINED_BYTES
        trend = self._timeline.judge(series, least)
        return [self._write(series, trend, wording)] if trend.kind is TrendKind.RISING else []

    def _write(self, series: list[int], trend: Trend, wording: _CounterWording) -> Finding:
        in_process = self._axis.rate(0 if wording.is_on_gpu else trend.rate)
        return Finding(
            verdict=Verdict.LEAK if trend.kind is TrendKind.RISING else Verdict.INCONCLUSIVE,
            kind=wording.kind,
            holder=wording.holder,
            holds=wording.holds,
            bytes_per_unit=in_process.bytes_per_unit,
            bytes_per_second=in_process.bytes_per_second,
            held_bytes=None,
            gpu=self._axis.rate(trend.rate if wording.is_on_gpu else 0),
            pace=pace_of([(trend, 1)], self._axis),
            fingerprint=fingerprint(wording.holder),
            advice=wording.advice,
            history_bytes=series,
        )
