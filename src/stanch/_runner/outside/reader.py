"""Take checkpoints of a source. Each is made by a short-lived process, within the memory that is free."""

import errno
import mmap
import os
import signal
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..._model.quantities import format_duration, format_size
from ..._system.memory import Gauge
from ..._system.signals import signal_name
from ..capture import failures
from ..capture.control_page import open_control
from .source import EndedError, Source, UnreadableError
from .symbols import wanted_symbols

_SEGMENT = struct.Struct("<3QiI")
_ANY_CHILD_KIND = 0x40000000  # __WALL, since the reader has no exit signal

_WATCHDOG_SECONDS = 60
_WATCHDOG_SECONDS_PER_GIB = 120
_POLL_SECONDS = 0.005

# The reader may take this share of the free memory, and is called off if less than the second share
# stays free. The target often has the same limit, and must keep room to work.
_ALLOWED_SHARE = 1 / 2
_FLOOR_SHARE = 1 / 4
_SMALLEST_ALLOWANCE_BYTES = 4 << 20
# The reader's own tables are bounded, and this bound stops a damaged core from going far beyond its size.
_LARGEST_EXTRA_BYTES = 1 << 30


class HeapReader:
    """Reads one source again and again. It takes over the source, which `close` closes."""

    def __init__(self, source: Source) -> None:
        from ..._native import _reader  # imported late, because some installations lack the C core

        self.source = source
        self.control, descriptor = open_control()
        os.close(descriptor)
        self._history = mmap.mmap(-1, _reader.needs()[1])
        self._gauge = Gauge()
        self._pid: int | None = None
        self._path = Path()
        self._free_bytes = 0

    def read(self, path: Path, on_progress: Callable[[int], None] = lambda _: None) -> None:
        """Write a checkpoint to `path`. `on_progress` gets the bytes of objects found so far."""
        self.start(path)
        try:
            while not self.poll():
                on_progress(self.control.reached_bytes)
                time.sleep(_POLL_SECONDS)
        finally:
            self.cancel()

    def start(
        self, path: Path, *, number: int = 1, seconds: float = 0, units: int = 0, niceness: int = 0
    ) -> None:
        """Begin a checkpoint, and call `poll` often until it ends. Raises UnreadableError."""
        from ..._native import _reader

        source, control = self.source, self.control
        resident, memory = source.resident_bytes(), self._gauge.read()
        self._path, self._free_bytes = path, memory.free_bytes if memory else 1 << 62
        allowed = min(round(self._free_bytes * _ALLOWED_SHARE), resident + _LARGEST_EXTRA_BYTES)
        control.outcome = control.reached_bytes = control.capture_bytes = control.capture_cpu_ns = 0
        if allowed < _SMALLEST_ALLOWANCE_BYTES:
            control.outcome = failures.OVER_ALLOWANCE
            raise self._failure()
        control.started, control.finished = number, 0
        control.allowed_bytes, control.niceness = allowed, niceness
        control.watchdog_seconds = _WATCHDOG_SECONDS + (resident * _WATCHDOG_SECONDS_PER_GIB >> 30)
        symbols = b"".join(
            struct.pack("<Q", source.symbols[e] % (1 << 64)) for e in wanted_symbols()
        )
        try:
            self._pid = _reader.start(
                control,
                self._history,
                symbols,
                b"".join(_SEGMENT.pack(*each) for each in source.segments()),
                source.memory_descriptor,
                source.pagemap_descriptor,
                units,
                round(seconds * 1e9),
                resident,
                os.fsencode(path.with_suffix(".partial")),
                os.fsencode(path),
            )
        except OSError as error:
            control.outcome = failures.CLONE_REFUSED + (error.errno or 0)
            raise self._failure() from None

    def poll(self) -> bool:
        """Return whether the checkpoint is written. Raises UnreadableError if it failed."""
        if self._pid is None:
            return True
        ended, status = os.waitpid(self._pid, os.WNOHANG | _ANY_CHILD_KIND)
        if not ended:
            memory = self._gauge.read()
            if memory and memory.free_bytes < self._free_bytes * _FLOOR_SHARE:
                self.control.allowed_bytes = -1
            return False
        self._pid = None
        if self.control.finished != self.control.started:
            self.control.outcome = min(os.waitstatus_to_exitcode(status), -1)
            self._path.with_suffix(".partial").unlink(missing_ok=True)
        if self.control.outcome:
            raise self._failure()
        return True

    def cancel(self) -> None:
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, _ANY_CHILD_KIND)
            self._pid = None
            with suppress(OSError):
                self._path.with_suffix(".partial").unlink()

    def close(self) -> None:
        self.cancel()
        self.source.close()

    def _shortage(self) -> str:
        return (
            f"{self.source.name} was not read, because only {format_size(self._free_bytes)} of memory is "
            "free here, and the program must keep room to work. Run stanch outside the program's memory "
            "limit: on the host, or in another container that shares its processes."
        )

    def _failure(self) -> UnreadableError:
        outcome, name = self.control.outcome, self.source.name
        if outcome == errno.ESRCH:
            return EndedError(f"{name} ended, or started another program, while it was being read.")
        if outcome in failures.FOR_WANT_OF_MEMORY:
            return UnreadableError(self._shortage())
        if outcome < 0:
            return UnreadableError(
                f"{name} was not read: stanch's reader was ended by {signal_name(-outcome)}."
            )
        return UnreadableError(
            {
                failures.UNKNOWN_VERSION: f"{name} runs a version of Python that stanch does not know.",
                failures.NO_INTERPRETER: f"{name} has Python loaded, but no interpreter was found in it. "
                + (" ".join(self.source.notes) or "It may have been starting or shutting down."),
                errno.ETIMEDOUT: f"{name} was not read to the end within "
                f"{format_duration(self.control.watchdog_seconds)}, so the read was given up.",
            }.get(outcome)
            or failures.describe_failure(self.control, self._path.parent)
        )
