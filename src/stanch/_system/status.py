"""What /proc/PID says about one process."""

import os
from contextlib import suppress
from typing import NamedTuple

from .kernel_files import PROC, read_file, read_numbers, read_short_file
from .mappings import read_mappings
from .memory import resident_bytes


class Status(NamedTuple):
    name: str
    parent: int
    session: int
    threads: int
    started_boot_ns: int
    has_ended: bool
    is_capture: bool
    """Whether it is the short-lived clone in which stanch takes a checkpoint."""


def read_status(pid: int) -> Status | None:
    """Parse /proc/PID/stat. Returns None if the process is gone."""
    name, _, rest = read_short_file(f"/proc/{pid}/stat").rpartition(b")")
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
        # A capture is recognised by its exit signal of 0, since it sets its name only later.
        is_capture=fields[35] == b"0",
    )


def seccomp_filters(pid: int | str) -> int:
    """Count the seccomp filters on the main thread. Before Linux 5.9 the count is at most 1."""
    status = read_numbers(PROC / f"{pid}/status")
    return status.get("Seccomp_filters:") or min(status.get("Seccomp:", 0), 1)


def process_of_thread(thread_id: int) -> int:
    """Return the pid of the process that a thread belongs to, or `thread_id` if that is unknown."""
    return read_numbers(PROC / f"{thread_id}/status").get("Tgid:", thread_id)


def require_right_to_inspect(pid: int) -> None:
    """Raise PermissionError if we may not read a process's memory map, or OSError if it is gone."""
    (PROC / f"{pid}/maps").open("rb").close()


def mapped_files(pid: int) -> list[str]:
    """Return the name behind each named mapping. Empty if the process is exiting or unreadable."""
    return [each.name for each in read_mappings(pid) if each.name]


def descriptor_targets(pid: int) -> dict[int, str]:
    """Map each open descriptor to its target, such as a path or `socket:[123]`. Raises OSError."""
    targets = {}
    for number in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            targets[int(number)] = os.readlink(f"/proc/{pid}/fd/{number}")
    return targets


def started_with_variable(pid: int, entry: str) -> bool:
    """Whether a process was started with `entry`, written as NAME=value, in its environment."""
    return entry in read_file(PROC / f"{pid}/environ").split("\0")


def runs_executable(pid: int, path: str) -> bool:
    return bool(_is_same_file(f"/proc/{pid}/exe", path))


def sees_same_file(pid: int, path: str) -> bool:
    """Whether an absolute path leads to the same file for the process as it does for us."""
    return bool(_is_same_file(f"/proc/{pid}/root{path}", path))


def is_in_other_network_namespace(pid: int) -> bool:
    return _is_same_file(f"/proc/{pid}/ns/net", "/proc/self/ns/net") is False


def is_in_our_pid_namespace(pid: int) -> bool:
    return bool(_is_same_file(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid"))


def _is_same_file(one: str, other: str) -> bool | None:
    with suppress(OSError):
        return os.path.samefile(one, other)
    return None


class ProcessHandle:
    """Follows one process. Raises ProcessLookupError if the process is gone already."""

    def __init__(self, pid: int) -> None:
        status = read_status(pid)
        if status is None:
            raise ProcessLookupError(pid)
        self._pid, self._started = pid, status.started_boot_ns

    def is_alive(self) -> bool:
        """False once the process has ended, even if a later process has been given its pid."""
        status = read_status(self._pid)
        return bool(status and not status.has_ended and status.started_boot_ns == self._started)

    def resident_bytes(self) -> int:
        return resident_bytes(self._pid) or 0

    def mapped_files(self) -> list[str]:
        return mapped_files(self._pid)
