"""Tell a run that is still going from one whose process has died.

On the same machine, and in the same container, /proc gives the answer at once. From anywhere else,
a run counts as dead when its heartbeat has been silent for a minute, by the store's clock.
"""

import os

from ..._system.status import read_status
from ..._system.this_process import pid_namespace_id

HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 60


def process_identity() -> str:
    """Return "<pid namespace> <pid> <start time>" for the `owner` column, or "" if unknown."""
    namespace, pid = pid_namespace_id(), os.getpid()
    start_ticks = _start_ticks(pid)
    return f"{namespace} {pid} {start_ticks}" if namespace and start_ticks else ""


def is_alive(process: str, silent_seconds: float) -> bool:
    """Return whether the process with this `process_identity` is still running."""
    if process and process.split()[0] == pid_namespace_id():
        _, pid, start_ticks = process.split()
        if found := _start_ticks(int(pid)):
            return found == start_ticks
        try:
            os.kill(int(pid), 0)  # /proc may be hiding another user's process
        except ProcessLookupError:
            return False
        except OSError:
            pass
    return silent_seconds < _SILENCE_SECONDS


def _start_ticks(pid: int) -> str | None:
    """Return a process's start time in clock ticks, "dead" if it has ended, or None if unseen."""
    status = read_status(pid)
    if status is None:
        return None
    ticks = round(status.started_boot_ns * os.sysconf("SC_CLK_TCK") / 10**9)
    return "dead" if status.has_ended else str(ticks)
