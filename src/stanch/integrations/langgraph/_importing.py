"""Copy a thread from any saver, one checkpoint in memory at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite

from . import _listing
from ._drafts import Address, Draft
from ._encoding.values import Packer
from ._storage import Storage
from ._tables import checkpoint_rows, pruning, thread_rows, transcript_rows
from ._tables.checkpoint_rows import Write
from ._tables.thread_rows import Thread
from ._tables.transcript_rows import Change

Checkpoints = Iterator[tuple[CheckpointTuple, bool]]
"""Checkpoints, oldest first within each namespace, each with whether it is hidden."""


def thread_ids_of(source: BaseCheckpointSaver[Any]) -> list[Any]:
    ids = (each.config["configurable"]["thread_id"] for each in source.list(None))
    return list(dict.fromkeys(ids))


def from_saver(source: BaseCheckpointSaver[Any], thread_id: Any) -> Checkpoints:
    # Finish listing before loading, because a saver may hold its lock for as long as it lists.
    configs = [each.config for each in source.list({"configurable": {"thread_id": thread_id}})]
    configs.sort(key=lambda config: config["configurable"]["checkpoint_id"])
    for config in configs:
        if saved := source.get_tuple(config):
            yield saved, False


def from_storage(source: Storage, thread_id: Any) -> Checkpoints:
    """Read another StanchSaver's thread, with the hidden checkpoints that DeltaChannels need."""
    listed = _listing.checkpoints(
        source.database, {"configurable": {"thread_id": thread_id}}, or_hidden=True
    )
    for address, is_hidden in reversed([each[:2] for each in listed]):
        if saved := source.load(address, thread_id, or_hidden=True):
            yield saved, is_hidden


def import_thread(
    storage: Storage, source: BaseCheckpointSaver[Any], thread_id: Any, checkpoints: Checkpoints
) -> bool:
    """Store the checkpoints, and return whether there were any."""
    name = thread_rows.name_of(thread_id)
    storage.database.write(lambda each: thread_rows.delete_if_expired(each, name))
    namespaces = set()
    for saved, is_hidden in checkpoints:
        storage.write(name, _importer(storage, source, saved, is_hidden))
        namespaces.add(Address.of(saved.config).ns)

    def trim(thread: Thread) -> None:
        for ns in namespaces:
            if count := storage.retention.keep_last:
                pruning.keep_last(thread, ns, count, storage.packer())

    storage.change(name, trim)
    return bool(namespaces)


def _importer(
    storage: Storage, source: BaseCheckpointSaver[Any], saved: CheckpointTuple, is_hidden: bool
) -> Callable[[Thread], None]:
    address, packer = Address.of(saved.config), storage.packer()
    ns, id, values = address.ns, address.id or "", saved.checkpoint["channel_values"]
    transcripts = {}
    for channel, ref in values.items():
        if isinstance(ref, _TranscriptRef):
            entries = source.get_transcript(config=saved.config, ref=ref).entries
            whole = _TranscriptWrite(ref.transcript_id, 0, ref.head, entries)
            transcripts[channel] = Change(whole, packer)
    draft = Draft(
        address._replace(id=Address.of(saved.parent_config).id if saved.parent_config else None),
        saved.checkpoint,
        saved.metadata,
        dict.fromkeys(values.keys() - transcripts, 0),
        storage.serde,
        storage.cache,
    )
    writes = _writes(saved, packer)

    def save(thread: Thread) -> None:
        for change in transcripts.values():
            stored = transcript_rows.find(thread, ns, change.pointer.transcript_id)
            if stored is None or stored.length < change.pointer.head:
                change.save(thread, ns)
        draft.save(thread, may_be_orphan=True)
        checkpoint_rows.save_writes(thread, ns, id, packer, writes)
        if is_hidden:
            pruning.hide(thread, "ns = ? AND id = ?", (ns, id))

    return save


def _writes(saved: CheckpointTuple, packer: Packer) -> list[Write]:
    """Pack the pending writes. Savers do not give tasks' paths, so invent ones that keep order."""
    writes = []
    paths: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for task, channel, value in saved.pending_writes or ():
        path = paths.setdefault(task, f"{len(paths):08}")
        idx = WRITES_IDX_MAP.get(channel, counts[task])
        counts[task] += idx >= 0
        writes.append(Write(task, idx, path, channel, packer.pack(value)))
    return writes
