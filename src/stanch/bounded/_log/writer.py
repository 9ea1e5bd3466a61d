"""The queue between a store's executions and its database, and the thread that empties it.

Entries collect in a list, which is then "sealed" into a batch for one transaction. The queue is
bounded in bytes, and a caller that finds it full waits. A batch leaves the queue only once it is
committed. When the store fails, the waiting callers get the error, and the batch stays to be tried
again.

A signal handler may log or flush, and Ctrl-C may raise, at any function call, even under the lock.
So related fields of the queue are updated with no call between them, and the call that appends
comes last.
"""

import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

from .._db.database import Database
from .._errors import StoreError
from .._multiprocessing_exit import at_worker_exit
from .batches import Batch, Outcome, QueueEntry, RunInfo
from .keys import KeyPermission
from .liveness import HEARTBEAT_SECONDS
from .retention import Trimmer
from .tables import LOG

QUEUE_BYTES = 2 * 2**20
_BATCH_BYTES = 2**19  # doubling this saves a little CPU, but reading back takes 4 MiB more
_ENTRY_BYTES = 400  # the memory that an entry takes besides its values
_DELAY_SECONDS = 0.2
_LAG_SECONDS = 0.4
_RETRY_SECONDS = 1.0

_logger = logging.getLogger("stanch")
_writers: weakref.WeakSet["LogWriter"] = weakref.WeakSet()


