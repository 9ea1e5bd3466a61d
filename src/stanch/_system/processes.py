"""Adopt, reap and kill descendants, and take a census of a program's descriptors and children."""

import ctypes
import os
import signal
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

import psutil

from .._model.census import Census, Child, Descriptor
from .gpu import gpu_bytes
from .kernel_files import read_short_file
from .sockets import inet_sockets
from .status import descriptor_targets, read_status, started_with_variable

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# Only this many children are measured by PSS, for which the kernel walks their page tables.
_CHILDREN_MEASURED_EXACTLY = 500


@cache
def _prctl() -> Callable[..., int]:
    """Look prctl up once, in `adopt_orphans`, so that no forked child calls the dynamic loader."""
    return ctypes.CDLL(None).prctl


def adopt_orphans() -> None:
    """Have descendants whose parent dies become our children, so that they stay in sight."""
    _prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """Have the kernel kill us when our parent ends.

    The setting survives exec(), unless the new program is setuid or has file capabilities. A forked
    child does not inherit it.
    """
    _prctl()(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def reap_orphans(but: Collection[int]) -> None:
    """Reap children that have ended, as init would, and stop at any whose pid is in `but`."""
    with suppress(ChildProcessError):
        while (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and ended.si_pid not in but:
            os.waitpid(ended.si_pid, 0)


def kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def with_descendants(pids: Collection[int]) -> set[int]:
    """Return those of `pids` that still exist, and all their descendants."""
    found: set[int] = set()
    for pid in pids:
        if pid not in found:
            with suppress(psutil.Error):
                found |= {pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))}
    return found


def take_census(pid: int, helpers: Collection[int] = (), *, with_orphans: bool) -> Census | None:
    """List a program's descriptors and descendants. Returns None if it is gone or unreadable.

    `helpers` are stanch's own processes, which are left out. With `with_orphans`, every other
    descendant of the calling process counts as an orphan of the program.
    """
    try:
        program = psutil.Process(pid)
        descriptors = _descriptors(pid)
        limit = program.rlimit(psutil.RLIMIT_NOFILE)[0]
        everyone = program.children(recursive=True)
        related = {each.pid for each in everyone}
        if with_orphans:
            related |= {each.pid for each in program.parents()}
            everyone = psutil.Process().children(recursive=True)
    except (psutil.Error, OSError):
        return None
    others = [
        each
        for each in everyone
        if each.pid not in (pid, *helpers) and (each.pid in related or not _is_helper(each.pid))
    ]
    children = [
        _child(each, is_orphan=each.pid not in related, exactly=index < _CHILDREN_MEASURED_EXACTLY)
        for index, each in enumerate(others)
    ]
    return Census(
        descriptors,
        limit if limit > 0 else None,
        [child for child in children if child],
        gpu_bytes({pid, *(each.pid for each in others)}),
        sum(map(int, read_short_file(f"/proc/{pid}/schedstat").split()[1:2])),
    )


def _is_helper(pid: int) -> bool:
    return started_with_variable(pid, "STANCH_HELPER=1")


def _child(process: psutil.Process, *, is_orphan: bool, exactly: bool) -> Child | None:
    status = read_status(process.pid)
    if status is None or status.is_capture or (is_orphan and status.has_ended):
        return None
    memory = 0
    with suppress(psutil.Error):
        sizes = process.memory_info()
        memory = sizes.rss - sizes.shared
        if exactly:
            memory = process.memory_full_info().pss
    return Child(status.name, status.started_boot_ns, memory, is_orphan)


def _descriptors(pid: int) -> list[Descriptor]:
    targets = descriptor_targets(pid)
    sockets = inet_sockets(
        f"/proc/{pid}/fd/{number}"
        for number, target in targets.items()
        if target.startswith("socket:")
    )
    listening = {each.port for each in sockets if each.is_listening}
    names = {}
    for each in sockets:
        # Name an accepted connection by our port. A client's address is private data,
        # and grouping by it would put every connection in a group of its own.
        if each.port in listening:
            names[f"socket:[{each.inode}]"] = f"socket on port {each.port}"
        elif each.peer:
            names[f"socket:[{each.inode}]"] = f"socket to {each.peer}"
    return [Descriptor(number, names.get(it) or _kind(it)) for number, it in targets.items()]


def _kind(target: str) -> str:
    if target.startswith("/"):
        return "file"
    kind, _, detail = target.partition(":")
    return detail.strip("[]") if kind == "anon_inode" else kind
