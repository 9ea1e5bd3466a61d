"""What watching a program costs in CPU, beside tracemalloc and memray. Needs two idle cores.

A watched and a plain copy work side by side and swap cores four times a second, so a drift in the
machine's speed hits both alike. Memory layout moves a process's speed by a percent or two, so each
pair is repeated with fresh processes. A figure is the mean ratio of their CPU time per step.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import psutil
from figures import Figure, print_table, progress

WORKLOADS = Path(__file__).with_name("workloads.py")
TURN_SECONDS = 0.25
FIRST_SECONDS, SETTLING_SECONDS = 20, 100
STANCH = ["-m", "stanch", "run"]
MEMRAY = ["-m", "memray", "run", "--quiet", "--force", "--no-compress", "--output", os.devnull]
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

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0


def compare(workload, watched, seconds):
    """Against a fresh plain copy: the program's own CPU, and that with captures and launcher."""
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
    pair[1].close()
    plain = (last[1][0] - first[1][0]) / pair[1].steps
    return [
        (end - start) / watched.steps / plain for start, end in zip(first[0], last[0], strict=True)
    ]


def afresh(workload, repeats, seconds, before=(), after=()):
    progress(f"  {workload} {' '.join([*before[1:2], *after]) or 'plain'}")
    results = []
    for _ in range(repeats):
        copy = Copy(workload, before, after)
        results.append(compare(workload, copy, seconds)[0])
        copy.close()
    return results


def under_stanch_run(workload, repeats):
    """Two copies, at their start and then again after they have worked, not idled, for two minutes."""
    progress(f"  {workload} stanch run")
    copies, early = [], []
    for _ in CORES:
        copies.append(Copy(workload, STANCH))
        early.append(compare(workload, copies[-1], FIRST_SECONDS))
    for copy, core in zip(copies, CORES, strict=True):
        os.sched_setaffinity(int(copy.pid), {core})
        copy.begin(SETTLING_SECONDS)
    for copy in copies:
        copy.end()
    late = []
    for copy in copies:
        late += [compare(workload, copy, 10) for _ in range(repeats)]
        copy.close()
    return early, late


def figure(measure, ratios, peer="a plain copy", at_most=None):
    mean = statistics.fmean(ratios)
    ours = f"{mean - 1:+.1%} ({min(ratios) - 1:+.0%} to {max(ratios) - 1:+.0%})"
    return Figure(measure, ours, peer, mean, at_most)


def beside(workload, name, **how):
    return f"{name} {statistics.fmean(afresh(workload, 2, 2, **how)) - 1:+.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    loop, heavy = "langgraph_loop", "malloc_heavy"
    peers = [
        beside(loop, "memray", before=MEMRAY),
        beside(loop, "tracemalloc", after=["tracemalloc"]),
    ]
    early, late = (list(zip(*each, strict=True)) for each in under_stanch_run(loop, repeats))
    print_table(
        [
            figure(
                "After two minutes of work, everything", late[1], ", ".join(peers), at_most=1.03
            ),
            figure("After two minutes, the program's own CPU", late[0]),
            figure("In the first 20 s, everything", early[1], at_most=1.03),
            figure("In the first 20 s, the program's own CPU", early[0]),
            figure(
                "A loop that is heavy on malloc, its own CPU in the first 6 s",
                afresh(heavy, repeats, 5, before=STANCH),
                beside(heavy, "memray", before=MEMRAY),
            ),
            figure("Noise: another plain copy", afresh(loop, repeats, 4)),
        ]
    )


if __name__ == "__main__":
    main()
