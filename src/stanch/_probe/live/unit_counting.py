"""Count requests, tasks and agent runs as units, each piece of work once.

A context variable detects nesting: a mounted app, a subgraph or an agent used as a tool is part of
the outer work. That fails between kinds of work, as thread pools drop the context and background
tasks outlive it. So the kinds are ranked: request, then task, then run. Work does not count while
the process has work of a higher rank, or had some in the last few seconds.
"""

import sys
from _contextvars import ContextVar
from time import monotonic

from ..._native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Token
    from typing import Any

# The kinds of unit, numbered as in _native/probe/control.h.
REQUEST, TASK, RUN = 1, 2, 3

_OUTRANKS_FOR_SECONDS = 5

_current: "ContextVar[Work | None]" = ContextVar("stanch_work", default=None)
_open = [0] * (RUN + 1)
_last_end = [-float("inf")] * (RUN + 1)


class Work:
    """One piece of work, from its creation until `end`."""

    __slots__ = ("counts", "is_nested", "is_open", "kind", "may_nest", "token")

    def __init__(self, kind: int, *, counts: bool = True, may_nest: bool = True) -> None:
        outer = _current.get()
        self.kind = kind
        self.may_nest = may_nest
        self.token: Token[Work | None] | None = None
        self.is_open = True
        self.is_nested = may_nest and outer is not None and outer.is_open
        self.counts = counts and not (self.is_nested or _is_outranked(kind) or _is_marked())
        _open[kind] += self.counts

    def cover_context(self) -> None:
        """Make any work that starts later in this context count as part of this work.

        The program can see the context variable, so it is not set for a request that a server counts.
        Such a request outranks all other work anyway.
        """
        if not self.is_nested and (self.may_nest or not self.counts):
            self.token = _current.set(self)

    def end(self, error: object = None) -> None:
        """End the work and count its unit, even if it ended in an error."""
        self.is_open = False
        token, self.token = self.token, None
        if token is not None and _current.get() is self:
            try:  # noqa: SIM105
                _current.reset(token)
            except ValueError:  # a coroutine that is collected ends in another context
                pass
        if self.counts:
            self.counts = False
            _open[self.kind] -= 1
            _last_end[self.kind] = monotonic()
            _core.end_unit(self.kind)


def forget_open_work() -> None:
    """Drop open work in a forked child, where the threads that would have ended it are gone."""
    _open[:] = [0] * len(_open)
    if (work := _current.get()) is not None:
        work.counts = False
        work.end()


def _is_outranked(kind: int) -> bool:
    return kind != REQUEST and any(
        _open[higher] > 0 or monotonic() - _last_end[higher] < _OUTRANKS_FOR_SECONDS
        for higher in range(REQUEST, kind)
    )


def _is_marked() -> bool:
    """Whether this is inside `stanch.unit()`, which comes from the program's own copy of stanch."""
    units: Any = sys.modules.get("stanch._probe.units")
    entry = units._current.get() if hasattr(units, "_current") else None
    return entry is not None and bool(entry.depth)
