"""LangGraph's checkpointer interface, over a store."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from ..._model.quantities import Duration, Size, as_bytes, as_count, as_seconds
from ...bounded._arguments import database_of, required
from ...bounded._db.engine import Transaction, from_text, to_key
from ...bounded._db.langgraph_tables import GRAPHS
from ...bounded._store import Store
from . import _importing, _listing
from ._drafts import Address, Draft
from ._encoding.message_cache import MessageCache
from ._executor import on_saver_thread
from ._storage import Retention, Storage
from ._tables import pruning, thread_rows
from ._tables.thread_rows import Thread, name_of


class StanchSaver(BaseCheckpointSaver[Any]):
    """A checkpointer, sync and async, that stores each message once and keeps time travel.

    `ttl` deletes a thread that has not been written for so long. `keep_last` keeps only that many
    of a thread's checkpoints; those that stay are complete. Without them nothing is deleted.
    `cache_size` bounds the memory that speeds up long conversations.

    Threads, tasks and processes can share a saver or its store. Closing the store is up to you.
    """

    def __init__(
        self,
        store: Store,
        *,
        ttl: Duration | None = None,
        keep_last: int | None = None,
        cache_size: Size = "16MiB",
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._retention = Retention(as_seconds(ttl, "ttl"), as_count(keep_last, "keep_last"))
        self._cache = MessageCache(as_bytes(required(cache_size, "cache_size"), "cache_size"))
        self._store, self._database = store, database_of(store)
        self._database.require(GRAPHS)

    @property
    def _storage(self) -> Storage:
        # This is made for each call, since `with_allowlist` copies a saver and replaces its serde.
        return Storage(self._database, self.serde, self._cache, self._retention)

    def __enter__(self) -> Self:
        """Allow `with`, as LangGraph's own savers do. The store stays open after the block."""
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def __deepcopy__(self, memo: object) -> Self:
        """Return this saver. Its threads are in the store, so a copy of a graph shares them."""
        return self

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._storage.load(Address.of(config), config["configurable"]["thread_id"])

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints lazily, by thread, then by namespace, newest first."""
        storage = self._storage
        options = (config or {}).get("configurable") or {}

        def matches() -> Iterator[CheckpointTuple]:
            for address, _, record in _listing.checkpoints(storage.database, config, before):
                if filter:
                    _, metadata = storage.header(record)
                    if any(metadata.get(key) != value for key, value in filter.items()):
                        continue
                thread_id = options.get("thread_id", from_text(address.thread))
                if saved := storage.load(address, thread_id):
                    yield saved

        yield from islice(matches(), None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._storage.replay(Address.of(config), channels) if channels else {}

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return self._storage.transcript(Address.of(config), ref)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Number versions as LangGraph's own savers do, so that threads can move between savers."""
        if isinstance(current, int | float):
            return current + 1
        return f"{int((current or '0').partition('.')[0]) + 1:032}.{os.urandom(4).hex()}"

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent, metadata = Address.of(config), get_checkpoint_metadata(config, metadata)
        self._storage.save(
            Draft(parent, checkpoint, metadata, new_versions, self.serde, self._cache)
        )
        return {
            "configurable": {
                "thread_id": config["configurable"]["thread_id"],
                "checkpoint_ns": from_text(parent.ns),
                "checkpoint_id": checkpoint["id"],
            }
        }

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._storage.save_writes(Address.of(config), writes, str(task_id), task_path)

    def delete_thread(self, thread_id: str) -> None:
        self._storage.change(name_of(thread_id), Thread.delete)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints that have one of these as the `run_id` in their metadata."""
        storage = self._storage

        def delete(run: str, thread: Thread) -> None:
            pruning.hide(thread, "run = ?", (run,))
            pruning.collect(thread, storage.packer())

        for run_id in _several(run_ids, "run_ids"):
            run = to_key(str(run_id), "A run_id")
            for (name,) in storage.database.rows(
                """SELECT name FROM stanch_graph_threads
                WHERE id IN (SELECT thread FROM stanch_graph_checkpoints WHERE run = ?)""",
                (run,),
            ):
                storage.change(name, partial(delete, run))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep the newest checkpoint of each namespace, or with strategy "delete" keep nothing."""
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        storage = self._storage
        for thread_id in _several(thread_ids, "thread_ids"):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                work = partial(pruning.keep_latest, packer=storage.packer())
                storage.change(name_of(thread_id), work)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread and its history in one transaction. The target must have no checkpoints."""
        source, target = name_of(source_thread_id), name_of(target_thread_id)

        def copy(transaction: Transaction) -> None:
            if not thread_rows.copy(transaction, source, target, self._retention.ttl):
                raise ValueError(
                    f"The thread {target_thread_id!r} exists. Copy to another thread_id, or "
                    "remove it first with delete_thread."
                )

        if source != target:
            self._database.write(copy)

    def import_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> int:
        """Copy threads, by default all, from another saver, and return how many were found.

        The source is only read. If the import is cut short, run it again.
        """
        if not isinstance(source, BaseCheckpointSaver):
            raise TypeError(f"Threads are imported from a saver, not a {type(source).__name__}.")
        if thread_ids is not None:
            thread_ids = _several(thread_ids, "thread_ids")
        elif isinstance(source, StanchSaver):
            thread_ids = (from_text(name) for _, name in _listing.threads(source._database))
        else:
            thread_ids = _importing.thread_ids_of(source)
        imported = 0
        for thread_id in thread_ids:
            if isinstance(source, StanchSaver):
                checkpoints = _importing.from_storage(source._storage, thread_id)
            else:
                checkpoints = _importing.from_saver(source, thread_id)
            imported += _importing.import_thread(self._storage, source, thread_id, checkpoints)
        return imported

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await on_saver_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while saved := await on_saver_thread(lambda: next(found, None)):
            yield saved

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await on_saver_thread(
            self.get_delta_channel_history, config=config, channels=channels
        )

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await on_saver_thread(self.get_transcript, config=config, ref=ref)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await on_saver_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await on_saver_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await on_saver_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await on_saver_thread(self.delete_for_runs, run_ids)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await on_saver_thread(self.prune, thread_ids, strategy=strategy)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await on_saver_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aimport_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> int:
        """Like `import_threads`, but on another thread, so `source` may be an async saver too."""
        return await on_saver_thread(self.import_threads, source, thread_ids)


def _several(ids: Iterable[str], what: str) -> Iterable[str]:
    if isinstance(ids, str):
        raise TypeError(f"{what} is a list of ids, not one id. Pass [{ids!r}].")
    return ids
