"""Start child processes, receive signals and reap every descendant, as process 1 has to."""

import os
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._metrics.analysis_client import HELPER_ENVIRONMENT
from .._model.errors import StanchError
from .._system.processes import adopt_orphans, kill_descendants
from .._system.signals import await_signal, signal_name
from .._system.this_process import proc_shows_our_pids
from .sessions import NULL, Streams, spawn_in_session

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
NOT_RUNNABLE = (126, 127)
"""The statuses of a shell whose command is not executable, or is missing."""

_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTTIN, signal.SIGTTOU)
# Process 1 receives a signal only if it blocks or handles it.
_AWAITED = {*STOP_SIGNALS, *_PASSED_ON, signal.SIGHUP, signal.SIGCHLD}
_CLEANUP_SCRIPT = Path(__file__).parents[1] / "_helpers/cleanup_process.py"


def describe_status(status: int) -> str:
    return f"was ended by {signal_name(-status)}" if status < 0 else f"exited with status {status}"


@dataclass
class Child:
    pid: int
    status: int | None = None
    """None while the child runs, and then its exit code, or minus the signal that killed it."""

    def signal(self, number: int, *, group: bool = False) -> None:
        if self.status is None:
            with suppress(OSError):
                os.kill(-self.pid if group else self.pid, number)


class Children:
    """Each child gets a session of its own, so it receives only the signals that we pass on."""

    def __init__(self) -> None:
        if not proc_shows_our_pids():
            raise StanchError(
                "/proc does not show this PID namespace, so processes cannot be followed. Mount "
                "it anew, as unshare --mount-proc does."
            )
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        adopt_orphans()
        self._running: dict[int, Child] = {}
        self._guarded: set[int] = set()
        reader, self._cleanup_pipe = os.pipe()
        self._cleanup_process = self._spawn(
            [sys.executable, "-I", "-S", str(_CLEANUP_SCRIPT)],
            {**os.environ, **HELPER_ENVIRONMENT},
            (reader, NULL, NULL),
        )
        os.close(reader)

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], inherited: Collection[int]
    ) -> Child:
        for descriptor in inherited:
            os.set_inheritable(descriptor, True)
        try:
            return self._spawn(command, environment, (None, None, None))
        finally:
            for descriptor in inherited:
                os.set_inheritable(descriptor, False)

    def start_helper(
        self, command: Sequence[str], variables: Mapping[str, str], output: int
    ) -> Child:
        """Start a child that is no part of the program, with its stdout and stderr on `output`."""
        streams = (NULL, output, output)
        return self._spawn(command, {**os.environ, **HELPER_ENVIRONMENT, **variables}, streams)

    def _spawn(
        self, command: Sequence[str], environment: Mapping[str, str], streams: Streams
    ) -> Child:
        pid = spawn_in_session(command, environment, streams, self._original_mask)
        child = self._running[pid] = Child(pid)
        return child

    def wait(self, seconds: float) -> int | None:
        """Sleep for `seconds`, or until a child ends, or until a signal comes, which is returned."""
        received = await_signal(_AWAITED, seconds)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._running.pop(ended[0], None):
                    child.status = os.waitstatus_to_exitcode(ended[1])
        return received.number if received and received.number != signal.SIGCHLD else None

    def guard(self, descendants: Collection[int]) -> None:
        """Have the cleanup process kill `descendants` and our children if we are killed."""
        pids = {*descendants, *self._running} - {self._cleanup_process.pid}
        lines = [f"+{pid}\n" for pid in pids - self._guarded]
        lines += [f"-{pid}\n" for pid in self._guarded - pids]
        self._guarded = pids
        with suppress(BrokenPipeError):
            for line in lines:
                os.write(self._cleanup_pipe, line.encode())

    def close(self) -> None:
        """Kill and reap all descendants. Signals stay blocked, so none changes our exit status."""
        kill_descendants()
        os.close(self._cleanup_pipe)
        while self._running and self.wait(1) is None:
            kill_descendants()
