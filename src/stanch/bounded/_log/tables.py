"""How execution logs are stored. docs/store.md describes the tables for users.

A log is a sequence of batches. Each has two compressed parts: its events, which are small, and the
values that they refer to. The other tables are indexes into the batches, the items of lists, and
large values, which all executions share.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from .._codec.compression import compress, decompress
from .._db.database import TableGroup
from .._errors import StoreError

T = TypeVar("T")

# A value of this size or more is "large", and is stored once however often it is logged.
LARGE_BYTES = 16 * 2**10
# A value of this size or more also has its preview stored. A smaller one is as quick to read whole.
PREVIEWED_BYTES = 256 * 2**10
NO_SPAN = 0
NEVER_TRIMMED = 2**62  # the `batch` of a large value that a list uses, so trimming keeps it
# An event's place is its batch's number times this, plus its position in the batch.
PLACES_PER_BATCH = 2**20


class SpanEvent(msgspec.Struct, array_like=True, tag=0, gc=False):
    """The start of a span, whose one value is the input, or its end, whose value is the output."""

    span: int
    parent: int
    depth: int
    name: str
    kind: str | None
    started: float
    ended: float | None = None
    error: str | None = None


class CallEvent(msgspec.Struct, array_like=True, tag=1, gc=False):
    """A tool call. It has two values: the arguments and the result."""

    span: int
    depth: int
    name: str
    ended: float
    seconds: float | None
    error: str | None


Event = SpanEvent | CallEvent
# A batch's events, then an entry for each of their values: its length in the batch's data, or the
# digest of a large value.
_Events = tuple[list[Event], list[int | bytes]]
# A list item is stored as its encoded bytes, or, if it is large, as its digest in a tuple.
Item = bytes | tuple[bytes]

_events = msgspec.msgpack.Decoder(_Events)
_items = msgspec.msgpack.Decoder(list[Item])


def pack(rows: Sequence[object]) -> bytes:
    return compress(msgspec.msgpack.encode(rows))


def unpack_items(frame: bytes) -> list[Item]:
    return _unpack(_items, frame)


def unpack_events(frame: bytes) -> Iterator[tuple[Event, list[slice | bytes]]]:
    """Yield each event with its values' locations: slices of the batch's data, or digests."""
    events, values = _unpack(_events, frame)
    offset = 0
    places: list[slice | bytes] = []
    for value in values:
        if isinstance(value, int):
            places.append(slice(offset, offset := offset + value))
        else:
            places.append(value)
    first = 0
    for event in events:
        yield event, places[first : (first := first + (2 if type(event) is CallEvent else 1))]


def _unpack(decoder: msgspec.msgpack.Decoder[T], frame: bytes) -> T:
    try:
        return decoder.decode(decompress(frame))
    except msgspec.DecodeError as error:
        raise StoreError(f"Part of a log is damaged ({error}). Restore it from a copy.") from error


LOG = TableGroup(
    "log",
    [
        [
            # An execution without an id is being deleted.
            """CREATE TABLE stanch_executions (
                number {serial}, id {key} UNIQUE, name {key} NOT NULL, status TEXT NOT NULL,
                started DOUBLE PRECISION NOT NULL, ended DOUBLE PRECISION, error TEXT,
                owner TEXT NOT NULL, seen DOUBLE PRECISION NOT NULL, preview_chars BIGINT NOT NULL,
                batches BIGINT NOT NULL DEFAULT 0, pruned_batches BIGINT NOT NULL DEFAULT 0,
                spans BIGINT NOT NULL DEFAULT 0, tool_calls BIGINT NOT NULL DEFAULT 0,
                bytes BIGINT NOT NULL DEFAULT 0)""",
            """CREATE TABLE stanch_batches (
                execution BIGINT, number BIGINT, token BIGINT NOT NULL,
                written DOUBLE PRECISION NOT NULL, bytes BIGINT NOT NULL,
                events {blob} NOT NULL, data {blob} NOT NULL, PRIMARY KEY (execution, number))""",
            """CREATE TABLE stanch_spans (
                execution BIGINT, id BIGINT, place BIGINT NOT NULL, end_place BIGINT,
                parent BIGINT NOT NULL, depth BIGINT NOT NULL, name TEXT NOT NULL, kind TEXT,
                started DOUBLE PRECISION NOT NULL, ended DOUBLE PRECISION, error TEXT,
                PRIMARY KEY (execution, id)) {without_rowid}""",
            "CREATE INDEX stanch_spans_in_order ON stanch_spans (execution, place)",
            "CREATE INDEX stanch_spans_by_parent ON stanch_spans (execution, parent, place)",
            # This table records which batches hold each span's tool calls.
            """CREATE TABLE stanch_calls (
                execution BIGINT, span BIGINT, batch BIGINT,
                PRIMARY KEY (execution, span, batch)) {without_rowid}""",
            """CREATE TABLE stanch_items (
                execution BIGINT, list {key}, start BIGINT, stop BIGINT NOT NULL,
                data {blob} NOT NULL, PRIMARY KEY (execution, list, start))""",
            "CREATE TABLE stanch_blobs (digest {blob} PRIMARY KEY, data {blob} NOT NULL)",
            # `batch` is the execution's last batch that uses the large value.
            """CREATE TABLE stanch_blob_uses (
                execution BIGINT, digest {blob}, batch BIGINT NOT NULL, bytes BIGINT NOT NULL,
                preview {blob}, PRIMARY KEY (execution, digest))""",
            "CREATE INDEX stanch_blob_uses_in_order ON stanch_blob_uses (execution, batch)",
            "CREATE INDEX stanch_blob_users ON stanch_blob_uses (digest)",
        ]
    ],
)
