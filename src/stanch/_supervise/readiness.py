"""Decide when a new copy is really ready.

Connecting to a shared socket proves nothing: the kernel queues the connection, and the old copy
answers it. So the copy itself must be seen to accept, by its probe or through /proc. Whatever its
predecessor was seen to do is demanded of it too, with or without --ready-cmd.
"""

import os
import socket

from .._system.sockets import is_awaited, tcp_sockets
from .children import Children
from .instance import Instance
from .ready_command import ReadyCommand
from .settings import Settings

_WORKER_SECONDS = 1
_IMPORT_SECONDS = 30
_SERVER_SECONDS = 5


def is_accepting(copy: Instance, listener: socket.socket | None) -> bool:
    if listener is None:
        return any(each.is_listening for each in tcp_sockets(copy.pids))
    return copy.says_it_is_ready or is_awaited(os.fstat(listener.fileno()).st_ino, copy.pids)


class Readiness:
    def __init__(
        self,
        copy: Instance,
        settings: Settings,
        listener: socket.socket | None,
        children: Children,
        *,
        must_accept: bool,
    ) -> None:
        self.copy = copy
        self.was_seen_accepting = False
        self.is_a_guess = False
        self.is_slow = False
        """And the user has been told so."""
        self.start_bytes = 0
        """Its size before any traffic, which may come before --ready-cmd has passed."""
        self._settings = settings
        self._listener = listener
        self._must_accept = must_accept
        command = settings.ready_command
        self._command = ReadyCommand(command, copy.child.pid, children) if command else None
        self._imported_at = 0.0
        self._imports = 0

    @property
    def obstacle(self) -> str | None:
        """Why it is not ready, where more is known than that."""
        if self._command and self._command.complaint:
            return self._command.complaint
        if self._must_accept and not self.was_seen_accepting:
            return "Unlike the last copy, it has not begun to accept connections."
        return None

    def is_ready(self) -> bool:
        copy = self.copy
        if not self.was_seen_accepting:
            self.start_bytes = copy.subject.resident_bytes
            self.was_seen_accepting = is_accepting(copy, self._listener)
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
            return not self._must_accept and self.copy.subject.watcher.units > 0
        return bool(self.copy.connections)

    def _has_had_time(self) -> bool:
        subject, longest = self.copy.subject, self._settings.ready_seconds
        if self._listener:  # Python nearly always shows a sign in the end
            return subject.age >= (longest if subject.has_probe else min(_SERVER_SECONDS, longest))
        return self._has_imported()

    def _has_imported(self) -> bool:
        subject, longest = self.copy.subject, self._settings.ready_seconds
        imports = sum(process.control.imports for process in subject.watcher.processes)
        if imports != self._imports:
            self._imports, self._imported_at = imports, subject.age
        return subject.age >= min(self._imported_at + _WORKER_SECONDS, _IMPORT_SECONDS, longest)

    def close(self) -> None:
        if self._command:
            self._command.close()
