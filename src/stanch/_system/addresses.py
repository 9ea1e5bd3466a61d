"""Parse a HOST:PORT address, and open a listening socket at it."""

import errno
import re
import socket
from dataclasses import dataclass

from .._model.errors import UsageError

BACKLOG = 4096


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Parse HOST:PORT. A port alone means loopback, and `:8000` means every interface."""
    match = re.fullmatch(r"(?:(?:\[(.+)\]|([^\s:/]*)):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise UsageError(
            f"{text!r} is not an address. Write it like 127.0.0.1:8000, 0.0.0.0:8000 or [::]:8000."
        )
    host = match[1] or match[2]
    return Address("127.0.0.1" if host is None else host or "0.0.0.0", int(match[3]))


def listen(address: Address, option: str) -> socket.socket:
    """Open a listening TCP socket. `option` names the flag in error messages."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UsageError(
            f"{option} {address}: no such host. Use 127.0.0.1, or 0.0.0.0 for every interface."
        ) from None
    family, _, _, _, where = min(found, key=lambda each: each[0])  # Prefer IPv4, as for localhost.
    try:
        both = address.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(where, family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        advice = {
            errno.EADDRINUSE: "the port is in use. Stop what listens there, or choose another.",
            errno.EACCES: "no permission to listen there. Choose a port above 1023.",
            errno.EADDRNOTAVAIL: "this machine has no such address. Use 127.0.0.1 or 0.0.0.0.",
        }.get(error.errno or 0, f"{error.strerror}. Choose another address.")
        raise UsageError(f"{option} {address}: {advice}") from None


def address_of(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])
