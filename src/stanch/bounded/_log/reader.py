"""Fetch an execution's events, values and list items, a little at a time.

No transaction stays open between two fetches, so a slow reader blocks no writer, and sees entries
that are written while it reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from .._codec.compression import decompress
from .._codec.json_text import preview_of
from .._codec.values import decode
from .._db.database import Database
from .._db.engine import Transaction
from .._errors import StoreError
from .batches import stored_length
from .tables import PLACES_PER_BATCH, CallEvent, Event, Item, unpack_events, unpack_items

_BATCHES_PER_FETCH = 16
_ITEM_BYTES_PER_FETCH = 2**18
_CACHED_BATCHES = 3


@dataclass(frozen=True, slots=True)
class LocatedEvent:
    """An event and its place in the log. A value is a slice of its batch's data, or a digest."""

    place: int
    event: Event
    values: list[slice | bytes]


class LogReader:
    def __init__(self, database: Database, execution: int, preview_chars: int) -> None:
        self.database = database
        self.execution = execution
        self._preview_chars = preview_chars
        # The caches do not refer to self, because that cycle would keep megabytes until a
        # collection.
        self._events_of = lru_cache(_CACHED_BATCHES)(partial(_events_of, database, execution))
        self.calls_of = lru_cache(_CACHED_BATCHES)(partial(_calls_of, self._events_of))
        self._data_of = lru_cache(_CACHED_BATCHES)(partial(_data_of, database, execution))

    def events(self, after_batch: int = 0) -> Iterator[LocatedEvent]:
        while rows := self.database.rows(
            f"""SELECT number, events FROM stanch_batches WHERE execution = ? AND number > ?
            ORDER BY number LIMIT {_BATCHES_PER_FETCH}""",
            (self.execution, after_batch),
        ):
            for after_batch, frame in rows:
                yield from _locate_events(after_batch, frame)
        self.check_exists()

    def check_exists(self) -> None:
        """Raise if the execution was deleted, so a partial read does not pass for the whole."""
        query = "SELECT 1 FROM stanch_executions WHERE number = ? AND id IS NOT NULL"
        if not self.database.rows(query, (self.execution,)):
            raise PrunedError

    def event_at(self, place: int) -> LocatedEvent:
        batch, position = divmod(place, PLACES_PER_BATCH)
        return self._events_of(batch)[position]

    def value(self, located: LocatedEvent, index: int, *, plain: bool = False) -> Any:
        where = located.values[index]
        if isinstance(where, bytes):
            return decode(large_value(self.database, where), plain=plain)
        return decode(self._data_of(located.place // PLACES_PER_BATCH)[where], plain=plain)

    def preview(self, located: LocatedEvent, index: int) -> str:
        if isinstance(digest := located.values[index], bytes):
            for (frame,) in self.database.rows(
                """SELECT preview FROM stanch_blob_uses
                WHERE execution = ? AND digest = ? AND preview IS NOT NULL""",
                (self.execution, digest),
            ):
                return decompress(frame).decode(errors="surrogatepass")
        return preview_of(self.value(located, index, plain=True), self._preview_chars)

    def list_names(self) -> Iterator[str]:
        query = "SELECT min(list) FROM stanch_items WHERE execution = ? AND list {} ?"
        name, comparison = "", ">="
        while (
            name := self.database.rows(query.format(comparison), (self.execution, name))[0][0]
        ) is not None:
            yield name
            comparison = ">"

    def length(self, name: str) -> int:
        length = self.database.read(lambda each: stored_length(each, self.execution, name))
        self.check_exists()
        return length

    def items_around(self, name: str, index: int, *, read_ahead: bool) -> tuple[int, list[Item]]:
        """Return (start, items): a stretch of the list, from `start`, that covers `index`."""

        def fetch(transaction: Transaction) -> list[tuple[int, bytes]]:
            key, rows = "execution = ? AND list = ?", "FROM stanch_items WHERE"
            sizes = transaction.rows(
                f"""SELECT start, length(data) {rows} {key} AND start >= (
                    SELECT max(start) {rows} {key} AND start <= ? AND stop > ?)
                ORDER BY start LIMIT {64 if read_ahead else 1}""",
                (self.execution, name, self.execution, name, index, index),
            )
            if not sizes:
                raise PrunedError
            (first, total), last = sizes[0], sizes[0][0]
            for start, size in sizes[1:]:
                if (total := total + size) > _ITEM_BYTES_PER_FETCH:
                    break
                last = start
            return transaction.rows(
                f"SELECT start, data {rows} {key} AND start BETWEEN ? AND ? ORDER BY start",
                (self.execution, name, first, last),
            )

        chunks = self.database.read(fetch)
        items: list[Item] = []
        size = 0
        for _, frame in chunks:
            more = unpack_items(frame)
            items += more
            # Limit the decompressed size too, which can be far larger than the size on disk.
            if (size := size + sum(50 + len(item) for item in more)) > _ITEM_BYTES_PER_FETCH:
                break
        return chunks[0][0], items


class PrunedError(StoreError):
    def __str__(self) -> str:
        return "That part of the log has been pruned. Raise the limits to keep more of it."


def large_value(database: Database, digest: bytes) -> bytes:
    for (frame,) in database.rows("SELECT data FROM stanch_blobs WHERE digest = ?", (digest,)):
        return decompress(frame)
    raise PrunedError


def _locate_events(batch: int, frame: bytes) -> Iterator[LocatedEvent]:
    for place, (event, values) in enumerate(unpack_events(frame), batch * PLACES_PER_BATCH):
        yield LocatedEvent(place, event, values)


def _column(database: Database, execution: int, batch: int, column: str) -> bytes:
    query = f"SELECT {column} FROM stanch_batches WHERE execution = ? AND number = ?"
    for (frame,) in database.rows(query, (execution, batch)):
        return bytes(frame)
    raise PrunedError


def _events_of(database: Database, execution: int, batch: int) -> list[LocatedEvent]:
    return list(_locate_events(batch, _column(database, execution, batch, "events")))


def _calls_of(
    events_of: Callable[[int], list[LocatedEvent]], batch: int
) -> dict[int, list[LocatedEvent]]:
    by_span: dict[int, list[LocatedEvent]] = {}
    for located in events_of(batch):
        if isinstance(located.event, CallEvent):
            by_span.setdefault(located.event.span, []).append(located)
    return by_span


def _data_of(database: Database, execution: int, batch: int) -> memoryview:
    return memoryview(decompress(_column(database, execution, batch, "data")))
