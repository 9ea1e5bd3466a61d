"""Start a `stanch check` target from the test's own process, to drive its probe by hand."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

from stanch._recording.folders import describe
from stanch._runner.check.recorder import Recorder
from stanch._runner.check.target import parse_target
from stanch._runner.check.target_process import TargetProcess


@contextmanager
def probed_target(program):
    """Yield the process that has imported `program`, and its control page."""
    # A launcher adopts, reaps and kills all of its descendants. Here those would include the
    # PostgreSQL server that later tests share.
    with (
        patch("stanch._runner.check.recorder.adopt_orphans"),
        patch("stanch._runner.check.target_process.reap_orphans", lambda but: None),
        patch("stanch._runner.check.target_process.kill_descendants"),
        Recorder(describe("check", program.stem, None), None) as recorder,
    ):
        target = TargetProcess(parse_target(f"{program}:step"), sys.executable, recorder, 60, False)
        try:
            target.wait_until_imported()
            yield target, recorder.control
        finally:
            target.close(gently=False)
