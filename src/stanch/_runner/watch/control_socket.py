"""The control socket, at which probes announce themselves and `stanch attach` asks for a report.

The socket has an abstract name, so that a worker that has changed its user or its root folder can
still connect. Root and our own user may send any message. Other users may only announce a probe or
an unsupported Python, and only from one of the program's processes.
"""

import ctypes
import fcntl
import os
import re
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ..._system.status import mapped_files
from ..capture.control_page import Control, map_control

_BACKLOG = 128
_TIMEOUT_SECONDS = 5
_LONGEST_MESSAGE_BYTES = 4096
_PAGE_NAME = re.compile(r"/memfd:(stanch-[0-9a-f]+)")
_CREDENTIALS = struct.Struct("iII")
_F_GET_SEALS, _F_SEAL_SHRINK, _F_SETSIG = (
    1034,
    2,
    10,
)  # Not every build of Python's fcntl has these.


@dataclass(frozen=True)
class Message:
    """One message from the process `pid`. A connection carries a single message."""

    pid: int
    words: list[str]
    """The first word and, if there is more, the rest."""
    control: Control | None
    """The control page, if the message is a probe's announcement."""
    connection: socket.socket

    def reply(self, data: bytes) -> None:
        with suppress(OSError):
            self.connection.send(data, socket.MSG_NOSIGNAL)


def _listen() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        listener.bind(f"\0stanch-{os.urandom(12).hex()}")
        listener.listen(_BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


def _ring_on_connection(listener: socket.socket) -> None:
    """Have the kernel wake us with SIGCHLD, as a probe does. Where it cannot, the next poll finds out."""
    with suppress(OSError):
        fcntl.fcntl(listener, _F_SETSIG, signal.SIGCHLD)
        fcntl.fcntl(listener, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(listener, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)


class ControlSocket:
    """The launcher's end. `external_pid` is the program's process, if we did not start it."""

    def __init__(
        self, listener: socket.socket | None, external_pid: int | None, clock: Callable[[], float]
    ) -> None:
        self._listener = listener or _listen()
        self._listener.setblocking(False)
        _ring_on_connection(self._listener)
        self.address: str = self._listener.getsockname()[1:].decode()
        self._pending: dict[socket.socket, tuple[int, bool, float]] = {}
        self._roots = {os.getpid(), external_pid}
        self._clock = clock

    @property
    def is_awaiting_message(self) -> bool:
        return bool(self._pending)

    def receive(self) -> Iterator[Message]:
        """Yield the messages that have arrived, without waiting. Each is closed after its turn."""
        self._accept()
        for connection, (pid, is_trusted, deadline) in list(self._pending.items()):
            try:
                data, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_MESSAGE_BYTES, 1)
            except OSError as error:
                if isinstance(error, BlockingIOError) and self._clock() < deadline:
                    continue
                data, descriptors = b"", []
            del self._pending[connection]
            with connection:
                control = _map_page(descriptors[0]) if descriptors else None
                words = data.decode(errors="replace").split(" ", 1)
                # gVisor reports our own pid for every peer, so use the pid that ends the message.
                if pid == os.getpid() and words[-1].isdecimal():
                    pid = int(words[-1])
                if control or (data and (is_trusted or words[0] in ("unfit", "no_page"))):
                    yield Message(pid, words, control, connection)

    def _accept(self) -> None:
        for _ in range(_BACKLOG - len(self._pending)):
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            pid, user = _peer(connection)
            is_trusted = user in (0, os.geteuid())
            if is_trusted or self._belongs_to_program(pid):
                connection.setblocking(False)
                self._pending[connection] = pid, is_trusted, self._clock() + _TIMEOUT_SECONDS
            else:
                connection.close()

    def _belongs_to_program(self, pid: int) -> bool:
        with suppress(psutil.Error):
            lineage = {pid, *(each.pid for each in psutil.Process(pid).parents())}
            return not lineage.isdisjoint(self._roots)
        return False

    def close(self) -> None:
        for each in (self._listener, *self._pending):
            each.close()


def launcher_address_of(pid: int) -> str | None:
    """Return the launcher's socket address, which is also the name of the probe's control page."""
    return next((found[1] for found in map(_PAGE_NAME.search, mapped_files(pid)) if found), None)


def ask_launcher(address: str, question: str) -> bytes | None:
    """Send a message and return the reply, or None if the launcher is gone or does not answer."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection, suppress(OSError):
        connection.settimeout(2 * _TIMEOUT_SECONDS)
        connection.connect("\0" + address)
        connection.send(question.encode())
        return connection.recv(_LONGEST_MESSAGE_BYTES) or None
    return None


def _peer(connection: socket.socket) -> tuple[int, int]:
    stored = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(stored)
    return pid, user


def _map_page(descriptor: int) -> Control | None:
    """Map a probe's control page, unless its sender could shrink it and crash us with SIGBUS.

    A page of another size comes from another release of stanch, whose fields lie elsewhere.
    """
    try:
        is_sealed = fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK
        has_our_layout = os.fstat(descriptor).st_size == ctypes.sizeof(Control)
        return map_control(descriptor) if is_sealed and has_our_layout else None
    except (OSError, ValueError):
        return None
    finally:
        os.close(descriptor)
