"""Decide how many calls of a function make a verdict, and take checkpoints between them."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol

from ..._analysis.series.phases import FEWEST_UNITS
from ..._model.report import Report, Verdict
from ..._system.memory import allowance, resident_bytes
from .recorder import Recorder

CHECKPOINTS = 24

# Without --units, a first round is sized from how fast the calls are and how much they keep. Fast
# functions get enough calls to fill a cache of a thousand entries, or to meet a rare error path.
_TRIAL_CALLS = (2, 6)
_ROUND_SECONDS = 4
_USUAL_CALLS = (240, 2400)
_SLOW_ROUND_SECONDS = 60
_FEWEST_CALLS = 2 * FEWEST_UNITS
_ROUND_BYTES = 512 << 20
_CHEAP_BYTES = 16 << 20
_MORE_ROUNDS = 3
_LONGEST_SECONDS = 180

Progress = Callable[[int, int | None], None]
"""Receives the calls made, and the calls planned once that is known."""


class Caller(Protocol):
    """The process that calls the function: a child under `check`, or the test's own process."""

    pid: int

    def call_until(self, goal: int, progress: Callable[[int], None]) -> None: ...

    def wait_for_capture(self, is_over: Callable[[], bool]) -> None: ...


def goals(done: int, last: int, count: int) -> Iterator[int]:
    """Yield the call counts for up to `count` checkpoints, after `done` and up to `last`.

    The gaps are uneven, so that no period in the program can make a sawtooth look like a slope.
    """
    first = done
    for step in range(1, count + 1):
        jitter = 0.6 * (step * step * 0.6180339887 % 1 - 0.5) if step < count else 0
        goal = first + round((step + jitter) * (last - first) / count)
        if goal > done:
            yield (done := goal)


class CheckPlan:
    def __init__(self, caller: Caller, recorder: Recorder, progress: Progress) -> None:
        self._caller = caller
        self._recorder = recorder
        self._progress = progress
        self._deadline = float("inf")

    @property
    def _done(self) -> int:
        return self._recorder.control.units

    def measure(self, units: int | None) -> Report:
        """Make `units` calls. With None, keep doubling the calls until the verdict is sure."""
        if units is not None:
            self._round(units, CHECKPOINTS)
            return self._recorder.report()
        self._deadline = time.monotonic() + _LONGEST_SECONDS
        is_complete = self._round(self._size_first_round(), CHECKPOINTS)
        report = self._recorder.report()
        for _ in range(_MORE_ROUNDS):
            if not is_complete or self._is_sure(report):
                break
            is_complete = self._round(2 * self._done, CHECKPOINTS // 2)
            report = self._recorder.report()
        return report

    def _is_sure(self, report: Report) -> bool:
        """Whether the verdict is final. A small leak in a short run may be a cache that fills."""
        if report.verdict is not Verdict.LEAK:
            return report.verdict is not Verdict.INCONCLUSIVE
        kept = sum(each.cost.value for each in report.findings) * self._done
        takes_resources = any(each.resources for each in report.findings)
        return takes_resources or kept > _CHEAP_BYTES or (report.seconds or 0) > _ROUND_SECONDS

    def _call_until(self, goal: int, planned: int | None) -> None:
        with self._recorder.peaks.during_calls(self._caller.pid):
            self._caller.call_until(goal, lambda done: self._progress(done, planned))

    def _size_first_round(self) -> int:
        warm, timed = _TRIAL_CALLS
        self._call_until(warm, None)
        began, resident = time.monotonic(), resident_bytes(self._caller.pid) or 0
        self._call_until(timed, None)
        seconds = (time.monotonic() - began) / (timed - warm)
        kept = ((resident_bytes(self._caller.pid) or 0) - resident) / (timed - warm)
        memory = allowance()
        room = min(_ROUND_BYTES, memory.free_bytes // 2) if memory else _ROUND_BYTES
        fewest, most = _USUAL_CALLS
        calls = min(max(_ROUND_SECONDS / seconds, fewest), most, _SLOW_ROUND_SECONDS / seconds)
        return max(round(min(calls, room / max(kept, 1))), _FEWEST_CALLS)

    def _round(self, last: int, checkpoints: int) -> bool:
        """Call up to number `last`, with checkpoints. Return False if memory or time ran out first."""
        last_growth_bytes, first_bytes = 0, resident_bytes(self._caller.pid) or 0
        for goal in goals(self._done, last, checkpoints):
            before, memory = resident_bytes(self._caller.pid) or 0, allowance()
            # Leave room for the next calls, and for a hash table among the growth so far to double.
            wanted = 2 * last_growth_bytes + (before - first_bytes) // 4
            has_room = memory is None or memory.free_bytes > wanted
            if has_room:
                self._call_until(goal, last)
                last_growth_bytes = (resident_bytes(self._caller.pid) or 0) - before
            if not has_room or not self._recorder.capture(
                self._caller.pid, self._caller.wait_for_capture
            ):
                self._recorder.note_stop()
                return False
            is_judgeable = (
                goal >= _FEWEST_CALLS and self._recorder.control.finished >= CHECKPOINTS // 2
            )
            if is_judgeable and time.monotonic() > self._deadline:
                return False
        return True
