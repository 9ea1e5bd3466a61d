"""A small pool of connections, each lent to one thread at a time and never used across a fork."""

import os
import threading
import weakref
from contextlib import suppress

from .._errors import StoreError
from .engine import Connection, Engine

DEFAULT_CONNECTIONS = 8
_FORK_WAIT_SECONDS = 60


class ConnectionPool:
    def __init__(self, engine: Engine, size: int) -> None:
        self._engine, self._size = engine, size
        self._idle: list[Connection] = []
        self._lent: dict[object, Connection] = {}
        self._writer: object = None
        self._refusal: str | None = None
        with _shared.lock:
            _shared.pools.add(self)
        weakref.finalize(self, _close_all, self._idle).atexit = False

    def borrow(self, loan: object, timeout: float, *, to_write: bool) -> Connection:
        """Lend a connection until `give_back(loan)`. Raise TimeoutError if none comes free.

        `loan` is any unique object. The caller makes it beforehand, so that it can give the
        connection back even if Ctrl-C interrupts this call just before it returns.
        """
        # SQLite's writers queue here, which is fairer and cheaper than polling the file's lock.
        is_exclusive = to_write and not self._engine.is_remote
        with _shared.lock:
            if not self._may_lend(is_exclusive) and not _shared.changed.wait_for(
                lambda: self._may_lend(is_exclusive), timeout
            ):
                raise TimeoutError
            if self._refusal:
                raise StoreError(f"The store {self._engine.name} {self._refusal}")
            connection = self._idle.pop() if self._idle else self._engine.connection()
            self._lent[loan] = connection
            if is_exclusive:
                self._writer = loan
            return connection

    def _may_lend(self, is_exclusive: bool) -> bool:
        return self._refusal is not None or not (
            len(self._lent) >= self._size
            or (is_exclusive and self._writer)
            or (_shared.forks and not self._engine.is_remote)
        )

    def give_back(self, loan: object) -> None:
        """End a loan. Does nothing if the loan has already ended or never began."""
        if connection := self._lent.get(loan):
            connection.release()  # outside the lock, since this may talk to a server
        with _shared.lock:
            if self._writer is loan:
                self._writer = None
            if connection := self._lent.pop(loan, None):
                self._idle.append(connection)
            if self._refusal:
                _close_all(self._idle)
            _shared.changed.notify_all()

    def close(self) -> None:
        with _shared.lock:
            self._refusal = "is closed. Open it again with open_store."
            _close_all(self._idle)
            _shared.changed.notify_all()

    def _before_fork(self) -> None:
        # Close SQLite's connections first. A child would inherit SQLite's record of its file locks
        # but not the locks, and would write to a write-ahead log that the parent may delete.
        if not self._engine.is_remote:
            _shared.changed.wait_for(lambda: not self._lent, _FORK_WAIT_SECONDS)
            _close_all(self._idle)

    def _in_child(self) -> None:
        if self._lent and not self._engine.is_remote:
            self._refusal = "was busy when this process forked. Start workers with spawn instead."
        for connection in (*self._idle, *self._lent.values()):
            connection.abandon()
        self._idle.clear()
        self._lent.clear()
        self._writer = None


def _close_all(connections: list[Connection]) -> None:
    while connections:
        with suppress(Exception):
            connections.pop().close()


class _SharedLock:
    """One lock for all pools, so that a fork can stop them all at once."""

    def __init__(self) -> None:
        self.pools: weakref.WeakSet[ConnectionPool] = weakref.WeakSet()
        self._reset()

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.forks = 0

    def before_fork(self) -> None:
        self.lock.acquire()
        self.forks += 1
        for pool in list(self.pools):
            pool._before_fork()

    def in_parent(self) -> None:
        self.forks -= 1
        self.changed.notify_all()
        self.lock.release()

    def in_child(self) -> None:
        self._reset()
        for pool in list(self.pools):
            pool._in_child()


_shared = _SharedLock()
os.register_at_fork(
    before=_shared.before_fork, after_in_parent=_shared.in_parent, after_in_child=_shared.in_child
)
