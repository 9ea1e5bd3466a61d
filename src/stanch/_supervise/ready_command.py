"""Run --ready-cmd again and again until it passes, without blocking the supervisor's loop."""

import fcntl
import os
import signal
from contextlib import suppress

from .._model.errors import UsageError
from .children import NOT_RUNNABLE, Child, describe_status
from .instances import Instances

_RETRY_SECONDS = 0.2
_TIMEOUT_SECONDS = 10
_PIPE_BYTES = 1 << 20
_KEPT_BYTES = 400


class ReadyCommand:
    def __init__(self, command: str, pid: int, instances: Instances) -> None:
        self.failure_message: str | None = None
        """How the command's last run failed, with the end of what it printed."""
        self._command = command
        self._pid = pid
        self._children = instances.children
        self._clock = instances.clock
        self._running: tuple[Child, int] | None = None
        """The running command, and the pipe from which we read its output."""
        self._printed = b""
        self._started_at = 0.0

    def has_passed(self) -> bool:
        waited = self._clock() - self._started_at
        if self._running is None:
            if waited >= _RETRY_SECONDS:
                self._start()
            return False
        child, pipe = self._running
        with suppress(BlockingIOError):
            self._printed = (self._printed + os.read(pipe, _PIPE_BYTES))[-_KEPT_BYTES:]
        if child.status is None and waited <= _TIMEOUT_SECONDS:
            return False
        self.close()
        silence = f"gave no answer in {_TIMEOUT_SECONDS} s"
        failure = silence if child.status is None else describe_status(child.status)
        self.failure_message = f"--ready-cmd {failure}{self._quoted_output()}"
        if child.status in NOT_RUNNABLE:
            raise UsageError(
                f"--ready-cmd could not be run: the shell gave status {child.status}"
                f"{self._quoted_output()} Check that its program is installed and executable."
            )
        return child.status == 0

    def _start(self) -> None:
        self._started_at, self._printed = self._clock(), b""
        try:
            self._running = self._spawn()
        except OSError as error:
            raise UsageError(
                f"--ready-cmd could not be run by /bin/sh: {error.strerror}. Leave it out."
            ) from None

    def _spawn(self) -> tuple[Child, int]:
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        # Enlarge the pipe: we read it only once per pass, and `curl` may print a whole page.
        with suppress(OSError):
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        command, variables = ["/bin/sh", "-c", self._command], {"STANCH_PID": str(self._pid)}
        try:
            return self._children.start_helper(command, variables, writer), reader
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)

    def _quoted_output(self) -> str:
        words = " ".join(self._printed.decode(errors="replace").split())
        return f', and printed "{words}".' if words else "."

    def close(self) -> None:
        if self._running:
            (child, pipe), self._running = self._running, None
            child.signal(signal.SIGKILL, group=True)
            os.close(pipe)
