"""Run a script, or `-m` and a module, under ddtrace's profiler but without the rest of ddtrace."""

import runpy
import sys

import ddtrace.profiling.auto  # noqa: F401

if sys.argv[1] == "-m":
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
