"""Tell from a process's resident memory alone whether it keeps growing, which costs the process nothing.

Only the floor of each few seconds counts, so work in flight does not. A load or a warm-up raises the
floor once or twice, and a leak raises it again and again.
"""

import math

from ..._analysis.verdict.resident_floors import least_rise_bytes

SPAN_SECONDS = 4
RISES_TO_RING = 4
PATIENCE_SECONDS = 60
"""Growth has stopped when the floor has not risen for this long."""

# A fall by less than this share may be part of a sawtooth, whose next climb must not ring the alarm.
_DEEP_FALL_SHARE = 0.25
# Growth that has been diagnosed is news again once it outruns this multiple of its pace by the margin.
_NEW_PACE_FACTOR = 2
_MARGIN_SHARE = 1 / 8


class GrowthAlarm:
    """Times are in seconds, and sizes in bytes."""

    def __init__(self, now: float) -> None:
        self.rises = 0
        self.rose_at = 0.0
        self.height = 0
        """The floor at its last rise."""
        self.first_bytes = 0
        self._floor, self._span_began = math.inf, now
        self._first_rise = (0.0, 0)
        self._known_pace: float | None = None
        self._known_height = 0.0

    @property
    def is_ringing(self) -> bool:
        return self.rises >= RISES_TO_RING and not self.is_diagnosed

    @property
    def is_diagnosed(self) -> bool:
        return self._known_pace is not None

    @property
    def bytes_per_second(self) -> float:
        began, first = self._first_rise
        return (self.height - first) / (self.rose_at - began) if self.rises > 1 else 0

    def follow(self, now: float, resident: int) -> int | None:
        """Take in a measurement. Returns the floor of the span that it ends, if it ends one."""
        self.first_bytes, self._floor = self.first_bytes or resident, min(self._floor, resident)
        seconds = now - self._span_began
        if seconds < SPAN_SECONDS:
            return None
        floor, self._floor, self._span_began = int(self._floor), math.inf, now
        if not self.height:
            self.height = floor
        elif floor >= self.height + least_rise_bytes(floor):
            self._note_rise(now, floor)
        elif now > self.rose_at + PATIENCE_SECONDS:
            self.rises, self._known_pace = 0, None
            if floor < self.height * (1 - _DEEP_FALL_SHARE):
                self.height = floor
        if self._known_pace is not None:
            expected = self._known_height + _NEW_PACE_FACTOR * self._known_pace * seconds
            self._known_height = min(expected, self.height * (1 + _MARGIN_SHARE))
            if self.height > expected:
                self.rises, self._known_pace = 0, None
        return floor

    def note_diagnosis(self) -> None:
        """Fall silent for as long as the growth goes on at about its present pace."""
        self._known_pace = self.bytes_per_second
        self._known_height = self.height * (1 + _MARGIN_SHARE)

    def _note_rise(self, now: float, floor: int) -> None:
        if not self.rises:
            self._first_rise = now, floor
        self.rises, self.rose_at, self.height = self.rises + 1, now, floor
