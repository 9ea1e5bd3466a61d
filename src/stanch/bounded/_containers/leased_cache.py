"""Build, lease and evict keyed values under limits: what Pool and SessionMap share.

Each value is built once, and never evicted while leased. Users' code never runs under the ledger's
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

from ...guard._loops import holding_up_the_loop, running_loop
from .._multiprocessing_exit import when_a_worker_returns
from .cache_index import Busy, CacheIndex, Limits, Slot

_log = logging.getLogger("stanch")
_RETRY_SECONDS = 10

Build = Callable[[Any], Any]


class LeasedCache:
    """`dispose` ends a value. If it raises, the value stays and is tried again later.

    `owner` is the object that users hold: when that is dropped, or the process exits, the shelf is
    closed, given `close_unasked`. Memory pressure spares what was used in the last `grace_seconds`.
    Closing gives each value that is still leased to `save`, since its lease may end too late.
    """

    def __init__(
        self,
        owner: object,
        limits: Limits,
        dispose: Callable[[Slot], None],
        *,
        measure: Callable[[Any], int] | None = None,
        close_unasked: bool = True,
        grace_seconds: float = 0,
        save: Callable[[Slot], None] = lambda slot: None,
    ) -> None:
        self.ledger = CacheIndex(type(owner).__name__, limits)
        self._dispose = dispose
        self._save = save
        self._measure = measure
        self._close_unasked = close_unasked
        self._grace_seconds = grace_seconds
        self._reset()
        _shelves.add(self)
        weakref.finalize(owner, self._abandon).atexit = False

    def _reset(self) -> None:
        self._builds: set[asyncio.Task[None]] = set()
        self._sweeper: threading.Thread | None = None
        self._stop = threading.Event()

    def acquire(self, key: Hashable, build: Build) -> Slot:
        ledger = self.ledger
        while isinstance(claim := ledger.claim(key), Busy):
            if claim.thread == threading.get_ident():
                raise RuntimeError(
                    f"This thread is itself building or evicting that key of the {ledger.name}, so "
                    "it cannot wait for it. On an event loop, use `async with` and lease(key)."
                )
            with holding_up_the_loop():
                claim.over.result()
        if claim is not None:
            return claim
        slot = None
        try:
            self._prepare_to_build()
            value = build(key)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError(
                    f"This {ledger.name}'s factory is async. Use `async with` and lease(key)."
                )
            slot = Slot(key, value, running_loop())
            return slot
        finally:
            ledger.settle(key, slot)

    async def aacquire(self, key: Hashable, build: Build) -> Slot:
        while isinstance(claim := self.ledger.claim(key), Busy):
            await asyncio.wrap_future(claim.over)
        if claim is not None:
            return claim
        # The build outlives a caller who is cancelled, so that what it makes is still closed.
        slot = Slot(key, loop=asyncio.get_running_loop())
        task = asyncio.create_task(self._fill(slot, build))
        self._builds.add(task)

        def is_built() -> bool:
            return not (task.cancelled() or task.exception())

        def finish(_: object) -> None:
            self._builds.discard(task)
            self.ledger.settle(key, slot if is_built() else None)

        def give_up(_: object) -> None:
            if is_built() and (rest := self._let_go(slot)):
                with contextlib.suppress(RuntimeError):  # the loop is shutting down
                    task.get_loop().run_in_executor(None, rest, slot)

        task.add_done_callback(finish)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(give_up)
            raise
        return slot

    async def _fill(self, slot: Slot, build: Build) -> None:
        def prepare_and_build() -> Any:
            self._prepare_to_build()
            return build(slot.key)

        value = await asyncio.to_thread(prepare_and_build)
        slot.value = await value if inspect.iscoroutine(value) else value

    def _prepare_to_build(self) -> None:
        when_a_worker_returns(_close_all)
        if self.ledger.limits.room_first:
            self._trim()

    def release(self, slot: Slot) -> None:
        if rest := self._let_go(slot):
            rest(slot)

    async def arelease(self, slot: Slot) -> None:
        if rest := self._let_go(slot):
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, rest, slot))

    def _let_go(self, slot: Slot) -> Callable[[Slot], None] | None:
        """End a lease. Gives the slow work that remains, which must be chosen under the lock."""
        ledger = self.ledger
        with ledger.lock:
            if not ledger.let_go(slot):
                return self._dispose if slot.dispose_on_release and not slot.leases else None
            if ledger.limits.idle_seconds is not None and self._sweeper is None:
                self._sweeper = threading.Thread(
                    target=self._sweep, name="stanch-idle", daemon=True
                )
                with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                    self._sweeper.start()
            return self._tidy if self._measure is not None or ledger.holds_too_much() else None

    def _tidy(self, slot: Slot) -> None:
        if self._measure is not None:
            # Whoever took the one before without a lease has changed it since.
            for each in {slot, *self.ledger.newest(2)}:
                self.ledger.resize(each, self._measure(each.value))
        self._trim(spare=slot)

    def discard(self, key: Hashable) -> bool:
        """Take a key off the shelf now, and dispose of its value after its last lease."""
        with self.ledger.lock:
            if (slot := self.ledger.remove(key)) is None:
                return False
            slot.dispose_on_release = is_leased = slot.leases > 0
        if not is_leased:
            self._dispose(slot)
        return True

    def _trim(self, spare: Slot | None = None, idle_seconds: float | None = None) -> None:
        """Evict what is over the limits, and what has not been used for `idle_seconds`."""
        unused_since = -1.0 if idle_seconds is None else time.monotonic() - idle_seconds
        while (slot := self.ledger.next_to_go(spare, unused_since)) is not None:
            try:
                self._evict(slot)
            except Exception:
                slot.retry_at = time.monotonic() + _RETRY_SECONDS
                name = self.ledger.name
                _log.exception("A %s could not evict a value, and keeps it for now.", name)
                return  # if the store is down, each of the others would wait for it too

    def _evict(self, slot: Slot) -> None:
        kept: Slot | None = slot
        try:
            self._dispose(slot)
            kept = None
        finally:
            self.ledger.settle(slot.key, kept)

    def shrink(self) -> None:
        self._trim(idle_seconds=self._grace_seconds)

    def _sweep(self) -> None:
        idle_seconds = self.ledger.limits.idle_seconds or 0
        while not self._stop.wait(min(max(idle_seconds / 10, 0.01), 30)):
            self._trim(idle_seconds=idle_seconds)
            with self.ledger.lock:
                if not self.ledger:
                    self._sweeper = None
                    return

    def close(self) -> None:
        """Evict every value: now, or when its last lease ends. Raises the first failure."""
        self._stop.set()
        leaving, free, leased = self.ledger.close()
        failure = None
        for step, slots in ((self._evict, free), (self._save_and_release, leased)):
            for slot in slots:
                try:
                    step(slot)
                except Exception as error:
                    failure = failure or error
        with holding_up_the_loop():
            for busy in leaving:
                if busy.thread != threading.get_ident():
                    busy.over.result()
        if failure is not None:
            raise failure

    def _save_and_release(self, slot: Slot) -> None:
        """Under a lease of our own, so that this save cannot come after the value's last one."""
        try:
            self._save(slot)
        finally:
            self.release(slot)

    def _close_quietly(self) -> None:
        try:
            if self._close_unasked:
                self.close()
        except Exception:
            _log.exception("A %s could not evict all its values as it ended.", self.ledger.name)

    def _abandon(self) -> None:
        # The collector may call this anywhere, even inside the store's own locks.
        self._stop.set()
        if self._close_unasked and self.ledger:
            closer = threading.Thread(target=self._close_quietly, name="stanch-close", daemon=False)
            with contextlib.suppress(RuntimeError):
                closer.start()

    def _after_fork(self) -> None:
        self._reset()
        self.ledger.after_fork(
            disown=self._close_unasked
        )  # they are the parent's to close or store


_shelves: weakref.WeakSet[LeasedCache] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for shelf in list(_shelves):
        shelf._close_quietly()


def _reset_all() -> None:
    for shelf in list(_shelves):
        shelf._after_fork()


os.register_at_fork(after_in_child=_reset_all)
