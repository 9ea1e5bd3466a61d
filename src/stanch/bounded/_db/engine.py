"""The interface that SQLite and PostgreSQL each implement, and the escaping of text for both.

SQL takes `?` for each parameter, and holds no other question mark. Pass every `str` through
`to_key` or `to_text`: PostgreSQL refuses NUL, and both engines refuse lone surrogates.

A time that decides what is deleted comes from the store's clock, never from `time.time`. For
PostgreSQL that is the server's clock, so a client with a wrong clock deletes nothing early.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .._errors import StoreError

Row = tuple[Any, ...]

# From this size on, `insert_blobs` spares the copies that a driver makes and keeps of a parameter.
HUGE_BYTES = 2**20


class Transaction(ABC):
    """Runs the statements of one transaction. Do not keep it after the transaction ends."""

    engine: Literal["sqlite", "postgres"]

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """Run a statement, and return the number of rows that it changed."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def insert_blobs(
        self, table: str, column: str, rows: Sequence[Row], conflict: str = ""
    ) -> None:
        """Insert whole rows whose last column, which is `column`, may hold a huge value."""
        if rows:
            self.many(insert_statement(table, len(rows[0]), conflict), rows)

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Return all of a query's rows at once, so give a LIMIT. PostgreSQL's SUM is a Decimal."""

    def row(self, sql: str, parameters: Sequence[object] = ()) -> Row | None:
        rows = self.rows(sql, parameters)
        return rows[0] if rows else None

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def now(self) -> float:
        """Return the store's time during this transaction, in seconds since 1970, with no query."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock(self, name: str, *, shared: bool = False) -> None:
        """Keep out other writers that lock this name, until the transaction ends.

        SQLite has one writer at a time. PostgreSQL has many, each seeing the others' commits
        between its statements, so work that reads and then writes must lock first.
        """


class Connection(Transaction):
    """A connection for one thread at a time. It connects on first use, and again after `close`."""

    @abstractmethod
    def rows_with_now(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        """Like `rows`, outside a transaction, with the store's time in place of one `{now}`."""

    @abstractmethod
    def begin_read(self) -> None: ...

    @abstractmethod
    def begin_write(self, *, durable: bool) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def did_commit(self) -> bool:
        """After `commit` has raised, return whether the write took effect anyway."""

    @abstractmethod
    def rollback(self) -> None:
        """Roll back. This never raises: a connection that cannot roll back closes itself."""

    @abstractmethod
    def release(self) -> None:
        """Give up what must not be held between transactions. This never raises."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def abandon(self) -> None:
        """Drop the connection in a forked child, without disturbing the parent's use of it."""

    @abstractmethod
    def reclaim_some(self, *, thorough: bool) -> bool:
        """Give some unused space back to the file system. Return True if more remains."""

    @abstractmethod
    def rewrite(self) -> None:
        """Write the store anew without what was deleted, where the engine can do that."""

    @abstractmethod
    def empty_log(self) -> None:
        """Empty the write-ahead log, where the engine can do that."""

    @abstractmethod
    def size_bytes(self) -> int:
        """Return the store's size on disk."""


@dataclass(frozen=True)
class DatabaseFailure:
    """A driver's error in words for the user. A transient failure is worth retrying."""

    cause: str
    advice: str
    is_transient: bool = False
    raised_as: type[StoreError] = StoreError


class Engine(ABC):
    name: str  # shown in messages, so it must not hold a password
    column_types: Mapping[str, str]
    # A local engine (SQLite) has one writer at a time, and must close its connections before a
    # fork. A remote engine (PostgreSQL) can lose the answer to a COMMIT.
    is_remote: bool

    @abstractmethod
    def connection(self) -> Connection: ...

    @abstractmethod
    def explain(self, error: Exception) -> DatabaseFailure | None:
        """Describe an error from the driver. Return None for any other error."""


def insert_statement(table: str, columns: int, conflict: str, last: str = "?") -> str:
    return f"INSERT INTO {table} VALUES ({'?, ' * (columns - 1)}{last}) {conflict}"


_ESCAPED = "\x01"
_NEEDS_ESCAPING = re.compile(r"[\x00\x01\ud800-\udfff]")
_LONGEST_KEY_BYTES = 1000  # two such keys fit in one entry of a PostgreSQL index


def to_text(text: str) -> str:
    """Escape a string so that both engines accept it. Ordinary text is left as it is."""
    if not _NEEDS_ESCAPING.search(text):
        return text
    return _ESCAPED + text.encode("unicode_escape").decode("ascii")


def from_text(stored: str) -> str:
    if stored.startswith(_ESCAPED):
        return stored[1:].encode("ascii").decode("unicode_escape")
    return stored


def to_key(key: object, what: str) -> str:
    """Check and escape a user's name for an indexed column. `what` names it in errors."""
    if type(key) is str and len(key) <= _LONGEST_KEY_BYTES // 4 and key.isprintable():
        return key
    if not isinstance(key, str):
        raise TypeError(f"{what} must be a string, not {type(key).__name__}.")
    stored = to_text(str.__str__(key))
    if len(stored.encode()) > _LONGEST_KEY_BYTES:
        raise ValueError(f"{what} may take {_LONGEST_KEY_BYTES:,} bytes at most. Shorten it.")
    return stored
