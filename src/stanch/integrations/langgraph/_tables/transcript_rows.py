"""Store the transcripts of TranscriptChannel, as LangGraph's `_TranscriptWrite` specifies.

Each transcript is a whole list of pieces. A fork shares its parent's pieces without referring to
the parent, so any transcript can be deleted once no checkpoint points at it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.types import (
    _Transcript,
    _TranscriptEntry,
    _TranscriptRef,
    _TranscriptWrite,
)

from ....bounded._db.engine import to_text
from .._encoding.digest_sequences import Digest, unfold
from .._encoding.values import Items, Packer, Piece, Unpacker
from . import piece_rows
from .records import TRANSCRIPT, CheckpointRecord, Pointer, TranscriptRecord
from .thread_rows import Thread

_EMPTY = TranscriptRecord(Items([], sliced=False), 0, None, {})


def find(thread: Thread, ns: str, transcript_id: str) -> TranscriptRecord | None:
    record = thread.transaction.value(
        "SELECT record FROM stanch_graph_transcripts WHERE thread = ? AND ns = ? AND id = ?",
        (thread.number, ns, to_text(transcript_id)),
    )
    return TRANSCRIPT.decode(record) if record else None


def unpack(unpacker: Unpacker, record: TranscriptRecord, ref: _TranscriptRef) -> _Transcript:
    entries = [
        _TranscriptEntry(seq, _message_id(record, seq, value), value)
        for seq, value in enumerate(unpacker.unpack(record.entries)[: ref.head], 1)
    ]
    own_from = record.fork[1] if record.fork else 0
    return _Transcript(ref.transcript_id, entries, record.length > max(ref.head, own_from))


def truncate(
    thread: Thread, ns: str, pointer: Pointer, record: TranscriptRecord, packer: Packer
) -> TranscriptRecord:
    """Drop the entries after the pointer's head."""
    write = _TranscriptWrite(pointer.transcript_id, pointer.head, pointer.head)
    return Change(write, packer).save(thread, ns, record, record.fork)


