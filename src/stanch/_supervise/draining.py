"""Decide when a draining instance has finished its work, and may be sent its stop signal.

A cooperative server is one that the probe has hooks for. It stops accepting, asks its clients to
disconnect, and reports when it is handling a request. Any other server takes on new work until it
gets the signal, so we wait only for the work that it had when the drain began.

The kernel's TCP counters show a request that is still arriving, or a reply that is still on its way,
but not where a reply ends. A stream that pauses for long therefore looks idle unless the server
cooperates, and a connection whose client sent last always looks busy.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .._system.traffic import Traffic

EXIT_SECONDS = 5
"""The longest that an instance gets to exit, on top of --drain-timeout."""

# How long we wait for a silent connection. Most servers and clients close an idle one after 5 s.
IDLE_SECONDS = 5.5

# After one reply, the client may still be sending the same request, as after `100 Continue` or a TLS
# handshake. If the client sends again after a second reply, we count that as a new request.
_MOST_ROUND_TRIPS = 2


def is_mid_request(traffic: Traffic) -> bool:
    return traffic.queued_bytes > 0 or _awaits_reply(traffic)


def _awaits_reply(traffic: Traffic) -> bool:
    if not traffic.delivered_bytes:
        return traffic.received_bytes > 0
    return traffic.seconds_since_received < traffic.seconds_since_sent


def _is_in_use(traffic: Traffic) -> bool:
    """Whether a connection is busy, was used lately, or was opened lately."""
    silence = min(traffic.seconds_since_received, traffic.seconds_since_sent)
    return is_mid_request(traffic) or _may_await_reply(traffic) or silence < IDLE_SECONDS


def _may_await_reply(traffic: Traffic) -> bool:
    """Whether both sides last sent in the same kernel tick, so a request may be unanswered."""
    is_tie = traffic.seconds_since_received == traffic.seconds_since_sent
    return is_tie and traffic.is_established and traffic.received_segments > 1


@dataclass
class _Exchange:
    """The request and the reply that a connection was carrying when the drain began."""

    last: Traffic
    round_trips: int = 0

    def is_ongoing(self, traffic: Traffic) -> bool:
        last, self.last = self.last, traffic
        was_answered = traffic.delivered_bytes > last.delivered_bytes or (
            last.delivered_bytes > 0 and not _awaits_reply(last)
        )
        if was_answered and traffic.received_bytes > last.received_bytes:
            self.round_trips += 1
        return self.round_trips < _MOST_ROUND_TRIPS and _is_in_use(traffic)


class Drain:
    def __init__(self, now: float, seconds: float, *, is_cooperative: bool, may_wait: bool) -> None:
        """With `may_wait` false, a server that does not cooperate counts as drained at once."""
        self.deadline = now + seconds
        """When the instance gets its stop signal, even if it has not drained."""
        self.kill_at = self.deadline + min(EXIT_SECONDS, seconds)
        self.is_done = False
        self.has_work = False
        """Whether a request may still be in progress. Connections known to be idle do not count."""
        self._seconds = seconds
        self._is_cooperative = is_cooperative
        self._idle_until = now + IDLE_SECONDS
        self._exchanges: dict[int, _Exchange] | None = None if may_wait else {}
        self._has_newer_work = False

    def observe(
        self, now: float, connections: Mapping[int, Traffic | None], *, is_busy: bool
    ) -> None:
        """Update `is_done` from the open connections, by inode, and the probe's busy flag."""
        if self._is_cooperative:
            self._follow_all(now, connections, is_busy)
        else:
            self._follow_first_exchanges({key: each for key, each in connections.items() if each})

    def note_signal(self, now: float) -> None:
        """Postpone the kill, so that work accepted during the drain gets a whole timeout too."""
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
            # A reply begun before the drain lacks `Connection: close`, so a request may follow.
            self._idle_until = now + IDLE_SECONDS
        # Let clients close idle connections: if the server did, it could race with a new request.
        self.is_done = not self.has_work and (not connections or now >= self._idle_until)

    def _follow_first_exchanges(self, connections: Mapping[int, Traffic]) -> None:
        if self._exchanges is None:
            self._exchanges = {inode: _Exchange(each) for inode, each in connections.items()}
        self._exchanges = {
            inode: exchange
            for inode, exchange in self._exchanges.items()
            if inode in connections and exchange.is_ongoing(connections[inode])
        }
        self.has_work = bool(self._exchanges)
        self.is_done = not self.has_work
        self._has_newer_work = any(
            inode not in self._exchanges and _is_in_use(each) for inode, each in connections.items()
        )
