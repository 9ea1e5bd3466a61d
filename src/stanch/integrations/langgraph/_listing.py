"""List checkpoints a page at a time, so that no transaction stays open while the caller runs."""

from collections.abc import Iterator
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_checkpoint_id

from ...bounded._db.database import Database
from ._drafts import Address, optional_key
from ._tables.records import CHECKPOINT, CheckpointRecord

_ROWS_PER_PAGE = 64


class Listed(NamedTuple):
    address: Address
    is_hidden: bool
    record: CheckpointRecord


def checkpoints(
    database: Database,
    config: RunnableConfig | None,
    before: RunnableConfig | None = None,
    *,
    or_hidden: bool = False,
) -> Iterator[Listed]:
    """Yield the matching checkpoints by thread, then by namespace, newest first."""
    options = (config or {}).get("configurable") or {}
    conditions = ["thread = ?"] if or_hidden else ["thread = ?", "hidden = 0"]
    parameters = []
    if before and (bound := optional_key(get_checkpoint_id(before), "A checkpoint_id")):
        conditions.append("id < ?")
        parameters.append(bound)
    wanted = Address.of({"configurable": {"thread_id": "", **options}})
    if wanted.id:
        conditions.append("id = ?")
        parameters.append(wanted.id)
    for number, name in threads(database, wanted.thread if "thread_id" in options else None):
        is_one = options.get("checkpoint_ns") is not None
        for ns in [wanted.ns] if is_one else _namespaces(database, number):
            after: list[str] = []
            while rows := database.rows(
                f"""SELECT id, hidden, record FROM stanch_graph_checkpoints
                WHERE {" AND ".join(conditions)} AND ns = ? {"AND id < ?" if after else ""}
                ORDER BY id DESC LIMIT ?""",
                (number, *parameters, ns, *after, _ROWS_PER_PAGE),
            ):
                for id, hidden, record in rows:
                    yield Listed(Address(name, ns, id), bool(hidden), CHECKPOINT.decode(record))
                if len(rows) < _ROWS_PER_PAGE:
                    break
                after = [rows[-1][0]]


def threads(database: Database, name: str | None = None) -> Iterator[tuple[int, str]]:
    if name is not None:
        yield from database.rows("SELECT id, name FROM stanch_graph_threads WHERE name = ?", [name])
        return
    after = 0
    while rows := database.rows(
        "SELECT id, name FROM stanch_graph_threads WHERE id > ? ORDER BY id LIMIT ?",
        (after, _ROWS_PER_PAGE),
    ):
        yield from rows
        after = rows[-1][0]


def _namespaces(database: Database, number: int) -> list[str]:
    query = "SELECT DISTINCT ns FROM stanch_graph_checkpoints WHERE thread = ? ORDER BY ns"
    return [ns for (ns,) in database.rows(query, (number,))]
