"""What SQLite and PostgreSQL must each provide, so that the rest is written once.

SQL takes `?` for each parameter, and holds no other question mark. Pass `str` only through
`to_key` or `to_text`: PostgreSQL refuses NUL, and both refuse lone surrogates.

A time that decides what is deleted comes from the store's clock, never from `time.time`. For
PostgreSQL that is the server's, so that a client whose clock is wrong harms nobody's data.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Row = tuple[Any, ...]


class Transaction(ABC):
    """What a unit of work is given. It must not be kept once the work has returned."""

    engine: Literal["sqlite", "postgres"]

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """The number of rows changed."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """All of them, so give a LIMIT. PostgreSQL's SUM is a Decimal."""

    def row(self, sql: str, parameters: Sequence[object] = ()) -> Row | None:
        rows = self.rows(sql, parameters)
        return rows[0] if rows else None

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def now(self) -> float:
        """Seconds since 1970 by the store's clock, from within this transaction. It runs no query."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock(self, name: str, *, shared: bool = False) -> None:
        """Keep out other writers that lock this name, until the transaction ends.

        SQLite has one writer at a time. PostgreSQL has many, each seeing the others' commits
        between its statements, so work that reads and then writes must lock first.
        """


class Connection(Transaction):
    """One thread uses it at a time. It connects on first use, and again after `close`."""

    @abstractmethod
    def rows_with_now(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        """`rows`, outside a transaction, with the store's time in place of one `{now}`."""

    @abstractmethod
    def begin_read(self) -> None: ...

    @abstractmethod
    def begin_write(self, *, durable: bool) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def did_commit(self) -> bool:
        """Whether the last write took effect, though its `commit` raised."""

    @abstractmethod
    def rollback(self) -> None:
        """Never raises: a connection that cannot roll back closes itself."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def abandon(self) -> None:
        """In a forked child: let go without disturbing the parent."""

    @abstractmethod
    def reclaim_some(self, *, thorough: bool) -> bool:
        """Give unused space back to the file system. True when there is more to do."""

    @abstractmethod
    def size_bytes(self) -> int:
        """What the store takes on disk."""


@dataclass(frozen=True)
class DatabaseFailure:
    cause: str
    advice: str
    is_transient: bool = False


class Engine(ABC):
    name: str  # for messages, so without a password
    column_types: Mapping[str, str]
    # A local engine has one writer at a time, and its connections must be closed for a fork.
    # A remote one may fail to say whether it has committed.
    is_remote: bool

    @abstractmethod
    def connection(self) -> Connection: ...

    @abstractmethod
    def explain(self, error: Exception) -> DatabaseFailure | None:
        """None for an error that is not the database's."""


_ESCAPED = "\x01"
_NEEDS_ESCAPING = re.compile(r"[\x00\x01\ud800-\udfff]")
_LONGEST_KEY_BYTES = 1000  # two of them fit in an entry of a PostgreSQL index


def to_text(text: str) -> str:
    """Any string as one that both engines take. Ordinary text is left as it is."""
    if not _NEEDS_ESCAPING.search(text):
        return text
    return _ESCAPED + text.encode("unicode_escape").decode("ascii")


def from_text(stored: str) -> str:
    if stored.startswith(_ESCAPED):
        return stored[1:].encode("ascii").decode("unicode_escape")
    return stored


def to_key(key: object, what: str) -> str:
    """`to_text` for an indexed name that the user chose. `what` is as in "A list's name"."""
    if type(key) is str and len(key) <= _LONGEST_KEY_BYTES // 4 and key.isprintable():
        return key
    if not isinstance(key, str):
        raise TypeError(f"{what} must be a string, not {type(key).__name__}.")
    stored = to_text(str.__str__(key))
    if len(stored.encode()) > _LONGEST_KEY_BYTES:
        raise ValueError(f"{what} may take {_LONGEST_KEY_BYTES:,} bytes at most. Shorten it.")
    return stored
