"""Choose what a run's rates are measured against: its units if it marked enough, or else time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from ..._model.checkpoint import Checkpoint, Root
from ..._model.recording import Run
from ..._model.report import Forecast, Rate
from .trend import FEWEST_POINTS, window_start

FEWEST_UNITS = 20
FEWEST_SECONDS = 3.0
LONGEST_IMPORT_SECONDS = 120

_IMPORTING_MODULES = 5
_IDLE_SHARE = 0.1


@dataclass(frozen=True)
class Axis:
    checkpoints: list[Checkpoint]
    xs: list[float]
    counts_units: bool
    is_nearing_limit: bool = False
    """Memory rose by over a quarter of its limit, so even a short run gets a verdict."""

    @property
    def is_enough(self) -> bool:
        least = FEWEST_UNITS if self.counts_units else FEWEST_SECONDS
        return len(self.xs) > FEWEST_POINTS and (self.xs[-1] >= least or self.is_nearing_limit)

    @property
    def units_per_second(self) -> float | None:
        first, last = self.checkpoints[window_start(self.xs)].vitals, self.checkpoints[-1].vitals
        is_known = self.counts_units and last.seconds > first.seconds
        return (last.units - first.units) / (last.seconds - first.seconds) if is_known else None

    def per_unit(self, rate: float) -> int | None:
        return round(rate) if self.counts_units else None

    def per_second(self, rate: float) -> int | None:
        scale = self.units_per_second if self.counts_units else 1
        return None if scale is None else round(rate * scale)

    def rate(self, rate: float) -> Rate:
        return Rate(self.per_unit(rate), self.per_second(rate))

    def count_per_unit(self, rate: float) -> float | None:
        return round(rate, 3) if self.counts_units else None

    def count_per_second(self, rate: float) -> float | None:
        scale = self.units_per_second if self.counts_units else 1
        return None if scale is None else round(rate * scale, 3)

    def forecast(self, limit: int, room: float, rate: float) -> Forecast:
        steps = max(room, 0) / rate
        scale = self.units_per_second if self.counts_units else 1
        return Forecast(
            limit,
            round(steps) if self.counts_units else None,
            round(steps / scale, 1) if scale else None,
        )

    def until(self, end: int) -> "Axis":
        return replace(self, checkpoints=self.checkpoints[:end], xs=self.xs[:end])


def choose_axis(run: Run, checkpoints: Sequence[Checkpoint]) -> Axis:
    # Of checkpoints with the same count of units, keep the first: it was taken as that unit ended.
    by_units = {each.vitals.units: each for each in reversed(checkpoints) if each.vitals.units > 0}
    counts = sorted(by_units)
    units = Axis([by_units[count] for count in counts], [float(count) for count in counts], True)
    if run.command == "check" or units.is_enough:
        return units
    seconds = _by_time(checkpoints, run.imports)
    sizes = [each.vitals.resident_bytes for each in seconds.checkpoints] or [0]
    limit = run.memory_limit_bytes
    return replace(seconds, is_nearing_limit=bool(limit and max(sizes) - sizes[0] > limit / 4))


def _by_time(checkpoints: Sequence[Checkpoint], imports: int = 0) -> Axis:
    by_time = {each.vitals.seconds: each for each in checkpoints}
    working = _after_imports([by_time[time] for time in sorted(by_time)], imports)
    began = working[0].vitals.seconds if len(working) < len(by_time) else 0
    return Axis(working, [each.vitals.seconds - began for each in working], False)


def _after_imports(checkpoints: list[Checkpoint], imports: int) -> list[Checkpoint]:
    """Drop the checkpoints taken during imports, when registries of every kind fill like leaks."""
    modules = [
        sum(node.entries for _, node in each.children(0) if each.step(node).name == Root.MODULES)
        for each in checkpoints
    ]
    busy = [b - a >= _IMPORTING_MODULES for a, b in pairwise(modules)]
    for first in range(len(busy) - 1):
        if not any(busy[first : first + 2]) and sum(busy[first:]) <= len(busy[first:]) / 3:
            return checkpoints[first:]
    # Modules never stopped arriving. If the program makes them itself, they may be its leak.
    is_starting = any(busy) and checkpoints[-1].vitals.seconds < LONGEST_IMPORT_SECONDS
    if is_starting and imports > (modules[-1] - modules[0]) / 2:
        return checkpoints[-1:]
    return checkpoints


def fallback_axes(axis: Axis, checkpoints: Sequence[Checkpoint]) -> Iterator[tuple[Axis, str]]:
    """Yield other axes to judge by, each with a note, in case the work ended before the run did."""
    if (
        axis.counts_units
        and axis.checkpoints[-1].vitals.seconds < checkpoints[-1].vitals.seconds / 2
    ):
        yield _by_time(checkpoints), "Its units ended early in the run, so rates are per second."
    totals = [checkpoint.heap_bytes for checkpoint in axis.checkpoints]
    if len(totals) <= FEWEST_POINTS:
        return
    peak = totals.index(max(totals))
    is_released = totals[peak] - totals[-1] > 0.5 * (totals[peak] - totals[peak // 4])
    if is_released and axis.xs[peak] >= axis.xs[-1] / 2:
        yield (
            axis.until(peak + 1),
            "The program let go of this memory near its end, after growing until then.",
        )
    vitals = [checkpoint.vitals for checkpoint in axis.checkpoints]
    rates = [
        (b.allocated_bytes - a.allocated_bytes) / max(b.seconds - a.seconds, 1e-9)
        for a, b in pairwise(vitals)
    ]
    # The last interval is left out of the test for idleness, because shutting down allocates.
    for last in range(FEWEST_POINTS, len(rates)):
        afterwards = rates[last + 1 : -1] or rates[-1:]
        if not axis.counts_units and max(afterwards) < _IDLE_SHARE * median(rates[last - 4 : last]):
            yield (
                axis.until(last + 1),
                "The program then fell idle; it had grown for as long as it worked.",
            )
            return
