"""Check a process number that the user gave."""

import os

from ..._model.errors import UsageError
from ..._system.status import process_of_thread

_LARGEST_PID = 1 << 22


def require_other_process(pid: int) -> None:
    """Raise ProcessLookupError if `pid` is impossible or our own, and UsageError for a thread's."""
    if pid > _LARGEST_PID or pid == os.getpid():
        raise ProcessLookupError(pid)
    if (owner := process_of_thread(pid)) != pid:
        raise UsageError(f"{pid} is a thread. Give its process, {owner}.")
