"""The table in which a SessionMap saves the sessions that it evicts."""

import ast
import json
import uuid
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from ._codec.compression import compress, decompress
from ._codec.values import decode, encode
from ._db.database import Database, TableGroup
from ._db.engine import Transaction, from_text, to_key, to_text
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
            lambda transaction: transaction.insert_blobs(
                "stanch_sessions",
                "body",
                [(*primary_key, None if ttl is None else transaction.now() + ttl, body)],
                """ON CONFLICT (map, session)
                DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body""",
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
        return self._name, to_key(_as_json(key), "A session's key")


def spellings_of(key: Hashable) -> list[Hashable]:
    """Return the session keys that `forget(key)` means: 7 and "7" are one user, in every part."""
    text = key if isinstance(key, str) else str(key)
    found: dict[str, Hashable] = {}
    for parse in (lambda _: key, str, int, float, uuid.UUID, _parse_tuple):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if (other := parse(text)) is key or str(other) == text:
                hash(other)
                found[_as_json(other)] = other
    return list(found.values())


def _parse_tuple(text: str) -> object:
    def value_of(node: ast.expr) -> object:
        match node:
            case ast.Tuple(elts=parts):
                return tuple(map(value_of, parts))
            case ast.Call(func=ast.Name(id="UUID"), args=[ast.Constant(value=str(digits))]):
                return uuid.UUID(digits)
        return ast.literal_eval(node)

    return value_of(ast.parse(text, mode="eval").body) if text.startswith("(") else text


def delete_sessions(database: Database, key: Hashable) -> int:
    """Delete the key's session from every map, and return how many there were."""
    stored = [to_text(_as_json(each)) for each in spellings_of(key)]
    sql = f"DELETE FROM stanch_sessions WHERE session IN ({', '.join('?' * len(stored))})"
    return database.write(lambda transaction: transaction.execute(sql, stored))


def list_sessions(database: Database, name: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the map's name and the key of each session that has not expired."""
    if not database.has(SESSIONS):
        return
    only = () if name is None else (to_key(name, "A SessionMap's name"),)
    last: tuple[str, ...] = ("", "")
    while rows := database.rows_with_now(
        f"""SELECT map, session FROM stanch_sessions WHERE (map, session) > (?, ?)
        {"AND map = ?" if only else ""} AND (expires_at IS NULL OR expires_at > {{now}})
        ORDER BY map, session LIMIT 500""",
        (*last, *only),
    ):
        for last in rows:
            yield from_text(last[0]), _from_json(json.loads(from_text(last[1])))


def _as_json(key: object) -> str:
    return json.dumps(key, ensure_ascii=False, default=_uuid_as_json)


def _from_json(key: object) -> object:
    if isinstance(key, list):
        return tuple(map(_from_json, key))
    return uuid.UUID(key["uuid"]) if isinstance(key, dict) else key


def _uuid_as_json(key: object) -> object:
    if isinstance(key, uuid.UUID):
        return {"uuid": str(key)}
    raise TypeError(
        "With a store, a session's key must be a string, a number, a UUID or a tuple of those, "
        f"not {type(key).__name__}."
    )
