"""The checkpointer's operations as transactions.

The user's serializer runs outside them, except where the stored rows show that more is needed: a
value that the parent lacks, a cached message that the thread lacks, or a replayed transcript write.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from ...bounded._db.database import Database
from ...bounded._db.engine import Transaction, from_text
from ...bounded._db.expiry import expire_some
from ...bounded._db.langgraph_tables import GRAPHS
from ._drafts import Address, Draft
from ._encoding.message_cache import MessageCache
from ._encoding.values import Packer, Stored, Unpacker
from ._tables import checkpoint_rows, piece_rows, pruning, thread_rows, transcript_rows
from ._tables.checkpoint_rows import Saved, Write
from ._tables.records import CheckpointRecord, Pointer, TranscriptRecord
from ._tables.thread_rows import Thread

T = TypeVar("T")


@dataclass(frozen=True)
class Retention:
    ttl: float | None
    keep_last: int | None


@dataclass(frozen=True)
class Storage:
    database: Database
    serde: SerializerProtocol
    cache: MessageCache
    retention: Retention

    def packer(self) -> Packer:
        return Packer(self.serde, self.cache)

    def write(self, name: str, work: Callable[[Thread], T]) -> T:
        """Create the thread if need be, restart its TTL and run `work` on it in a transaction."""
        ttl = self.retention.ttl
        return self.database.write(lambda each: work(thread_rows.open_to_write(each, name, ttl)))

    def change(self, name: str, work: Callable[[Thread], object]) -> None:
        """If the thread exists, run `work` on it in a transaction. Its TTL is not restarted."""

        def if_found(transaction: Transaction) -> None:
            if thread := thread_rows.find(transaction, name, lock=True):
                work(thread)

        self.database.write(if_found)

    def load(
        self, address: Address, thread_id: object, *, or_hidden: bool = False
    ) -> CheckpointTuple | None:
        unpacker = Unpacker(self.serde, self.cache)

        def fetch(transaction: Transaction) -> tuple[Saved, list[Write]] | bool:
            """Return the checkpoint and its writes, or else whether the thread has expired."""
            thread = thread_rows.find(transaction, address.thread)
            if thread is None or thread.has_expired:
                return thread is not None
            saved = checkpoint_rows.find(thread, address.ns, address.id, or_hidden=or_hidden)
            if saved is None:
                return False
            writes = checkpoint_rows.writes_between(thread, saved.ns, saved.id, saved.id)
            pending = writes.get(saved.id, [])
            values = [*saved.record.stored_values(), *(each.value for each in pending)]
            unpacker.fetch(values, partial(piece_rows.read, thread))
            return saved, pending

        found = self.database.read(fetch)
        if found is True:
            # Delete the expired thread now, or the new run's first write would revive it.
            self.database.write(lambda each: thread_rows.delete_if_expired(each, address.thread))
            return self.load(address, thread_id, or_hidden=or_hidden)
        if found is False:
            return None
        saved, pending = found
        rest, metadata = self.header(saved.record)
        values = {name: _unpack(unpacker, value) for name, value in saved.record.values.items()}
        checkpoint = rest | {
            "id": from_text(saved.id),
            "channel_values": values,
            "channel_versions": saved.record.versions,
        }
        return CheckpointTuple(
            config_of(thread_id, saved.ns, saved.id),
            cast(Checkpoint, checkpoint),
            metadata,
            config_of(thread_id, saved.ns, saved.parent) if saved.parent else None,
            [(each.task, each.channel, unpacker.unpack(each.value)) for each in pending],
        )

    def header(self, record: CheckpointRecord) -> tuple[dict[str, Any], CheckpointMetadata]:
        rest, metadata = self.serde.loads_typed((record.header.format, record.header.data))
        return rest, metadata

    def replay(self, address: Address, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
        unpacker = Unpacker(self.serde, self.cache)

        def fetch(transaction: Transaction) -> dict[str, tuple[Saved | None, list[Write]]] | None:
            thread = thread_rows.find(transaction, address.thread)
            # The checkpoint may have been hidden since the caller loaded it.
            saved = thread and checkpoint_rows.find(
                thread, address.ns, address.id, or_hidden=bool(address.id)
            )
            if not thread or not saved:
                return None
            replays = checkpoint_rows.replay_of(thread, saved, channels)
            values: list[Stored] = []
            for channel, (seed, writes) in replays.items():
                values += (each.value for each in writes)
                if seed and not isinstance(value := seed.record.values[channel], Pointer):
                    values.append(value)
            unpacker.fetch(values, partial(piece_rows.read, thread))
            return replays

        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        for channel, (seed, writes) in (self.database.read(fetch) or {}).items():
            histories[channel]["writes"] += [
                (each.task, channel, unpacker.unpack(each.value)) for each in writes
            ]
            if seed:
                histories[channel]["seed"] = _unpack(unpacker, seed.record.values[channel])
        return histories

    def transcript(self, address: Address, ref: _TranscriptRef) -> _Transcript:
        unpacker = Unpacker(self.serde, self.cache)

        def fetch(transaction: Transaction) -> TranscriptRecord:
            thread = thread_rows.find(transaction, address.thread)
            record = thread and transcript_rows.find(thread, address.ns, ref.transcript_id)
            if not thread or not record or not 0 <= ref.head <= record.length:
                raise ValueError(
                    f"The store has no entry {ref.head} of transcript {ref.transcript_id}."
                )
            unpacker.fetch([record.entries], partial(piece_rows.read, thread))
            return record

        return transcript_rows.unpack(unpacker, self.database.read(fetch), ref)

    def save(self, draft: Draft) -> None:
        def work(thread: Thread) -> None:
            draft.save(thread)
            if self.retention.keep_last:
                pruning.keep_last(thread, draft.parent.ns, self.retention.keep_last, draft.packer)

        self.write(draft.parent.thread, work)
        if self.retention.ttl is not None:
            expire_some(self.database, GRAPHS, at_least_every=self.retention.ttl)

    def save_writes(
        self, address: Address, writes: Iterable[tuple[str, Any]], task: str, path: str
    ) -> None:
        packer, id = self.packer(), address.id
        if id is None:
            raise ValueError("Writes belong to a checkpoint, but the config has no checkpoint_id.")
        rows = [
            Write(task, WRITES_IDX_MAP.get(channel, idx), path, channel, packer.pack(value))
            for idx, (channel, value) in enumerate(writes)
        ]
        self.write(
            address.thread,
            lambda thread: checkpoint_rows.save_writes(thread, address.ns, id, packer, rows),
        )


def config_of(thread_id: object, ns: str, id: str) -> RunnableConfig:
    options = {"checkpoint_ns": from_text(ns), "checkpoint_id": from_text(id)}
    return {"configurable": {"thread_id": thread_id, **options}}


def _unpack(unpacker: Unpacker, value: Stored | Pointer) -> Any:
    if isinstance(value, Pointer):
        return _TranscriptRef(value.transcript_id, value.head)
    return unpacker.unpack(value)
