"""Say why a capture left no checkpoint. The numbers mirror _native/probe/control.h."""

import errno
import os
from pathlib import Path

from ..._model.quantities import format_size
from ..._system.memory import counts_copies_in_full
from ..._system.signals import signal_name
from .control_page import Control

OVER_ALLOWANCE, UNKNOWN_FILTER, UNKNOWN_VERSION, NO_INTERPRETER = range(1000, 1004)
CLONE_REFUSED = 2000

FOR_WANT_OF_MEMORY = (OVER_ALLOWANCE, errno.ECANCELED, errno.ENOMEM, CLONE_REFUSED + errno.ENOMEM)
FOR_WANT_OF_DISK = (errno.ENOSPC, errno.EDQUOT)

UNDER_UNKNOWN_FILTER = (
    "The program is under a seccomp filter that stanch is not under, and which could kill it for a "
    "call that the probe makes. If the filter allows new processes, set STANCH_TRUST_SECCOMP=1 for "
    "stanch."
)
_PROCESS_LIMIT = "a limit on processes is reached. Raise pids.max or ulimit -u."


def describe_failure(control: Control, folder: Path) -> str | None:
    """Explain the outcome of the last capture, or return None if it succeeded."""
    outcome = control.outcome
    if outcome >= CLONE_REFUSED:
        return f"A capture could not start: {_refusal(outcome - CLONE_REFUSED)}"
    if outcome < 0:
        return f"A capture was ended by {signal_name(-outcome)}."
    if outcome in (*FOR_WANT_OF_DISK, errno.EFBIG):
        return (
            f"Could not write a checkpoint to {folder}: {os.strerror(outcome)}. "
            "Free some space, or put the recording elsewhere with --out."
        )
    return {
        0: None,
        OVER_ALLOWANCE: f"A capture was given up: it needed over {format_size(control.capture_bytes)}, "
        "which could not be spared. Raise the limit to see more.",
        UNKNOWN_FILTER: UNDER_UNKNOWN_FILTER,
        errno.ECANCELED: "A capture was called off because memory was running out. Raise the limit "
        "to see more.",
        errno.ENOMEM: "The kernel refused a capture more memory. If ulimit -v is set, raise it.",
        errno.ETIMEDOUT: _timeout(control),
        errno.EDEADLK: "The probe's tables were caught half updated, by a fork or a signal.",
    }.get(outcome, f"A capture into {folder} failed: {os.strerror(outcome)}.")


def describe_thread_failure(number: int) -> str:
    if number == UNKNOWN_FILTER:
        return UNDER_UNKNOWN_FILTER
    cause = _PROCESS_LIMIT if number == errno.EAGAIN else f"{os.strerror(number)}."
    return f"The probe's thread could not start: {cause}"


def why_in_place() -> str:
    if counts_copies_in_full():
        return "With overcommit off, a copy of the program could make its allocations fail"
    return "Memory was too tight to risk a copy of the program"


def _refusal(number: int) -> str:
    if number == errno.EAGAIN:
        return _PROCESS_LIMIT
    if number == errno.ENOMEM:
        return "the kernel had no memory for a new process."
    return f"clone() was refused ({os.strerror(number)}), as a sandbox or an emulator may do."


def _timeout(control: Control) -> str:
    if control.was_in_place:
        return (
            f"{why_in_place()}, so a capture paused it instead, and was ended after "
            f"{control.watchdog_seconds} s."
        )
    return f"A capture took over {control.watchdog_seconds} s and was ended."
