"""The table in which a SessionMap saves the sessions that it evicts."""

import json
from typing import Any

from ._codec.compression import compress, decompress
from ._codec.values import decode, encode
from ._db.database import Database, TableGroup
from ._db.engine import Transaction, to_key
from ._db.expiry import expire_some


def _expire(transaction: Transaction, now: float) -> int:
    return transaction.execute(
        """DELETE FROM stanch_sessions WHERE expires_at <= ? AND (map, session) IN
        (SELECT map, session FROM stanch_sessions WHERE expires_at <= ? LIMIT 500)""",
        (now, now),
    )


SESSIONS = TableGroup(
    "sessions",
    migrations=[
        [
            """CREATE TABLE stanch_sessions (
                map {key} NOT NULL, session {key} NOT NULL, expires_at DOUBLE PRECISION,
                body {blob} NOT NULL, PRIMARY KEY (map, session))""",
            """CREATE INDEX stanch_sessions_expiry ON stanch_sessions (expires_at)
                WHERE expires_at IS NOT NULL""",
        ]
    ],
    expire=_expire,
)
_FROM_UNEXPIRED = """FROM stanch_sessions WHERE map = ? AND session = ?
    AND (expires_at IS NULL OR expires_at > {now})"""


class StoredSessions:
    def __init__(self, database: Database, name: str, ttl_seconds: float | None) -> None:
        self._name = to_key(name, "A SessionMap's name")
        database.require(SESSIONS)
        self._database, self._ttl_seconds = database, ttl_seconds

    def check(self, key: object, data: object) -> None:
        """Raise now if `save` would later refuse this key or data."""
        self._primary_key(key)
        encode(data, "session")

    def save(self, key: object, data: object) -> None:
        primary_key, body = self._primary_key(key), compress(encode(data, "session"))
        ttl = self._ttl_seconds
        expire_some(self._database, SESSIONS)
        self._database.write(
            lambda transaction: transaction.execute(
                """INSERT INTO stanch_sessions VALUES (?, ?, ?, ?) ON CONFLICT (map, session)
                DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body""",
                (*primary_key, None if ttl is None else transaction.now() + ttl, body),
            )
        )

    def find(self, key: object) -> list[Any]:
        """Return `[value]`, or `[]` if there is none. The saved value may itself be None."""
        rows = self._database.rows_with_now(
            f"SELECT body {_FROM_UNEXPIRED}", self._primary_key(key)
        )
        return [decode(decompress(body)) for (body,) in rows]

    def __contains__(self, key: object) -> bool:
        return bool(
            self._database.rows_with_now(f"SELECT 1 {_FROM_UNEXPIRED}", self._primary_key(key))
        )

    def delete(self, key: object) -> None:
        primary_key = self._primary_key(key)
        sql = "DELETE FROM stanch_sessions WHERE map = ? AND session = ?"
        self._database.write(lambda transaction: transaction.execute(sql, primary_key))

    def _primary_key(self, key: object) -> tuple[str, str]:
        text = json.dumps(key, ensure_ascii=False, default=_uuid_as_json)
        return self._name, to_key(text, "A session's key")


def _uuid_as_json(key: object) -> object:
    if type(key).__module__ == "uuid":
        return {"uuid": str(key)}
    raise TypeError(
        "With a store, a session's key must be a string, a number, a UUID or a tuple of those, "
        f"not {type(key).__name__}."
    )
