"""Find, lock and copy threads.

Every write starts by locking its thread's row, so that the writers of one thread take turns.
The thread's other rows refer to it by its number, which is never reused.
"""

from dataclasses import dataclass

from ....bounded._db.engine import Transaction, to_key
from ....bounded._db.langgraph_tables import COLUMNS, delete_threads

# A thread may outlive its TTL by this share, so that most writes need not update its row.
_EXPIRY_SLACK = 0.01


@dataclass(slots=True)
class Thread:
    """A LangGraph thread's row, and the transaction that read it."""

    transaction: Transaction
    number: int
    expires: float | None
    newly_hidden: int

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= self.transaction.now()

    def delete(self) -> None:
        delete_threads(self.transaction, [self.number])


def name_of(thread_id: object) -> str:
    """Return the stored name. As with LangGraph's database savers, 7 and "7" are one thread."""
    return to_key(str(thread_id), "A thread_id")


def find(transaction: Transaction, name: str, *, lock: bool = False) -> Thread | None:
    query = "SELECT id, expires, newly_hidden FROM stanch_graph_threads WHERE name = ?"
    if lock and transaction.engine == "postgres":
        query += " FOR UPDATE"
    row = transaction.row(query, (name,))
    return Thread(transaction, *row) if row else None


def open_to_write(transaction: Transaction, name: str, ttl: float | None) -> Thread:
    """Lock the thread, creating it if need be, and start its time to live afresh.

    An expired thread is revived too. A run's first read deletes an expired thread, so a run that
    writes to one began while the thread was alive, and needs its checkpoints.
    """
    earliest = latest = None
    if ttl is not None:
        earliest = transaction.now() + ttl
        latest = earliest + ttl * _EXPIRY_SLACK
    while not (thread := find(transaction, name, lock=True)):
        transaction.execute(
            "INSERT INTO stanch_graph_threads (name, expires) VALUES (?, ?) ON CONFLICT DO NOTHING",
            (name, latest),
        )
    if earliest and latest and thread.expires:
        is_current = earliest <= thread.expires <= latest
    else:
        is_current = thread.expires == latest
    if not is_current:
        transaction.execute(
            "UPDATE stanch_graph_threads SET expires = ? WHERE id = ?", (latest, thread.number)
        )
    return thread


def delete_if_expired(transaction: Transaction, name: str) -> None:
    if (thread := find(transaction, name, lock=True)) and thread.has_expired:
        thread.delete()


def copy(transaction: Transaction, source_name: str, target_name: str, ttl: float | None) -> bool:
    """Copy a thread's rows. Returns False, and copies nothing, if the target has checkpoints."""
    source = find(transaction, source_name, lock=True)
    if source is None or source.has_expired:
        return True
    delete_if_expired(transaction, target_name)
    target = open_to_write(transaction, target_name, ttl)
    if transaction.row(
        "SELECT 1 FROM stanch_graph_checkpoints WHERE thread = ? LIMIT 1", (target.number,)
    ):
        return False
    for table, columns in COLUMNS.items():
        transaction.execute(
            f"""INSERT INTO {table} (thread, {columns})
            SELECT ?, {columns} FROM {table} WHERE thread = ? ON CONFLICT DO NOTHING""",
            (target.number, source.number),
        )
    return True
