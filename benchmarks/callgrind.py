"""Count a watched workload's instructions. Callgrind's counts do not drift as the machine's speed does."""

import re
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from figures import progress

from stanch._runner.watch.watcher import RecordingLimits, Watcher

WORKLOADS = Path(__file__).with_name("workloads.py")
CALLGRIND = ["valgrind", "-q", "--tool=callgrind"]


class WithoutCaptures(Watcher):
    """Valgrind cannot run a capture, and the launcher's time for them is not the probe's."""

    def _request_next(self):
        pass


@contextmanager
def watched(workload, prefix=(), *, always_on=False):
    """Yield a function that has the workload work for some seconds, and returns its pid."""
    command = [*prefix, sys.executable, WORKLOADS, workload]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    limits = RecordingLimits(is_always_on=always_on)

    def work_for(seconds):
        print(seconds, file=process.stdin, flush=True)
        while not select.select([process.stdout], [], [], watcher.rest_seconds)[0]:
            watcher.tend()
        return process.stdout.readline().split()[-1]

    with (
        WithoutCaptures("run", workload, None, None, progress, limits=limits) as watcher,
        subprocess.Popen(command, env=watcher.environment(), **pipes) as process,
    ):
        watcher.started(process.pid)
        yield work_for


def profile(workload, folder, seconds, *, always_on=False):
    """Return callgrind's file for that many seconds of work, after the imports and a warm-up."""
    prefix = [*CALLGRIND, "--instr-atstart=no", f"--callgrind-out-file={folder}/%p.out"]
    with watched(workload, prefix, always_on=always_on) as work_for:
        pid = work_for(8)
        subprocess.run(["callgrind_control", "-i", "on", pid], check=True, capture_output=True)
        work_for(seconds)
        subprocess.run(["callgrind_control", "-d", pid], check=True, capture_output=True)
    return folder / f"{pid}.out.1"


def annotate(path, *options):
    """Return the total of instructions, and the listing by function."""
    command = ["callgrind_annotate", "--threshold=100", "--auto=no", *options, path]
    listing = subprocess.check_output(command, text=True)
    return int(re.search(r"([\d,]+) .*PROGRAM TOTALS", listing)[1].replace(",", "")), listing
