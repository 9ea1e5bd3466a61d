"""Take a process's checkpoints from outside, for a watcher that otherwise asks a probe for them."""

import errno
import time
from pathlib import Path

from ..._model.census import Census
from ..capture.captures import Captures
from ..capture.control_page import Control
from ..outside.process_source import ProcessSource
from ..outside.reader import HeapReader
from ..outside.source import UnreadableError


class OutsideCaptures(Captures):
    """Plays the probe's part on a control page of its own. Raises UnreadableError.

    `began` is when the process's recording began, by `time.monotonic`.
    """

    def __init__(self, folder: Path, pid: int, began: float) -> None:
        self._reader = HeapReader(ProcessSource(pid))
        self._began = began
        self._failure: str | None = None
        super().__init__(Control(), folder, pid, is_live=True)

    def look_for_filters(self) -> bool:
        return False  # the process makes no call for us, so its filters cannot harm it

    def has_room(self) -> bool:
        return True  # the reader looks after its own memory

    def request(self, census: Census | None, *, can_wait: bool = False) -> None:
        super().request(census, can_wait=can_wait)
        control = self.control
        control.started = control.requested
        try:
            self._reader.start(
                self.files(control.started)[0],
                number=control.started,
                seconds=time.monotonic() - self._began,
                units=control.units,
                niceness=control.niceness,
            )
            control.watchdog_seconds = self._reader.control.watchdog_seconds
        except UnreadableError as error:
            self._finish(str(error))

    def poll(self) -> None:
        try:
            if self.is_capturing and self._reader.poll():
                self._finish(None)
        except UnreadableError as error:
            self._finish(str(error))

    def failure(self) -> str | None:
        return self._failure

    def call_off(self) -> None:
        self._reader.cancel()

    def close(self) -> None:
        self._reader.close()

    def _finish(self, failure: str | None) -> None:
        ours, readers = self.control, self._reader.control
        self._failure = failure
        ours.outcome = (readers.outcome or errno.EIO) if failure else 0
        ours.reached_bytes, ours.capture_cpu_ns = readers.reached_bytes, readers.capture_cpu_ns
        ours.finished = ours.started
