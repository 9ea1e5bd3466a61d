"""Turn queued entries into rows. Compression comes first, so that the transaction is short."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, groupby
from operator import itemgetter

from .._codec.compression import compress
from .._codec.json_text import preview_of
from .._codec.values import decode
from .._db.database import Database
from .._db.engine import HUGE_BYTES, Row, Transaction
from .keys import insert_keys
from .tables import (
    LARGE_BYTES,
    NEVER_TRIMMED,
    PLACES_PER_BATCH,
    PREVIEWED_BYTES,
    CallEvent,
    Event,
    SpanEvent,
    pack,
)

# The rough size of a row on disk besides its data. It counts towards `max_bytes`.
_ROW_BYTES = 150


@dataclass(frozen=True, eq=False)
class RunInfo:
    """The facts about an execution that the writer needs. `process` is a `process_identity`."""

    id: str
    name: str
    started: float
    process: str
    preview_chars: int
    max_age: float | None = None
    max_bytes: int | None = None
    keys: list[str] = field(default_factory=list)
    """Some of its keys, which are written again if the run is deleted and yet goes on."""


@dataclass(frozen=True)
class Tag:
    key: str


@dataclass(frozen=True)
class Outcome:
    status: str
    ended: float
    error: str | None = None


# An entry is (run, payload, encoded values). A string payload names a list, and the value is the
# list's new item. A payload of None is a heartbeat.
QueueEntry = tuple[RunInfo, Event | Outcome | Tag | str | None, tuple[bytes, ...]]


class Batch:
    """One transaction's worth of entries. After an error, `write` can be called again."""

    def __init__(self) -> None:
        self.entries: list[QueueEntry] = []
        self.size = 0
        self.since = 0.0  # when its first entry was queued
        self.is_durable = False
        self._was_tried = False
        self.parts: list[BatchPart] = []

    def write(self, database: Database, can_store_keys: Callable[[], bool]) -> None:
        if self.entries:
            self.parts = _parts_of(self.entries)
            self.entries = []
        for part in self.parts:
            part.compress_large_values(database)
        with_keys = any(part.run.keys for part in self.parts) and can_store_keys()
        is_repeat, self._was_tried = self._was_tried, True

        def work(transaction: Transaction) -> None:
            skew_seconds = transaction.now() - time.time()
            if any(part.large for part in self.parts):
                transaction.lock("blobs", shared=True)  # keeps pruning from deleting large values
            for part in self.parts:
                part.insert(transaction, skew_seconds, is_repeat=is_repeat, with_keys=with_keys)

        database.write(work, durable=self.is_durable)


def _parts_of(entries: list[QueueEntry]) -> list["BatchPart"]:
    by_run: dict[RunInfo, list[QueueEntry]] = {}
    for run, stretch in groupby(entries, itemgetter(0)):
        by_run.setdefault(run, []).extend(stretch)
    # Sort by start, so that new executions are numbered in order, and so that all processes lock
    # executions in the same order and cannot deadlock.
    return [
        BatchPart(run, by_run[run]) for run in sorted(by_run, key=lambda run: (run.started, run.id))
    ]


