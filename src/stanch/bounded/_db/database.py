"""Transactions on either engine that take effect exactly once, and tables with versions.

Work is a function of a `Transaction`. It is run again after a passing fault, such as a lock or a
restart, so it must change nothing outside the database: return what it found, and update caches
afterwards. It must not start a second transaction, or call the user's code.
"""

import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ParamSpec, Self, TypeVar

from .._errors import StoreError
from .connections import Connections
from .engine import Connection, Engine, Fault, Row, Transaction

T = TypeVar("T")
P = ParamSpec("P")

_jitter = random.SystemRandom()  # the host's seeded generator is left alone
_VERSIONS = "CREATE TABLE stanch_versions (component TEXT PRIMARY KEY, version BIGINT NOT NULL)"


@dataclass(frozen=True)
class Component:
    """A group of tables, all named `stanch_...`, with a version of its own.

    `migrations[n]` holds the statements that lead from version n to n + 1, and the very first
    creates a table. Once released, a migration never changes.

    Besides BIGINT, DOUBLE PRECISION and TEXT, columns can be `{blob}`, `{key}` (text that sorts by
    its bytes) or `{serial}` (a rising primary key, never used twice), and a table of small rows can
    end in `{without_rowid}`.

    `expire(transaction, now)` deletes a limited batch of what has outlived its TTL and returns how
    much. It is called until it returns 0.
    """

    name: str
    migrations: Sequence[Sequence[str]]
    expire: Callable[[Transaction, float], int] | None = None


