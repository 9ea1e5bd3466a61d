"""The tables behind History: a row for each conversation, and a row for each message.

Positions run from 0 with no gaps, so any stretch of messages is one range of the primary key. An
expired conversation first loses its name, which frees the name for reuse. Its rows are deleted
afterwards, in batches.

A compaction appends messages that stand for all the earlier ones, and tags the last of those earlier
ones. Windows then start after that message, and nothing is deleted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._codec.compression import compress, decompress
from .._codec.values import decode, encode
from .._db.database import Database, TableGroup
from .._db.engine import Transaction, from_text
from .._db.expiry import expire_some
from .._errors import StoreError
from .messages import Entry, Role, describe
from .windows import MAX_OPENING_SYSTEM_MESSAGES, pinned_system_messages

_WHERE_UNEXPIRED = "WHERE name = ? AND (expires_at IS NULL OR expires_at > {now})"
_EXPIRY_BATCH_ROWS = 2000
_PAGE_BYTES = 1 << 20
# The tags of compactions lie between these two, and all other tags are hexadecimal.
_COMPACTION, _AFTER_COMPACTIONS = "compacted/", "compacted0"
# In a query on `stanch_histories`, this gives the position after the latest compacted message. With a
# bare max(position), the database would scan the messages by position instead of using the index on tags.
_START = f"""(SELECT coalesce(max(position + 1), 0) FROM stanch_history_messages
    WHERE history = id AND tag > '{_COMPACTION}' AND tag < '{_AFTER_COMPACTIONS}')"""

LANGCHAIN_PREFIX, PYDANTIC_AI_PREFIX = ARCHIVE_PREFIXES = "langchain/", "pydantic-ai/"
"""What the integrations put before a conversation's id, to name the history that archives it."""


def _expire(transaction: Transaction, now: float) -> int:
    transaction.lock("history-expiry")
    expired = transaction.rows(
        """UPDATE stanch_histories SET name = NULL WHERE expires_at <= ? AND id IN
        (SELECT id FROM stanch_histories WHERE expires_at <= ? LIMIT 100) RETURNING id, length""",
        (now, now),
    )
    deleted = 0
    for history, length in expired:
        left = max(length - _EXPIRY_BATCH_ROWS, 0)
        deleted += _truncate(transaction, history, left)
        if not left:
            deleted += transaction.execute("DELETE FROM stanch_histories WHERE id = ?", (history,))
        if deleted >= _EXPIRY_BATCH_ROWS:
            break
    return deleted


def _truncate(transaction: Transaction, history: int, length: int) -> int:
    transaction.execute("UPDATE stanch_histories SET length = ? WHERE id = ?", (length, history))
    return transaction.execute(
        "DELETE FROM stanch_history_messages WHERE history = ? AND position >= ?", (history, length)
    )


HISTORIES = TableGroup(
    "history",
    migrations=[
        [
            """CREATE TABLE stanch_histories (
                id {serial}, name {key} UNIQUE, length BIGINT NOT NULL, expires_at DOUBLE PRECISION,
                summary {blob}, summarized BIGINT NOT NULL DEFAULT 0)""",
            """CREATE INDEX stanch_histories_expiry ON stanch_histories (expires_at)
                WHERE expires_at IS NOT NULL""",
            """CREATE TABLE stanch_history_messages (
                history BIGINT NOT NULL, position BIGINT NOT NULL, role BIGINT NOT NULL, tag {key},
                body {blob} NOT NULL, PRIMARY KEY (history, position))""",
            """CREATE INDEX stanch_history_system ON stanch_history_messages (history, position)
                WHERE role = 0""",
            """CREATE INDEX stanch_history_user ON stanch_history_messages (history, position)
                WHERE role = 1""",
            """CREATE UNIQUE INDEX stanch_history_tags ON stanch_history_messages (history, tag)
                WHERE tag IS NOT NULL""",
        ]
    ],
    expire=_expire,
)


class TranscriptChanged(StoreError):
    def __init__(self) -> None:
        super().__init__("Messages were removed from a history while it was read. Read it again.")


