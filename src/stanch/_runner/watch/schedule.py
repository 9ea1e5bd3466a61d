"""Decide when a running process's next checkpoint is due, and whether it can be afforded.

Checkpoints are dense at the start and thin out in proportion to the process's age, so that the last
three quarters of any run hold enough of them. While neither resident memory nor the heap reaches a
new height, that is the fewest that a verdict needs. Growth brings the next one forward.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from ..._analysis.detect.holders import LEAST_GAIN_BYTES
from ..._analysis.series.axis import LONGEST_IMPORT_SECONDS
from ..._analysis.series.trend import FEWEST_POINTS
from ..._model.recording import most_crowded

FIRST_GAP_SECONDS = 0.4
LONGEST_GAP_SECONDS = 900
KEPT_CHECKPOINTS = 64
DEFAULT_CPU_SHARE = 0.01

# By how much the age, or the count of units, grows from one checkpoint to the next.
_RISING_STEP = 0.08
_RISING_STEP_AMONG_PEERS = 0.12
_CALM_STEP = 0.2
_ONSET_STEP = 0.04
_ONSET_CHECKPOINTS = FEWEST_POINTS - 1
_LEVELLING_CHECKPOINTS = 2
_RISE_SHARE = 1 / 256
_SMALLEST_RISE_BYTES = 256 << 10
_RESIDENT_STEP = 1.08
_STEPS_TO_THE_LIMIT = 24
_QUIET_BYTES = 64 << 10
_QUIET_PATIENCE = 4
_IMPORTS_IN_A_BURST = 3
_REST_PER_PAUSE = 4

_ADVANCE_SECONDS = 1200
_BURST = 40
_MOST_CPU_SHARE = 0.4
_FIRST_CHECKPOINTS = FEWEST_POINTS + 2


class Need(IntEnum):
    """How much a checkpoint is wanted."""

    NONE = 0
    SPARE = 1
    """Only while half of the advance is left, which is kept for those that matter more."""
    CALM = 2
    """Of a process that has a verdict and shows no growth. It gets the advance at a slow pace."""
    USUAL = 3
    FIRST = 4
    """Towards a growing process's first verdict, for which the advance may go at a higher pace."""
    ASKED = 5
    """Even with no advance left, but at no more than its pace."""
    URGENT = 6


# By how much the usual rest after a capture is stretched.
_RESTS = {Need.CALM: 8.0, Need.FIRST: 0.4}


class Budget:
    """The share of one core that the captures of all processes may use in the long run.

    Twenty minutes of it may be spent in advance, at up to forty times the pace. That is what gives a
    verdict within seconds of a start, or of the first traffic after a quiet night.
    """

    def __init__(self, share: float = DEFAULT_CPU_SHARE) -> None:
        self._share = share
        self._burst = max(min(share * _BURST, _MOST_CPU_SHARE), share)
        self._credit = self._most = share * _ADVANCE_SECONDS
        self._counted_at = self._charged_at = self._spent_at = self._rest = 0.0

    def allows(self, now: float, need: Need = Need.USUAL) -> bool:
        self._credit = min(self._credit + (now - self._counted_at) * self._share, self._most)
        self._counted_at = now
        floor = {Need.SPARE: self._most / 2, Need.ASKED: -float("inf")}.get(need, 0)
        rest = min(self._rest * _RESTS.get(need, 1), self._rest * self._burst / self._share)
        return need is Need.URGENT or (now >= self._spent_at + rest and self._credit > floor)

    def charge(self, cpu_seconds: float, now: float) -> None:
        """The launcher's own work. It never takes more than half, or no checkpoint would be left."""
        self._credit -= min(cpu_seconds, (now - self._charged_at) * self._share / 2)
        self._charged_at = now

    def spend(self, began: float, cpu_seconds: float) -> None:
        self._credit = max(self._credit - cpu_seconds, -max(self._most, cpu_seconds))
        self._spent_at, self._rest = began, cpu_seconds / self._burst


