"""The cache behind Pool and SessionMap, which builds, leases and evicts values by key.

Each value is built once, and never evicted while leased. Users' code never runs under the index's
lock, so it may be slow, and may use other keys.
"""

import asyncio
import atexit
import contextlib
import inspect
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from ...guard._loops import blocking_the_loop, running_loop
from .._multiprocessing_exit import at_worker_exit
from .cache_index import BusyKey, CacheIndex, CacheLimits, Slot

_log = logging.getLogger("stanch")
_RETRY_SECONDS = 10

Build = Callable[[Any], Any]


class LeasedCache:
    """Evicts values by calling `dispose`. If that raises, the value stays for a later try.

    `container` is the Pool or SessionMap that the user holds. With `auto_close`, the cache closes
    when the container is dropped or the process exits. Memory pressure spares the values used in
    the last `grace_seconds`. Closing passes each value that is still leased to `save`, because its
    lease may end after the store has closed.
    """

    def __init__(
        self,
        container: object,
        limits: CacheLimits,
        dispose: Callable[[Slot], None],
        *,
        measure: Callable[[Any], int] | None = None,
        auto_close: bool = True,
        grace_seconds: float = 0,
        save: Callable[[Slot], None] = lambda slot: None,
    ) -> None:
        self.ledger = CacheIndex(type(container).__name__, limits)
        self._dispose = dispose
        self._save = save
        self._measure = measure
        self._auto_close = auto_close
        self._grace_seconds = grace_seconds
        self._reset()
        _caches.add(self)
        weakref.finalize(container, self._close_in_background).atexit = False

    @property
    def index(self) -> CacheIndex:
        # It is stored as `ledger` because users' accepted leaks name that attribute in their paths.
        return self.ledger

    def _reset(self) -> None:
        self._builds: set[asyncio.Task[None]] = set()
        self._sweeper: threading.Thread | None = None
        self._stop = threading.Event()

    def acquire(self, key: Hashable, build: Build) -> Slot:
        index = self.index
        while isinstance(claim := index.claim(key), BusyKey):
            if claim.thread == threading.get_ident():
                raise RuntimeError(
                    f"This thread is itself building or evicting that key of the {index.name}, so "
                    "it cannot wait for it. On an event loop, use `async with` and lease(key)."
                )
            with blocking_the_loop():
                claim.done.result()
        if claim is not None:
            return claim
        slot = None
        try:
            self._prepare_to_build()
            value = build(key)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError(
                    f"This {index.name}'s factory is async. Use `async with` and lease(key)."
                )
            slot = Slot(key, value, running_loop())
            return slot
        finally:
            index.finish_busy(key, slot)

    async def aacquire(self, key: Hashable, build: Build) -> Slot:
        while isinstance(claim := self.index.claim(key), BusyKey):
            await asyncio.wrap_future(claim.done)
        if claim is not None:
            return claim
        # Build in a separate task, so that the value is cached and later closed even if the caller
        # is cancelled.
        slot = Slot(key, loop=asyncio.get_running_loop())
        task = asyncio.create_task(self._abuild(slot, build))
        self._builds.add(task)

        def is_built() -> bool:
            return not (task.cancelled() or task.exception())

        def finish(_: object) -> None:
            self._builds.discard(task)
            self.index.finish_busy(key, slot if is_built() else None)

        def release_unclaimed(_: object) -> None:
            if is_built() and (cleanup := self._end_lease(slot)):
                with contextlib.suppress(RuntimeError):  # the loop is shutting down
                    task.get_loop().run_in_executor(None, cleanup, slot)

        task.add_done_callback(finish)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(release_unclaimed)
            raise
        return slot

    async def _abuild(self, slot: Slot, build: Build) -> None:
        def prepare_and_build() -> Any:
            self._prepare_to_build()
            return build(slot.key)

        value = await asyncio.to_thread(prepare_and_build)
        slot.value = await value if inspect.iscoroutine(value) else value

    def _prepare_to_build(self) -> None:
        at_worker_exit(_close_all)
        if self.index.limits.evict_before_build:
            self._trim()

    def release(self, slot: Slot) -> None:
        if cleanup := self._end_lease(slot):
            cleanup(slot)

    async def arelease(self, slot: Slot) -> None:
        if cleanup := self._end_lease(slot):
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, cleanup, slot))

    def _end_lease(self, slot: Slot) -> Callable[[Slot], None] | None:
        """End a lease. Return any slow clean-up, for the caller to run outside the lock."""
        index = self.index
        with index.lock:
            if not index.end_lease(slot):
                return self._dispose if slot.dispose_on_release and not slot.leases else None
            if index.limits.idle_seconds is not None and self._sweeper is None:
                self._sweeper = threading.Thread(
                    target=self._sweep, name="stanch-idle", daemon=True
                )
                with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                    self._sweeper.start()
            return (
                self._measure_and_trim
                if self._measure is not None or index.is_over_limits()
                else None
            )

    def _measure_and_trim(self, slot: Slot) -> None:
        if self._measure is not None:
            # Measure the previous slot again too: `sessions[key]` ends its lease at once, so the
            # caller changed that value after it was measured.
            for each in {slot, *self.index.newest(2)}:
                self.index.resize(each, self._measure(each.value))
        self._trim(spare=slot)

    def discard(self, key: Hashable) -> bool:
        """Remove a key, and dispose of its value after its last lease. Return False if absent."""
        with self.index.lock:
            if (slot := self.index.remove(key)) is None:
                return False
            slot.dispose_on_release = is_leased = slot.leases > 0
        if not is_leased:
            self._dispose(slot)
        return True

    def _trim(self, spare: Slot | None = None, idle_seconds: float | None = None) -> None:
        """Evict values beyond the limits, and values that have been unused for `idle_seconds`."""
        unused_since = -1.0 if idle_seconds is None else time.monotonic() - idle_seconds
        while (slot := self.index.begin_next_eviction(spare, unused_since)) is not None:
            try:
                self._evict(slot)
            except Exception:
                slot.retry_at = time.monotonic() + _RETRY_SECONDS
                name = self.index.name
                _log.exception("A %s could not evict a value, and keeps it for now.", name)
                return  # if the store is down, every further eviction would wait for it too

    def _evict(self, slot: Slot) -> None:
        kept: Slot | None = slot
        try:
            self._dispose(slot)
            kept = None
        finally:
            self.index.finish_busy(slot.key, kept)

    def shrink(self) -> None:
        self._trim(idle_seconds=self._grace_seconds)

    def _sweep(self) -> None:
        idle_seconds = self.index.limits.idle_seconds or 0
        while not self._stop.wait(min(max(idle_seconds / 10, 0.01), 30)):
            self._trim(idle_seconds=idle_seconds)
            with self.index.lock:
                if not self.index:
                    self._sweeper = None
                    return

    def close(self) -> None:
        """Evict every value, now or when its last lease ends. Raise the first error, if any."""
        self._stop.set()
        evictions, free, leased = self.index.close()
        failure = None
        for step, slots in ((self._evict, free), (self._save_and_release, leased)):
            for slot in slots:
                try:
                    step(slot)
                except Exception as error:
                    failure = failure or error
        with blocking_the_loop():
            for busy in evictions:
                if busy.thread != threading.get_ident():
                    busy.done.result()
        if failure is not None:
            raise failure

    def _save_and_release(self, slot: Slot) -> None:
        """Save a leased value. `close` holds a lease too, so no eviction can overtake this save."""
        try:
            self._save(slot)
        finally:
            self.release(slot)

    def _close_quietly(self) -> None:
        try:
            if self._auto_close:
                self.close()
        except Exception:
            _log.exception("A %s could not evict all its values as it ended.", self.index.name)

    def _close_in_background(self) -> None:
        # Close on a new thread, because the garbage collector may call this at any point, even
        # while this thread holds the store's locks.
        self._stop.set()
        if self._auto_close and self.index:
            closer = threading.Thread(target=self._close_quietly, name="stanch-close", daemon=False)
            with contextlib.suppress(RuntimeError):
                closer.start()

    def _after_fork(self) -> None:
        self._reset()
        self.index.after_fork(disown=self._auto_close)


_caches: weakref.WeakSet[LeasedCache] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for cache in list(_caches):
        cache._close_quietly()


def _reset_all() -> None:
    for cache in list(_caches):
        cache._after_fork()


os.register_at_fork(after_in_child=_reset_all)
