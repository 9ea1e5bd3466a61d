"""What one capture of a large heap costs, beside guppy3's heap()."""

import os
import statistics
import subprocess
import sys
import threading
from pathlib import Path

from figures import Figure, print_table

from stanch._recording.folders import describe
from stanch._runner.check.recorder import Recorder
from stanch._runner.check.target import parse_target
from stanch._runner.check.target_process import TargetProcess
from stanch._system.memory import resident_bytes

HEAP = Path(__file__).with_name("heap.py")
LARGE, SMALL = 5_000_000, 500_000
REPEATS = 5
MIB = 1 << 20


def kib_fields(path, *names):
    lines = Path(path).read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(names))


def watch_memory(pid, peaks, stop):
    """The capture process's own pages and page tables, as the kernel counts them."""
    while not stop.wait(0.005):
        try:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                own = kib_fields(f"/proc/{child}/smaps_rollup", "Private_Dirty")
                peaks.append(own + kib_fields(f"/proc/{child}/status", "VmPTE"))
        except OSError:
            continue


def measure_stanch(objects):
    os.environ["OBJECTS"] = str(objects)
    with Recorder(describe("check", "heap", None), None) as recorder:
        worker = TargetProcess(parse_target(f"{HEAP}:step"), sys.executable, recorder, 600, False)

        def capture():
            assert recorder.capture(worker.pid, worker.wait_for_capture)
            return recorder.control.pause_ns / 1e9, recorder.control.capture_ns / 1e9

        try:
            worker.wait_until_imported()
            pauses, durations = zip(*(capture() for _ in range(REPEATS)), strict=True)
            # Apart from the timed ones, since reading a process's memory map slows it down.
            peaks, stop = [], threading.Event()
            watcher = threading.Thread(target=watch_memory, args=(worker.pid, peaks, stop))
            watcher.start()
            for _ in range(REPEATS):
                capture()
            stop.set()
            watcher.join()
            resident = resident_bytes(worker.pid)
        finally:
            worker.close(gently=False)
    return statistics.median(pauses), statistics.median(durations), max(peaks), resident


def measure_guppy(objects):
    environment = {**os.environ, "OBJECTS": str(objects)}
    runs = (subprocess.check_output([sys.executable, HEAP], env=environment) for _ in range(2))
    return statistics.median(map(float, runs))


def main():
    guppy = measure_guppy(LARGE)
    pause, duration, extra, resident = measure_stanch(LARGE)
    _, small_duration, _, _ = measure_stanch(SMALL)
    peer = f"guppy3's `heap()` {guppy:.1f} s"
    print_table(
        [
            Figure("The program pauses for", f"{pause * 1000:.0f} ms", peer, pause / guppy),
            Figure(
                "The checkpoint is written after", f"{duration:.2f} s", peer, duration / guppy, 0.2
            ),
            Figure(
                "Extra memory: the capture's own pages and page tables",
                f"{extra / MIB:.0f} MiB",
                f"the process, {resident / MIB:.0f} MiB",
                extra / resident,
                at_most=0.1,
            ),
            Figure(
                "Time for each object",
                f"{duration / LARGE * 1e9:.0f} ns",
                f"a tenth of the objects, {small_duration / SMALL * 1e9:.0f} ns",
                duration / LARGE / (small_duration / SMALL),
            ),
        ]
    )


if __name__ == "__main__":
    main()
