"""What watching a healthy program costs in CPU, beside ddtrace and memray. Needs two idle cores.

A watched and a plain copy work side by side and swap cores ten times a second, so a drift in the
machine's speed hits both alike. A figure is the ratio of their CPU time per step, with the launcher
and the captures counted. Each pair is repeated with fresh processes, which gives the interval.
"""

import argparse
import os
import statistics
import subprocess
from itertools import count
from pathlib import Path

from figures import Figure, print_table, progress
from watchers import (
    ALWAYS_ON,
    CORES,
    DDTRACE,
    DEFAULT,
    MEMRAY,
    PLAIN,
    cpu_seconds,
    environment_for,
    with_interval,
)

WORKLOADS = Path(__file__).with_name("workloads.py")
TURN_SECONDS = 0.1
FIRST_SECONDS = 20
SEEDS = count(1)


class Copy:
    def __init__(self, workload, tool, seed):
        self.process = subprocess.Popen(
            tool.command(WORKLOADS, workload),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=environment_for(tool, seed),
        )
        self.steps, self.pid = 0, None

    def begin(self, seconds, core):
        if self.pid:
            os.sched_setaffinity(self.pid, {core})
        print(seconds, file=self.process.stdin, flush=True)

    def end(self):
        steps, self._own, self._captures, pid = map(float, self.process.stdout.readline().split())
        self.steps, self.pid = self.steps + steps, int(pid)

    def totals(self):
        """The steps so far, and the CPU seconds of the program, its captures and its launcher."""
        launcher = cpu_seconds(self.process.pid) if self.pid != self.process.pid else 0
        return self.steps, self._own, self._captures, launcher

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0


class Pair:
    """A watched and a plain copy, whose imports are done before the first span."""

    def __init__(self, workload, tool):
        progress(f"  {workload} under {tool.name}")
        seed = next(SEEDS)
        self._copies = [Copy(workload, tool, seed), Copy(workload, PLAIN, seed)]
        self._turn(0, 0)

    def _turn(self, number, seconds):
        for index, copy in enumerate(self._copies):
            copy.begin(seconds, CORES[(index + number) % 2])
        for copy in self._copies:
            copy.end()

    def span(self, seconds):
        """Return the CPU of the program, its captures and its launcher, as shares of the plain copy's."""
        before = [copy.totals() for copy in self._copies]
        for number in range(round(seconds / TURN_SECONDS)):
            self._turn(number, TURN_SECONDS)
        (steps, *watched), (plain_steps, plain, *_) = (
            [now - then for now, then in zip(copy.totals(), first, strict=True)]
            for copy, first in zip(self._copies, before, strict=True)
        )
        return [each / steps / (plain / plain_steps) for each in watched]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for copy in self._copies:
            copy.close()


def first_spans(workload, tool, repeats, seconds=FIRST_SECONDS):
    spans = []
    for _ in range(repeats):
        with Pair(workload, tool) as pair:
            spans.append(pair.span(seconds))
    return spans


def figure(measure, spans, beside, at_most=None):
    own, captures, launcher = map(statistics.fmean, zip(*spans, strict=True))
    parts = f"program {own - 1:+.1%}, captures {captures:.1%}, launcher {launcher:.1%}"
    ours = f"{with_interval(list(map(sum, spans)))} ({parts})"
    return Figure(measure, ours, beside, own + captures + launcher, at_most)


def peer(workload, tool, repeats, seconds):
    ratios = list(map(sum, first_spans(workload, tool, repeats, seconds)))
    return f"{tool.name} {with_interval(ratios)}"


def figures_of(workload, title, target, repeats, later_seconds):
    peers = f"{peer(workload, DDTRACE, 3, 5)}; {peer(workload, MEMRAY, 1, 3)}"
    early = first_spans(workload, ALWAYS_ON, repeats - 1)
    with Pair(workload, ALWAYS_ON) as pair:
        early.append(pair.span(FIRST_SECONDS))
        later = [pair.span(later_seconds / 4) for _ in range(4)]
    return [
        figure(f"{title}, always on: first {FIRST_SECONDS} s", early, peers, target),
        figure(f"{title}, always on: the next {later_seconds} s", later, PLAIN.name, target),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, loop = parser.parse_args().repeats, "langgraph_loop"
    figures = figures_of(loop, "LangGraph loop", 1.01, repeats, 160)
    figures += figures_of("malloc_heavy", "Heavy on malloc", 1.02, repeats, 60)
    default = first_spans(loop, DEFAULT, 3)
    figures.append(
        figure(f"LangGraph loop, default: first {FIRST_SECONDS} s", default, PLAIN.name, 1.1)
    )
    noise = list(map(sum, first_spans(loop, PLAIN, repeats, 6)))
    figures.append(
        Figure(
            "Noise: another plain copy", with_interval(noise), PLAIN.name, statistics.fmean(noise)
        )
    )
    print_table(figures)


if __name__ == "__main__":
    main()
