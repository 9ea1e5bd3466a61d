"""Put one execution's entries on the writer's queue. Its spans and lists share one appender."""

import os
import time
from functools import cached_property

from ...guard._loops import off_loop
from .batches import RunInfo, Tag
from .liveness import process_identity
from .reader import LogReader, PrunedError
from .tables import Event
from .writer import LogWriter

_MOST_REMEMBERED_KEYS = 64


def new_run(
    name: str, preview_chars: int = 0, max_age: float | None = None, max_bytes: int | None = None
) -> RunInfo:
    id = os.urandom(8).hex()
    return RunInfo(id, name, time.time(), process_identity(), preview_chars, max_age, max_bytes)


class RunAppender:
    def __init__(self, writer: LogWriter, run: RunInfo) -> None:
        self.writer = writer
        self.run = run
        self._pid = writer.pid
        self._forks = writer.forks

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that began the execution."""
        return self._pid != self.writer.pid

    @property
    def is_shared(self) -> bool:
        """Whether a fork happened since the execution began, so another process may write to it."""
        return self._forks != self.writer.forks

    def put(self, payload: Event | Tag | str, values: tuple[bytes, ...], size: int) -> None:
        self.writer.put((self.run, payload, values), size)
        # Write at once in a forked child, which may end with os._exit and lose its queue.
        if self._pid != self.writer.pid:
            self.writer.flush()

    def tag(self, key: str) -> None:
        if key in self.run.keys:
            return
        if len(self.run.keys) < _MOST_REMEMBERED_KEYS:
            self.run.keys.append(key)
        else:
            self.writer.make_room()
        self.put(Tag(key), (), len(key))

    async def aput(self, payload: Event | str, values: tuple[bytes, ...], size: int) -> None:
        await self.amake_room()
        if self.is_inherited:
            await off_loop(self.put, payload, values, size)
        else:
            self.put(payload, values, size)

    async def amake_room(self) -> None:
        while self.writer.is_full:
            await off_loop(self.writer.make_room)

    @cached_property
    def reader(self) -> LogReader:
        """A reader of this execution. Flush first, so that the execution's row exists."""
        database = self.writer.database
        query = "SELECT number FROM stanch_executions WHERE id = ?"
        for (number,) in database.rows(query, (self.run.id,)):
            return LogReader(database, number, self.run.preview_chars)
        raise PrunedError
