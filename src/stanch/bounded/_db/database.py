"""Run transactions that take effect exactly once on either engine, and migrate tables.

A transaction is given as `work`, a function of a `Transaction`. After a transient failure, such as
a lock or a restart, `work` is run again. So it must change nothing outside the database: return
what it found, and update caches afterwards. It must not start a second transaction, or call the
user's code.
"""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from .._errors import StoreError
from .connections import DEFAULT_CONNECTIONS, ConnectionPool
from .engine import Connection, DatabaseFailure, Engine, Row, Transaction

T = TypeVar("T")

DEFAULT_TIMEOUT_SECONDS = 30

_jitter = random.SystemRandom()  # leaves the program's own seeded generator untouched
_VERSIONS = "CREATE TABLE stanch_versions (component TEXT PRIMARY KEY, version BIGINT NOT NULL)"


@dataclass(frozen=True)
class TableGroup:
    """Tables, all named `stanch_...`, that are created and versioned together.

    `migrations[n]` holds the statements that lead from version n to n + 1. The very first statement
    must create a table. Once released, a migration never changes.

    Besides BIGINT, DOUBLE PRECISION and TEXT, columns can be `{blob}`, `{key}` (text that sorts by
    its bytes) or `{serial}` (a rising primary key, never used twice), and a table of small rows can
    end in `{without_rowid}`.

    `expire(transaction, now)` deletes a limited batch of expired data and returns how much it
    deleted. It is called until it returns 0.
    """

    name: str
    migrations: Sequence[Sequence[str]]
    expire: Callable[[Transaction, float], int] | None = None


