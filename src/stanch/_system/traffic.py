"""Read the kernel's counters of what has passed over TCP connections. See sock_diag(7).

Reading needs no privilege, and covers our network namespace. The counters are missing under gVisor,
and from a kernel that was built without INET_DIAG.
"""

import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_A_DUMP = 0x301
_INET_DIAG_INFO = 2
_ESTABLISHED = 1
_STATES = 0xFFF & ~(1 << 6 | 1 << 10)  # all but TIME_WAIT and LISTEN
_TIMEOUT_SECONDS = 1

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, extensions, states
_SOCKET = struct.Struct("=xB54xII4xI")  # inet_diag_msg: state, rqueue, wqueue, inode
_ATTRIBUTE = struct.Struct("=HH")  # rtattr: length, type
# tcp_info: last_data_sent, last_data_recv, bytes_acked, bytes_received, data_segs_in
_INFO = struct.Struct("=44xI4xI64xQQ16xI")


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """One connection's counters. Times are as fine as the kernel's tick, which is 1 to 10 ms."""

    is_established: bool
    """Neither side has closed the connection."""
    received_bytes: int
    received_segments: int
    delivered_bytes: int
    queued_bytes: int
    """Received and not yet read, or written and not yet delivered."""
    seconds_since_received: float
    seconds_since_sent: float


def traffic_of(inodes: Collection[int]) -> dict[int, Traffic | None]:
    """Map each socket's inode to its counters, or to None if the kernel does not report them."""
    found: dict[int, Traffic | None] = dict.fromkeys(inodes)
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError, struct.error):
            for message in _dump(family) if None in found.values() else ():
                state, unread, undelivered, inode = _SOCKET.unpack_from(message)
                if inode in found and (info := _attribute(message, _INET_DIAG_INFO)):
                    sent_ms, received_ms, delivered, received, segments = _INFO.unpack_from(info)
                    found[inode] = Traffic(
                        is_established=state == _ESTABLISHED,
                        received_bytes=received,
                        received_segments=segments,
                        delivered_bytes=delivered,
                        queued_bytes=unread + undelivered,
                        seconds_since_received=received_ms / 1000,
                        seconds_since_sent=sent_ms / 1000,
                    )
    return found


def _dump(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, _STATES)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(_TIMEOUT_SECONDS)
        kernel.send(header + request)
        while batch := kernel.recv(1 << 16):
            offset = 0
            while offset < len(batch):
                length, kind, _ = _HEADER.unpack_from(batch, offset)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the dump, or a refusal
                    return
                yield batch[offset + _HEADER.size : offset + length]
                offset += _aligned(length)


def _attribute(message: bytes, wanted: int) -> bytes | None:
    offset = _SOCKET.size
    while offset < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, offset)
        if kind == wanted:
            return message[offset + _ATTRIBUTE.size : offset + length]
        offset += _aligned(length)
    return None


def _aligned(length: int) -> int:
    return max(length + 3 & ~3, 4)
