"""Decide when a copy that is leaving has finished its work, and may get its signal.

A cooperative server is one that the probe knows. It stops accepting, asks its clients to leave, and
says while it handles a request. Any other server takes on new work until it gets the signal, so only
the work that it had when the drain began is waited for.

The kernel's counters show what no server says: a request that is still arriving, or a reply that is
still on its way. They do not show where a reply ends. A stream that pauses for long therefore looks
idle unless the server cooperates, and a connection whose client spoke last always looks busy.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .._system.traffic import Traffic

EXIT_SECONDS = 5
"""The most time that a copy gets to exit, on top of the time for its work."""

# How long a silent connection is waited for. Most servers and clients give up at 5 s.
IDLE_SECONDS = 5.5

# After a reply, the client may still be sending the same request, as after `100 Continue` or a TLS
# handshake. When it speaks after a second reply, it is taken to have moved on to another request.
_MOST_TURNS = 2


def is_mid_request(traffic: Traffic) -> bool:
    return traffic.queued_bytes > 0 or _awaits_reply(traffic)


def _awaits_reply(traffic: Traffic) -> bool:
    if not traffic.delivered_bytes:
        return traffic.received_bytes > 0
    return traffic.seconds_since_received < traffic.seconds_since_sent


def _is_in_use(traffic: Traffic) -> bool:
    """A connection that has carried nothing yet counts its silence from when it was made."""
    silence = min(traffic.seconds_since_received, traffic.seconds_since_sent)
    return is_mid_request(traffic) or _may_await_reply(traffic) or silence < IDLE_SECONDS


def _may_await_reply(traffic: Traffic) -> bool:
    """Where both sides spoke within one tick, a further request may have followed the last reply."""
    is_tie = traffic.seconds_since_received == traffic.seconds_since_sent
    return is_tie and traffic.is_established and traffic.received_segments > 1


@dataclass
class _Exchange:
    """The request and the reply that a connection was carrying when the drain began."""

    last: Traffic
    turns: int = 0

    def goes_on(self, traffic: Traffic) -> bool:
        last, self.last = self.last, traffic
        was_answered = traffic.delivered_bytes > last.delivered_bytes or (
            last.delivered_bytes > 0 and not _awaits_reply(last)
        )
        if was_answered and traffic.received_bytes > last.received_bytes:
            self.turns += 1
        return self.turns < _MOST_TURNS and _is_in_use(traffic)


class Drain:
    def __init__(self, now: float, seconds: float, *, is_cooperative: bool, may_wait: bool) -> None:
        """Without `may_wait`, a server that does not cooperate is done at once."""
        self.deadline = now + seconds
        """When it gets the signal, even if it is not done."""
        self.kill_at = self.deadline + min(EXIT_SECONDS, seconds)
        self.is_done = False
        self.has_work = False
        """More remains than connections that are known to be idle."""
        self._seconds = seconds
        self._is_cooperative = is_cooperative
        self._idle_until = now + IDLE_SECONDS
        self._exchanges: dict[int, _Exchange] | None = None if may_wait else {}
        self._has_newer_work = False

    def observe(
        self, now: float, connections: Mapping[int, Traffic | None], *, is_busy: bool
    ) -> None:
        """Take the copy's open connections by inode, and whether its probe sees a request."""
        if self._is_cooperative:
            self._follow_all(now, connections, is_busy)
        else:
            self._follow_first_exchanges({key: each for key, each in connections.items() if each})

    def note_signal(self, now: float) -> None:
        """Work that the server took on while we waited gets the whole timeout too."""
        if self._has_newer_work:
            self.kill_at += self._seconds - (self.deadline - now)

    def _follow_all(
        self, now: float, connections: Mapping[int, Traffic | None], is_busy: bool
    ) -> None:
        # Without counters, any open connection may be in the middle of a request.
        self.has_work = is_busy or any(
            each is None or is_mid_request(each) for each in connections.values()
        )
        if self.has_work:
            # A reply that began before the drain did not say `close`, so another request may follow.
            self._idle_until = now + IDLE_SECONDS
        # Closing an idle connection races with the client's next request, so let the client do it.
        self.is_done = not self.has_work and (not connections or now >= self._idle_until)

    def _follow_first_exchanges(self, connections: Mapping[int, Traffic]) -> None:
        if self._exchanges is None:
            self._exchanges = {inode: _Exchange(each) for inode, each in connections.items()}
        self._exchanges = {
            inode: exchange
            for inode, exchange in self._exchanges.items()
            if inode in connections and exchange.goes_on(connections[inode])
        }
        self.has_work = bool(self._exchanges)
        self.is_done = not self.has_work
        self._has_newer_work = any(
            inode not in self._exchanges and _is_in_use(each) for inode, each in connections.items()
        )
