"""Decide when a running program's next checkpoint is due.

Checkpoints are dense at the start and thin out in proportion to the program's age, so that the last
three quarters of any run hold enough of them. Faster growth brings the next one forward. The share
of one core that captures may use is generous for the first twenty seconds, then falls to 1%.
"""

from dataclasses import dataclass, field

from .._model.recording import most_crowded

FIRST_GAP_SECONDS = 0.4
KEPT_CHECKPOINTS = 64

_AGE_PER_GAP = 14
_UNITS_STEP = 1.12
_RESIDENT_STEP = 1.08


def cpu_share(age: float) -> float:
    return max(0.01, min(0.4, 0.4 * (20 / max(age, 1)) ** 2))


@dataclass
class Schedule:
    """Times are seconds since the program started."""

    taken_at: dict[int, float] = field(default_factory=dict)
    last_time: float = 0
    last_units: int = 0
    last_resident: int = 0
    cost_seconds: float = 0
    count: int = 0

    def is_due(self, age: float, units: int, resident: int) -> bool:
        waited = age - self.last_time
        if waited < self.cost_seconds / cpu_share(age):
            return False
        # Uneven gaps keep a period of the program's from lining up with them.
        jitter = 0.8 + 0.4 * (self.count * self.count * 0.6180339887 % 1)
        if waited >= max(FIRST_GAP_SECONDS, age / _AGE_PER_GAP) * jitter:
            return True
        has_grown = waited >= FIRST_GAP_SECONDS and resident > self.last_resident * _RESIDENT_STEP
        return has_grown or units >= max(self.last_units * _UNITS_STEP, self.last_units + 2)

    def note_attempt(self, age: float, units: int, resident: int) -> None:
        self.last_time, self.last_units, self.last_resident = age, units, resident
        self.count += 1

    def note_taken(self, number: int, cost_seconds: float) -> int | None:
        """Returns the number of an older checkpoint to delete, once there are too many."""
        self.cost_seconds = cost_seconds
        self.taken_at[number] = self.last_time
        if len(self.taken_at) <= KEPT_CHECKPOINTS:
            return None
        surplus = list(self.taken_at)[most_crowded(list(self.taken_at.values()), keep_last=12)]
        del self.taken_at[surplus]
        return surplus
