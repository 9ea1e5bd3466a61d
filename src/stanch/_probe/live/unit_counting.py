"""Count requests, tool calls, tasks, agent runs and sessions as units, each piece of work once.

A context variable detects nesting: a mounted app, a subgraph or an agent used as a tool is part of
the outer work. That fails between kinds of work, as thread pools drop the context and background
tasks outlive it. So the kinds are ranked: request, then task, then run. Work does not count while
the process has work of a higher rank, or had some in the last few seconds. A call to an MCP server
ranks with a request. A WebSocket session may stay open for days, so it ranks below everything.
"""

import sys
from _contextvars import ContextVar
from time import monotonic

from ..._native import _core
from .introduction import name_requests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Token
    from typing import Any

# The kinds of unit, numbered as in _native/probe/control.h. The control page counts calls and
# sessions among the requests, and `name_requests` tells the launcher what those mostly are.
REQUEST, TASK, RUN = 1, 2, 3
_CALL = 0
SESSION, TOOL_CALL = "session", "tool call"

_OUTRANKS_FOR_SECONDS = 5
_SHORT_SESSION_SECONDS = 5
_NAMING_SHARE = 0.9

_current: "ContextVar[Work | None]" = ContextVar("stanch_work", default=None)
_open = [0] * (RUN + 1)
_last_end = [-float("inf")] * (RUN + 1)
_requests_by_name = dict.fromkeys(["request", SESSION, TOOL_CALL], 0)
_carriers = 0
"""How many of the open requests only carry MCP's protocol."""
_discounts = 0
"""How many of the next requests to end do not count, on behalf of such carriers."""
_begun_besides_requests = 0
_first_session_began = 0.0


class Work:
    """One piece of work, from its creation until `end`. `handler` is as for `_core.enter_unit`."""

    __slots__ = ("counts", "is_nested", "is_open", "kind", "may_nest", "ticket", "token")

    def __init__(
        self, kind: int, *, counts: bool = True, may_nest: bool = True, handler: object = None
    ) -> None:
        global _begun_besides_requests
        outer = _current.get()
        self.kind = kind
        self.may_nest = may_nest
        self.token: Token[Work | None] | None = None
        self.is_open = True
        self.is_nested = may_nest and outer is not None and outer.is_open
        self.counts = counts and not (self.is_nested or _is_outranked(kind) or _is_marked())
        self.ticket = _core.enter_unit(kind or REQUEST, handler) if self.counts else None
        _open[kind] += self.counts
        _begun_besides_requests += self.counts and kind != REQUEST

    def cover_context(self) -> None:
        """Make any work that starts later in this context count as part of this work.

        The program can see the context variable, so it is not set for a request that a server counts.
        Such a request outranks all other work anyway.
        """
        if not self.is_nested and (self.may_nest or not self.counts):
            self.token = _current.set(self)

    def end(self, error: object = None) -> None:
        """End the work and count its unit, even if it ended in an error."""
        self.is_open, self.ticket = False, None
        token, self.token = self.token, None
        if token is not None and _current.get() is self:
            try:  # noqa: SIM105
                _current.reset(token)
            except ValueError:  # a coroutine that is collected ends in another context
                pass
        if self.counts:
            self.counts = False
            _open[self.kind] -= 1
            self._count()

    def _count(self) -> None:
        global _carriers, _discounts
        if self.kind == REQUEST and _discounts:
            _carriers, _discounts = _carriers - 1, _discounts - 1
            return
        _last_end[self.kind] = monotonic()
        if self.kind == REQUEST:
            _count_request("request")
        else:
            _core.end_unit(self.kind)


class Call(Work):
    """A call to an MCP server. `name` is what a report calls such a unit.

    A call that did not come over HTTP may be from a client in this process, such as an agent. So it
    counts only while no request, task or run is open.
    """

    __slots__ = ("name",)

    def __init__(self, name: str, *, is_over_http: bool) -> None:
        is_alone = not (_open_count(REQUEST) or _open[TASK] or _open[RUN])
        super().__init__(_CALL, counts=is_over_http or is_alone, may_nest=not is_over_http)
        self.name = name

    def cover_context(self) -> None:
        if not self.is_nested:
            self.token = _current.set(self)

    def _count(self) -> None:
        _last_end[_CALL] = monotonic()
        _count_request(self.name)


class Session:
    """A WebSocket session. It keeps no other work from counting, and counts only as a last resort."""

    __slots__ = ("began", "work_before")

    def __init__(self) -> None:
        global _first_session_began
        self.began, self.work_before = monotonic(), _begun_besides_requests
        _first_session_began = _first_session_began or self.began

    def cover_context(self) -> None:
        """Do nothing, because the runs and tasks inside a session are units of their own."""

    def end(self, error: object = None) -> None:
        """Count the session, unless other work began during it, or it spans most of the run.

        Sessions that span the run all end as it does. As units they would put the whole of the work
        before the first unit, where it is not judged.
        """
        now = monotonic()
        longest = max(_SHORT_SESSION_SECONDS, (now - _first_session_began) / 2)
        if self.work_before == _begun_besides_requests and now - self.began <= longest:
            _count_request(SESSION)


def mark_carrier() -> bool:
    """Treat an open request as one that only carries MCP's protocol. Return False if none is open.

    `discount_request` must follow. The two keep counts, as the request's own `Work` is out of reach.
    """
    global _carriers
    is_open = _open_count(REQUEST) > 0
    _carriers += is_open
    return is_open


def discount_request(error: object = None) -> None:
    """Leave the next request that ends uncounted."""
    global _discounts
    _discounts += 1


def forget_open_work() -> None:
    """Drop open work in a forked child, where the threads that would have ended it are gone."""
    global _carriers, _discounts, _first_session_began
    _open[:] = [0] * len(_open)
    _carriers = _discounts = _first_session_began = 0
    _requests_by_name.update(dict.fromkeys(_requests_by_name, 0))
    if (work := _current.get()) is not None:
        work.counts = False
        work.end()


def _count_request(name: str) -> None:
    counts = _requests_by_name
    counts[name] += 1
    if counts[SESSION] or counts[TOOL_CALL]:
        most = max(counts, key=counts.__getitem__)
        name_requests(most if counts[most] >= _NAMING_SHARE * sum(counts.values()) else "request")
    _core.end_unit(REQUEST)


def _open_count(kind: int) -> int:
    return _open[kind] - _carriers if kind == REQUEST else _open[kind]


def _is_outranked(kind: int) -> bool:
    if kind <= REQUEST:
        return False
    is_open = _open[_CALL] > 0 or _open[REQUEST] > _carriers or (kind == RUN and _open[TASK] > 0)
    return is_open or monotonic() - max(_last_end[:kind]) < _OUTRANKS_FOR_SECONDS


def _is_marked() -> bool:
    """Whether this is inside `stanch.unit()`, which comes from the program's own copy of stanch."""
    units: Any = sys.modules.get("stanch._probe.units")
    entry = units._current.get() if hasattr(units, "_current") else None
    return entry is not None and bool(entry.depth)
