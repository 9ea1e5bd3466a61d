"""Print messages to stderr without blocking the caller, even if nobody is reading stderr."""

import os
import queue
import select
import sys
import threading
import time
from contextlib import suppress

from .._metrics.threads import in_background
from .terminal import as_message

_MOST_WAITING = 64
_CLOSE_SECONDS = 5
_STDERR = 2


class StderrQueue:
    """Writes in a thread that starts at the first message, so a launcher may fork until then.

    Once a stalled reader has left too many messages waiting, further ones are counted and dropped.
    """

    def __init__(self) -> None:
        self._waiting: queue.Queue[str] = queue.Queue(_MOST_WAITING)
        self._lock = threading.Lock()
        self._writer: threading.Thread | None = None
        self._dropped = 0

    def say(self, message: str, detail: str = "") -> None:
        with self._lock:
            try:
                self._waiting.put_nowait(as_message(message, detail))
            except queue.Full:
                self._dropped += 1
            with suppress(RuntimeError):  # If no thread can start, the next message tries again.
                self._writer = self._writer or in_background(self._keep_writing)

    def close(self) -> None:
        """Wait a few seconds at most for the queued messages to be written."""
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _keep_writing(self) -> None:
        while True:
            _write(self._waiting.get())
            if self._dropped and self._waiting.empty():
                with self._lock:
                    dropped, self._dropped = self._dropped, 0
                _write(as_message(f"Stderr was full, so {dropped:,} messages are lost."))
            self._waiting.task_done()


def _write(text: str) -> None:
    """Write to the descriptor, since a thread stalled in sys.stderr would hold its lock at exit."""
    rest = text.encode(sys.stderr.encoding, sys.stderr.errors or "strict") if sys.stderr else b""
    with suppress(OSError):
        while rest:
            try:
                rest = rest[os.write(_STDERR, rest) :]
            except BlockingIOError:  # A program such as Node may make our stderr non-blocking.
                select.select([], [_STDERR], [])
