"""Where connections to PostgreSQL come from: an address, or a pool that the user owns."""

import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from .._errors import StoreError
from .engine import Row

if TYPE_CHECKING:
    from psycopg_pool import ConnectionPool

Raw = psycopg.Connection[Any]

# These defaults detect a dead server within seconds. The user's address can override them.
_DEFAULTS = {
    "application_name": "stanch",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_STRAY_AT_SIGN = re.compile(r"postgresql://([^@/]*@|[^@/?]*/)[^@?]*@")
# `Database` goes on retrying until the store's timeout.
_POOL_WAIT_SECONDS = 1


def cursor_of(raw: Raw) -> psycopg.RawCursor[Row]:
    """Return a cursor that takes $1 and gives tuples, whatever the connection's own cursors do."""
    return psycopg.RawCursor(raw, row_factory=tuple_row)


class Source(ABC):
    name: str
    is_shared: bool
    """Whether others use the connections too, so that we may hold one only for a transaction."""

    @abstractmethod
    def take(self) -> Raw:
        """Return a connection in autocommit mode."""

    @abstractmethod
    def put_back(self, raw: Raw) -> None: ...


class Address(Source):
    is_shared = False

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            given = None  # the driver's message would quote the password
        # With an unescaped / or @, part of a password would be parsed as the host and appear in
        # messages.
        if (
            given is None
            or _STRAY_AT_SIGN.match(url)
            or not re.fullmatch(r"[0-9, ]*", str(given.get("port", "")))
        ):
            raise StoreError(
                "That is not a PostgreSQL address. Write it like "
                "postgresql://user:password@host:5432/database, with special characters as %XX."
            )
        self._settings: dict[str, Any] = {**_DEFAULTS, **given}
        host = given.get("host", "")
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{host}{port}/{given.get('dbname', '')}"

    def take(self) -> Raw:
        return psycopg.connect(autocommit=True, **self._settings)

    def put_back(self, raw: Raw) -> None:
        raw.close()


class UsersPool(Source):
    """Borrows from a psycopg pool, and returns each connection with the settings that it had."""

    is_shared = True

    def __init__(self, pool: "ConnectionPool[Any]") -> None:
        self.name = f"in the pool {pool.name!r}"
        self._pool, self._pid = pool, os.getpid()
        self._settings: dict[Raw, tuple[bool, int | None]] = {}

    def take(self) -> Raw:
        if self._pid != os.getpid():
            raise StoreError(
                f"The pool {self._pool.name!r} holds the parent process's connections. Open the pool "
                "and the store after the fork, or give open_store an address instead."
            )
        if self._pool.closed:
            raise StoreError(
                f"The pool {self._pool.name!r} is closed. Open it before open_store, and close the "
                "store before the pool."
            )
        raw: Raw = self._pool.getconn(_POOL_WAIT_SECONDS)
        self._settings[raw] = raw.autocommit, raw.prepare_threshold
        try:
            raw.autocommit = True
            if raw.info.encoding == "ascii":  # The driver then returns text as bytes.
                raise StoreError(
                    f"The connections of the pool {self._pool.name!r} have no encoding. Add "
                    "client_encoding=utf8 to its address."
                )
        except BaseException:
            self.put_back(raw)
            raise
        return raw

    def put_back(self, raw: Raw) -> None:
        autocommit, raw.prepare_threshold = self._settings.pop(raw)
        try:
            with suppress(psycopg.Error):
                if raw.info.transaction_status != TransactionStatus.IDLE:
                    raw.rollback()
                raw.autocommit = autocommit
        finally:
            self._pool.putconn(raw)
