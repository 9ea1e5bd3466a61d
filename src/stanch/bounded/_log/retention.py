"""Delete executions, or the oldest part of running ones, when the user asks for it.

Deletion uses small transactions, so that writers are never blocked for long. An execution first
loses its id, which hides it. If pruning is then interrupted, the next pruning finishes the job.
"""

import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from .._db.database import Database
from .._db.engine import Transaction
from .batches import Batch, RunInfo
from .keys import KEYS
from .liveness import is_alive
from .tables import NEVER_TRIMMED, PLACES_PER_BATCH

_BATCHES_PER_STEP = 32
_ROWS_PER_STEP = 200
_TRIM_SECONDS = 10


@dataclass(frozen=True)
class Pruned:
    """What `store.prune` deleted, and how much smaller the store has become on disk."""

    executions: int
    expired: int  # rows of histories and sessions, plus whole LangGraph threads
    freed_bytes: int


@dataclass(frozen=True)
class _Candidate:
    number: int
    last_active: float
    is_running: bool


def prune_executions(
    database: Database,
    *,
    max_age: float | None,
    max_executions: int | None,
    max_bytes: int | None,
    running: bool,
) -> int:
    """Delete the executions that break a limit, oldest first, and return how many."""
    finish_deletions(database)
    if max_age is None and max_executions is None and max_bytes is None:
        return 0
    cutoff = None if max_age is None else database.now() - max_age
    count, size = database.read(_totals)
    deleted = 0
    spared = []
    for each in _oldest_first(database):
        if each.is_running:
            spared.append(each.number)
        elif (
            (cutoff is not None and each.last_active < cutoff)
            or (max_executions is not None and count - deleted > max_executions)
            or (max_bytes is not None and size > max_bytes)
        ):
            size -= _delete(database, each.number)
            deleted += 1
    for number in spared if running else ():
        _trim(database, number, cutoff, 0 if max_bytes is None else size - max_bytes)
        _, size = database.read(_totals)
    return deleted


def finish_deletions(database: Database) -> None:
    delete_executions(database, "AND id IS NULL")


def delete_executions(database: Database, condition: str, *parameters: object) -> int:
    """Delete the matching executions, and return how many. `condition` is SQL that starts with AND.

    One that is still running is begun anew by its next entry, and is then left alone.
    """
    [(last,)] = database.rows("SELECT coalesce(max(number), 0) FROM stanch_executions")
    deleted = 0
    while rows := database.rows(
        f"SELECT number FROM stanch_executions WHERE number <= ? {condition} LIMIT {_ROWS_PER_STEP}",
        (last, *parameters),
    ):
        for (number,) in rows:
            _delete(database, number)
        deleted += len(rows)
    return deleted


def _totals(transaction: Transaction) -> tuple[int, int]:
    [(count, size)] = transaction.rows("SELECT count(*), sum(bytes) FROM stanch_executions")
    large = transaction.value("SELECT sum(length(data)) FROM stanch_blobs")
    return count, int(size or 0) + int(large or 0)


def _oldest_first(database: Database) -> Iterator[_Candidate]:
    number = 0
    while rows := database.rows_with_now(
        f"""SELECT number, status, owner, seen, ended, {{now}} FROM stanch_executions
        WHERE number > ? AND id IS NOT NULL ORDER BY number LIMIT {_ROWS_PER_STEP}""",
        (number,),
    ):
        for number, status, process, seen, ended, now in rows:
            is_running = status == "running" and is_alive(process, now - seen)
            yield _Candidate(number, ended or seen, is_running)


def _delete(database: Database, execution: int) -> int:
    """Delete an execution, and return the bytes that it held."""
    has_keys = database.has(KEYS)

    def step(transaction: Transaction) -> tuple[int, bool]:
        transaction.lock("blobs")
        rows = transaction.rows(
            "UPDATE stanch_executions SET id = NULL WHERE number = ? RETURNING bytes", (execution,)
        )
        if not rows:
            return 0, True
        freed, is_done = _release_blobs(transaction, execution, NEVER_TRIMMED)
        for table, key, limit in [
            ("stanch_batches", "number", _BATCHES_PER_STEP),
            ("stanch_items", "list, start", _BATCHES_PER_STEP * 4),
            ("stanch_spans", "id", 5000),
            ("stanch_calls", "span, batch", 5000),
        ]:
            is_done &= limit > transaction.execute(
                f"""DELETE FROM {table} WHERE execution = ? AND ({key}) IN (
                    SELECT {key} FROM {table} WHERE execution = ? LIMIT {limit})""",
                (execution, execution),
            )
        if is_done:
            if has_keys:
                sql = "DELETE FROM stanch_execution_keys WHERE execution = ?"
                transaction.execute(sql, (execution,))
            transaction.execute("DELETE FROM stanch_executions WHERE number = ?", (execution,))
            freed += rows[0][0]
        return freed, is_done

    total, is_done = 0, False
    while not is_done:
        freed, is_done = database.write(step)
        total += freed
    return total


