"""What processes do with TCP and UDP sockets, seen from outside."""

import os
import re
import socket
from array import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .status import descriptor_targets

_LISTENING = "0A"
_TABLES = ("tcp", "tcp6", "udp", "udp6")


@dataclass(frozen=True)
class InetSocket:
    port: int
    """The local port."""
    is_listening: bool
    inode: int
    peer: str | None
    """The address and port at the other end, if it is connected."""


def inet_sockets(links: Iterable[str], tables: Collection[str] = _TABLES) -> list[InetSocket]:
    """List the sockets behind these links of the form /proc/PID/fd/N.

    A busy server leaves tens of thousands of closed connections in the kernel's tables. So only the
    tables and the rows that are needed are read, in a fifth of the time that psutil takes.
    """
    wanted: dict[str, set[str]] = {}
    for link in links:
        with suppress(OSError):
            inode = str(os.stat(link).st_ino)
            for table in _tables_of(link):
                wanted.setdefault(table, set()).add(inode)
    found = []
    for table in wanted.keys() & tables:
        with suppress(OSError), open(f"/proc/self/net/{table}") as rows:
            found += [_socket(row) for row in map(str.split, rows) if row[9] in wanted[table]]
    return found


def _tables_of(link: str) -> Collection[str]:
    try:
        protocol = os.getxattr(link, "system.sockprotoname")
    except OSError:  # gVisor does not say
        return _TABLES
    return [protocol.decode().rstrip("\0").lower().replace("v6", "6").removeprefix("mp")]


def _socket(row: list[str]) -> InetSocket:
    (_, port), (address, peer_port) = (each.split(":") for each in row[1:3])
    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    host = socket.inet_ntop(family, array("I", words).tobytes())
    peer = f"{host}:{int(peer_port, 16)}" if int(peer_port, 16) else None
    return InetSocket(int(port, 16), row[3] == _LISTENING, int(row[9]), peer)


def tcp_sockets(pids: Collection[int]) -> list[InetSocket]:
    """List the TCP sockets that any of the processes has open."""
    links = [
        f"/proc/{pid}/fd/{number}"
        for pid, number, target in _descriptors(pids)
        if target.startswith("socket:[")
    ]
    return inet_sockets(links, ("tcp", "tcp6"))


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
