"""Ask one process for checkpoints, and keep its files."""

import errno
import os
import signal
from contextlib import suppress
from pathlib import Path

from .._model.census import Census
from .._model.errors import StanchError
from .._model.quantities import format_size
from .._model.recording import census_path, checkpoint_path
from .._system.memory import allowance, resident_bytes
from .control import Control
from .files import write_private

_WATCHDOG_SECONDS = 20
_WATCHDOG_SECONDS_PER_GIB = 30
# Beside one busy process, that leaves a capture a sixth of the core instead of half.
_NICENESS = 7
_PATIENCE_WHEN_NICE = 5


class Captures:
    def __init__(self, control: Control, folder: Path) -> None:
        self.control = control
        self.folder = folder
        control.folder = os.fsencode(folder)

    @property
    def is_capturing(self) -> bool:
        return self.control.finished < self.control.requested

    def shortage(self, pid: int) -> str | None:
        """Why a capture now could get the program killed, if it could."""
        # The walk's tables, the copied page tables, and pages that the host changes meanwhile.
        resident = resident_bytes(pid) or 0
        needed = max(resident // 5, self.control.capture_bytes * 3 // 2) + (4 << 20)
        memory = allowance(pid=pid)
        if memory is None or memory.free_bytes >= needed:
            return None
        return (
            f"Skipped checkpoints: one needs about {format_size(needed)}, but only "
            f"{format_size(memory.free_bytes)} of memory was left. Raise the limit to see more."
        )

    def request(self, pid: int, census: Census | None, *, can_wait: bool = False) -> None:
        """One that `can_wait` gives way to the program where the cores are busy."""
        extra_seconds = (resident_bytes(pid) or 0) * _WATCHDOG_SECONDS_PER_GIB >> 30
        patience = _PATIENCE_WHEN_NICE if can_wait else 1
        self.control.watchdog_seconds = patience * (_WATCHDOG_SECONDS + extra_seconds)
        self.control.niceness = _NICENESS if can_wait else 0
        if census:
            path = census_path(checkpoint_path(self.folder, self.control.requested + 1))
            with suppress(StanchError):  # the capture meets the same full disk, and reports it
                write_private(path, census.to_json())
        self.control.requested += 1

    def failure(self) -> str | None:
        """Why the last capture left no checkpoint."""
        outcome = self.control.outcome
        if outcome in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"Could not write a checkpoint to {self.folder}: {os.strerror(outcome)}. "
                "Free some space, or put the recording elsewhere with --out."
            )
        if outcome == errno.ETIMEDOUT:
            return f"A capture took over {self.control.watchdog_seconds} s and was ended."
        if outcome == errno.EDEADLK:
            return "The probe's tables were caught half updated, by a fork or a signal."
        if outcome < 0:
            return f"A capture was ended by {signal_name(-outcome)}."
        return f"A capture into {self.folder} failed: {os.strerror(outcome)}." if outcome else None

    def files(self, number: int) -> tuple[Path, Path]:
        path = checkpoint_path(self.folder, number)
        return path, census_path(path)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