@dataclass(frozen=True)
class TranscriptState:
    """A conversation's row at one moment. `summary` covers the first `summarized` messages.

    `start` is where the latest compaction's messages begin, or 0.
    """

    id: int
    start: int
    length: int
    summary: str | None
    summarized: int


@dataclass(frozen=True)
class EncodedMessage:
    """A message that is ready to store. A message with a `tag` is stored only once."""

    role: int
    tag: str | None
    body: bytes


def encode_message(message: Any, path: str = "message", tag: str | None = None) -> EncodedMessage:
    body = compress(encode(message, path))
    return EncodedMessage(int(describe(0, message).role), tag, body)


def _from_blob(blob: bytes) -> Any:
    return decode(decompress(blob))


def delete_history(database: Database, name: str) -> bool:
    """Delete a conversation, and return whether there was one."""

    def work(transaction: Transaction) -> bool:
        transaction.lock("history:" + name)
        sql = "DELETE FROM stanch_histories WHERE name = ? RETURNING id"
        if (history := transaction.value(sql, (name,))) is not None:
            _truncate(transaction, history, 0)
        return history is not None

    return database.write(work)


def list_histories(database: Database) -> Iterator[tuple[str, int]]:
    """Yield the id and the length of each conversation that has not expired, oldest first."""
    if not database.has(HISTORIES):
        return
    last = 0
    while rows := database.rows_with_now(
        """SELECT id, name, length FROM stanch_histories WHERE id > ? AND name IS NOT NULL
        AND (expires_at IS NULL OR expires_at > {now}) ORDER BY id LIMIT 500""",
        (last,),
    ):
        yield from ((from_text(name), length) for _, name, length in rows)
        last = rows[-1][0]


