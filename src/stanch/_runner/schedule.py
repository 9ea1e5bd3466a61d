"""Decide when a running process's next checkpoint is due, and whether it can be afforded.

Checkpoints are dense at the start and thin out in proportion to the process's age, so that the last
three quarters of any run hold enough of them. Faster growth brings the next one forward.
"""

from dataclasses import dataclass, field

from .._model.recording import most_crowded

FIRST_GAP_SECONDS = 0.4
LONGEST_GAP_SECONDS = 900
KEPT_CHECKPOINTS = 64
DEFAULT_CPU_SHARE = 0.01

_AGE_PER_GAP = 14
_UNITS_STEP = 1.12
_RESIDENT_STEP = 1.08
_STEPS_TO_THE_LIMIT = 24
_QUIET_BYTES = 64 << 10
_QUIET_PATIENCE = 4

_ADVANCE_SECONDS = 1200
_BURST = 40
_MOST_CPU_SHARE = 0.4


class Budget:
    """The share of one core that the captures of all processes may use in the long run.

    Twenty minutes of it may be spent in advance, at up to forty times the pace. That is what gives a
    verdict within seconds of a start, or of the first traffic after a quiet night.
    """

    def __init__(self, share: float = DEFAULT_CPU_SHARE) -> None:
        self._share = share
        self._burst = max(min(share * _BURST, _MOST_CPU_SHARE), share)
        self._credit = self._most = share * _ADVANCE_SECONDS
        self._counted_at = self._next_at = 0.0

    def allows(self, now: float, *, in_a_hurry: bool = False) -> bool:
        self._credit = min(self._credit + (now - self._counted_at) * self._share, self._most)
        self._counted_at = now
        return now >= self._next_at and (self._credit > 0 or in_a_hurry)

    def spend(self, began: float, cpu_seconds: float) -> None:
        self._credit = max(self._credit - cpu_seconds, -max(self._most, cpu_seconds))
        self._next_at = began + cpu_seconds / self._burst


@dataclass
class Schedule:
    """Times are seconds since the process was first seen."""

    taken_at: dict[int, float] = field(default_factory=dict)
    last_time: float = 0
    last_units: int = 0
    last_resident: int = 0
    most_resident: int = 0
    count: int = 0

    def is_quiet(self, units: int, resident: int) -> bool:
        return units == self.last_units and resident < self.last_resident + _QUIET_BYTES

    def is_due(self, age: float, units: int, resident: int, *, may_idle: bool = False) -> bool:
        """A process that `may_idle`, as a server or its master does, is seen less often while it does."""
        waited = age - self.last_time
        gap = max(FIRST_GAP_SECONDS, age / _AGE_PER_GAP)
        if may_idle and self.is_quiet(units, resident):
            gap *= _QUIET_PATIENCE
        # Uneven gaps keep a period of the program's from lining up with them.
        jitter = 0.8 + 0.4 * (self.count * self.count * 0.6180339887 % 1)
        if waited >= min(gap, LONGEST_GAP_SECONDS) * jitter:
            return True
        has_grown = waited >= FIRST_GAP_SECONDS and resident > self.last_resident * _RESIDENT_STEP
        return has_grown or units >= max(self.last_units * _UNITS_STEP, self.last_units + 2)

    def is_urgent(self, resident: int, limit: int | None) -> bool:
        """Each new step towards the limit gets a checkpoint, whatever it costs: it may be the last."""
        return limit is not None and resident > self.most_resident + limit / _STEPS_TO_THE_LIMIT

    def note_attempt(self, age: float, units: int, resident: int) -> None:
        self.last_time, self.last_units, self.last_resident = age, units, resident
        self.most_resident = max(self.most_resident, resident)
        self.count += 1

    def note_taken(self, number: int) -> None:
        self.taken_at[number] = self.last_time

    def give_up_one(self) -> int:
        """The number of the checkpoint that will be missed least. The first and the latest stay."""
        times = list(self.taken_at.values())
        surplus = list(self.taken_at)[most_crowded(times, keep_last=min(12, len(times) // 4 + 1))]
        del self.taken_at[surplus]
        return surplus