async def off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call it in a thread. Cancelling the wait does not stop the call."""
    import asyncio  # costs megabytes, which a program without a loop need not pay

    return await asyncio.to_thread(function, *args, **kwargs)


async def each_off_loop(items: Iterator[T]) -> AsyncIterator[T]:
    """One at a time, since each may be large."""
    while found := await off_loop(lambda: list(islice(items, 1))):
        yield found.pop()


class Database:
    """Safe to share between threads and tasks, and to go on using on both sides of a fork."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self.name = engine.name
        self.timeout = timeout
        self._engine = engine
        self._connections = Connections(engine)
        self._components: dict[str, Component] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """One query, without the cost of a transaction around it."""
        return self._persist(lambda connection: connection.rows(sql, parameters), to_write=False)

    def rows_with_now(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """`rows`, with the store's time in place of one `{now}`."""
        return self._persist(lambda each: each.rows_with_now(sql, parameters), to_write=False)

    def now(self) -> float:
        """Seconds since 1970 by the store's clock. It costs a query."""
        [(now,)] = self.rows_with_now("SELECT {now}")
        return float(now)

    def read(self, work: Callable[[Transaction], T]) -> T:
        """All its queries see the same moment."""

        def attempt(connection: Connection) -> T:
            connection.begin_read()
            result = work(connection)
            connection.commit()
            return result

        return self._persist(attempt, to_write=False)

    def write(self, work: Callable[[Transaction], T], *, durable: bool = False) -> T:
        """All of it takes effect or none. With `durable`, SQLite also waits for the disk."""
        doubtful: list[T] = []

        def attempt(connection: Connection) -> T:
            if doubtful and connection.did_commit():
                return doubtful[0]
            doubtful.clear()
            connection.begin_write(durable=durable)
            doubtful.append(work(connection))
            connection.commit()
            return doubtful[0]

        try:
            return self._persist(attempt, to_write=True)
        except StoreError as error:
            if doubtful and self._engine.is_remote:
                raise StoreError(f"{error} This write may yet have taken effect.") from error
            raise

    def _persist(self, attempt: Callable[[Connection], T], *, to_write: bool) -> T:
        loan = object()
        try:
            result = self._retry(attempt, loan, to_write)
            self._connections.give_back(loan)  # not in a `finally`, which Ctrl-C could cut short
        except BaseException:
            self._connections.give_back(loan)
            raise
        return result

    def _retry(self, attempt: Callable[[Connection], T], loan: object, to_write: bool) -> T:
        deadline = time.monotonic() + self.timeout
        pause = 0.002
        connection = None
        while True:
            connection = connection or self._borrow(loan, deadline, to_write)
            try:
                return attempt(connection)
            except BaseException as error:
                connection.rollback()
                fault = self._engine.explain(error) if isinstance(error, Exception) else None
                if fault is None:
                    raise
                if not fault.may_pass or time.monotonic() >= deadline:
                    raise self._error(fault, to_write) from error
            # A fork may be waiting for a local one. A remote one knows what is in doubt.
            if not self._engine.is_remote:
                self._connections.give_back(loan)
                connection = None
            time.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, 0.2)

    def _borrow(self, loan: object, deadline: float, to_write: bool) -> Connection:
        try:
            return self._connections.borrow(loan, deadline - time.monotonic(), to_write=to_write)
        except TimeoutError:
            fault = Fault(
                "it is locked, or too slow for the threads that are waiting",
                "Look for a long transaction, or raise the timeout of open_store.",
                may_pass=True,
            )
            raise self._error(fault, to_write) from None

    def _error(self, fault: Fault, to_write: bool) -> StoreError:
        verb = "write to" if to_write else "read"
        waited = f" in {self.timeout:g} s" if fault.may_pass else ""
        return StoreError(
            f"Could not {verb} the store {self.name}{waited}: {fault.cause}. {fault.advice}"
        )

    def versions(self) -> dict[str, int]:
        """Of every component that the store has tables for."""
        return self.read(_versions)

    def require(self, component: Component) -> None:
        """Create its tables or bring them up to date. After the first time, this costs nothing."""
        if component.name in self._components:
            return
        latest = len(component.migrations)
        if self.read(lambda each: _version_of(each, component)) != (latest, latest):
            self.write(lambda transaction: self._migrate(transaction, component))
        self._components[component.name] = component

    def _migrate(self, transaction: Transaction, component: Component) -> None:
        transaction.lock("schema")
        if not transaction.has_table("stanch_versions"):
            transaction.execute(_VERSIONS)
        (_, found), latest = _version_of(transaction, component), len(component.migrations)
        if found > latest:
            raise StoreError(
                f"The store {self.name} has version {found} of the {component.name} tables, and "
                f"this stanch knows them only up to version {latest}. Upgrade stanch."
            )
        for migration in component.migrations[found:]:
            for statement in migration:
                transaction.execute(statement.format_map(self._engine.column_types))
        transaction.execute(
            """INSERT INTO stanch_versions VALUES (?, ?)
            ON CONFLICT (component) DO UPDATE SET version = excluded.version""",
            (component.name, latest),
        )

    def expire(self) -> int:
        """Delete what has outlived its TTL, in all the components that are in use."""
        now, total = self.now(), 0
        for component in list(self._components.values()):
            while (expire := component.expire) and (
                deleted := self.write(lambda transaction: expire(transaction, now))
            ):
                total += deleted
        return total

    def reclaim(self, *, thorough: bool = False) -> None:
        """Give the space of deleted rows back. `thorough` may hold other writers up briefly."""
        while self._persist(lambda each: each.reclaim_some(thorough=thorough), to_write=True):
            pass

    def size_bytes(self) -> int:
        return self._persist(lambda connection: connection.size_bytes(), to_write=False)

    def close(self) -> None:
        self._connections.close()


def _versions(transaction: Transaction) -> dict[str, int]:
    if not transaction.has_table("stanch_versions"):
        return {}
    return dict(transaction.rows("SELECT component, version FROM stanch_versions"))


def _version_of(transaction: Transaction, component: Component) -> tuple[int, int]:
    """The version that is recorded, and the one that the tables have.

    An earlier stanch could create the tables of version 1 in one schema and record them in another.
    So whether a schema is at version 0 or 1 is told by its tables.
    """
    recorded = _versions(transaction).get(component.name, 0)
    if recorded > 1 or transaction.engine == "sqlite":
        return recorded, recorded
    _, _, first_table, *_ = component.migrations[0][0].split()
    return recorded, int(transaction.has_table(first_table))