class BatchPart:
    """One execution's share of a batch. Large values are stored apart, by their digest."""

    def __init__(self, run: RunInfo, entries: list[QueueEntry]) -> None:
        self.run = run
        self.large: dict[bytes, bytes] = {}
        self._frames: dict[bytes, bytes] = {}
        self._is_begun = False  # whether this part has created the execution's row
        self._outcome: Outcome | None = None
        self._keys: set[str] = set()
        self._spans: dict[int, SpanEvent] = {}  # by position among the events
        self._spans_with_calls: set[int] = set()
        events: list[Event] = []
        values: list[bytes] = []
        lists: dict[str, list[bytes]] = {}
        for _, payload, its_values in entries:
            if type(payload) is CallEvent:
                self._spans_with_calls.add(payload.span)
            elif type(payload) is SpanEvent:
                self._spans[len(events)] = payload
            else:
                if isinstance(payload, str):
                    lists.setdefault(payload, []).extend(its_values)
                elif isinstance(payload, Outcome):
                    self._outcome = payload
                elif isinstance(payload, Tag):
                    self._keys.add(payload.key)
                continue
            events.append(payload)
            values += its_values

        self._new_calls = len(events) - len(self._spans)
        self._new_spans = sum(not span.ended for span in self._spans.values())
        self._previews: dict[bytes, bytes] = {}
        self._listed: set[bytes] = set()
        self._packed_events = self._data = b""
        self._log_bytes = 0
        if events or lists:  # otherwise there is only a heartbeat or an outcome
            self._pack_log(events, values)
        self._lists = [(name, len(items), self._pack_items(items)) for name, items in lists.items()]
        self._token = int.from_bytes(os.urandom(7))

    def _pack_log(self, events: list[Event], values: list[bytes]) -> None:
        sizes = list(map(len, values))
        places: Sequence[int | bytes] = sizes
        if max(sizes, default=0) >= LARGE_BYTES:
            places = [
                len(each) if len(each) < LARGE_BYTES else self._log_large(each) for each in values
            ]
            values = [each for each in values if len(each) < LARGE_BYTES]
        # Compress the values before packing the events. Both release the GIL, but only this call
        # is long enough for a caller that was waiting for room in the queue to get work done.
        # During a short call, that caller and the writer would only compete for the GIL.
        self._data = compress(b"".join(values))
        self._packed_events = pack((events, places))
        self._log_bytes = len(self._packed_events) + len(self._data)
        self._log_bytes += _ROW_BYTES * (1 + self._new_spans)

    def _log_large(self, value: bytes) -> bytes:
        digest = self._add_large(value)
        if len(value) >= PREVIEWED_BYTES and digest not in self._previews:
            text = preview_of(decode(value, plain=True), self.run.preview_chars)
            self._previews[digest] = compress(text.encode(errors="surrogatepass"))
        return digest

    @property
    def stored_bytes(self) -> int:
        return self._log_bytes + sum(map(len, self._frames.values()))

    def _pack_items(self, items: list[bytes]) -> bytes:
        return pack([item if len(item) < LARGE_BYTES else self._list_large(item) for item in items])

    def _list_large(self, value: bytes) -> list[bytes]:
        self._listed.add(digest := self._add_large(value))
        return [digest]

    def _add_large(self, value: bytes) -> bytes:
        digest = hashlib.sha256(value).digest()
        self.large[digest] = value
        return digest

    def compress_large_values(self, database: Database) -> None:
        if self.large:
            for digest in self.large.keys() - database.read(self._stored_sizes):
                self._frame(digest)

    def _frame(self, digest: bytes) -> bytes:
        if digest not in self._frames:
            self._frames[digest] = compress(self.large[digest])
        return self._frames[digest]

    def _stored_sizes(self, transaction: Transaction) -> dict[bytes, int]:
        marks = ", ".join("?" * len(self.large))
        query = f"SELECT digest, length(data) FROM stanch_blobs WHERE digest IN ({marks})"
        return dict(transaction.rows(query, list(self.large)))

    def insert(
        self, transaction: Transaction, skew_seconds: float, *, is_repeat: bool, with_keys: bool
    ) -> None:
        """Write this part's rows. With `is_repeat`, skip them if an earlier try did commit.

        `skew_seconds` is how far the store's clock is ahead of this machine's. An execution's start
        and end are converted to the store's clock, since pruning judges their age by that clock.
        """
        started = self.run.started + skew_seconds
        is_new = self._log_bytes > 0 and not (is_repeat and self._is_stored(transaction, started))
        execution, batch = self._update_execution(transaction, started, counted=is_new)
        if with_keys:
            insert_keys(
                transaction, execution, self._keys.union(self.run.keys if self._is_begun else ())
            )
        if outcome := self._outcome:
            transaction.execute(
                """UPDATE stanch_executions SET status = ?, ended = started + ?, error = ?
                WHERE number = ?""",
                (outcome.status, outcome.ended - self.run.started, outcome.error, execution),
            )
        if not is_new:
            return
        stamp = (self._token, transaction.now(), self._log_bytes)
        transaction.execute(
            "INSERT INTO stanch_batches VALUES (?, ?, ?, ?, ?, ?, ?)",
            (execution, batch, *stamp, self._packed_events, self._data),
        )
        self._insert_indexes(transaction, execution, batch)
        if self.large:
            self._insert_large_values(transaction, execution, batch)
        self._insert_items(transaction, execution)

    def _is_stored(self, transaction: Transaction, started: float) -> bool:
        # Locking the row waits for a commit that is under way.
        execution, _ = self._update_execution(transaction, started, counted=False)
        query = "SELECT 1 FROM stanch_batches WHERE execution = ? AND token = ?"
        return transaction.row(query, (execution, self._token)) is not None

    def _update_execution(self, transaction: Transaction, started: float, *, counted: bool) -> Row:
        """Lock and update the execution's row. Return its number and that of its last batch.

        With `counted`, this part is added to the row's totals. A missing row is created: either
        this is the first batch, or the run seemed dead and was pruned.
        """
        run, now = self.run, transaction.now()
        size = self._log_bytes + sum(_ROW_BYTES + len(data) for _, _, data in self._lists)
        gains = (1, self._new_spans, self._new_calls, size) if counted else (0, 0, 0, 0)
        while not (
            found := transaction.row(
                """UPDATE stanch_executions SET seen = ?, batches = batches + ?, spans = spans + ?,
                tool_calls = tool_calls + ?, bytes = bytes + ? WHERE id = ?
                RETURNING number, batches""",
                (now, *gains, run.id),
            )
        ):
            self._is_begun = True
            transaction.execute(
                """INSERT INTO stanch_executions (id, name, status, started, owner, seen, preview_chars)
                VALUES (?, ?, 'running', ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING""",
                (run.id, run.name, started, run.process, now, run.preview_chars),
            )
        return found

    def _insert_indexes(self, transaction: Transaction, execution: int, batch: int) -> None:
        spans: dict[int, Row] = {}
        for position, event in self._spans.items():
            place = batch * PLACES_PER_BATCH + position
            start = spans[event.span][2] if event.span in spans else place
            spans[event.span] = (
                *(execution, event.span, start, place if event.ended else None, event.parent),
                *(event.depth, event.name, event.kind, event.started, event.ended, event.error),
            )
        _insert_rows(
            transaction,
            """INSERT INTO stanch_spans VALUES {} ON CONFLICT (execution, id) DO UPDATE
            SET end_place = excluded.end_place, ended = excluded.ended, error = excluded.error""",
            list(spans.values()),
        )
        calls = [(execution, span, batch) for span in self._spans_with_calls]
        _insert_rows(transaction, "INSERT INTO stanch_calls VALUES {}", calls)

    def _insert_large_values(self, transaction: Transaction, execution: int, batch: int) -> None:
        sizes = self._stored_sizes(transaction)
        new = [(digest, self._frame(digest)) for digest in sorted(self.large.keys() - sizes)]
        conflict = "ON CONFLICT DO NOTHING"
        if any(len(frame) >= HUGE_BYTES for _, frame in new):
            transaction.insert_blobs("stanch_blobs", "data", new, conflict)
        else:
            _insert_rows(transaction, f"INSERT INTO stanch_blobs VALUES {{}} {conflict}", new)
        sizes |= {digest: len(frame) for digest, frame in new}
        uses = []
        for digest, size in sizes.items():
            last_use = NEVER_TRIMMED if digest in self._listed else batch
            uses.append((execution, digest, last_use, size, self._previews.get(digest)))
        _insert_rows(
            transaction,
            """INSERT INTO stanch_blob_uses VALUES {} ON CONFLICT (execution, digest)
            DO UPDATE SET batch = excluded.batch WHERE stanch_blob_uses.batch < excluded.batch""",
            uses,
        )

    def _insert_items(self, transaction: Transaction, execution: int) -> None:
        for name, count, data in self._lists:
            start = stored_length(transaction, execution, name)
            transaction.execute(
                "INSERT INTO stanch_items VALUES (?, ?, ?, ?, ?)",
                (execution, name, start, start + count, data),
            )


def stored_length(transaction: Transaction, execution: int, name: str) -> int:
    last = transaction.value(
        "SELECT stop FROM stanch_items WHERE execution = ? AND list = ? ORDER BY start DESC LIMIT 1",
        (execution, name),
    )
    return int(last or 0)


def _insert_rows(transaction: Transaction, sql: str, rows: Sequence[Row]) -> None:
    """Insert many rows per statement, since regaining the GIL after a statement may take 5 ms."""
    done = 0
    for count in (64, 8, 2, 1):  # only a few sizes, since each statement stays prepared
        while len(rows) - done >= count:
            statement = _for_rows(sql, len(rows[0]), count)
            transaction.execute(statement, list(chain(*rows[done : done + count])))
            done += count


@cache
def _for_rows(sql: str, columns: int, count: int) -> str:
    return sql.format(", ".join([f"({', '.join('?' * columns)})"] * count))
