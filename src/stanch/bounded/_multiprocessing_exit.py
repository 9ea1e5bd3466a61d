"""The forked workers of multiprocessing skip atexit, but they do run its own finalisers."""

import functools
import os
import sys
from collections.abc import Callable


def at_worker_exit(function: Callable[[], object]) -> None:
    """Have it called once, if this process is such a worker."""
    if (
        "multiprocessing.util" in sys.modules
        and sys.modules["multiprocessing.process"].parent_process()
    ):
        _register(function, os.getpid())


@functools.cache
def _register(function: Callable[[], object], pid: int) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)
