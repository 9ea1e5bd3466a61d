"""Run clean-up as a multiprocessing finaliser, because its forked workers skip atexit handlers."""

import functools
import os
import sys
from collections.abc import Callable


def at_worker_exit(function: Callable[[], object]) -> None:
    """If this process is a multiprocessing worker, call `function` once when the worker ends."""
    if (
        "multiprocessing.util" in sys.modules
        and sys.modules["multiprocessing.process"].parent_process()
    ):
        _register(function, os.getpid())


@functools.cache
def _register(function: Callable[[], object], pid: int) -> None:
    """Register the finaliser. `pid` is only a cache key, so that each process registers once."""
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)
