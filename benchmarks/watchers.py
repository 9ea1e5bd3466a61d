"""The ways to watch a program that the benchmarks compare, and the statistics of such a comparison."""

import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

CORES = sorted(os.sched_getaffinity(0))[:2]

# Student's t for a 95% interval, by the number of samples.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31}


@dataclass(frozen=True)
class Tool:
    name: str
    prefix: tuple[str, ...] = ()
    """What goes between `python` and a script or `-m`."""
    environment: dict[str, str] = field(default_factory=dict)

    def command(self, *arguments):
        return [sys.executable, *self.prefix, *map(str, arguments)]


PLAIN = Tool("a plain copy")
DEFAULT = Tool("stanch run", ("-m", "stanch", "run"))
ALWAYS_ON = Tool("stanch run --always-on", (*DEFAULT.prefix, "--always-on"))
MEMRAY = Tool("memray", ("-m", "memray", "run", "-qf", "--no-compress", "--output", os.devnull))
# Only its memory profiler runs. It writes its profiles to a file, and sends nothing anywhere.
DDTRACE = Tool(
    "ddtrace",
    (str(Path(__file__).with_name("with_ddtrace.py")),),
    {
        "DD_PROFILING_STACK_ENABLED": "false",
        "DD_PROFILING_LOCK_ENABLED": "false",
        "DD_PROFILING_EXCEPTION_ENABLED": "false",
        "DD_PROFILING_OUTPUT_PPROF": os.path.join(tempfile.gettempdir(), "ddtrace-benchmark"),
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
        "DD_REMOTE_CONFIGURATION_ENABLED": "false",
        "DD_CRASHTRACKING_ENABLED": "false",
        "DD_TRACE_ENABLED": "false",
    },
)


def environment_for(tool, seed):
    """Copies with the same hash seed lay out their dicts alike. Other seeds change the speed by 2%."""
    return {**os.environ, **tool.environment, "PYTHONHASHSEED": str(seed)}


def cpu_seconds(process):
    """The CPU time of a process and of the children that it has waited for."""
    times = psutil.Process(process).cpu_times()
    return time.clock_gettime(~process << 3 | 2) + times.children_user + times.children_system


def with_interval(ratios):
    """Describe ratios as their mean excess over 1, with its 95% confidence interval."""
    text = f"{statistics.fmean(ratios) - 1:+.1%}"
    if len(ratios) < 2:
        return text
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    return f"{text} ± {_T.get(len(ratios), 2.26) * error:.1%}"
