"""The control socket, at which probes announce themselves and `stanch attach` asks for a report.

It has an abstract name, so that a worker that has changed its user or its root can still call. Root
and our own user may ask for anything. Others may only announce, and only from among our descendants.
"""

import fcntl
import os
import re
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..capture.control_page import Control, map_control

_BACKLOG = 128
_PATIENCE_SECONDS = 5
_LONGEST_MESSAGE = 4096
_PAGE_NAME = re.compile(rb"/memfd:(stanch-[0-9a-f]+)")
_CREDENTIALS = struct.Struct("iII")
_F_GET_SEALS, _F_SEAL_SHRINK = 1034, 2  # not every build of Python has these


@dataclass(frozen=True)
class Call:
    pid: int
    words: list[str]
    control: Control | None
    line: socket.socket

    def reply(self, data: bytes) -> None:
        with suppress(OSError):
            self.line.send(data, socket.MSG_NOSIGNAL)


def _listen() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        listener.bind(f"\0stanch-{os.urandom(12).hex()}")
        listener.listen(_BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


class ControlSocket:
    def __init__(self, listener: socket.socket | None, guest: int | None) -> None:
        """`guest` and its descendants may announce themselves too, whoever their user."""
        self._listener = listener or _listen()
        self._listener.setblocking(False)
        self.address: str = self._listener.getsockname()[1:].decode()
        self._waiting: dict[socket.socket, tuple[int, bool, float]] = {}
        self._hosts = {os.getpid(), guest}

    def calls(self) -> Iterator[Call]:
        """Those that have come in full. Never waits."""
        self._accept()
        for line, (pid, is_trusted, since) in list(self._waiting.items()):
            try:
                data, descriptors, _, _ = socket.recv_fds(line, _LONGEST_MESSAGE, 1)
            except OSError as error:
                is_slow = time.monotonic() < since + _PATIENCE_SECONDS
                if isinstance(error, BlockingIOError) and is_slow:
                    continue
                data, descriptors = b"", []
            del self._waiting[line]
            with line:
                control = _take_page(descriptors[0]) if descriptors else None
                words = data.decode(errors="replace").split(" ", 1)
                # gVisor gives our own pid as every peer's, so there the probe's word has to do.
                if control and pid == os.getpid() and words[-1].isdecimal():
                    pid = int(words[-1])
                if control or (data and (is_trusted or words[0] == "unfit")):
                    yield Call(pid, words, control, line)

    def _accept(self) -> None:
        for _ in range(_BACKLOG - len(self._waiting)):
            try:
                line, _ = self._listener.accept()
            except OSError:
                return
            pid, user = _peer(line)
            is_trusted = user in (0, os.geteuid())
            if is_trusted or self._is_invited(pid):
                line.setblocking(False)
                self._waiting[line] = pid, is_trusted, time.monotonic()
            else:
                line.close()

    def _is_invited(self, pid: int) -> bool:
        with suppress(psutil.Error):
            lineage = {pid, *(each.pid for each in psutil.Process(pid).parents())}
            return not lineage.isdisjoint(self._hosts)
        return False

    def close(self) -> None:
        for line in (self._listener, *self._waiting):
            line.close()


def address_in(pid: int) -> str | None:
    """Where a process's probe last reported to, going by the name of its control page."""
    try:
        found = _PAGE_NAME.search(Path(f"/proc/{pid}/maps").read_bytes())
    except OSError:
        return None
    return found[1].decode() if found else None


def ask(address: str, question: str) -> bytes | None:
    """The launcher's answer, or None if it is gone or does not answer us."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line, suppress(OSError):
        line.settimeout(2 * _PATIENCE_SECONDS)
        line.connect("\0" + address)
        line.send(question.encode())
        return line.recv(_LONGEST_MESSAGE) or None
    return None


def _peer(line: socket.socket) -> tuple[int, int]:
    stored = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(stored)
    return pid, user


def _take_page(descriptor: int) -> Control | None:
    try:
        is_sealed = fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK
        return map_control(descriptor) if is_sealed else None
    except (OSError, ValueError):
        return None
    finally:
        os.close(descriptor)
