"""What watching a program costs it in CPU, beside tracemalloc and memray.

Every variant is a live process, and they take short turns on one core, so a drift in the machine's
speed hits all alike. Memory layout moves a process's speed by a percent or two, so the whole is
repeated with fresh processes. A ratio is the median, over those, of CPU against the plain process.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).with_name("workloads.py")
STEPS_PER_TURN = {"langgraph_loop": 3, "malloc_heavy": 6}


def variants(workload, scratch):
    program = [str(WORKLOADS), workload]
    memray = [sys.executable, "-m", "memray", "run", "--quiet", "--force", "--output"]
    return {
        "plain": [sys.executable, *program],
        "plain again (noise)": [sys.executable, *program],
        "stanch run": [sys.executable, "-m", "stanch", "run", *program],
        "sampler alone": [sys.executable, *program, "sampler"],
        "tracemalloc, 1 frame": [sys.executable, *program, "tracemalloc"],
        "memray": [*memray, f"{scratch}/a", *program],
    }


def take_turn(process, steps):
    print(steps, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def one_repeat(workload, turns, seed):
    steps, rng = STEPS_PER_TURN[workload], random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        processes = {
            name: subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**os.environ, "PYTHONHASHSEED": str(seed)},
            )
            for name, command in variants(workload, scratch).items()
        }
        for process in processes.values():
            take_turn(process, 10 * steps)
        seconds = dict.fromkeys(processes, 0.0)
        for _ in range(turns):
            for name in rng.sample(list(processes), len(processes)):
                seconds[name] += take_turn(processes[name], steps)
        for process in processes.values():
            process.communicate()
    return {name: spent / seconds["plain"] for name, spent in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(STEPS_PER_TURN))
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--turns", type=int, default=100)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for workload in options.workloads:
        repeats = [one_repeat(workload, options.turns, seed) for seed in range(options.repeats)]
        print(f"\n{workload}: CPU against the plain program, median (lowest to highest)")
        for name in list(repeats[0])[1:]:
            ratios = [repeat[name] for repeat in repeats]
            print(
                f"  {name:28} {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
            )


if __name__ == "__main__":
    main()
