"""Choose what a run's rates are measured against: its units if it marked enough, or else time."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._model.checkpoint import Checkpoint
from .._model.recording import Run
from .trend import FEWEST_POINTS, window_start

FEWEST_UNITS = 20
FEWEST_SECONDS = 3.0


@dataclass(frozen=True)
class Pace:
    checkpoints: list[Checkpoint]
    xs: list[float]
    counts_units: bool

    @property
    def is_enough(self) -> bool:
        least = FEWEST_UNITS if self.counts_units else FEWEST_SECONDS
        return len(self.xs) > FEWEST_POINTS and self.xs[-1] >= least

    @property
    def units_per_second(self) -> float | None:
        first, last = self.checkpoints[window_start(self.xs)].vitals, self.checkpoints[-1].vitals
        is_known = self.counts_units and last.seconds > first.seconds
        return (last.units - first.units) / (last.seconds - first.seconds) if is_known else None

    def per_unit(self, rate: float) -> int | None:
        return round(rate) if self.counts_units else None

    def per_second(self, rate: float) -> int | None:
        if not self.counts_units:
            return round(rate)
        return None if self.units_per_second is None else round(rate * self.units_per_second)

    def until(self, end: int) -> "Pace":
        return Pace(self.checkpoints[:end], self.xs[:end], self.counts_units)


def choose_pace(run: Run, checkpoints: Sequence[Checkpoint]) -> Pace:
    # Of checkpoints with one count, the first was taken as that unit ended.
    by_units = {each.vitals.units: each for each in reversed(checkpoints) if each.vitals.units > 0}
    counts = sorted(by_units)
    units = Pace([by_units[count] for count in counts], [float(count) for count in counts], True)
    if run.command == "check":
        return units
    # Units that ended long before the program did say nothing about the rest of its life.
    if (
        units.is_enough
        and units.checkpoints[-1].vitals.seconds >= checkpoints[-1].vitals.seconds / 2
    ):
        return units
    by_time = {each.vitals.seconds: each for each in checkpoints}
    return Pace([by_time[time] for time in sorted(by_time)], sorted(by_time), False)
