"""Judge cycles that the collector could free but has not.

Some garbage always waits for the next collection, which is not a finding. It becomes one when the
collector is off, or when the garbage will be large before the collector's rules make it run. Those
rules count objects, not bytes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from ..._model.checkpoint import Edge, Family, Root, Step, Tally
from ..series.path_names import name_shape, name_step
from ..series.series import slope
from ..series.timeline import Path, Timeline
from ..series.trend import Trend, TrendKind
from .holders import LEAST_GAIN_BYTES

_NOTABLE_GARBAGE_BYTES = 32 << 20
_HARMFUL_GARBAGE_BYTES = 96 << 20


@dataclass(frozen=True)
class UncollectedCycles:
    path: Path
    sizes: list[int]
    trend: Trend
    why: str
    peak_bytes: int | None
    """The size at which the collector will free the garbage, or None if it never will."""
    cycle: list[str]
    """The edges of the main cycle, such as `Tool.agent`, beginning with the best one to break."""

    @property
    def is_harmful(self) -> bool:
        """Whether the garbage has no bound, or will outweigh all the rest of the process."""
        timeline = self.path.timeline
        rest = timeline.checkpoints[-1].vitals.resident_bytes - self.sizes[-1]
        return self.peak_bytes is None or self.peak_bytes > max(_HARMFUL_GARBAGE_BYTES, rest)


def _bytes_with_native(garbage: Path) -> list[int]:
    """Return the path's bytes at each checkpoint, with the native memory that its objects own."""
    sizes = garbage.total_bytes
    for index, checkpoint in enumerate(garbage.timeline.checkpoints):
        if sizes[index]:
            rows = garbage.subtree(index)
            owned = (size for row, _, size in checkpoint.tallies(Tally.NATIVE) if row in rows)
            sizes[index] += sum(owned)
    return sizes


def find_uncollected_cycles(timeline: Timeline) -> UncollectedCycles | None:
    garbage = timeline.group(Root.GARBAGE)
    last = timeline.checkpoints[-1].vitals
    sizes = _bytes_with_native(garbage)
    trend = timeline.judge(sizes, LEAST_GAIN_BYTES)
    is_off = not last.gc_enabled or not last.gc_young_threshold
    # A program may switch the collector off and run it by hand; then the garbage rises and falls.
    if is_off and trend.kind is TrendKind.RISING:
        why = "the garbage collector is off"
        return UncollectedCycles(garbage, sizes, trend, why, None, _cycle(garbage, -1))
    frozen = timeline.group("frozen", garbage)
    frozen_sizes = _bytes_with_native(frozen)
    frozen_trend = timeline.judge(frozen_sizes, LEAST_GAIN_BYTES)
    if frozen_trend.kind is TrendKind.RISING:
        why = "gc.freeze() hides them from the garbage collector"
        return UncollectedCycles(frozen, frozen_sizes, frozen_trend, why, None, _cycle(frozen, -1))

    peak = max(sizes[timeline.start :])
    rate = trend.rate if trend.kind is TrendKind.RISING else 0.0
    for name, period in _collection_periods(timeline).items():
        generation_sizes = _bytes_with_native(timeline.group(name, garbage))
        generation = timeline.judge(generation_sizes, LEAST_GAIN_BYTES)
        if generation.kind is TrendKind.RISING and not is_off:
            peak = max(peak, round(generation.rate * period))
            rate = max(rate, generation.rate)
    if peak < _NOTABLE_GARBAGE_BYTES:
        return None
    trend = Trend(TrendKind.RISING, timeline.start, rate or _median_rising_rate(timeline.xs, sizes))
    why = "the garbage collector runs too seldom for objects this large"
    cycle = _cycle(garbage, fullest_checkpoint(garbage))
    return UncollectedCycles(garbage, sizes, trend, why, peak, cycle)


def _median_rising_rate(xs: Sequence[float], ys: Sequence[float]) -> float:
    rates = ((ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i]) for i in range(len(xs) - 1))
    return median_high([rate for rate in rates if rate > 0] or [0.0])


