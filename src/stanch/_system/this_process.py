"""What /proc says of the calling process, and the settings that it keeps there."""

import os
import re
from contextlib import suppress
from pathlib import Path

from .kernel_files import read_short_file


def open_descriptors() -> list[int]:
    """List our descriptors. One of them was opened only to make the list, and is closed again."""
    return [int(name) for name in os.listdir("/proc/self/fd")]


def descriptor_path(descriptor: int) -> str:
    """A path by which other processes can open the descriptor's file while this process lives."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def descriptors_behind(path: Path | None) -> list[int]:
    """Return the descriptor that a path such as /dev/stdout or /dev/fd/63 stands for, if any."""
    name = os.path.abspath(path).replace("/dev/stdout", "/dev/fd/1") if path else ""
    return [int(number) for number in re.findall(r"^/(?:dev|proc/self)/fd/(\d+)$", name)]


def may_name_descriptor(path: Path) -> bool:
    """Whether a path lies where the kernel shows open descriptors as files."""
    return os.path.abspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/"))


def proc_shows_our_pids() -> bool:
    """False when /proc is missing, or was mounted for another PID namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def pid_namespace_id() -> str:
    """A text that two processes share if process ids mean the same to both. Empty if unknown."""
    boot = read_short_file("/proc/sys/kernel/random/boot_id").decode().strip()
    with suppress(OSError):
        if boot and proc_shows_our_pids():
            return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    return ""


def ptrace_scope() -> int:
    """Yama's restriction on who may trace whom, from 0 (none) to 3 (nobody may)."""
    return int(read_short_file("/proc/sys/kernel/yama/ptrace_scope") or 0)


def volunteer_for_oom_kill() -> None:
    """Be the OOM killer's first choice, so that a program with the same limit is spared."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def lower_priority(niceness: int) -> None:
    """Give way to other processes for the CPU, and be the OOM killer's first choice."""
    os.nice(niceness)
    volunteer_for_oom_kill()
    # Where the kernel schedules each session as a group, only the group's niceness counts.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(niceness))
