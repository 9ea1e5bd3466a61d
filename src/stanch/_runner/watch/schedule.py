"""Decide when a running process's next checkpoint is due. budget.py says if it can be afforded.

The gap between checkpoints grows in proportion to the process's age, so that the last three quarters
of a run of any length hold enough of them for a verdict. A process is calm while neither its resident
memory nor its heap reaches a new peak, and then gets the fewest checkpoints that a verdict needs.
When memory jumps, or starts to grow late in a run, checkpoints come more often.
"""

from dataclasses import dataclass, field

from ..._analysis.detect.holders import LEAST_GAIN_BYTES
from ..._analysis.series.phases import LONGEST_IMPORT_SECONDS
from ..._analysis.series.trend import FEWEST_POINTS
from ..._analysis.verdict.resident_floors import least_rise_bytes
from ..._model.recording import most_crowded, positions
from .budget import Priority

FIRST_GAP_SECONDS = 0.4
LONGEST_GAP_SECONDS = 900
KEPT_CHECKPOINTS = 64
"""How many stay on disk for each process. An analysis reads fewer: see _model/recording.py."""

# The share by which the age, or the count of units, grows from one checkpoint to the next. An onset
# is the start of growth in a process that was calm.
_RISING_STEP = 0.08
_RISING_STEP_AMONG_PEERS = 0.12
_CALM_STEP = 0.2
_ONSET_STEP = 0.04

# How many checkpoints are taken at the start, at an onset, and after growth has stopped.
_FIRST_CHECKPOINTS = FEWEST_POINTS + 2
_ONSET_CHECKPOINTS = FEWEST_POINTS - 1
_LEVELLING_CHECKPOINTS = 2

_SURE_HEAP_RISE_BYTES = 256 << 10
# A checkpoint is due early when resident memory has grown by this factor since the last one. It is
# urgent when memory has passed its peak by one of this many equal steps of the limit.
_JUMP_FACTOR = 1.08
STEPS_TO_THE_LIMIT = 24
# A process that has grown by less than this and finished no unit is quiet, and gets longer gaps.
_QUIET_BYTES = 64 << 10
_QUIET_GAP_FACTOR = 4
_IMPORTS_IN_A_BURST = 3
_LULL_SHARE = 0.1
_REST_PER_PAUSE = 4


