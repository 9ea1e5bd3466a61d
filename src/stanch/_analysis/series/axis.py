"""Choose what a run's rates are measured against: its units if it marked enough, or else time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint
from ..._model.recording import Run
from ..._model.report import Rate
from .phases import FEWEST_UNITS, Phase, mark_phases
from .trend import FEWEST_CHECKPOINTS, FEWEST_POINTS, window_start

FEWEST_SECONDS = 3.0

# A program let go of its growth if it freed the first share of it, after the second share of the run.
_RELEASES = ((0.5, 0.5), (0.1, 0.85))
_LEAST_EARLY_SHARE = 0.05


@dataclass(frozen=True)
class Axis:
    checkpoints: list[Checkpoint]
    xs: list[float]
    counts_units: bool
    phases: Sequence[Phase] = ()
    """On an axis of time, the phase of every checkpoint, those that were left out too."""
    is_nearing_limit: bool = False
    """Memory rose by over a quarter of its limit, so even a short run gets a verdict."""

    @property
    def is_enough(self) -> bool:
        least = FEWEST_UNITS if self.counts_units else FEWEST_SECONDS
        has_checkpoints = len(self.xs) >= FEWEST_CHECKPOINTS
        return has_checkpoints and (self.xs[-1] >= least or self.is_nearing_limit)

    @property
    def units_per_second(self) -> float | None:
        first, last = self.checkpoints[window_start(self.xs)].vitals, self.checkpoints[-1].vitals
        is_known = self.counts_units and last.seconds > first.seconds
        return (last.units - first.units) / (last.seconds - first.seconds) if is_known else None

    @property
    def start_up_seconds(self) -> float:
        return self.checkpoints[0].vitals.seconds - (0 if self.counts_units else self.xs[0])

    @property
    def unhindered_xs(self) -> list[float] | None:
        """On an axis of time, the seconds without those spent waiting for a CPU, if any were."""
        waits = [each.census.waited_ns / 1e9 for each in self.checkpoints if each.census]
        if self.counts_units or len(waits) < len(self.xs):
            return None
        xs = [x - (wait - waits[0]) for x, wait in zip(self.xs, waits, strict=True)]
        return xs if xs != self.xs and all(a < b for a, b in pairwise(xs)) else None

    @property
    def steps_per_second(self) -> float | None:
        """How far along the axis a second leads."""
        return self.units_per_second if self.counts_units else 1

    def per_unit(self, rate: float) -> int | None:
        return round(rate) if self.counts_units else None

    def per_second(self, rate: float) -> int | None:
        return None if self.steps_per_second is None else round(rate * self.steps_per_second)

    def rate(self, rate: float) -> Rate:
        return Rate(self.per_unit(rate), self.per_second(rate))

    def count_per_unit(self, rate: float) -> float | None:
        return round(rate, 3) if self.counts_units else None

    def count_per_second(self, rate: float) -> float | None:
        return None if self.steps_per_second is None else round(rate * self.steps_per_second, 3)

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


def _by_time(checkpoints: Sequence[Checkpoint], imports: int) -> Axis:
    """Leave out the start-up. Loading stays if no work followed it, as the calm after it is evidence."""
    by_time = {each.vitals.seconds: each for each in checkpoints}
    ordered = [by_time[time] for time in sorted(by_time)]
    phases = mark_phases(ordered, imports)
    first = (
        phases.index(Phase.WORKING) if Phase.WORKING in phases else phases.count(Phase.IMPORTING)
    )
    judged = ordered[first:] or ordered[-1:]
    began = judged[0].vitals.seconds if first else 0
    return Axis(judged, [each.vitals.seconds - began for each in judged], False, phases)


class Fallback(NamedTuple):
    axis: Axis
    note: str
    needs_backlog: bool = False
    """Data that is loaded and then worked off has this shape too, so only a backlog counts."""


def fallback_axes(axis: Axis, checkpoints: Sequence[Checkpoint]) -> Iterator[Fallback]:
    """Yield other axes to judge by, in case the work ended before the run did."""
    if (
        axis.counts_units
        and axis.checkpoints[-1].vitals.seconds < checkpoints[-1].vitals.seconds / 2
    ):
        note = "Its units ended early in the run, so rates are per second."
        yield Fallback(_by_time(checkpoints, 0), note)
    yield from before_release(axis)
    if Phase.IDLE in axis.phases and Phase.WORKING in axis.phases:
        work = axis.until(axis.phases.count(Phase.WORKING))
        first, then, now = (
            each.vitals.resident_bytes - each.vitals.malloc_free_bytes
            for each in (work.checkpoints[0], work.checkpoints[-1], axis.checkpoints[-1])
        )
        # Ordinary work looks idle after a spike, but then the memory has come back.
        if 2 * (now - first) >= then - first:
            note = "The program then fell idle; it had grown for as long as it worked."
            yield Fallback(work, note)


def before_release(axis: Axis) -> Iterator[Fallback]:
    """Yield the axis up to the heap's peak, if the heap grew until then and was given back afterwards."""
    totals = [checkpoint.heap_bytes for checkpoint in axis.checkpoints]
    if len(totals) <= FEWEST_POINTS:
        return
    peak = totals.index(max(totals))
    early, midway = (totals[bisect_left(axis.xs, axis.xs[peak] * at)] for at in (0.25, 0.5))
    gain = totals[peak] - early
    # A rise that began only in the second half, and did not last, is a spike.
    if gain <= 0 or midway - early <= _LEAST_EARLY_SHARE * gain:
        return
    # A program that shuts down may have freed only part of its memory by the last checkpoint.
    freed, at = (totals[peak] - totals[-1]) / gain, axis.xs[peak] / axis.xs[-1]
    if any(freed > share and at >= late for share, late in _RELEASES):
        note = (
            "The program began to let go of this memory later in the run, after growing until then."
        )
        yield Fallback(axis.until(peak + 1), note)
    elif len(totals) > peak + 2 and all(then > now for then, now in pairwise(totals[peak:])):
        note = "The backlog then stopped growing, and shrank for the rest of the run."
        yield Fallback(axis.until(peak + 1), note, needs_backlog=True)