def _collection_periods(timeline: Timeline) -> dict[str, float]:
    """Predict the units, or seconds, between collections of each generation, by CPython's rules."""
    xs = timeline.xs[timeline.start :]
    vitals = [checkpoint.vitals for checkpoint in timeline.checkpoints[timeline.start :]]
    last = vitals[-1]
    runs = [each.gc_young_runs + each.gc_middle_runs + each.gc_old_runs for each in vitals]
    made = [
        run * last.gc_young_threshold + each.gc_young_count
        for run, each in zip(runs, vitals, strict=True)
    ]
    allocation_rate = max(slope(xs, made), 1e-9)
    if last.gc_is_incremental:
        # This collector may reset the young count without counting a run, so `made` can fall. Its
        # `gc_long_lived` counts all objects, and they are made at least as fast as that rises.
        allocation_rate = max(allocation_rate, slope(xs, [each.gc_long_lived for each in vitals]))
    young = last.gc_young_threshold / allocation_rate
    if last.gc_is_incremental:
        # One full pass takes as long as it takes to make about as many objects as already exist.
        return dict.fromkeys(["young", "old"], max(young, last.gc_long_lived / allocation_rate))
    middle = young * (last.gc_middle_threshold + 2)
    old = middle * (last.gc_old_threshold + 1)
    # A full collection also waits until the old generation has gained a quarter more objects.
    promotion_rate = slope(xs, [each.gc_long_lived_pending for each in vitals])
    if promotion_rate > 0:
        old = max(old, last.gc_long_lived / 4 / promotion_rate)
    periods = {"young": young, "middle": middle, "old": old}
    counters = {"young": runs, "middle": [v.gc_middle_runs + v.gc_old_runs for v in vitals]}
    counters["old"] = [each.gc_old_runs for each in vitals]
    # A generation that was collected during the window needs no prediction: its peak was seen.
    return {name: periods[name] for name, seen in counters.items() if seen[-1] == seen[0]}


def fullest_checkpoint(garbage: Path) -> int:
    totals = garbage.total_bytes
    return totals.index(max(totals))


def _cycle(garbage: Path, index: int) -> list[str]:
    """Return the edges of the cycle that holds the most. A link to an ancestor closes a cycle."""
    timeline = garbage.timeline
    rows = garbage.subtree(index)
    checkpoint = timeline.checkpoints[index]
    weights: Counter[tuple[str, ...]] = Counter()
    for link in checkpoint.links:
        if link.target in rows and link.source in checkpoint.subtree(link.target):
            source, target = (timeline.path_at(index, row) for row in (link.source, link.target))
            chain = source.lineage[len(target.lineage) :]
            steps = [*(each.step for each in chain), Step(link.edge, link.name, target.shape)]
            share = min(link.references / max(target.objects[index], 1), 1)
            weight = target.total_bytes[index] * share / len(steps) ** 0.1
            weights[name_edges(steps)] += round(weight)
    return list(weights.most_common(1)[0][0]) if weights else []


def name_edges(steps: list[Step], *, break_early: bool = False) -> tuple[str, ...]:
    """Name a cycle's edges, the best one to break first. `Agent.tools[*]` counts as one edge."""
    edges: list[str] = []
    breakable: list[bool] = []
    for before, step in zip([steps[-1], *steps], steps, strict=False):
        if edges and before.shape.family is Family.CONTAINER:
            edges[-1] += name_step(step)
            breakable[-1] = False
        else:
            is_frame = before.shape.family is Family.FRAME
            owner = before.shape.name if is_frame else name_shape(before.shape)
            edges.append(owner + name_step(step))
            is_variable = step.edge in (Edge.ATTRIBUTE, Edge.LOCAL, Edge.CLOSURE)
            breakable.append(
                is_variable and before.shape.is_user and not step.name.startswith("__")
            )
    first = max(range(len(edges)), key=lambda i: (breakable[i], -i if break_early else i))
    return tuple(edges[first:] + edges[:first])
