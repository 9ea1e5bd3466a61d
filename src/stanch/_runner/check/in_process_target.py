"""Judge a function that another process calls in its own time, as `stanch.testing` does."""

import os
import time
from collections.abc import Callable
from dataclasses import replace

from ..._model.errors import StanchError
from ..._model.report import Report
from ..._recording.folders import describe
from ..capture.control_page import Control
from .check_plan import CheckPlan
from .recorder import Recorder

_POLL_SECONDS = 0.002


class _Guest:
    """Our parent. Its test runner has its own ideas about time limits, so there are none here."""

    def __init__(self, control: Control) -> None:
        self.pid = os.getppid()
        self._control = control

    def call_until(self, goal: int, progress: Callable[[int], None]) -> None:
        self._control.call_goal = goal
        self._wait(lambda: self._control.units >= goal)

    def wait_for_capture(self, is_over: Callable[[], bool]) -> None:
        self._wait(is_over)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            if os.getppid() != self.pid or self._control.probe_off:
                raise StanchError("The test has ended.")
            time.sleep(_POLL_SECONDS)


def judge_parent(
    descriptor: int, main: str, name: str, units: int | None, tolerance: int | None
) -> Report:
    """`descriptor` is the parent's control page, and `main` stands in for its `__main__`."""
    with Recorder(describe("check", main, tolerance, os.getppid()), None, descriptor) as recorder:
        rounds = CheckPlan(_Guest(recorder.control), recorder, lambda done, total: None)
        return replace(rounds.measure(units), program=name)
