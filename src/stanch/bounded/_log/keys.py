"""The keys that executions are tagged with, by which `store.forget` finds one user's runs.

Their table is a group of its own. So an older store needs no migration until a run is tagged, and an
older stanch can still open the store afterwards.
"""

import logging
from collections.abc import Iterable

from .._db.database import Database, TableGroup
from .._db.engine import Transaction, from_text, to_key
from .._errors import Denied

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
    if not isinstance(key, str | int | tuple) and type(key).__module__ != "uuid":
        raise TypeError(
            f"A key must be a string, an integer, a UUID or a tuple, not {type(key).__name__}."
        )
    return to_key(key if isinstance(key, str) else str(key), "A key")


def can_store_keys(database: Database) -> bool:
    """Create the table if need be. A role that may not must still be able to log its runs."""
    try:
        database.require(KEYS)
        if database.is_remote:
            nothing = "INSERT INTO stanch_execution_keys SELECT '', 0 WHERE false"
            database.write(lambda transaction: transaction.execute(nothing))
    except Denied as error:
        logging.getLogger("stanch").warning(
            "This process logs executions without their keys, so `forget` will not find them. %s",
            error,
        )
        return False
    return True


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
