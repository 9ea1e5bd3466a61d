"""Read and write the rows of checkpoints and of their pending writes.

Names and ids here are in their stored form (see `to_key`). A hidden checkpoint has been pruned:
it is never listed or loaded, but a DeltaChannel may still be replayed through it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langgraph.checkpoint.base import writes_sort_key

from ....bounded._db.engine import from_text, to_text
from .._encoding.values import Packer, Stored
from . import piece_rows
from .records import CHECKPOINT, VALUE, CheckpointRecord
from .thread_rows import Thread

_ROWS_PER_PAGE = 64


class Saved(NamedTuple):
    ns: str
    id: str
    parent: str | None
    record: CheckpointRecord


class Write(NamedTuple):
    task: str
    idx: int
    path: str
    channel: str
    value: Stored


def find(thread: Thread, ns: str, id: str | None, *, or_hidden: bool = False) -> Saved | None:
    """Return the checkpoint with that id, or the newest of the namespace if `id` is None."""
    query = "SELECT id, parent, record FROM stanch_graph_checkpoints WHERE thread = ? AND ns = ?"
    if not or_hidden:
        query += " AND hidden = 0"
    if id:
        row = thread.transaction.row(f"{query} AND id = ?", (thread.number, ns, id))
    else:
        row = thread.transaction.row(f"{query} ORDER BY id DESC LIMIT 1", (thread.number, ns))
    return Saved(ns, row[0], row[1], CHECKPOINT.decode(row[2])) if row else None


def save(thread: Thread, saved: Saved, run: str | None, anchor: str | None) -> None:
    thread.transaction.execute(
        """INSERT INTO stanch_graph_checkpoints VALUES (?, ?, ?, ?, ?, ?, 0, ?)
        ON CONFLICT (thread, ns, id) DO UPDATE SET parent = excluded.parent, run = excluded.run,
            anchor = excluded.anchor, hidden = 0, record = excluded.record""",
        (thread.number, *saved[:3], run, anchor, CHECKPOINT.encode(saved.record)),
    )


def ancestors(thread: Thread, saved: Saved) -> Iterator[Saved]:
    """Yield the checkpoint's parent, then that one's parent, until one is missing."""
    page: dict[str, tuple[str | None, bytes]] = {}
    seen, id = {saved.id}, saved.parent
    while id and id not in seen:
        if id not in page:
            rows = thread.transaction.rows(
                """SELECT id, parent, record FROM stanch_graph_checkpoints
                WHERE thread = ? AND ns = ? AND id <= ? ORDER BY id DESC LIMIT ?""",
                (thread.number, saved.ns, id, _ROWS_PER_PAGE),
            )
            page = {row[0]: (row[1], row[2]) for row in rows}
            if id not in page:
                return
        parent, record = page[id]
        yield Saved(saved.ns, id, parent, CHECKPOINT.decode(record))
        seen.add(id)
        id = parent


def replay_of(
    thread: Thread, saved: Saved, channels: Sequence[str]
) -> dict[str, tuple[Saved | None, list[Write]]]:
    """For each channel, the nearest ancestor that holds its value, and the writes since then."""
    seeds: dict[str, Saved] = {}
    through: dict[str, list[str]] = {channel: [] for channel in channels}
    for ancestor in ancestors(thread, saved):
        for channel in through.keys() - seeds:
            through[channel].append(ancestor.id)
            if channel in ancestor.record.values:
                seeds[channel] = ancestor
        if len(seeds) == len(through):
            break
    walked = max(through.values(), key=len)
    writes = writes_between(thread, saved.ns, min(walked), max(walked)) if walked else {}
    return {
        channel: (
            seeds.get(channel),
            [each for id in ids[::-1] for each in writes.get(id, ()) if each.channel == channel],
        )
        for channel, ids in through.items()
    }


def writes_between(thread: Thread, ns: str, first: str, last: str) -> dict[str, list[Write]]:
    """Return the writes of each checkpoint in a range, in the order that LangGraph applies them."""
    found: dict[str, list[Write]] = {}
    for checkpoint, task, idx, path, channel, value in thread.transaction.rows(
        """SELECT checkpoint, task, idx, path, channel, value FROM stanch_graph_writes
        WHERE thread = ? AND ns = ? AND checkpoint BETWEEN ? AND ?""",
        (thread.number, ns, first, last),
    ):
        write = Write(
            from_text(task), idx, from_text(path), from_text(channel), VALUE.decode(value)
        )
        found.setdefault(checkpoint, []).append(write)
    for writes in found.values():
        writes.sort(key=lambda each: writes_sort_key(each.path, each.task, each.idx))
    return found


def save_writes(thread: Thread, ns: str, id: str, packer: Packer, writes: Sequence[Write]) -> None:
    """Store new writes. A stored one is replaced only if its idx is negative, as an error's is."""
    piece_rows.save(thread, packer, (each.value for each in writes))
    thread.transaction.many(
        """INSERT INTO stanch_graph_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (thread, ns, checkpoint, task, idx) DO UPDATE
        SET path = excluded.path, channel = excluded.channel, value = excluded.value
        WHERE excluded.idx < 0""",
        [
            (thread.number, ns, id, to_text(task), idx, to_text(path), to_text(channel), data)
            for task, idx, path, channel, value in writes
            for data in [VALUE.encode(value)]
        ],
    )
