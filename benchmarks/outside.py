"""What `stanch heap` costs on a large heap, beside guppy3's heap()."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from capture import HEAP, LARGE, MIB, SMALL, measure_guppy
from figures import Figure, print_table

REPEATS = 3

# The target wakes every millisecond, and reports the longest gap since it was last asked.
TARGET = """
import heap, os, select, time
while os.write(1, b"\\n") and os.read(0, 1):
    longest, last = 0, time.monotonic()
    while not select.select([0], [], [], 0.001)[0]:
        longest, last = max(longest, time.monotonic() - last), time.monotonic()
    os.read(0, 1), os.write(1, b"%f" % longest)
"""


def longest_gap(target, during):
    os.write(target.stdin.fileno(), b"x")
    result = during()
    os.write(target.stdin.fileno(), b"x")
    return result, float(target.stdout.readline())


def read_heap(pid, *, watch_memory=False):
    """Return the whole command's seconds and, if asked, the peak of its processes' proportional sizes."""
    command = [sys.executable, "-m", "stanch", "heap", str(pid), "--json", "-"]
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as stanch:
        while watch_memory and stanch.poll() is None:
            try:
                peak = max(
                    peak, sum(e.memory_full_info().pss for e in [stanch, *stanch.children()])
                )
            except psutil.Error:
                continue
            time.sleep(0.01)
        report = json.loads(stanch.stdout.read())
    largest = report["largest"][0]
    assert largest["holder"] == "heap.sessions"
    assert largest["retained_bytes"] > 0.8 * report["resident_bytes"]
    return time.perf_counter() - began, peak


def measure_stanch(objects):
    environment = {**os.environ, "OBJECTS": str(objects), "PYTHONPATH": str(Path(HEAP).parent)}
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", TARGET], env=environment, **pipes) as target:
        target.stdout.readline()
        runs = [longest_gap(target, lambda: read_heap(target.pid)) for _ in range(REPEATS)]
        seconds = statistics.median(each for (each, _), _ in runs)
        alone = max(longest_gap(target, lambda: time.sleep(seconds))[1] for _ in range(REPEATS))
        _, memory = read_heap(target.pid, watch_memory=True)
        resident = psutil.Process(target.pid).memory_info().rss
    return seconds, memory, resident, max(gap for _, gap in runs), alone


def main():
    guppy = measure_guppy(LARGE)
    seconds, memory, resident, gap, alone = measure_stanch(LARGE)
    small_seconds, *_ = measure_stanch(SMALL)
    peer = f"guppy3's `heap()` {guppy:.1f} s"
    print_table(
        [
            Figure("The whole command takes", f"{seconds:.1f} s", peer, seconds / guppy, 0.5),
            Figure(
                "Its memory, with its reader",
                f"{memory / MIB:.0f} MiB",
                f"the process, {resident / MIB:.0f} MiB",
                memory / resident,
                at_most=0.25,
            ),
            Figure(
                "Longest gap in a loop of 1 ms in the process",
                f"{gap * 1000:.1f} ms",
                f"without stanch, {alone * 1000:.1f} ms",
            ),
            Figure(
                "Time for ten times the objects",
                f"{seconds:.1f} s",
                f"a tenth of them, {small_seconds:.2f} s",
                seconds / small_seconds,
            ),
        ]
    )


if __name__ == "__main__":
    main()