class LogWriter:
    def __init__(self, database: Database, *, is_persistent: bool = True) -> None:
        self.database = database
        self.is_persistent = is_persistent  # false for a scratch file, which exit need not flush
        self.forks = 0  # the number of forks, counted in both parent and child
        self._is_closed = False
        self._is_exiting = False
        self._can_store_keys = KeyPermission(database).is_granted
        self._reset()
        _writers.add(self)

    def _reset(self) -> None:
        self.pid = os.getpid()
        # Reentrant, since a signal handler or a finaliser may log in the middle of `put`.
        self.lock = threading.RLock()
        self._has_work = threading.Condition(self.lock)
        self._has_progress = threading.Condition(self.lock)
        self._entries: list[QueueEntry] = []
        self._entries_bytes = 0
        self._entries_since = 0.0
        self._batches: deque[Batch] = deque()
        self._late_at = 0.0  # after this time the writer is lagging, and callers yield to it
        self._queued_bytes = 0
        self._sealed = self._written = 0
        self._is_closing = False
        # Whether a caller waits for the unsealed entries to be committed, and to reach the disk.
        self._is_awaited = self._is_disk_awaited = False
        self._failure: Exception | None = None
        self._open_runs: dict[RunInfo, weakref.ref[object]] = {}
        self._trimmer = Trimmer(self.database)
        self._thread: threading.Thread | None = None

    def begin(self, run: RunInfo, execution: object) -> None:
        """Queue a new run, and send its heartbeats until it ends or `execution` is dropped."""
        at_worker_exit(_flush_all)
        with self.lock:
            if self._is_closing:
                raise self._closed()
            # `begin` never waits for room, so during an outage it must refuse, to bound the queue.
            if self._failure and self.is_full:
                raise _still_queued(self._failure) from self._failure
            self.put((run, None, ()), 0)
            self._open_runs[run] = weakref.ref(execution)

    def end(self, run: RunInfo, outcome: Outcome) -> None:
        with self.lock:
            if self._open_runs.pop(run, None):
                self.put((run, outcome, ()), len(outcome.error or ""))

    @property
    def is_full(self) -> bool:
        return self._queued_bytes >= QUEUE_BYTES

    @property
    def is_on_writer_thread(self) -> bool:
        """Whether the caller is the writer's own thread, which must never wait for itself.

        That happens when the garbage collector closes a user's generator on the writer's thread,
        and so leaves the generator's `with` blocks.
        """
        return threading.current_thread() is self._thread

    def make_room(self) -> None:
        if self._queued_bytes >= QUEUE_BYTES:
            if not self.is_on_writer_thread:
                self._wait(lambda: not self.is_full)
        elif self._batches and time.monotonic() > self._late_at:
            time.sleep(0.001)  # release the GIL, since a busy caller is starving the writer

    def put(self, entry: QueueEntry, size: int) -> None:
        """Queue an entry of `size` bytes. This does not wait, so call `make_room` first."""
        size += _ENTRY_BYTES
        with self.lock:
            # While closing, accept only entries without values: outcomes and heartbeats.
            if self._is_closed or (self._is_closing and entry[2]):
                raise self._closed()
            if is_first := not self._entries:
                self._entries_since = time.monotonic()
            self._entries_bytes += size
            self._queued_bytes += size
            self._entries.append(entry)
            if self._entries_bytes >= _BATCH_BYTES:
                self._seal()
            elif is_first and not self._batches:
                self._wake()
            if self._is_exiting and not self.is_on_writer_thread:
                self.flush()

    def _closed(self) -> StoreError:
        return StoreError(
            f"The store {self.database.name} is closed. Open it again with open_store."
        )

    def flush(self, run: RunInfo | None = None) -> None:
        """Wait until all queued entries are committed. Given a `run`, also wait for the disk."""
        with self.lock:
            if self._is_closed:
                return
            if run:
                self.make_room()
                self._is_disk_awaited = True
                self.put((run, None, ()), 0)
            # Leave sealing to the writer's thread, so that many waiting callers share one commit.
            self._is_awaited = self._entries_bytes > 0
            target = self._sealed + self._is_awaited
            if not self.is_on_writer_thread:
                self._wait(lambda: self._written >= target)

    def _interrupt_open_runs(self) -> None:
        """Mark the open runs as interrupted. A later `end` still replaces that outcome."""
        for run in list(self._open_runs):
            self.put((run, Outcome("interrupted", time.time()), ()), 0)

    def finish_at_exit(self) -> None:
        """Flush at exit. From now on `put` flushes too, so later exit handlers lose nothing."""
        with self.lock:
            self._interrupt_open_runs()
            self._is_exiting = self._is_disk_awaited = True
            self.flush()  # only once, since a daemon thread may keep refilling the queue

    def close(self) -> None:
        """Write the whole queue and stop. After an error the queue is kept, so call this again."""
        with self.lock:
            try:
                self._is_closing = True  # refuse new entries, or the queue might never empty
                self._interrupt_open_runs()
                while self._queued_bytes and not self._is_closed:
                    self._is_disk_awaited = True
                    self.flush()
                self.discard()
            finally:
                self._is_closing = False
        if thread := self._thread:
            thread.join()

    def discard(self) -> None:
        with self.lock:
            self._is_closed = True
            self._open_runs.clear()
            self._has_work.notify()
            self._has_progress.notify_all()

    def _seal(self) -> None:
        batch = Batch()
        if self._entries:
            batch.entries, self._entries = self._entries, batch.entries
            batch.size, self._entries_bytes = self._entries_bytes, 0
            batch.since, batch.is_durable = self._entries_since, self._is_disk_awaited
            self._is_awaited = self._is_disk_awaited = False
            self._sealed += 1
            if not self._batches:
                self._late_at = batch.since + _LAG_SECONDS
            self._batches.append(batch)
            self._wake()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self.lock:
            earlier = self._failure
            while not (is_done() or self._is_closed):
                failure = self._failure
                if failure and failure is not earlier:
                    raise _still_queued(failure) from failure
                if self._wake():
                    # Wait with a timeout, because a signal handler may consume the notification.
                    self._has_progress.wait(_RETRY_SECONDS)
                else:
                    self._seal()
                    self._write_oldest()

    def _wake(self) -> bool:
        """Wake or start the writer's thread. Return False if no thread can start, as at exit."""
        if self._thread:
            self._has_work.notify()
            return True
        try:
            threading.Thread(target=self._run_thread, name="stanch-log", daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _run_thread(self) -> None:
        """Become the writer's thread, unless another thread already has.

        The thread sets `_thread` itself. If `_wake` did, a Ctrl-C there could leave the field
        naming a thread that never started.
        """
        with self.lock:
            if self._thread:
                return
            me = self._thread = threading.current_thread()
        try:
            self._write_until_idle()
        finally:
            with self.lock:
                if self._thread is me:
                    self._thread = None
                self._has_progress.notify_all()

    def _write_until_idle(self) -> None:
        next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        while True:
            with self.lock:
                now = time.monotonic()
                if self._is_closed or not (self._queued_bytes or self._open_runs):
                    self._thread = None
                    return
                if now >= next_heartbeat and not self._failure:
                    next_heartbeat = now + HEARTBEAT_SECONDS
                    self._queue_heartbeats()
                if not self._batches:
                    due = self._entries_since + _DELAY_SECONDS if self._entries else next_heartbeat
                    if now < due and not self._is_awaited:
                        self._has_work.wait(due - now)
                        continue
                    self._seal()
            self._write_oldest()
            with self.lock:
                if self._failure and not self._is_closed:
                    self._has_work.wait(_RETRY_SECONDS)

    def _queue_heartbeats(self) -> None:
        for run, execution in list(self._open_runs.items()):
            if execution() is None:
                self.end(run, Outcome("interrupted", time.time()))
            else:
                self.put((run, None, ()), 0)

    def _write_oldest(self) -> None:
        if not self._batches:
            return
        batch = self._batches[0]
        try:
            self.database.require(LOG)
            batch.write(self.database, self._can_store_keys)
        except Exception as error:
            if not (self._failure or self._is_closed):
                _logger.warning("%s", _still_queued(error))
            with self.lock:
                self._failure = error
                self._has_progress.notify_all()
            return
        try:
            self._trimmer.note(batch)
        except Exception as error:
            _logger.warning("Could not prune a running execution. %s", _describe(error))
        with self.lock:
            self._batches.popleft()
            if self._batches:
                self._late_at = self._batches[0].since + _LAG_SECONDS
            self._queued_bytes -= batch.size
            self._written += 1
            self._failure = None
            self._has_progress.notify_all()


def all_writers() -> list[LogWriter]:
    return list(_writers)


def _still_queued(failure: Exception) -> StoreError:
    return StoreError(f"{_describe(failure)} The log's queue is kept, and will be tried again.")


def _describe(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    return f"Could not write the log: {type(error).__name__}."


def _flush_all() -> None:
    for writer in all_writers():
        if writer.is_persistent:
            writer.flush()


def _count_fork() -> None:
    for writer in all_writers():
        writer.forks += 1


def _in_child() -> None:
    _count_fork()
    for writer in all_writers():
        writer._reset()  # drop the inherited queue, which the parent will write


os.register_at_fork(after_in_parent=_count_fork, after_in_child=_in_child)
