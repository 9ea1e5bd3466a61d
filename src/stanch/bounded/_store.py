"""The store: where logs, lists and histories go, so that they need not stay in memory."""

import atexit
import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self

from .._model.quantities import Duration, Size, as_bytes, as_count, as_seconds
from ..guard._limits import MemoryGuard
from ..guard._loops import off_loop
from ._arguments import check_callable, required
from ._closing import Closeable
from ._db.connections import DEFAULT_CONNECTIONS
from ._db.database import DEFAULT_TIMEOUT_SECONDS, Database
from ._db.engine import to_key
from ._db.langgraph_tables import GRAPHS
from ._db.locations import Location, engine_for
from ._erasure import Forgotten, delete_expired, forget
from ._errors import NotFound, StoreError
from ._history.history import History, Summarizer
from ._history.transcripts import HISTORIES, Transcript, list_histories
from ._log.appender import RunAppender, new_run
from ._log.execution import Execution
from ._log.keys import KEYS, WITH_KEY, stored_key
from ._log.records import PastExecution, find_executions
from ._log.retention import Pruned, delete_executions, prune_executions
from ._log.tables import LOG
from ._log.writer import LogWriter, all_writers
from ._stored_sessions import SESSIONS, list_sessions

_GROUPS = (LOG, KEYS, HISTORIES, SESSIONS, GRAPHS)

_stores: weakref.WeakSet["Store"] = weakref.WeakSet()


def open_store(
    location: Location = "stanch.db",
    *,
    timeout: Duration = DEFAULT_TIMEOUT_SECONDS,
    max_connections: int = DEFAULT_CONNECTIONS,
) -> "Store":
    """Open the store at `location`, and create its file and tables if they are missing.

    `location` is the path of a SQLite file, a `postgresql://` address, or an open
    `psycopg_pool.ConnectionPool`, which stays yours to close. The store uses up to `max_connections`
    at once. While the file is locked or the server is restarting, each operation is retried for
    `timeout` and then raises StoreError.
    """
    seconds = as_seconds(required(timeout, "timeout"), "timeout")
    connections = as_count(required(max_connections, "max_connections"), "max_connections")
    return _open(Database(engine_for(location, create=True), seconds, connections), create=True)


def migrate(location: str) -> dict[str, int]:
    """Create or migrate every table that any part of stanch uses, and return the groups' versions."""
    with open_store(location) as store:
        for group in _GROUPS:
            store._database.require(group)
        # A first write creates what the engine itself needs.
        store._database.write(lambda transaction: None)
        return store._database.versions()


def open_existing(location: str) -> "Store":
    """Open a store without creating one. A database that is not a store is refused, unchanged."""
    return _open(Database(engine_for(location, create=False)), create=False)


def _open(database: Database, *, create: bool) -> "Store":
    try:
        is_new = not database.versions()
        if is_new and not create:
            raise StoreError(f"{database.name} is not a stanch store. Check the path or address.")
        # The role that makes a PostgreSQL store may be the only one that can create tables.
        for group in _GROUPS if is_new and database.is_remote else [LOG]:
            database.require(group)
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
        self._forget_callbacks: list[weakref.WeakMethod[Callable[[Hashable], object]]] = []
        _stores.add(self)

    def execution(
        self,
        name: str,
        *,
        memory_limit: Size | None = None,
        preview_chars: int = 10_000,
        max_age: Duration | None = None,
        max_bytes: Size | None = None,
        key: object = None,
    ) -> Execution:
        """Begin to log a run, and return the Execution that records its spans and tool calls.

        `key` names the user or thread whose data the run holds, for `forget`.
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
        if key is not None:
            run.keys.append(stored_key(key))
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

    def executions(self, name: str | None = None, *, key: object = None) -> Iterator[PastExecution]:
        """Iterate lazily over all runs, or those with this `name` and `key`, newest first."""
        conditions = {}
        if name is not None:
            conditions["AND name = ?"] = to_key(name, "An execution's name")
        if key is not None:
            conditions[WITH_KEY] = stored_key(key)
            if not self._database.has(KEYS):
                return iter(())
        return find_executions(self._database, " ".join(conditions), *conditions.values())

    def delete_execution(self, id: str) -> None:
        """Delete the run with this id. An unknown id raises as it does in `load_execution`."""
        self._writer.flush()
        self.load_execution(id)
        delete_executions(self._database, "AND id = ?", id)

    async def adelete_execution(self, id: str) -> None:
        """Like `delete_execution`, but does not block the event loop."""
        await off_loop(self.delete_execution, id)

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

    def histories(self) -> Iterator[str]:
        """Iterate lazily over the ids of the stored conversations, oldest first."""
        return (id for id, _ in list_histories(self._database))

    def sessions(self, name: str | None = None) -> Iterator[tuple[str, Any]]:
        """Iterate lazily over the saved sessions of all SessionMaps, or of the one called `name`.

        Each is a pair of the map's name and the session's key. A session is saved when it is evicted.
        """
        return list_sessions(self._database, name)

    def forget(self, key: Hashable, /, *more_keys: Hashable, scrub: bool = True) -> Forgotten:
        """Delete the histories, archives, sessions, checkpoints and executions of a user or thread.

        Values that others share are kept. With `scrub`, a SQLite file is then rewritten so that no
        trace stays in it, and writers wait meanwhile. Returns how many of each kind were deleted.
        After an error, call this again.
        """
        self._writer.flush()
        discards = [discard for each in list(self._forget_callbacks) if (discard := each())]
        forgotten = forget(self._database, (key, *more_keys), discards)
        if scrub:
            try:
                self._database.scrub()
            except StoreError as error:
                raise StoreError(
                    f"The data is deleted, but its traces are still in the file. {error} "
                    "Then call forget again."
                ) from error
        return forgotten

    async def aforget(
        self, key: Hashable, /, *more_keys: Hashable, scrub: bool = True
    ) -> Forgotten:
        """Like `forget`, but does not block the event loop."""
        return await off_loop(self.forget, key, *more_keys, scrub=scrub)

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
        expired = delete_expired(self._database)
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

    def _call_to_forget(self, method: Callable[[Hashable], object]) -> None:
        """Have a bound method drop a key from memory, or it would be saved again. It is held weakly."""
        self._forget_callbacks.append(weakref.WeakMethod(method, self._forget_callbacks.remove))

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
