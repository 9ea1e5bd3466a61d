"""A checkpoint on its way into the store: serialized first, so that the transaction is short."""

from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from ...bounded._db.engine import to_key
from ._encoding.message_cache import MessageCache
from ._encoding.values import Inline, Packer, Stored, Unpacker
from ._tables import checkpoint_rows, piece_rows, transcript_rows
from ._tables.checkpoint_rows import Saved
from ._tables.records import CheckpointRecord, Pointer
from ._tables.thread_rows import Thread, name_of


class Address(NamedTuple):
    """The thread, namespace and checkpoint that a config names, in their stored form."""

    thread: str
    ns: str
    id: str | None

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        options = config.get("configurable") or {}
        if options.get("thread_id") is None:
            raise ValueError(
                "The config names no thread. Pass {'configurable': {'thread_id': ...}}."
            )
        return cls(
            name_of(options["thread_id"]),
            to_key(options.get("checkpoint_ns") or "", "A subgraph's namespace"),
            optional_key(get_checkpoint_id(config), "A checkpoint_id"),
        )


def optional_key(value: object, what: str) -> str | None:
    return to_key(str(value), what) if value else None


class Draft:
    def __init__(
        self,
        parent: Address,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        serde: SerializerProtocol,
        cache: MessageCache,
    ) -> None:
        self.parent = parent
        self.packer = Packer(serde, cache)
        self._unpacker = Unpacker(serde, cache)
        self._id = to_key(checkpoint["id"], "A checkpoint's id")
        self._run = optional_key(metadata.get("run_id"), "A run_id")
        self._anchor = None
        # A namespace such as "node:task_id" belongs to one call of a subgraph. Its anchor is the
        # top-level checkpoint, in namespace "", that made the call. Pruning hides both together.
        if ":" in parent.ns:
            self._anchor = optional_key((metadata.get("parents") or {}).get(""), "A parent's id")
        self._versions, self._new_versions = checkpoint["channel_versions"], new_versions
        self._values = checkpoint["channel_values"]
        self._deltas = {
            *(metadata.get("counters_since_delta_snapshot") or ()),
            *(name for name, value in self._values.items() if isinstance(value, _DeltaSnapshot)),
        }
        apart = ("id", "channel_values", "channel_versions")
        rest = {key: value for key, value in checkpoint.items() if key not in apart}
        self._header = Inline(*serde.dumps_typed([rest, metadata]))
        self._transcripts = transcript_rows.changes_in(self._values, self.packer)
        self._packed = {
            name: self.packer.pack(value)
            for name, value in self._values.items()
            if name in new_versions and name not in self._transcripts
        }

    def save(self, thread: Thread, *, may_be_orphan: bool = False) -> None:
        ns, parent_id = self.parent.ns, self.parent.id
        found = checkpoint_rows.find(thread, ns, parent_id, or_hidden=True) if parent_id else None
        parent = found.record if found else None
        values = self._save_values(thread, parent)
        deltas = self._deltas.union(parent.deltas if parent else ())
        record = CheckpointRecord(self._header, self._versions, values, sorted(deltas))
        if parent_id and not parent and not may_be_orphan:
            self._refuse_if_incomplete(record)
        self._save_transcripts(thread, parent)
        checkpoint_rows.save(
            thread, Saved(ns, self._id, parent_id, record), self._run, self._anchor
        )

    def _refuse_if_incomplete(self, record: CheckpointRecord) -> None:
        """Raise if the checkpoint, whose parent is gone, has a channel that needs the parent."""
        continued = (name for name, change in self._transcripts.items() if change.base)
        if channels := record.replayed().union(
            name for name in continued if name in self._new_versions
        ):
            raise ValueError(
                "The checkpoint that this run builds on was deleted while it ran, and the "
                f"channel {min(channels)!r} cannot be rebuilt without it. "
                "If that was not meant, raise ttl or keep_last."
            )

    def _save_values(
        self, thread: Thread, parent: CheckpointRecord | None
    ) -> dict[str, Stored | Pointer]:
        carried = {
            name: value
            for name, value in (parent.values.items() if parent else ())
            if parent
            and name not in self._new_versions
            and name in self._versions
            and self._versions[name] == parent.versions.get(name)
        }
        packed = dict(self._packed)
        # Pack the unchanged values that the parent cannot supply, as in a copy or if it is gone.
        for name in self._values.keys() - carried - packed.keys() - self._transcripts.keys():
            packed[name] = self.packer.pack(self._values[name])
        piece_rows.save(thread, self.packer, packed.values())
        pointers = {name: change.pointer for name, change in self._transcripts.items()}
        return {**carried, **packed, **pointers}

    def _save_transcripts(self, thread: Thread, parent: CheckpointRecord | None) -> None:
        if not self._transcripts:
            return
        ns = self.parent.ns
        before = checkpoint_rows.find(thread, ns, self._id, or_hidden=True)
        for name, change in self._transcripts.items():
            if before:
                change.check_replay(thread, ns, before.record.values.get(name), self._unpacker)
            else:
                change.apply(thread, ns, parent, is_new_version=name in self._new_versions)
