"""Direct and judge `assert_no_leak`, from a child of the test's process."""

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


class _TestProcess:
    """The test's process, which is this one's parent. Time limits are left to its test runner."""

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
    descriptor: int,
    main: str,
    name: str,
    units: int | None,
    tolerance: int | None,
    max_peak: int | None,
) -> Report:
    """Check the function `name`, which the parent calls. `descriptor` is the parent's control page.

    `main` is the parent's script, which reports show in place of `__main__`.
    """
    run = replace(describe("check", main, tolerance, os.getppid()), max_peak_bytes=max_peak)
    with Recorder(run, None, descriptor) as recorder:
        plan = CheckPlan(_TestProcess(recorder.control), recorder, lambda done, total: None)
        return recorder.with_peak(replace(plan.measure(units), program=name))
