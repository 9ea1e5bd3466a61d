"""The store: where logs, lists and histories go, so that they need not stay in memory."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from .._model.quantities import Duration, Size, as_bytes, as_count, as_seconds
from ..guard._limits import MemoryGuard
from ..guard._loops import off_loop
from ._arguments import check_callable, required
from ._closing import Closeable
from ._db.database import DEFAULT_TIMEOUT_SECONDS, Database
from ._db.engine import to_key
from ._db.langgraph_tables import GRAPHS
from ._db.locations import engine_for
from ._errors import NotFound, StoreError
from ._history.history import History, Summarizer
from ._history.transcripts import HISTORIES, Transcript
from ._log.appender import RunAppender, new_run
from ._log.execution import Execution
from ._log.records import PastExecution, find_executions
from ._log.retention import Pruned, prune_executions
from ._log.tables import LOG
from ._log.writer import LogWriter, all_writers
from ._stored_sessions import SESSIONS

# `prune` expires these tables even if this process never used them, as in `stanch log prune`.
_EXPIRING = (HISTORIES, SESSIONS, GRAPHS)

_stores: weakref.WeakSet["Store"] = weakref.WeakSet()


def open_store(
    location: str | os.PathLike[str] = "stanch.db", *, timeout: Duration = DEFAULT_TIMEOUT_SECONDS
) -> "Store":
    """Open the store at `location`, and create its file and tables if they are missing.

    `location` is the path of a SQLite file or a `postgresql://` address. While the file is locked
    or the server is restarting, each operation is retried for `timeout` and then raises StoreError.
    """
    seconds = as_seconds(required(timeout, "timeout"), "timeout")
    return _open(Database(engine_for(location, create=True), seconds), create=True)


def open_existing(location: str) -> "Store":
    """Open a store without creating one. A database that is not a store is refused, unchanged."""
    return _open(Database(engine_for(location, create=False)), create=False)


def _open(database: Database, *, create: bool) -> "Store":
    try:
        if not create and not database.versions():
            raise StoreError(f"{database.name} is not a stanch store. Check the path or address.")
        database.require(LOG)
    except BaseException:
        database.close()
        raise
    return Store(database)


class Store(Closeable):
    """A database for execution logs, histories and sessions, made by `open_store`.

    Threads, tasks and forked children can share one store. End it with `close()` or a `with` block.
    """

    def __init__(self, _database: Database, /) -> None:
        self._database = _database
        self._writer = LogWriter(_database)
        self._close_callbacks: list[weakref.WeakMethod[Callable[[], object]]] = []
        _stores.add(self)

    def execution(
        self,
        name: str,
        *,
        memory_limit: Size | None = None,
        preview_chars: int = 10_000,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
    ) -> Execution:
        """Begin to log a run, and return the Execution that records its spans and tool calls.

        When the process's memory stays over `memory_limit`, entering a span raises
        MemoryLimitExceeded. `preview_chars` is the length of the previews of results and outputs.
        With `max_age` or `max_bytes`, the run's oldest spans and tool calls are deleted as it goes;
        its lists are kept whole.
        """
        run = new_run(
            to_key(name, "An execution's name"),
            as_count(required(preview_chars, "preview_chars"), "preview_chars", least=0),
            as_seconds(max_age, "max_age"),
            as_bytes(max_bytes, "max_bytes"),
        )
        guard = MemoryGuard(memory_limit, flush=self._writer.flush)
        return Execution(name, RunAppender(self._writer, run), guard)

    def load_execution(self, id: str) -> PastExecution:
        """Read back the run with this id, even if it is still going, in any process.

        An unknown id raises a StoreError that is also a LookupError.
        """
        key = to_key(id, "An execution's id")
        found = next(find_executions(self._database, "AND id = ?", key), None)
        if found is None:
            self._writer.flush()
            found = next(find_executions(self._database, "AND id = ?", key), None)
        if found is None:
            raise NotFound(
                f"The store {self._database.name} has no execution {id!r}. "
                "It may have been pruned; store.executions() gives those that it has."
            )
        return found

    async def aload_execution(self, id: str) -> PastExecution:
        """Like `load_execution`, but does not block the event loop."""
        return await off_loop(self.load_execution, id)

    def executions(self, name: str | None = None) -> Iterator[PastExecution]:
        """Iterate lazily over all runs, or over the runs called `name`, newest first."""
        if name is None:
            return find_executions(self._database)
        return find_executions(self._database, "AND name = ?", to_key(name, "An execution's name"))

    def history(
        self,
        id: str,
        *,
        ttl: Duration | None = None,
        summarize: Summarizer | None = None,
        count_tokens: Callable[[Any], int] | None = None,
    ) -> History:
        """Return the conversation with this id. The first append creates it.

        With `ttl`, the whole conversation is deleted that long after its last append.
        `summarize(summary, messages)` receives the summary so far (None at first) and the messages
        that have left the window, and returns the new summary. `count_tokens(message)` replaces the
        estimate of one token for four bytes of JSON.
        """
        check_callable(summarize, "summarize")
        check_callable(count_tokens, "count_tokens")
        name, ttl_seconds = to_key(id, "A history's id"), as_seconds(ttl, "ttl")
        return History(id, Transcript(self._database, name, ttl_seconds), summarize, count_tokens)

    def prune(
        self,
        *,
        max_age: Duration | None = None,
        max_executions: int | None = None,
        max_bytes: Size | None = None,
        running: bool = False,
    ) -> Pruned:
        """Delete the oldest executions that break any of these limits, and all expired data.

        Executions that are still going are left alone, unless `running` is true. They then lose
        their oldest spans and tool calls to `max_age` and `max_bytes`. Freed space goes back to the
        file system where possible. Returns the amounts that were deleted.
        """
        age, size = as_seconds(max_age, "max_age"), as_bytes(max_bytes, "max_bytes")
        count = as_count(max_executions, "max_executions", least=0)
        before = self._database.size_bytes()
        deleted = prune_executions(
            self._database, max_age=age, max_executions=count, max_bytes=size, running=running
        )
        versions = self._database.versions()
        for group in _EXPIRING:
            if group.name in versions:
                self._database.require(group)
        expired = self._database.expire()
        self._database.reclaim(thorough=True)
        return Pruned(deleted, expired, max(0, before - self._database.size_bytes()))

    async def aprune(
        self,
        *,
        max_age: Duration | None = None,
        max_executions: int | None = None,
        max_bytes: Size | None = None,
        running: bool = False,
    ) -> Pruned:
        """Like `prune`, but does not block the event loop."""
        return await off_loop(
            self.prune,
            max_age=max_age,
            max_executions=max_executions,
            max_bytes=max_bytes,
            running=running,
        )

    def _call_before_close(self, method: Callable[[], object]) -> None:
        """Have a bound method called just before the store closes. The method is held weakly."""
        self._close_callbacks.append(weakref.WeakMethod(method, self._close_callbacks.remove))

    def _run_close_callbacks(self) -> None:
        for reference in list(self._close_callbacks):
            if method := reference():
                method()

    def close(self) -> None:
        """Write everything that is queued, and close the store.

        If writing raises StoreError, the store stays open and `close` can be called again.
        """
        if self not in _stores:
            return
        if self._writer.is_on_writer_thread:
            threading.Thread(target=self.close, name="stanch-close", daemon=False).start()
            return
        try:
            self._run_close_callbacks()
        except BaseException:
            self._writer.flush()
            raise
        self._writer.close()
        _stores.discard(self)
        self._database.close()

    def __deepcopy__(self, memo: object) -> Self:
        """Return self, so that a copy of an agent or a graph goes on using the same store."""
        return self

    def __repr__(self) -> str:
        return f"<Store {self._database.name}>"


@atexit.register
def _save_at_exit() -> None:
    """Save sessions and queued entries. Stores stay open, since later exit handlers may log."""
    steps = [store._run_close_callbacks for store in _stores]
    steps += [writer.finish_at_exit for writer in all_writers() if writer.is_persistent]
    for step in steps:
        try:
            step()
        except Exception as error:
            logging.getLogger("stanch").error("Exiting with data unsaved. %s", error)
