"""Decide when a new instance is ready to take over.

Connecting to the shared socket proves nothing, because the kernel queues the connection and the old
instance answers it. So the new instance itself must be seen to accept, by its probe or through
/proc. If the last instance was seen to accept, the new one must be too (`must_accept`), even with
--ready-cmd. A program that gives no sign at all is guessed to be ready after a while.
"""

import os
import socket

from .._system.sockets import is_awaited, tcp_sockets
from .instance import Instance
from .instances import Instances
from .ready_command import ReadyCommand

_SECONDS_AFTER_LAST_IMPORT = 1
_LONGEST_IMPORT_SECONDS = 30
_UNPROBED_SERVER_SECONDS = 5


def is_accepting(instance: Instance, listener: socket.socket | None) -> bool:
    if listener is None:
        return any(each.is_listening for each in tcp_sockets(instance.pids))
    inode = os.fstat(listener.fileno()).st_ino
    return instance.probe_reports_ready or is_awaited(inode, instance.pids)


class Readiness:
    def __init__(self, instance: Instance, instances: Instances, *, must_accept: bool) -> None:
        self.instance = instance
        self.was_seen_accepting = False
        self.is_a_guess = False
        self.was_reported_slow = False
        self.start_bytes = 0
        """The instance's size before any traffic, which can begin before --ready-cmd passes."""
        self._timeout_seconds = instances.settings.ready_seconds
        self._listener = instances.listener
        self._must_accept = must_accept
        text, pid = instances.settings.ready_command, instance.child.pid
        self._command = ReadyCommand(text, pid, instances) if text else None
        self._imported_at = 0.0
        self._imports = 0

    @property
    def obstacle(self) -> str | None:
        """A sentence that says why the instance is not ready, if the reason is known."""
        if self._command and self._command.failure_message:
            return self._command.failure_message
        if self._must_accept and not self.was_seen_accepting:
            return "Unlike the last copy, it has not begun to accept connections."
        return None

    def is_ready(self) -> bool:
        instance = self.instance
        if not self.was_seen_accepting:
            self.start_bytes = instance.stats.resident_bytes
            self.was_seen_accepting = is_accepting(instance, self._listener)
        # Work also shows readiness. It needs traffic, so it never sets the next `must_accept`.
        has_sign = self.was_seen_accepting or self._has_work()
        if self._must_accept and not has_sign:
            return False
        if self._command:
            # Hold --ready-cmd back during imports: a check that only connects would pass too early.
            may_ask = has_sign or self._listener is None or self._has_imported()
            return may_ask and self._command.has_passed()
        self.is_a_guess = not has_sign
        return has_sign or self._has_had_time()

    def _has_work(self) -> bool:
        if self._listener is None:
            return not self._must_accept and self.instance.watcher.units > 0
        return bool(self.instance.connections)

    def _has_had_time(self) -> bool:
        if self._listener is None:
            return self._has_imported()
        # A server with the probe is nearly always seen to accept, so it gets the whole timeout.
        stats, timeout = self.instance.stats, self._timeout_seconds
        wait_seconds = timeout if stats.has_probe else min(_UNPROBED_SERVER_SECONDS, timeout)
        return stats.age_seconds >= wait_seconds

    def _has_imported(self) -> bool:
        """Whether the program has stopped importing modules, or has had long enough to."""
        age = self.instance.stats.age_seconds
        imports = sum(process.control.imports for process in self.instance.watcher.processes)
        if imports != self._imports:
            self._imports, self._imported_at = imports, age
        quiet_at = self._imported_at + _SECONDS_AFTER_LAST_IMPORT
        return age >= min(quiet_at, _LONGEST_IMPORT_SECONDS, self._timeout_seconds)

    def close(self) -> None:
        if self._command:
            self._command.close()
