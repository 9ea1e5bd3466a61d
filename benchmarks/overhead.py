"""What watching a program costs in CPU, beside tracemalloc and memray. Needs two idle cores.

A watched and a plain copy work side by side and swap cores four times a second, so a drift in the
machine's speed hits both alike. Memory layout moves a process's speed by a percent or two, so each
pair is repeated with fresh processes. A figure is the ratio of their CPU time per step.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import psutil

WORKLOADS = Path(__file__).with_name("workloads.py")
TURN_SECONDS = 0.25
SETTLED_AGE_SECONDS = 130
CORES = sorted(os.sched_getaffinity(0))[:2]


class Copy:
    def __init__(self, workload, before=(), after=()):
        self.process = subprocess.Popen(
            [sys.executable, *before, WORKLOADS, workload, *after],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.steps = 0

    def begin(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)

    def end(self):
        """Returns the CPU seconds so far: of the program, and of it with captures and launcher."""
        steps, own, children, self.pid = map(float, self.process.stdout.readline().split())
        self.steps += steps
        launcher = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        return own, own + children + launcher * (self.pid != self.process.pid)


def settled(workload, launcher):
    """A copy that has worked, and not idled: stanch spends freely on the first work that it sees."""
    copy = Copy(workload, launcher)
    copy.begin(SETTLED_AGE_SECONDS)
    copy.end()
    return copy


def compare(workload, watched, seconds):
    pair = [watched, Copy(workload)]

    def turn(number):
        for copy in pair:
            copy.begin(TURN_SECONDS)
        spent = [copy.end() for copy in pair]
        for index, copy in enumerate(pair):
            os.sched_setaffinity(int(copy.pid), {CORES[(index + number) % 2]})
        return spent

    turn(0)
    first = turn(1)
    for copy in pair:
        copy.steps = 0
    for number in range(round(seconds / TURN_SECONDS)):
        last = turn(number)
    for copy in pair:
        copy.process.communicate()
    plain = (last[1][0] - first[1][0]) / pair[1].steps
    return [
        (end - start) / watched.steps / plain for start, end in zip(first[0], last[0], strict=True)
    ]


def show(name, results):
    own, whole = (sorted(column) for column in zip(*results, strict=True))
    spread = f"({own[0]:.3f} to {own[-1]:.3f})"
    print(
        f"  {name:36} {statistics.median(own):.3f} {spread}   {statistics.median(whole):.3f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["langgraph_loop", "malloc_heavy"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    stanch = ["-m", "stanch", "run"]
    memray = ["-m", "memray", "run", "--quiet", "--force", "--no-compress", "--output", os.devnull]
    for name in options.workloads:
        print(f"{name + ':':38} program (range)          with captures and launcher")
        for label, before, after, repeats, seconds in [
            ("memray", memray, [], 2, 3),
            ("tracemalloc, 1 frame", [], ["tracemalloc"], 2, 3),
            ("stanch run, first 20 s", stanch, [], 1, 18),
            ("plain again (noise)", [], [], options.repeats, 4),
            ("stanch's samplers", [], ["sampler"], options.repeats, 5),
        ]:
            show(label, [compare(name, Copy(name, before, after), seconds) for _ in range(repeats)])
        show("stanch run, after two busy minutes", [compare(name, settled(name, stanch), 30)])


if __name__ == "__main__":
    main()
