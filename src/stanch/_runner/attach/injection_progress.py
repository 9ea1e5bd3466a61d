"""Follow the probe on its way into a running process, and say why it did not arrive.

The process appends each step of the loading to a file. If it writes nothing, the explanation claims
only what can be seen from outside.
"""

import os
import tempfile
import time
from contextlib import suppress

import psutil

from ..._probe.live.injected import FAILED, LOADED
from ..._system.status import is_in_other_network_namespace

_LONGEST_PROGRESS_BYTES = 4096
_SETTLE_SECONDS = 0.02
_SETTLE_ATTEMPTS = 10


class InjectionProgress:
    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        user = self._process.uids().effective
        self._descriptor, self.progress_file = tempfile.mkstemp(prefix="stanch-attach-", dir="/tmp")
        with suppress(OSError):  # Root may attach to another user's process.
            os.fchown(self._descriptor, user, -1)
        self._switches_at_rest: int | None = None

    def note_queued(self) -> None:
        """Note the main thread's count of context switches, to tell later whether it has run.

        A debugger wakes the main thread, so first wait briefly for it to go back to sleep.
        """
        self._switches_at_rest = None
        for _ in range(_SETTLE_ATTEMPTS):
            before = self._main_thread_switches()
            time.sleep(_SETTLE_SECONDS)
            if before is not None and before == self._main_thread_switches():
                self._switches_at_rest = before
                return

    @property
    def has_begun(self) -> bool:
        return bool(self._last_step()[0])

    @property
    def main_thread_has_slept(self) -> bool:
        """Whether the main thread has slept without a break since the call was queued."""
        switches = self._main_thread_switches()
        return switches is not None and switches == self._switches_at_rest

    def obstacle(self) -> str | None:
        """Say in whole sentences why the probe has not loaded. Returns None if it has loaded."""
        step, cause = self._last_step()
        if step == LOADED:
            return None
        if step == FAILED:
            return f"Loading the probe failed with {cause.rstrip('.')}.{self._network_hint()}"
        try:
            if self._process.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(self._process.pid)
            if limit := self._exhausted_descriptor_limit():
                return f"It has used all {limit:,} of its file descriptors, and loading needs some."
        except psutil.NoSuchProcess:
            return "It ended before the probe had loaded."
        if step:
            return "It began to load the probe, and had not finished in that time."
        if self.main_thread_has_slept:
            return "Its main thread, which has to begin the loading, did not wake in that time."
        return "It gave no sign of having run the call that loads the probe."

    def close(self) -> None:
        os.close(self._descriptor)
        with suppress(OSError):
            os.unlink(self.progress_file)

    def _last_step(self) -> tuple[str, str]:
        lines = os.pread(self._descriptor, _LONGEST_PROGRESS_BYTES, 0).decode(errors="replace")
        step, _, cause = (lines.splitlines() or [""])[-1].partition(" ")
        return step, "".join(filter(str.isprintable, cause))

    def _main_thread_switches(self) -> int | None:
        """Count the main thread's context switches. None while it runs, or if they are unreadable."""
        with suppress(psutil.Error, NotImplementedError):
            if self._process.status() != psutil.STATUS_RUNNING:
                return sum(self._process.num_ctx_switches()) or None
        return None

    def _exhausted_descriptor_limit(self) -> int | None:
        with suppress(psutil.AccessDenied):
            limit, _ = self._process.rlimit(psutil.RLIMIT_NOFILE)
            if self._process.num_fds() >= limit > 0:
                return limit
        return None

    def _network_hint(self) -> str:
        pid = self._process.pid
        if not is_in_other_network_namespace(pid):
            return ""
        return (
            " It is in another network namespace, from which the probe cannot reach stanch: "
            f"attach with nsenter --net --target {pid}."
        )
