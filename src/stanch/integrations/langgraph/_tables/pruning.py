"""Remove checkpoints without harming those that stay.

First `hide` marks checkpoints, which is cheap and makes them look deleted. Later `collect` deletes
the hidden ones that no DeltaChannel needs for its replay, and the rows that only they were using.
"""

from collections.abc import Sequence

from ....bounded._db.engine import from_text
from .._encoding.values import Packer, Stored
from . import piece_rows, transcript_rows
from .records import CHECKPOINT, TRANSCRIPT, VALUE, CheckpointRecord, Pointer
from .thread_rows import Thread

# Collecting reads all the thread's rows, so it waits until at least this many are newly hidden.
_HIDDEN_PER_COLLECTION = 32

_Key = tuple[str, str]  # A namespace and an id.


def keep_last(thread: Thread, ns: str, count: int, packer: Packer) -> None:
    oldest_kept = thread.transaction.value(
        """SELECT id FROM stanch_graph_checkpoints WHERE thread = ? AND ns = ? AND hidden = 0
        ORDER BY id DESC LIMIT 1 OFFSET ?""",
        (thread.number, ns, count - 1),
    )
    if oldest_kept is None:
        return
    hidden = hide(thread, "ns = ? AND id < ?", (ns, oldest_kept))
    if not ns:
        # Each call of a subgraph has a namespace of its own. Hide its checkpoints together with
        # the top-level checkpoint that made the call (the anchor), or they would pile up.
        hidden += hide(thread, "anchor < ?", (oldest_kept,))
    if not hidden:
        return
    thread.newly_hidden += hidden
    if thread.newly_hidden >= max(_HIDDEN_PER_COLLECTION, count // 2):
        collect(thread, packer)
    else:
        _count_hidden(thread)


def keep_latest(thread: Thread, packer: Packer) -> None:
    hide(
        thread,
        """id < (SELECT max(other.id) FROM stanch_graph_checkpoints AS other
            WHERE other.thread = stanch_graph_checkpoints.thread
            AND other.ns = stanch_graph_checkpoints.ns AND other.hidden = 0)""",
    )
    collect(thread, packer)


def hide(thread: Thread, condition: str, parameters: Sequence[object] = ()) -> int:
    return thread.transaction.execute(
        f"""UPDATE stanch_graph_checkpoints SET hidden = 1
        WHERE thread = ? AND hidden = 0 AND {condition}""",
        (thread.number, *parameters),
    )


def collect(thread: Thread, packer: Packer) -> None:
    rows = thread.transaction.rows(
        "SELECT ns, id, parent, hidden, record FROM stanch_graph_checkpoints WHERE thread = ?",
        (thread.number,),
    )
    if not rows:  # A new run's first writes can arrive before its first checkpoint.
        return
    visible = [(ns, id) for ns, id, _, hidden, _ in rows if not hidden]
    if not visible:
        thread.delete()
        return
    stored = {(ns, id): (parent, record) for ns, id, parent, _, record in rows}
    kept = _with_replayed_ancestors(visible, stored)
    thread.transaction.many(
        "DELETE FROM stanch_graph_checkpoints WHERE thread = ? AND ns = ? AND id = ?",
        [(thread.number, *key) for key in stored.keys() - kept],
    )
    in_use = [value for record in kept.values() for value in record.stored_values()]
    in_use += _collect_writes(thread, set(kept), stored.keys() - kept, visible)
    in_use += _collect_transcripts(thread, kept, packer)
    piece_rows.sweep(thread, in_use)
    thread.newly_hidden = 0
    _count_hidden(thread)


def _with_replayed_ancestors(
    visible: list[_Key], stored: dict[_Key, tuple[str | None, bytes]]
) -> dict[_Key, CheckpointRecord]:
    kept = {key: CHECKPOINT.decode(stored[key][1]) for key in visible}
    passed: dict[_Key, set[str]] = {}  # The channels already followed through each checkpoint.
    for key in visible:
        channels = kept[key].replayed()
        while channels and (key := (key[0], stored[key][0] or "")) in stored:
            if key not in kept:
                kept[key] = CHECKPOINT.decode(stored[key][1])
            channels -= kept[key].values.keys() | passed.setdefault(key, set())
            passed[key] |= channels
    return kept


def _collect_writes(
    thread: Thread, kept: set[_Key], deleted: set[_Key], visible: list[_Key]
) -> list[Stored]:
    """Delete unused writes, and return the values of the writes that remain.

    A write can arrive before its checkpoint. So a write with no checkpoint is deleted only if the
    checkpoint that it names is older than the oldest visible one.
    """
    oldest = dict(sorted(visible, reverse=True))
    in_use, unused = [], set()
    for ns, id, value in thread.transaction.rows(
        "SELECT ns, checkpoint, value FROM stanch_graph_writes WHERE thread = ?", (thread.number,)
    ):
        is_old = id < oldest.get(ns, oldest.get("", ""))
        if (ns, id) in deleted or (is_old and (ns, id) not in kept):
            unused.add((thread.number, ns, id))
        else:
            in_use.append(VALUE.decode(value))
    thread.transaction.many(
        "DELETE FROM stanch_graph_writes WHERE thread = ? AND ns = ? AND checkpoint = ?", unused
    )
    return in_use


def _collect_transcripts(
    thread: Thread, kept: dict[_Key, CheckpointRecord], packer: Packer
) -> list[Stored]:
    heads: dict[_Key, int] = {}
    for (ns, _), checkpoint in kept.items():
        for value in checkpoint.values.values():
            if isinstance(value, Pointer):
                key = ns, value.transcript_id
                heads[key] = max(value.head, heads.get(key, 0))
    in_use: list[Stored] = []
    unused = []
    for ns, id, data in thread.transaction.rows(
        "SELECT ns, id, record FROM stanch_graph_transcripts WHERE thread = ?", (thread.number,)
    ):
        head = heads.get((ns, from_text(id)))
        if head is None:
            unused.append((thread.number, ns, id))
            continue
        record = TRANSCRIPT.decode(data)
        if head < record.length:
            record = transcript_rows.truncate(
                thread, ns, Pointer(from_text(id), head), record, packer
            )
        in_use.append(record.entries)
    thread.transaction.many(
        "DELETE FROM stanch_graph_transcripts WHERE thread = ? AND ns = ? AND id = ?", unused
    )
    return in_use


def _count_hidden(thread: Thread) -> None:
    thread.transaction.execute(
        "UPDATE stanch_graph_threads SET newly_hidden = ? WHERE id = ?",
        (thread.newly_hidden, thread.number),
    )
