"""The duties of a parent, and of process 1: take signals, reap everyone, and leave no one behind."""

import os
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._metrics.analysis_client import HELPER_ENVIRONMENT
from .._model.errors import StanchError
from .._runner.capture.failures import signal_name
from .._system.processes import adopt_orphans, kill_descendants
from .._system.signals import await_signal
from .._system.this_process import proc_shows_our_pids

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
NOT_RUNNABLE = (126, 127)
"""What a shell exits with when its command is missing, or is not executable."""

_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTTIN, signal.SIGTTOU)
# Process 1 receives a signal only if it blocks or handles it.
_AWAITED = {*STOP_SIGNALS, *_PASSED_ON, signal.SIGHUP, signal.SIGCHLD}
_SILENCE = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]


def describe_status(status: int) -> str:
    return f"was ended by {signal_name(-status)}" if status < 0 else f"exited with status {status}"


@dataclass
class Child:
    pid: int
    status: int | None = None
    """Once it has ended: its exit code, or minus the signal that killed it."""

    def signal(self, number: int, *, group: bool = False) -> None:
        if self.status is None:
            with suppress(OSError):
                os.kill(-self.pid if group else self.pid, number)


class Children:
    """Each child has a session of its own, so a signal reaches it only as we pass it on."""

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
        orders, self._orders = os.pipe()
        self._sentinel = self._spawn(
            [
                sys.executable,
                "-I",
                "-S",
                str(Path(__file__).parents[1] / "_helpers/cleanup_process.py"),
            ],
            {**os.environ, **HELPER_ENVIRONMENT},
            [(os.POSIX_SPAWN_DUP2, orders, 0), *_SILENCE[1:]],
        )
        os.close(orders)

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], passing: Collection[int]
    ) -> Child:
        for descriptor in passing:
            os.set_inheritable(descriptor, True)
        try:
            return self._spawn(command, environment, [])
        finally:
            for descriptor in passing:
                os.set_inheritable(descriptor, False)

    def start_helper(
        self, command: Sequence[str], variables: Mapping[str, str], output: int
    ) -> Child:
        """Its stdout and stderr both go to the descriptor `output`."""
        streams = [_SILENCE[0], *((os.POSIX_SPAWN_DUP2, output, number) for number in (1, 2))]
        return self._spawn(command, {**os.environ, **HELPER_ENVIRONMENT, **variables}, streams)

    def _spawn(
        self, command: Sequence[str], environment: Mapping[str, str], actions: Sequence[Any]
    ) -> Child:
        pid = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=actions,
            setsid=True,
            setsigmask=self._original_mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
        )
        child = self._running[pid] = Child(pid)
        return child

    def wait(self, seconds: float) -> int | None:
        """Sleep until a child ends or a signal comes, or for `seconds`. Returns that signal."""
        received = await_signal(_AWAITED, seconds)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._running.pop(ended[0], None):
                    child.status = os.waitstatus_to_exitcode(ended[1])
        return received.number if received and received.number != signal.SIGCHLD else None

    def guard(self, descendants: Collection[int]) -> None:
        """Tell the sentinel who must not outlive us, besides our own children."""
        pids = {*descendants, *self._running} - {self._sentinel.pid}
        orders = [f"+{pid}\n" for pid in pids - self._guarded]
        orders += [f"-{pid}\n" for pid in self._guarded - pids]
        self._guarded = pids
        with suppress(BrokenPipeError):
            for order in orders:
                os.write(self._orders, order.encode())

    def close(self) -> None:
        """Signals stay blocked: one that comes now must not change our exit status."""
        kill_descendants()
        os.close(self._orders)
        while self._running and self.wait(1) is None:
            kill_descendants()
