"""What processes do with TCP sockets, seen from outside."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .status import descriptor_targets

_LISTENING = "0A"


@dataclass(frozen=True)
class TcpSocket:
    port: int
    is_listening: bool
    inode: int


def tcp_sockets(pids: Collection[int]) -> list[TcpSocket]:
    """List the TCP sockets that any of the processes has open. `port` is the local port."""
    held = {target[8:-1] for _, _, target in _descriptors(pids) if target.startswith("socket:[")}
    found = []
    for table in ("tcp", "tcp6") if held else ():
        with suppress(OSError), open(f"/proc/self/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[9] in held:
                    port = int(row[1].rpartition(":")[2], 16)
                    found.append(TcpSocket(port, row[3] == _LISTENING, int(row[9])))
    return found


def is_awaited(inode: int, pids: Collection[int]) -> bool:
    """Whether one of the processes waits for a socket in an event loop, or in accept()."""
    entry = re.compile(rf"^tfd:.* ino:{inode:x} ", re.MULTILINE)
    for pid, number, target in _descriptors(pids):
        with suppress(OSError):
            if target == "anon_inode:[eventpoll]":
                if entry.search(Path(f"/proc/{pid}/fdinfo/{number}").read_text()):
                    return True
            elif target == f"socket:[{inode}]" and (
                Path(f"/proc/{pid}/wchan").read_text() == "inet_csk_accept"
            ):
                return True
    return False


def _descriptors(pids: Collection[int]) -> Iterator[tuple[int, int, str]]:
    for pid in pids:
        with suppress(OSError):
            yield from ((pid, *each) for each in descriptor_targets(pid).items())