class Change:
    """One write to a transcript. Its entries are serialized here, before the transaction begins."""

    def __init__(self, value: _TranscriptWrite | _TranscriptRef, packer: Packer) -> None:
        if isinstance(value, _TranscriptRef):
            value = _TranscriptWrite(value.transcript_id, value.head, value.head)
        self._write, self._packer = value, packer
        self.base, self.pointer = value.base, Pointer(value.transcript_id, value.head)
        self._expect(
            all(isinstance(each.message_id, str) and each.message_id for each in value.entries),
            "every entry needs a non-empty message_id",
        )
        self._digests = packer.pieces([each.value for each in value.entries])

    def apply(
        self, thread: Thread, ns: str, parent: CheckpointRecord | None, *, is_new_version: bool
    ) -> None:
        write, stored = self._write, find(thread, ns, self.pointer.transcript_id)
        fork = self._fork_point()
        self._expect(
            not (stored and fork) or bool(stored and fork == stored.fork),
            "its fork point differs from the stored one",
        )
        if not is_new_version:
            self._expect(
                not write.entries and write.base == write.head,
                "a channel without a new version cannot add entries",
            )
            self._expect(
                stored is not None and 0 <= write.head <= stored.length,
                "a carried pointer must name stored entries",
            )
            return
        heads = {
            value.transcript_id: value.head
            for value in (parent.values.values() if parent else ())
            if isinstance(value, Pointer)
        }
        if stored:
            self._expect(
                heads.get(write.transcript_id) == write.base,
                f"the parent checkpoint does not point at its entry {write.base}",
            )
            start, fork = stored, stored.fork
        elif fork:
            start = find(thread, ns, fork[0]) or _EMPTY
            self._expect(
                0 <= fork[1] <= min(heads.get(fork[0], -1), start.length),
                f"the parent checkpoint does not point at {fork[0]} through entry {fork[1]}",
            )
            self._expect(write.base == fork[1], "the base of a fork must be its fork_seq")
        else:
            start = _EMPTY
            self._expect(write.base == 0, "it is not stored, so its base must be 0")
        self._expect(
            write.head >= write.base
            and [each.seq for each in write.entries] == list(range(write.base + 1, write.head + 1)),
            f"its entries must be seqs {write.base + 1} to {write.head}",
        )
        if stored and write.entries and stored.length > write.base:
            raise TranscriptConflictError(
                f"Transcript {write.transcript_id} already holds entry {write.base + 1}."
            )
        if write.entries or not stored:
            self.save(thread, ns, start, fork)

    def check_replay(self, thread: Thread, ns: str, before: object, unpacker: Unpacker) -> None:
        """Raise unless this write matches the stored checkpoint, whose channel holds `before`."""
        self._expect(before == self.pointer, "a replayed checkpoint changes the pointer")
        stored = find(thread, ns, self.pointer.transcript_id) or _EMPTY
        digests = _digests(thread, stored)
        for seq, message_id, *_ in self._write.entries:
            if 0 < seq <= len(digests):
                piece = Piece(digests[seq - 1])
                unpacker.fetch([piece], partial(piece_rows.read, thread))
                if _message_id(stored, seq, unpacker.unpack(piece)) == message_id:
                    continue
            raise TranscriptConflictError(
                f"A replayed checkpoint changes entry {seq} of {self.pointer.transcript_id}."
            )

    def save(
        self,
        thread: Thread,
        ns: str,
        start: TranscriptRecord = _EMPTY,
        fork: tuple[str, int] | None = None,
    ) -> TranscriptRecord:
        """Store the entries of `start` up to the base, and then the new ones."""
        write = self._write
        digests = _digests(thread, start)[: write.base] + self._digests
        other_ids = {seq: name for seq, name in start.other_ids.items() if seq <= write.base}
        for entry in write.entries:
            if not _carries_id(entry.value, entry.message_id):
                other_ids[entry.seq] = entry.message_id
        record = TranscriptRecord(self._packer.fold(digests), len(digests), fork, other_ids)
        piece_rows.save(thread, self._packer, [record.entries])
        thread.transaction.execute(
            """INSERT INTO stanch_graph_transcripts VALUES (?, ?, ?, ?)
            ON CONFLICT (thread, ns, id) DO UPDATE SET record = excluded.record""",
            (thread.number, ns, to_text(write.transcript_id), TRANSCRIPT.encode(record)),
        )
        return record

    def _fork_point(self) -> tuple[str, int] | None:
        parent, seq = self._write.parent_transcript_id, self._write.fork_seq
        self._expect((parent is None) == (seq is None), "a fork needs a parent and a fork_seq")
        return None if parent is None or seq is None else (parent, seq)

    def _expect(self, holds: bool, problem: str) -> None:
        if not holds:
            raise ValueError(f"Cannot store transcript {self._write.transcript_id}: {problem}.")


def changes_in(values: Mapping[str, Any], packer: Packer) -> dict[str, Change]:
    changes = {
        channel: Change(value, packer)
        for channel, value in values.items()
        if isinstance(value, _TranscriptWrite | _TranscriptRef)
    }
    if len({each.pointer.transcript_id for each in changes.values()}) < len(changes):
        raise ValueError("A checkpoint cannot write one transcript through two channels.")
    return changes


def _digests(thread: Thread, record: TranscriptRecord) -> list[Digest]:
    def read_groups(groups: list[Digest]) -> list[bytes]:
        found = piece_rows.read(thread, groups)
        return [found[group].data for group in groups]

    return unfold(record.entries.spine, read_groups)


def _carries_id(value: Any, message_id: str) -> bool:
    return isinstance(value, BaseMessage) and value.id == message_id


def _message_id(record: TranscriptRecord, seq: int, value: Any) -> str:
    """Return an entry's id. `value` is a dict when the serializer could not load its class."""
    return record.other_ids.get(seq) or str(value["id"] if isinstance(value, dict) else value.id)
