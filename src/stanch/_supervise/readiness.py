"""Decide when a new copy is really ready.

Connecting to a shared socket proves nothing: the kernel queues the connection, and the old copy
answers it. So the copy itself must be seen to accept, by its probe or through /proc. Whatever its
predecessor was seen to do is demanded of it too, with or without --ready-cmd.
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
    return instance.probe_reports_ready or is_awaited(
        os.fstat(listener.fileno()).st_ino, instance.pids
    )


class Readiness:
    def __init__(self, instance: Instance, instances: Instances, *, must_accept: bool) -> None:
        self.instance = instance
        self.was_seen_accepting = False
        self.is_a_guess = False
        self.was_reported_slow = False
        """And the user has been told so."""
        self.start_bytes = 0
        """Its size before any traffic, which may come before --ready-cmd has passed."""
        self._timeout_seconds = instances.settings.ready_seconds
        self._listener = instances.listener
        self._must_accept = must_accept
        self._command: ReadyCommand | None = None
        if text := instances.settings.ready_command:
            self._command = ReadyCommand(
                text, instance.child.pid, instances.children, instances.clock
            )
        self._imported_at = 0.0
        self._imports = 0

    @property
    def obstacle(self) -> str | None:
        """Why it is not ready, where more is known than that."""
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
        # Work proves it too, but needs traffic, and so cannot be demanded of the next copy.
        has_sign = self.was_seen_accepting or self._has_work()
        if self._must_accept and not has_sign:
            return False
        if self._command:
            # A check that only connects to our socket passes while the program still imports.
            may_ask = has_sign or self._listener is None or self._has_imported()
            return may_ask and self._command.has_passed()
        self.is_a_guess = not has_sign
        return has_sign or self._has_had_time()

    def _has_work(self) -> bool:
        if self._listener is None:
            return not self._must_accept and self.instance.watcher.units > 0
        return bool(self.instance.connections)

    def _has_had_time(self) -> bool:
        stats, timeout = self.instance.stats, self._timeout_seconds
        if self._listener:  # Python nearly always shows a sign in the end
            return stats.age_seconds >= (
                timeout if stats.has_probe else min(_UNPROBED_SERVER_SECONDS, timeout)
            )
        return self._has_imported()

    def _has_imported(self) -> bool:
        stats, timeout = self.instance.stats, self._timeout_seconds
        imports = sum(process.control.imports for process in self.instance.watcher.processes)
        if imports != self._imports:
            self._imports, self._imported_at = imports, stats.age_seconds
        return stats.age_seconds >= min(
            self._imported_at + _SECONDS_AFTER_LAST_IMPORT, _LONGEST_IMPORT_SECONDS, timeout
        )

    def close(self) -> None:
        if self._command:
            self._command.close()
