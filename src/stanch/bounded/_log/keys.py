"""The keys that executions are tagged with, by which `store.forget` finds one user's runs.

Their table is a group of its own. So an older store needs no migration until a run is tagged, and an
older stanch can still open the store afterwards.
"""

import logging
import time
import uuid
from collections.abc import Iterable

from .._db.database import Database, TableGroup
from .._db.engine import Transaction, from_text, to_key
from .._errors import Denied

_ASK_AGAIN_SECONDS = 60

KEYS = TableGroup(
    "keys",
    [
        [
            """CREATE TABLE stanch_execution_keys (
                key {key}, execution BIGINT, PRIMARY KEY (key, execution)) {without_rowid}""",
            "CREATE INDEX stanch_keys_of_executions ON stanch_execution_keys (execution)",
        ]
    ],
)
WITH_KEY = "AND number IN (SELECT execution FROM stanch_execution_keys WHERE key = ?)"
"""A condition on `stanch_executions`."""


def stored_key(key: object) -> str:
    """Check a user's key, and return its stored form. As for a thread_id, 7 and "7" are one key."""
    if not isinstance(key, str | int | float | tuple | uuid.UUID):
        raise TypeError(
            f"A key must be a string, a number, a UUID or a tuple, not {type(key).__name__}."
        )
    return to_key(key if isinstance(key, str) else str(key), "A key")


class KeyPermission:
    """Whether keys can be stored. A role that may not store them must still be able to log its runs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_granted = False
        self._ask_at = 0.0

    def is_granted(self) -> bool:
        """Create the table if need be. A refusal is remembered for a while."""
        if not self._is_granted and time.monotonic() >= self._ask_at:
            try:
                self._database.require(KEYS)
                if self._database.is_remote:
                    nothing = "INSERT INTO stanch_execution_keys SELECT '', 0 WHERE false"
                    self._database.write(lambda transaction: transaction.execute(nothing))
                self._is_granted = True
            except Denied as error:
                self._ask_at = time.monotonic() + _ASK_AGAIN_SECONDS
                logging.getLogger("stanch").warning(
                    "Executions are logged without their keys, so `forget` will not find them. %s",
                    error,
                )
        return self._is_granted


def insert_keys(transaction: Transaction, execution: int, keys: Iterable[str]) -> None:
    transaction.many(
        "INSERT INTO stanch_execution_keys VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(key, execution) for key in keys],
    )


def delete_key(database: Database, key: str) -> None:
    """Delete the rows that outlived their executions, as they do when an older stanch prunes."""
    sql = """DELETE FROM stanch_execution_keys WHERE key = ?
        AND NOT EXISTS (SELECT 1 FROM stanch_executions WHERE number = execution)"""
    database.write(lambda transaction: transaction.execute(sql, (key,)))


def keys_of(database: Database, execution: int) -> list[str]:
    if not database.has(KEYS):
        return []
    query = "SELECT key FROM stanch_execution_keys WHERE execution = ? ORDER BY key"
    return [from_text(key) for (key,) in database.rows(query, (execution,))]
