"""What /proc/PID/stat and /proc/PID/status say of a process. Linux only."""

import os
from typing import NamedTuple

from .cgroup_files import PROC, read_numbers


class Status(NamedTuple):
    name: str
    parent: int
    session: int
    threads: int
    started_boot_ns: int
    has_ended: bool
    is_capture: bool


def read_status(pid: int) -> Status | None:
    """None once it is gone."""
    name, _, rest = read_briefly(f"/proc/{pid}/stat").rpartition(b")")
    fields = rest.split()
    if len(fields) < 36:
        return None
    threads = int(fields[17])
    return Status(
        name.partition(b"(")[2].decode(errors="replace"),
        parent=int(fields[1]),
        session=int(fields[3]),
        threads=threads,
        started_boot_ns=int(fields[19]) * 10**9 // os.sysconf("SC_CLK_TCK"),
        # A zombie with threads is a live process whose first thread has ended.
        has_ended=fields[0] in b"ZX" and threads <= 1,
        # A capture is told by sending no signal at its end: it takes its name only later.
        is_capture=fields[35] == b"0",
    )


def seccomp_filters(pid: int | str) -> int:
    """How many its main thread is under. Before Linux 5.9, any number of them counts as 1."""
    status = read_numbers(PROC / f"{pid}/status")
    return status.get("Seccomp_filters:") or min(status.get("Seccomp:", 0), 1)


def read_briefly(path: str) -> bytes:
    """A line of /proc, or nothing. These are polled, and a file object would triple the cost."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


class Life:
    """One process, which a later one with the same id is not taken for."""

    def __init__(self, pid: int) -> None:
        """Raises ProcessLookupError if it is gone already."""
        status = read_status(pid)
        if status is None:
            raise ProcessLookupError(pid)
        self._pid, self._started = pid, status.started_boot_ns

    @property
    def goes_on(self) -> bool:
        status = read_status(self._pid)
        return bool(status and not status.has_ended and status.started_boot_ns == self._started)
