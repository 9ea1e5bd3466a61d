"""Save, read and sweep a thread's pieces.

A group (a piece that lists other pieces) is only ever stored with all its members. So saving walks
down from the top groups and skips any piece that is stored, with no memory of earlier saves.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache

from ....bounded._codec.compression import compress, decompress
from ....bounded._db.engine import Row
from ....bounded._errors import StoreError, UnsupportedValue
from .._encoding.digest_sequences import Digest, split
from .._encoding.values import GROUP, Content, Packer, Stored, references
from .thread_rows import Thread

# Queries are padded to one of a few sizes, because a connection keeps each statement it prepares.
_QUERY_SIZES = (1, 2, 4, 16, 64, 256)
_COMPRESSED_FROM_BYTES = 512
_LARGEST_PIECE_BYTES = 950 * 2**20  # Both databases refuse a row of about a gigabyte.


def save(thread: Thread, packer: Packer, values: Iterable[Stored]) -> None:
    level = set(references(values))
    while level:
        level.difference_update(digest for (digest,) in _select(thread, "digest", list(level)))
        if not level:
            return
        new = {digest: packer.content(digest) for digest in level}
        thread.transaction.insert_blobs(
            "stanch_graph_pieces",
            "data",
            [(thread.number, digest, *_compact(content)) for digest, content in new.items()],
        )
        level = set(split(b"".join(each.data for each in new.values() if each.type == GROUP)))


def read(thread: Thread, digests: Sequence[Digest]) -> dict[Digest, Content]:
    wanted = list(set(digests))
    found = {
        digest: Content(kind, decompress(data) if compressed else data)
        for digest, kind, compressed, data in _select(
            thread, "digest, type, compressed, data", wanted
        )
    }
    if len(found) < len(wanted):
        raise StoreError(
            "Part of a checkpoint is missing from the store. Restore the store from a copy, "
            "or remove the thread with delete_thread."
        )
    return found


def sweep(thread: Thread, in_use: Iterable[Stored]) -> None:
    """Delete the pieces that these values do not reach."""
    unreached: dict[Digest, bytes | None] = dict(
        thread.transaction.rows(
            """SELECT digest, CASE WHEN type = ? THEN data END
            FROM stanch_graph_pieces WHERE thread = ?""",
            (GROUP, thread.number),
        )
    )
    for value in in_use:
        pending = list(references([value]))
        while pending:
            pending += split(unreached.pop(pending.pop(), None) or b"")
    thread.transaction.many(
        "DELETE FROM stanch_graph_pieces WHERE thread = ? AND digest = ?",
        [(thread.number, digest) for digest in unreached],
    )


def _compact(content: Content) -> tuple[str, int, bytes]:
    data = content.data
    if content.type != GROUP and len(data) >= _COMPRESSED_FROM_BYTES:
        data = min(data, compress(data), key=len)
    if len(data) > _LARGEST_PIECE_BYTES:
        raise UnsupportedValue(
            "a value of the graph's state",
            f"it takes {len(data):,} bytes, and the limit is 950 MiB. Keep it in a file instead.",
        )
    return content.type, int(data is not content.data), data


def _select(thread: Thread, columns: str, digests: list[Digest]) -> list[Row]:
    rows = []
    for start in range(0, len(digests), _QUERY_SIZES[-1]):
        batch = digests[start : start + _QUERY_SIZES[-1]]
        size = _QUERY_SIZES[bisect_left(_QUERY_SIZES, len(batch))]
        batch += batch[:1] * (size - len(batch))
        rows += thread.transaction.rows(_query(columns, size), (thread.number, *batch))
    return rows


@cache
def _query(columns: str, size: int) -> str:
    marks = ", ".join("?" * size)
    return f"SELECT {columns} FROM stanch_graph_pieces WHERE thread = ? AND digest IN ({marks})"
