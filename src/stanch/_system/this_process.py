"""What /proc says of the calling process, and the settings that it keeps there. Linux only."""

import os
from contextlib import suppress
from pathlib import Path

from .status import read_briefly


def open_descriptors() -> list[int]:
    """The list includes the descriptor that was opened, and closed again, to make it."""
    return [int(name) for name in os.listdir("/proc/self/fd")]


def descriptor_path(descriptor: int) -> str:
    """A path by which other processes can open the descriptor's file while this process lives."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def proc_shows_our_pids() -> bool:
    """False when /proc is missing, or was mounted for another PID namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def pid_namespace_id() -> str:
    """A text that two processes share if process ids mean the same to both. Empty if unknown."""
    boot = read_briefly("/proc/sys/kernel/random/boot_id").decode().strip()
    try:
        return (
            f"{boot}/{os.readlink('/proc/self/ns/pid')}" if boot and proc_shows_our_pids() else ""
        )
    except OSError:
        return ""


def ptrace_scope() -> int:
    """Yama's restriction on who may trace whom, from 0 (none) to 3 (nobody may)."""
    return int(read_briefly("/proc/sys/kernel/yama/ptrace_scope") or 0)


def lower_priority(niceness: int) -> None:
    """Give way to other processes for the CPU, and be the OOM killer's first choice."""
    os.nice(niceness)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Where the kernel schedules each session as a group, only the group's niceness counts.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(niceness))
