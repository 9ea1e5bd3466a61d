"""Only the captures that nobody waits for give way to the program."""

import os

import psutil
import pytest

from stanch._runner.capture.captures import Captures
from support.probed import probed_target
from support.serving import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("can_wait", "lowered_by"), [(False, 0), (True, 7)])
def test_a_capture_lowers_its_own_priority_and_never_the_programs(tmp_path, can_wait, lowered_by):
    program = tmp_path / "program.py"
    program.write_text("def step(): pass\n")

    with probed_target(program) as (worker, control):
        host = psutil.Process(worker.pid)
        captures = Captures(control, tmp_path, worker.pid, is_live=True)
        # The capture waits to open this pipe, so it cannot be over before it is seen.
        pipe = captures.files(control.requested + 1)[0].with_suffix(".partial")
        os.mkfifo(pipe)
        captures.request(None, can_wait=can_wait)
        captures.allow(captures.choose(captures.memory()), 60)
        [capture] = wait_until(
            lambda: [it for it in host.children() if it.status() == "sleeping"], "the capture"
        )
        priorities = host.nice(), capture.nice()
        pipe.read_bytes()

    assert priorities == (os.nice(0), min(os.nice(0) + lowered_by, 19))