@dataclass
class Schedule:
    """Times are seconds since the process was first seen."""

    taken_at: dict[int, float] = field(default_factory=dict)
    last_time: float = 0
    last_units: int = 0
    last_resident: int = 0
    most_resident: int = 0
    most_reached: int = 0
    deepest_dip: int = 0
    rises: int = 0
    """For how many checkpoints in a row the heap has reached a new height."""
    levelling: int = 0
    """How many more must show that it has stopped, before it counts as calm again."""
    count: int = 0
    count_with_units: int = 0
    imports: int = 0
    imported_at: float = 0
    working_since: float = 0
    rests_until: float = 0
    """After a capture that paused it, it is left alone until then, unless that is urgent."""

    def is_quiet(self, units: int, resident: int) -> bool:
        return units == self.last_units and resident < self.last_resident + _QUIET_BYTES

    def has_grown(self, resident: int) -> bool:
        return resident > self.last_resident * _RESIDENT_STEP

    def _has_risen(self, resident: int) -> bool:
        return resident >= self.most_resident + max(resident * _RISE_SHARE, _SMALLEST_RISE_BYTES)

    def _is_growing(self, resident: int) -> bool:
        return bool(self.rises or self.levelling) or self._has_risen(resident)

    def _step(self, resident: int, has_peers: bool) -> float:
        # Growth that begins late gets a verdict's worth of checkpoints, for as long as it goes on.
        if 0 < self.rises <= _ONSET_CHECKPOINTS and self.count > _FIRST_CHECKPOINTS:
            return _ONSET_STEP
        if self._is_growing(resident):
            return _RISING_STEP_AMONG_PEERS if has_peers else _RISING_STEP
        return _CALM_STEP

    def need(self, age: float, units: int, resident: int) -> Need:
        """Of a checkpoint that is due. A large heap's are slow, so this decides how many it gets."""
        if (self.count_with_units if units else self.count) >= _FIRST_CHECKPOINTS:
            return Need.USUAL if self._is_growing(resident) else Need.CALM
        is_spaced = age >= self.last_time + FIRST_GAP_SECONDS
        return Need.FIRST if is_spaced and self._has_risen(resident) else Need.USUAL

    def is_due(
        self,
        age: float,
        units: int,
        resident: int,
        *,
        may_idle: bool = False,
        has_peers: bool = False,
    ) -> bool:
        """A process that `may_idle`, as a server or its master does, is seen less often while it does."""
        waited = age - self.last_time
        step = self._step(resident, has_peers)
        gap = max(FIRST_GAP_SECONDS, (self.last_time - self.working_since) * step)
        if may_idle and self.is_quiet(units, resident):
            gap *= _QUIET_PATIENCE
        # Uneven gaps keep a period of the program's from lining up with them.
        jitter = 0.8 + 0.4 * (self.count * self.count * 0.6180339887 % 1)
        if waited >= min(gap, LONGEST_GAP_SECONDS) * jitter:
            return True
        if waited >= FIRST_GAP_SECONDS and self.has_grown(resident):
            return True
        return units >= max(self.last_units * (1 + step), self.last_units + 2)

    def is_importing(self, age: float, imports: int) -> bool:
        """Checkpoints of the imports at start-up would be paid for and then thrown away."""
        if imports >= self.imports + _IMPORTS_IN_A_BURST and age < LONGEST_IMPORT_SECONDS:
            self.imports, self.imported_at = imports, age
            if len(self.taken_at) < FEWEST_POINTS:
                self.working_since = age
        return self.imports > 0 and age < self.imported_at + FIRST_GAP_SECONDS

    def is_urgent(self, resident: int, limit: int | None) -> bool:
        """Each new step towards the limit gets a checkpoint, whatever it costs: it may be the last."""
        return limit is not None and resident > self.most_resident + limit / _STEPS_TO_THE_LIMIT

    def note_attempt(self, age: float, units: int, resident: int) -> None:
        self.count_with_units += units > self.last_units
        self.last_time, self.last_units, self.last_resident = age, units, resident
        self.most_resident = max(self.most_resident, resident)
        self.count += 1

    def note_pause(self, age: float, seconds: float) -> None:
        self.rests_until = age + seconds * _REST_PER_PAUSE

    def note_taken(self, number: int, reached_bytes: int) -> None:
        """A small leak fills the allocator's gaps for long before resident memory shows it."""
        self.taken_at[number] = self.last_time
        # A server's requests in flight make its heap jitter, and so reach new heights by chance.
        self.deepest_dip = max(self.deepest_dip, self.most_reached - reached_bytes)
        least = max(LEAST_GAIN_BYTES, min(self.deepest_dip, _SMALLEST_RISE_BYTES))
        self.rises = self.rises + 1 if reached_bytes >= self.most_reached + least else 0
        is_a_trend = self.rises > _LEVELLING_CHECKPOINTS
        self.levelling = _LEVELLING_CHECKPOINTS + 1 if is_a_trend else max(self.levelling - 1, 0)
        self.most_reached = max(self.most_reached, reached_bytes)

    def give_up_one(self) -> int:
        """The number of the checkpoint that will be missed least. The first and the latest stay."""
        times = list(self.taken_at.values())
        surplus = list(self.taken_at)[most_crowded(times, keep_last=min(12, len(times) // 4 + 1))]
        del self.taken_at[surplus]
        return surplus
