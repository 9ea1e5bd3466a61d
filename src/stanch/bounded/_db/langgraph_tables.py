"""The tables of the LangGraph checkpointer; docs/langgraph.md describes them.

They are here, apart from the integration, so that expired threads can be deleted from a store
by a process that does not have LangGraph.
"""

from collections.abc import Sequence

from .database import TableGroup
from .engine import Transaction

COLUMNS = {
    "stanch_graph_checkpoints": "ns, id, parent, run, anchor, hidden, record",
    "stanch_graph_writes": "ns, checkpoint, task, idx, path, channel, value",
    "stanch_graph_transcripts": "ns, id, record",
    "stanch_graph_pieces": "digest, type, compressed, data",
}
"""The tables that hold a thread's content, with their columns after `thread`."""

_THREADS_PER_BATCH = 32

_VERSION_1 = [
    """CREATE TABLE stanch_graph_threads (
        id {serial}, name {key} NOT NULL UNIQUE, expires DOUBLE PRECISION,
        newly_hidden BIGINT NOT NULL DEFAULT 0)""",
    """CREATE INDEX stanch_graph_threads_by_expiry ON stanch_graph_threads (expires)
        WHERE expires IS NOT NULL""",
    """CREATE TABLE stanch_graph_checkpoints (
        thread BIGINT NOT NULL, ns {key} NOT NULL, id {key} NOT NULL, parent {key}, run {key},
        anchor {key}, hidden SMALLINT NOT NULL, record {blob} NOT NULL,
        PRIMARY KEY (thread, ns, id)) {without_rowid}""",
    """CREATE INDEX stanch_graph_checkpoints_by_run ON stanch_graph_checkpoints (run)
        WHERE run IS NOT NULL""",
    """CREATE TABLE stanch_graph_writes (
        thread BIGINT NOT NULL, ns {key} NOT NULL, checkpoint {key} NOT NULL, task {key} NOT NULL,
        idx BIGINT NOT NULL, path TEXT NOT NULL, channel TEXT NOT NULL, value {blob} NOT NULL,
        PRIMARY KEY (thread, ns, checkpoint, task, idx)) {without_rowid}""",
    """CREATE TABLE stanch_graph_transcripts (
        thread BIGINT NOT NULL, ns {key} NOT NULL, id {key} NOT NULL, record {blob} NOT NULL,
        PRIMARY KEY (thread, ns, id)) {without_rowid}""",
    """CREATE TABLE stanch_graph_pieces (
        thread BIGINT NOT NULL, digest {blob} NOT NULL, type TEXT NOT NULL,
        compressed SMALLINT NOT NULL, data {blob} NOT NULL,
        PRIMARY KEY (thread, digest))""",
]


def delete_threads(transaction: Transaction, ids: Sequence[int]) -> None:
    """Delete these threads and all their content. The caller must have locked their rows."""
    rows = [(each,) for each in ids]
    for table in COLUMNS:
        transaction.many(f"DELETE FROM {table} WHERE thread = ?", rows)
    transaction.many("DELETE FROM stanch_graph_threads WHERE id = ?", rows)


def _expire(transaction: Transaction, now: float) -> int:
    lock = "FOR UPDATE SKIP LOCKED" if transaction.engine == "postgres" else ""
    expired = transaction.rows(
        f"SELECT id FROM stanch_graph_threads WHERE expires <= ? ORDER BY expires LIMIT ? {lock}",
        (now, _THREADS_PER_BATCH),
    )
    if expired:
        delete_threads(transaction, [each for (each,) in expired])
    return len(expired)


GRAPHS = TableGroup("langgraph", [_VERSION_1], _expire)