def _release_blobs(transaction: Transaction, execution: int, up_to: int) -> tuple[int, bool]:
    """Drop some of an execution's uses of large values, as far as batch `up_to`.

    A value that nothing else uses is deleted. Returns the bytes freed, and whether no uses remain.
    """
    uses = transaction.rows(
        f"""SELECT digest, bytes FROM stanch_blob_uses WHERE execution = ? AND batch <= ?
        LIMIT {_ROWS_PER_STEP}""",
        (execution, up_to),
    )
    freed = 0
    for digest, size in uses:
        transaction.execute(
            "DELETE FROM stanch_blob_uses WHERE execution = ? AND digest = ?", (execution, digest)
        )
        freed += size * transaction.execute(
            """DELETE FROM stanch_blobs WHERE digest = ?
            AND NOT EXISTS (SELECT 1 FROM stanch_blob_uses WHERE digest = ?)""",
            (digest, digest),
        )
    return freed, len(uses) < _ROWS_PER_STEP


def _trim(database: Database, execution: int, cutoff: float | None, excess_bytes: int) -> None:
    """Delete batches from before `cutoff`, and more until `excess_bytes` have gone."""
    total = 0
    while freed := database.write(
        partial(_trim_step, execution=execution, cutoff=cutoff, excess_bytes=excess_bytes - total)
    ):
        total += freed


def _trim_step(
    transaction: Transaction, *, execution: int, cutoff: float | None, excess_bytes: int
) -> int:
    transaction.lock("blobs")
    transaction.execute("UPDATE stanch_executions SET seen = seen WHERE number = ?", (execution,))
    last = log_bytes = large_bytes = 0
    for number, written, size in transaction.rows(
        f"""SELECT number, written, bytes FROM stanch_batches WHERE execution = ?
        ORDER BY number LIMIT {_BATCHES_PER_STEP}""",
        (execution,),
    ):
        if log_bytes + large_bytes >= excess_bytes and (cutoff is None or written >= cutoff):
            break
        last, log_bytes, is_done = number, log_bytes + size, False
        large_bytes += int(
            transaction.value(
                """SELECT coalesce(sum(bytes), 0) FROM stanch_blob_uses
                WHERE execution = ? AND batch <= ?""",
                (execution, last),
            )
        )
        while not is_done:
            _, is_done = _release_blobs(transaction, execution, last)
    if last:
        after = (last + 1) * PLACES_PER_BATCH
        for sql, parameters in [
            ("stanch_batches WHERE execution = ? AND number <= ?", (last,)),
            ("stanch_calls WHERE execution = ? AND batch <= ?", (last,)),
            ("stanch_spans WHERE execution = ? AND place < ? AND end_place < ?", (after, after)),
        ]:
            transaction.execute(f"DELETE FROM {sql}", (execution, *parameters))
        transaction.execute(
            "UPDATE stanch_executions SET pruned_batches = ?, bytes = bytes - ? WHERE number = ?",
            (last, log_bytes, execution),
        )
    return log_bytes + large_bytes


class Trimmer:
    """Applies each running execution's own `max_age` and `max_bytes` as its batches are written."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # For each run: when it was last trimmed, and the bytes that it has gained since.
        self._since: weakref.WeakKeyDictionary[RunInfo, tuple[float, int]] = (
            weakref.WeakKeyDictionary()
        )

    def note(self, batch: Batch) -> None:
        for part in batch.parts:
            run, now = part.run, time.monotonic()
            if run.max_age is None and run.max_bytes is None:
                continue
            then, gained = self._since.get(run, (now, 0))
            gained += part.stored_bytes
            is_due = (run.max_bytes is not None and gained > run.max_bytes / 10) or (
                run.max_age is not None and now - then > min(run.max_age / 10, _TRIM_SECONDS)
            )
            self._since[run] = (now, 0) if is_due else (then, gained)
            if is_due:
                self._trim(run)

    def _trim(self, run: RunInfo) -> None:
        for number, now, size in self._database.rows_with_now(
            f"""SELECT number, {{now}},
                (SELECT coalesce(sum(bytes), 0) FROM stanch_batches WHERE execution = run.number)
                + (SELECT coalesce(sum(bytes), 0) FROM stanch_blob_uses
                    WHERE execution = run.number AND batch < {NEVER_TRIMMED})
            FROM stanch_executions AS run WHERE id = ?""",
            (run.id,),
        ):
            cutoff = None if run.max_age is None else now - run.max_age
            excess = 0 if run.max_bytes is None else int(size) - run.max_bytes
            _trim(self._database, number, cutoff, excess)