class Transcript:
    def __init__(self, database: Database, name: str, ttl_seconds: float | None) -> None:
        database.require(HISTORIES)
        self._database, self._name, self._ttl_seconds = database, name, ttl_seconds

    def append(
        self, messages: Sequence[EncodedMessage], *, compacts: bool = False, at: int | None = None
    ) -> None:
        """Append the messages. Raise TranscriptChanged if `at` is given and is not the length."""

        def work(transaction: Transaction) -> None:
            now = transaction.now()
            transaction.lock("history:" + self._name)
            transaction.execute(
                "UPDATE stanch_histories SET name = NULL WHERE name = ? AND expires_at <= ?",
                (self._name, now),
            )
            [(history, length)] = transaction.rows(
                """INSERT INTO stanch_histories (name, length, expires_at) VALUES (?, 0, ?)
                ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at RETURNING id, length""",
                (self._name, None if self._ttl_seconds is None else now + self._ttl_seconds),
            )
            if at not in (None, length):
                raise TranscriptChanged
            new = _not_yet_stored(transaction, history, messages)
            if compacts:
                transaction.execute(
                    "UPDATE stanch_history_messages SET tag = ? WHERE history = ? AND position = ?",
                    (f"{_COMPACTION}{length}", history, length - 1),
                )
            transaction.insert_blobs(
                "stanch_history_messages",
                "body",
                [
                    (history, position, each.role, each.tag, each.body)
                    for position, each in enumerate(new, length)
                ],
            )
            transaction.execute(
                "UPDATE stanch_histories SET length = ? WHERE id = ?", (length + len(new), history)
            )

        if messages or compacts:
            expire_some(self._database, HISTORIES)
            self._database.write(work)

    def pop(
        self, *, spare_compacted: bool = False, check: Callable[[Any], object] | None = None
    ) -> Any:
        """Delete and return the newest message, unless `check` raises. Raise IndexError if none."""

        def work(transaction: Transaction) -> Any:
            transaction.lock("history:" + self._name)
            row = transaction.row(
                f"""UPDATE stanch_histories SET length = length - 1 {_WHERE_UNEXPIRED.format(now="?")}
                AND length > {_START if spare_compacted else 0} RETURNING id, length""",
                (self._name, transaction.now()),
            )
            if row is None:
                raise IndexError("pop from an empty history")
            transaction.execute(
                """UPDATE stanch_histories SET summary = NULL, summarized = 0
                WHERE id = ? AND summarized > ?""",
                row,
            )
            body = transaction.value(
                "DELETE FROM stanch_history_messages WHERE history = ? AND position = ? RETURNING body",
                row,
            )
            if check:
                check(_from_blob(body))
            return body

        return _from_blob(self._database.write(work))

    def clear(self) -> None:
        delete_history(self._database, self._name)

    def state(self) -> TranscriptState:
        rows = self._database.rows_with_now(
            f"""SELECT id, length, summary, summarized, {_START}
            FROM stanch_histories {_WHERE_UNEXPIRED}""",
            (self._name,),
        )
        [(history, length, summary, summarized, start)] = rows or [(-1, 0, None, 0, 0)]
        # A compaction also stands for the messages that an earlier summary covers.
        summary = _from_blob(summary) if summary and summarized > start else None
        return TranscriptState(history, start, length, summary, summarized)

    def read(self, state: TranscriptState, positions: range) -> Iterator[Entry]:
        """Yield the messages at `positions` in that order, fetching about a megabyte at a time."""
        count = 16
        while positions:
            page, positions = positions[:count], positions[count:]
            rows = self._database.rows(
                """SELECT body FROM stanch_history_messages
                WHERE history = ? AND position BETWEEN ? AND ? ORDER BY position""",
                (state.id, min(page), max(page)),
            )
            if len(rows) != len(page):
                raise TranscriptChanged
            for position, (body,) in zip(page, rows[:: page.step], strict=True):
                yield describe(position, _from_blob(body))
            mean_bytes = sum(len(body) for (body,) in rows) // len(rows)
            count = max(1, min(2 * count, 256, _PAGE_BYTES // mean_bytes))

    def pinned_entries(self, state: TranscriptState) -> list[Entry]:
        """Return the messages that every window keeps: some system messages and the user's last."""
        wanted = [
            (Role.SYSTEM, "ASC", MAX_OPENING_SYSTEM_MESSAGES),
            (Role.SYSTEM, "DESC", 1),
            (Role.USER, "DESC", 1),
        ]
        sql = " UNION ".join(
            f"""SELECT * FROM (SELECT position, body FROM stanch_history_messages
            WHERE history = ? AND role = {role:d} AND position >= ? AND position < ?
            ORDER BY position {order} LIMIT {limit}) AS found"""
            for role, order, limit in wanted
        )
        rows = sorted(self._database.rows(sql, (state.id, state.start, state.length) * len(wanted)))
        entries = [describe(position, _from_blob(body)) for position, body in rows]
        system = [each for each in entries if each.role is Role.SYSTEM]
        return pinned_system_messages(system) + [each for each in entries if each.role is Role.USER]

    def save_summary(self, state: TranscriptState, summary: str, summarized: int) -> None:
        """Store a summary, unless another writer changed the summary or removed what it covers."""
        body = compress(encode(summary, "summary"))
        values = (body, summarized, state.id, state.summarized, summarized)
        self._database.write(
            lambda transaction: transaction.execute(
                """UPDATE stanch_histories SET summary = ?, summarized = ?
                WHERE id = ? AND summarized = ? AND length >= ?""",
                values,
            )
        )


def _not_yet_stored(
    transaction: Transaction, history: int, messages: Sequence[EncodedMessage]
) -> list[EncodedMessage]:
    tags = [each.tag for each in messages if each.tag is not None]
    stored: set[str | None] = set()
    for start in range(0, len(tags), 500):
        some = tags[start : start + 500]
        marks = ", ".join("?" * len(some))
        sql = f"SELECT tag FROM stanch_history_messages WHERE history = ? AND tag IN ({marks})"
        stored.update(tag for (tag,) in transaction.rows(sql, (history, *some)))
    new = []
    for message in messages:
        if message.tag is None or message.tag not in stored:
            new.append(message)
            stored.add(message.tag)
    return new
