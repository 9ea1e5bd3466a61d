"""Delete all that a store holds under one user's or thread's key."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import astuple, dataclass

from ._db.database import Database
from ._db.engine import Transaction, from_text, to_text
from ._db.langgraph_tables import GRAPHS, delete_threads
from ._history.transcripts import ARCHIVE_PREFIXES, HISTORIES, delete_history
from ._log.keys import KEYS, WITH_KEY, delete_key, stored_key
from ._log.retention import delete_executions, finish_deletions
from ._stored_sessions import SESSIONS, delete_sessions, spellings_of

# These groups are expired even if this process never used them, as in `stanch log prune`.
_EXPIRING = (HISTORIES, SESSIONS, GRAPHS)
_MOST_PASSES = 10

Discard = Callable[[Hashable], object]
"""Drops a key from a SessionMap's memory, and returns whether it was there."""


@dataclass(frozen=True)
class Forgotten:
    """How many of each kind `store.forget` deleted. It is false if there was nothing."""

    executions: int = 0
    histories: int = 0
    sessions: int = 0
    threads: int = 0

    def __bool__(self) -> bool:
        return any(astuple(self))


def delete_expired(database: Database) -> int:
    for group in _EXPIRING:
        database.has(group)  # This registers the group with `expire`, if its tables exist.
    return database.expire()


def forget(database: Database, keys: Sequence[Hashable], discards: Sequence[Discard]) -> Forgotten:
    names = [stored_key(key) for key in keys]  # A bad key raises here, before anything is deleted.
    executions = histories = sessions = threads = 0
    if database.has(KEYS):
        for name in names:
            executions += delete_executions(database, WITH_KEY, name)
            delete_key(database, name)
    if database.has(HISTORIES):
        histories = sum(
            delete_history(database, to_text(prefix + from_text(name)))
            for name in names
            for prefix in ("", *ARCHIVE_PREFIXES)
        )
    if database.has(SESSIONS):
        sessions = sum(_forget_sessions(database, key, discards) for key in keys)
    if database.has(GRAPHS):
        threads = database.write(lambda each: sum(_delete_thread(each, name) for name in names))
    # What is half deleted, or has expired, may have lost its name and be this user's.
    finish_deletions(database)
    delete_expired(database)
    return Forgotten(executions, histories, sessions, threads)


def _forget_sessions(database: Database, key: Hashable, discards: Sequence[Discard]) -> int:
    """Repeat until no row is found, since a reader may load the row just before it is deleted."""
    most = 0
    for _ in range(_MOST_PASSES):
        held = sum(bool(discard(each)) for discard in discards for each in spellings_of(key))
        saved = delete_sessions(database, key)
        most = max(most, held, saved)
        if not saved:
            break
    return most


def _delete_thread(transaction: Transaction, name: str) -> int:
    lock = "FOR UPDATE" if transaction.engine == "postgres" else ""
    found = transaction.rows(f"SELECT id FROM stanch_graph_threads WHERE name = ? {lock}", (name,))
    delete_threads(transaction, [number for (number,) in found])
    return len(found)