class Database:
    """A store's database. Threads, tasks and both sides of a fork can share it."""

    def __init__(
        self,
        engine: Engine,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        connections: int = DEFAULT_CONNECTIONS,
    ) -> None:
        self.name = engine.name
        self.is_remote = engine.is_remote
        self.timeout = timeout
        self._engine = engine
        self._connections = ConnectionPool(engine, connections)
        self._groups: dict[str, TableGroup] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run one query and return its rows, without the cost of a transaction."""
        return self._with_connection(
            lambda connection: connection.rows(sql, parameters), to_write=False
        )

    def rows_with_now(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Like `rows`, with the store's time in place of the one `{now}` in `sql`."""
        return self._with_connection(
            lambda each: each.rows_with_now(sql, parameters), to_write=False
        )

    def now(self) -> float:
        """Query the store's clock, in seconds since 1970."""
        [(now,)] = self.rows_with_now("SELECT {now}")
        return float(now)

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a read-only transaction, whose queries all see the same snapshot."""

        def attempt(connection: Connection) -> T:
            connection.begin_read()
            result = work(connection)
            connection.commit()
            return result

        return self._with_connection(attempt, to_write=False)

    def write(self, work: Callable[[Transaction], T], *, durable: bool = False) -> T:
        """Run `work` atomically. With `durable`, SQLite also waits until the disk has the data."""
        unconfirmed: list[T] = []

        def attempt(connection: Connection) -> T:
            if unconfirmed and connection.did_commit():
                return unconfirmed[0]
            unconfirmed.clear()
            connection.begin_write(durable=durable)
            unconfirmed.append(work(connection))
            connection.commit()
            return unconfirmed[0]

        try:
            return self._with_connection(attempt, to_write=True)
        except StoreError as error:
            if unconfirmed and self.is_remote:
                raise StoreError(f"{error} This write may yet have taken effect.") from error
            raise

    def _with_connection(self, attempt: Callable[[Connection], T], *, to_write: bool) -> T:
        loan = object()
        try:
            result = self._retry(attempt, loan, to_write)
            # This is not in a `finally`, so that `except` repeats it if Ctrl-C interrupts it.
            self._connections.give_back(loan)
        except BaseException:
            self._connections.give_back(loan)
            raise
        return result

    def _retry(self, attempt: Callable[[Connection], T], loan: object, to_write: bool) -> T:
        deadline = time.monotonic() + self.timeout
        pause_seconds = 0.002
        connection = None
        while True:
            connection = connection or self._borrow(loan, deadline, to_write)
            try:
                return attempt(connection)
            except BaseException as error:
                connection.rollback()
                failure = self._engine.explain(error) if isinstance(error, Exception) else None
                if failure is None:
                    raise
                if not failure.is_transient or time.monotonic() >= deadline:
                    raise self._error(failure, to_write) from error
            # Return a SQLite connection before sleeping, because a fork may be waiting for it. Keep
            # a PostgreSQL connection, because only it can tell whether its last commit took effect.
            if not self.is_remote:
                self._connections.give_back(loan)
                connection = None
            time.sleep(_jitter.uniform(pause_seconds / 2, pause_seconds))
            pause_seconds = min(2 * pause_seconds, 0.2)

    def _borrow(self, loan: object, deadline: float, to_write: bool) -> Connection:
        try:
            return self._connections.borrow(loan, deadline - time.monotonic(), to_write=to_write)
        except TimeoutError:
            failure = DatabaseFailure(
                "it is locked, or too slow for the threads that are waiting",
                "Look for a long transaction, or raise the timeout of open_store.",
                is_transient=True,
            )
            raise self._error(failure, to_write) from None

    def _error(self, failure: DatabaseFailure, to_write: bool) -> StoreError:
        verb = "write to" if to_write else "read"
        waited = f" in {self.timeout:g} s" if failure.is_transient else ""
        return failure.raised_as(
            f"Could not {verb} the store {self.name}{waited}: {failure.cause}. {failure.advice}"
        )

    def versions(self) -> dict[str, int]:
        """Return the version of each table group that exists in the store, by name."""
        return self.read(_versions)

    def require(self, group: TableGroup) -> None:
        """Create or migrate the group's tables. Later calls for the same group do nothing."""
        if group.name in self._groups:
            return
        latest = len(group.migrations)
        if self.read(lambda each: _version_of(each, group)) != (latest, latest):
            self.write(lambda transaction: self._migrate(transaction, group))
        self._groups[group.name] = group

    def has(self, group: TableGroup) -> bool:
        """Return whether the group's tables exist. If they do, also `require` them."""
        if group.name not in self._groups and self.read(lambda each: _version_of(each, group))[1]:
            self.require(group)
        return group.name in self._groups

    def _migrate(self, transaction: Transaction, group: TableGroup) -> None:
        transaction.lock("schema")
        if not transaction.has_table("stanch_versions"):
            transaction.execute(_VERSIONS)
        (_, found), latest = _version_of(transaction, group), len(group.migrations)
        if found > latest:
            raise StoreError(
                f"The store {self.name} has version {found} of the {group.name} tables, and "
                f"this stanch knows them only up to version {latest}. Upgrade stanch."
            )
        for migration in group.migrations[found:]:
            for statement in migration:
                transaction.execute(statement.format_map(self._engine.column_types))
        transaction.execute(
            """INSERT INTO stanch_versions VALUES (?, ?)
            ON CONFLICT (component) DO UPDATE SET version = excluded.version""",
            (group.name, latest),
        )

    def expire(self) -> int:
        """Delete expired data from every group passed to `require`, and return how much."""
        now, total = self.now(), 0
        for group in list(self._groups.values()):
            while (expire := group.expire) and (
                deleted := self.write(lambda transaction: expire(transaction, now))
            ):
                total += deleted
        return total

    def reclaim(self, *, thorough: bool = False) -> None:
        """Give the space of deleted rows back to the disk. `thorough` may briefly block writers."""
        while self._with_connection(
            lambda each: each.reclaim_some(thorough=thorough), to_write=True
        ):
            pass

    def scrub(self) -> None:
        """Remove every trace of deleted rows from a SQLite store's files. Writers wait meanwhile."""
        self._with_connection(lambda each: each.rewrite(), to_write=True)
        self._with_connection(lambda each: each.empty_log(), to_write=True)

    def size_bytes(self) -> int:
        return self._with_connection(lambda connection: connection.size_bytes(), to_write=False)

    def close(self) -> None:
        self._connections.close()


def _versions(transaction: Transaction) -> dict[str, int]:
    if not transaction.has_table("stanch_versions"):
        return {}
    return dict(transaction.rows("SELECT component, version FROM stanch_versions"))


def _version_of(transaction: Transaction, group: TableGroup) -> tuple[int, int]:
    """Return the group's recorded version, and the version that its tables really have.

    A PostgreSQL store may have version 1's tables in one schema and the record of that version in
    another. So versions 0 and 1 are told apart by whether the first table exists.
    """
    recorded = _versions(transaction).get(group.name, 0)
    if recorded > 1 or transaction.engine == "sqlite":
        return recorded, recorded
    _, _, first_table, *_ = group.migrations[0][0].split()
    return recorded, int(transaction.has_table(first_table))