@dataclass
class Schedule:
    """When one process is due. Times are seconds since it was first seen, and sizes are bytes."""

    taken_at: dict[int, tuple[float, int]] = field(default_factory=dict)
    """The time and the count of units at each stored checkpoint, by its number."""
    last_time: float = 0
    last_units: int = 0
    last_resident: int = 0
    peak_resident: int = 0
    peak_heap: int = 0
    deepest_dip: int = 0
    """The furthest that the heap has fallen below its peak."""
    rises: int = 0
    """For how many checkpoints in a row the heap has reached a new peak."""
    levelling: int = 0
    """How many more checkpoints must show no lasting rise before the process counts as calm."""
    attempts: int = 0
    attempts_with_new_units: int = 0
    imports: int = 0
    imported_at: float = 0
    working_since: float = 0
    rests_until: float = 0
    """After a capture has paused the process, only urgent checkpoints are taken until this time."""

    def is_quiet(self, units: int, resident: int) -> bool:
        """Whether the process has neither finished a unit nor grown since the last attempt."""
        return units == self.last_units and resident < self.last_resident + _QUIET_BYTES

    def has_jumped(self, resident: int) -> bool:
        return resident > self.last_resident * _JUMP_FACTOR

    def _has_risen(self, resident: int) -> bool:
        return resident >= self.peak_resident + least_rise_bytes(resident)

    def _is_growing(self, resident: int) -> bool:
        return bool(self.rises or self.levelling) or self._has_risen(resident)

    def _step(self, resident: int, has_peers: bool) -> float:
        # When growth begins late in a run, take enough checkpoints for a verdict in quick succession.
        if 0 < self.rises <= _ONSET_CHECKPOINTS and self.attempts > _FIRST_CHECKPOINTS:
            return _ONSET_STEP
        if self._is_growing(resident):
            return _RISING_STEP_AMONG_PEERS if has_peers else _RISING_STEP
        return _CALM_STEP

    def priority(self, age: float, units: int, resident: int) -> Priority:
        """Rank a due checkpoint. When captures are costly, the budget favours the higher ranks."""
        if (self.attempts_with_new_units if units else self.attempts) >= _FIRST_CHECKPOINTS:
            return Priority.USUAL if self._is_growing(resident) else Priority.CALM
        is_spaced = age >= self.last_time + FIRST_GAP_SECONDS
        return Priority.FIRST_VERDICT if is_spaced and self._has_risen(resident) else Priority.USUAL

    def is_due(
        self,
        age: float,
        units: int,
        resident: int,
        *,
        may_idle: bool = False,
        has_peers: bool = False,
    ) -> bool:
        """Whether enough time, memory or units have been added since the last attempt.

        A process that `may_idle`, such as a server, gets longer gaps while it is quiet.
        """
        waited = age - self.last_time
        step = self._step(resident, has_peers)
        gap = max(FIRST_GAP_SECONDS, (self.last_time - self.working_since) * step)
        if may_idle and self.is_quiet(units, resident):
            gap *= _QUIET_GAP_FACTOR
        # Vary the gaps, so that periodic work in the program cannot fall into step with them.
        jitter = 0.8 + 0.4 * (self.attempts * self.attempts * 0.6180339887 % 1)
        if waited >= min(gap, LONGEST_GAP_SECONDS) * jitter:
            return True
        if waited >= FIRST_GAP_SECONDS and self.has_jumped(resident):
            return True
        return units >= max(self.last_units * (1 + step), self.last_units + 2)

    def is_importing(self, age: float, imports: int) -> bool:
        """Note the count of imports, and return whether the process is still importing at start-up.

        The analysis discards checkpoints of that phase, so taking them would waste the budget.
        """
        if imports >= self.imports + _IMPORTS_IN_A_BURST and age < LONGEST_IMPORT_SECONDS:
            self.imports, self.imported_at = imports, age
            if len(self.taken_at) < FEWEST_POINTS:
                self.working_since = age
        # The slower the imports have been, as under a CPU throttle, the longer a lull in them lasts.
        lull = max(FIRST_GAP_SECONDS, self.working_since * _LULL_SHARE)
        return self.imports > 0 and age < self.imported_at + lull

    def is_urgent(self, resident: int, limit: int | None) -> bool:
        """Whether memory is a step closer to the limit, where the process may soon be killed."""
        return limit is not None and resident > self.peak_resident + limit / STEPS_TO_THE_LIMIT

    def note_attempt(self, age: float, units: int, resident: int) -> None:
        self.attempts_with_new_units += units > self.last_units
        self.last_time, self.last_units, self.last_resident = age, units, resident
        self.peak_resident = max(self.peak_resident, resident)
        self.attempts += 1

    def note_pause(self, age: float, seconds: float) -> None:
        self.rests_until = age + seconds * _REST_PER_PAUSE

    def note_taken(self, number: int, heap: int) -> None:
        """Note a stored checkpoint, and the bytes of the objects that it reached.

        The heap is followed too, because a small leak fills the allocator's free space for a long
        time before resident memory shows it.
        """
        self.taken_at[number] = self.last_time, self.last_units
        # Requests in flight make a server's heap go up and down. So a new peak counts as a rise only
        # if it beats the old one by the deepest dip so far, or by _SURE_HEAP_RISE_BYTES.
        self.deepest_dip = max(self.deepest_dip, self.peak_heap - heap)
        least = max(LEAST_GAIN_BYTES, min(self.deepest_dip, _SURE_HEAP_RISE_BYTES))
        self.rises = self.rises + 1 if heap >= self.peak_heap + least else 0
        is_a_trend = self.rises > _LEVELLING_CHECKPOINTS
        self.levelling = _LEVELLING_CHECKPOINTS + 1 if is_a_trend else max(self.levelling - 1, 0)
        self.peak_heap = max(self.peak_heap, heap)

    def drop_least_useful(self) -> int:
        """Forget the most crowded checkpoint and return its number. The first and the latest few stay."""
        places = positions(list(self.taken_at.values()))
        keep_last = min(12, len(places) // 4 + 1)
        surplus = list(self.taken_at)[most_crowded(places, keep_last=keep_last)]
        del self.taken_at[surplus]
        return surplus
