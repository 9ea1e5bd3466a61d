"""Keyed values under limits, each built once and never evicted while leased.

This is what Pool and SessionMap share. A key is either absent, on the shelf, or busy: being built
or being evicted. Whoever wants a busy key waits and looks again. Users' code never runs under the
lock, so it may be slow, and may use other keys.
"""

import asyncio
import atexit
import contextlib
import inspect
import itertools
import logging
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ._callbacks import holding_up_the_loop, running_loop
from ._workers import when_a_worker_returns

_log = logging.getLogger("stanch")
_RETRY_SECONDS = 10

Value = TypeVar("Value")
Build = Callable[[Any], Any]


@dataclass(eq=False)
class Slot:
    key: Hashable
    value: Any = None
    loop: asyncio.AbstractEventLoop | None = None  # where it was first leased, and is to be closed
    leases: int = 1
    used_at: float = 0.0
    retry_at: float = 0.0  # after an eviction that failed
    size_bytes: int = 0
    dispose_on_release: bool = False


@dataclass(frozen=True)
class Limits:
    items: int | None
    size_bytes: int | None
    idle_seconds: float | None


@dataclass
class _Busy:
    is_building: bool
    thread: int = field(default_factory=threading.get_ident)
    over: Future[None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.over.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it


class Shelf:
    """`dispose` ends a value. If it raises, the value stays and is tried again later.

    With `room_first`, old values go before a new one is built, not after. `owner` is the object
    that users hold: when that is dropped, or the process exits, the shelf is closed, given
    `close_unasked`. Memory pressure spares what was used in the last `grace_seconds`. Closing
    gives each value that is still leased to `save`, since its lease may end too late.
    """

    def __init__(
        self,
        owner: object,
        limits: Limits,
        dispose: Callable[[Slot], None],
        *,
        measure: Callable[[Any], int] | None = None,
        room_first: bool = False,
        close_unasked: bool = True,
        grace_seconds: float = 0,
        save: Callable[[Slot], None] | None = None,
    ) -> None:
        self._name = type(owner).__name__
        self._limits = limits
        self.maxsize = (
            limits.items
        )  # by this name, a heap capture tells a filling cache from a leak
        self._dispose = dispose
        self._save = save
        self._measure = measure
        self._room_first = room_first
        self._close_unasked = close_unasked
        self._grace_seconds = grace_seconds
        self._slots: OrderedDict[Hashable, Slot] = OrderedDict()  # least recently used first
        self._inherited: list[Slot] = []
        self._is_closed = False
        self._size_bytes = 0
        self._reset()
        _shelves.add(self)
        weakref.finalize(owner, self._abandon).atexit = False

    def _reset(self) -> None:
        # Reentrant, since the collector may close an abandoned generator, and so end its lease.
        self._lock = threading.RLock()
        self._busy: dict[Hashable, _Busy] = {}
        self._builds: set[asyncio.Task[None]] = set()
        self._sweeper: threading.Thread | None = None
        self._stop = threading.Event()

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def holds_or_is_evicting(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._slots or (key in self._busy and not self._busy[key].is_building)

    def items(self) -> list[tuple[Any, Any]]:
        with self._lock:
            return [(key, slot.value) for key, slot in self._slots.items()]

    def acquire(self, key: Hashable, build: Build) -> Slot:
        while isinstance(claim := self._claim(key), _Busy):
            if claim.thread == threading.get_ident():
                raise RuntimeError(
                    f"This thread is itself building or evicting that key of the {self._name}, so it "
                    "cannot wait for it. On an event loop, use `async with` and lease(key)."
                )
            with holding_up_the_loop():
                claim.over.result()
        if claim is not None:
            return claim
        slot = None
        try:
            if self._room_first:
                self.trim()
            value = build(key)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError(
                    f"This {self._name}'s factory is async. Use `async with` and lease(key)."
                )
            slot = Slot(key, value, running_loop())
            return slot
        finally:
            self._settle(key, slot)

    async def aacquire(self, key: Hashable, build: Build) -> Slot:
        while isinstance(claim := self._claim(key), _Busy):
            await asyncio.wrap_future(claim.over)
        if claim is not None:
            return claim
        # The build outlives a caller who is cancelled, so that what it makes is still closed.
        slot = Slot(key, loop=asyncio.get_running_loop())
        task = asyncio.create_task(self._fill(slot, build))
        self._builds.add(task)

        def finish(task: asyncio.Task[None]) -> None:
            self._builds.discard(task)
            self._settle(key, None if task.cancelled() or task.exception() else slot)

        task.add_done_callback(finish)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            with self._lock:
                slot.leases -= 1
            raise
        return slot

    async def _fill(self, slot: Slot, build: Build) -> None:
        if self._room_first:
            await asyncio.to_thread(self.trim)
        value = await asyncio.to_thread(build, slot.key)
        slot.value = await value if inspect.iscoroutine(value) else value

    def _claim(self, key: Hashable) -> Slot | _Busy | None:
        """The leased slot; or what to wait for; or None, and then the caller must `_settle`."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError(f"This {self._name} is closed. Create a new one.")
            if (slot := self._slots.get(key)) is not None:
                slot.leases += 1
                return slot
            if key in self._busy:
                return self._busy[key]
            when_a_worker_returns(_close_all)
            self._busy[key] = _Busy(is_building=True)
            return None

    def _settle(self, key: Hashable, slot: Slot | None) -> None:
        """End a build or an eviction, with the slot that goes on the shelf, if any."""
        with self._lock:
            busy = self._busy.pop(key, None)  # a fork forgets it
            if slot is not None:
                slot.used_at = time.monotonic()
                self._slots[key] = slot
                self._size_bytes += slot.size_bytes
        if busy is not None:
            busy.over.set_result(None)

    def release(self, slot: Slot) -> None:
        if self._let_go(slot):
            self._tidy(slot)

    async def arelease(self, slot: Slot) -> None:
        if self._let_go(slot):
            tidying = asyncio.get_running_loop().run_in_executor(None, self._tidy, slot)
            await asyncio.shield(tidying)

    def _let_go(self, slot: Slot) -> bool:
        """End a lease. True if slow work remains for `_tidy`."""
        with self._lock:
            slot.leases -= 1
            slot.used_at = time.monotonic()
            if self._slots.get(slot.key) is not slot:
                return slot.dispose_on_release and not slot.leases
            self._slots.move_to_end(slot.key)
            if self._limits.idle_seconds is not None and self._sweeper is None:
                self._sweeper = threading.Thread(
                    target=self._sweep, name="stanch-idle", daemon=True
                )
                with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                    self._sweeper.start()
            return self._is_closed or self._measure is not None or self._is_full()

    def _tidy(self, slot: Slot) -> None:
        if slot.dispose_on_release:
            self._dispose(slot)
            return
        if self._measure is not None:
            # Whoever took the one before without a lease has changed it since.
            with self._lock:
                recent = list(itertools.islice(reversed(self._slots.values()), 2))
            for each in {slot, *recent}:
                size_bytes = self._measure(each.value)
                with self._lock:
                    if self._slots.get(each.key) is each:
                        self._size_bytes += size_bytes - each.size_bytes
                        each.size_bytes = size_bytes
        self.trim(spare=slot)

    def remove(self, key: Hashable, *, dispose: bool) -> bool:
        """Take a key off the shelf now. Its value is disposed of, if at all, after its last lease."""
        with self._lock:
            if (slot := self._slots.pop(key, None)) is None:
                return False
            self._size_bytes -= slot.size_bytes
            slot.dispose_on_release = dispose
            is_free = not slot.leases
        if dispose and is_free:
            self._dispose(slot)
        return True

    def _is_full(self) -> bool:
        count, limits = len(self._slots), self._limits
        if self._room_first:
            count += sum(busy.is_building for busy in self._busy.values())
        return (limits.items is not None and count > limits.items) or (
            limits.size_bytes is not None and self._size_bytes > limits.size_bytes
        )

    def trim(self, spare: Slot | None = None, idle_seconds: float | None = None) -> None:
        """Evict what is over the limits, and what has not been used for `idle_seconds`."""
        unused_since = -1.0 if idle_seconds is None else time.monotonic() - idle_seconds
        while True:
            with self._lock:
                now = time.monotonic()
                free = (
                    each
                    for each in self._slots.values()
                    if not each.leases and each.retry_at <= now
                )
                slot = next((each for each in free if each is not spare or self._is_closed), None)
                if slot is None or not (
                    self._is_closed or self._is_full() or slot.used_at <= unused_since
                ):
                    return
                self._begin_eviction(slot)
            try:
                self._evict(slot)
            except Exception:
                slot.retry_at = time.monotonic() + _RETRY_SECONDS
                _log.exception("A %s could not evict a value, and keeps it for now.", self._name)
                return  # if the store is down, each of the others would wait for it too

    def _begin_eviction(self, slot: Slot) -> None:
        del self._slots[slot.key]
        self._size_bytes -= slot.size_bytes
        self._busy[slot.key] = _Busy(is_building=False)

    def _evict(self, slot: Slot) -> None:
        kept: Slot | None = slot
        try:
            self._dispose(slot)
            kept = None
        finally:
            self._settle(slot.key, kept)

    def shrink(self) -> None:
        self.trim(idle_seconds=self._grace_seconds)

    def _sweep(self) -> None:
        idle_seconds = self._limits.idle_seconds or 0
        while not self._stop.wait(min(max(idle_seconds / 10, 0.01), 30)):
            self.trim(idle_seconds=idle_seconds)
            with self._lock:
                if not self._slots:
                    self._sweeper = None
                    return

    def close(self) -> None:
        """Evict every value: now, or when its last lease ends. Raises the first failure."""
        self._stop.set()
        with self._lock:
            self._is_closed = True
            leaving = [busy for busy in self._busy.values() if not busy.is_building]
            free = [slot for slot in self._slots.values() if not slot.leases]
            for slot in free:
                self._begin_eviction(slot)
            leased = list(self._slots.values()) if self._save else []
            for slot in leased:
                slot.leases += 1  # so that this save cannot come after its last one
        failure = None
        for slot in free:
            try:
                self._evict(slot)
            except Exception as error:
                failure = failure or error
        for slot in leased:
            assert self._save is not None
            try:
                self._save(slot)
            except Exception as error:
                failure = failure or error
            self.release(slot)
        with holding_up_the_loop():
            for busy in leaving:
                if busy.thread != threading.get_ident():
                    busy.over.result()
        if failure is not None:
            raise failure

    def _close_quietly(self) -> None:
        try:
            if self._close_unasked:
                self.close()
        except Exception:
            _log.exception("A %s could not evict all its values as it ended.", self._name)

    def _abandon(self) -> None:
        # The collector may call this anywhere, even inside the store's own locks.
        self._stop.set()
        if self._close_unasked and self._slots:
            with contextlib.suppress(RuntimeError):
                threading.Thread(
                    target=self._close_quietly, name="stanch-close", daemon=False
                ).start()

    def _after_fork(self) -> None:
        self._reset()
        if self._close_unasked:
            # They are the parent's to close or store. Even dropping one might close its socket.
            self._inherited += self._slots.values()
            self._slots, self._size_bytes = OrderedDict(), 0


class Lease(Generic[Value]):
    """Holds a value for one `with` or `async with` block."""

    def __init__(self, owner: object, shelf: Shelf, key: Hashable, build: Build) -> None:
        self._owner = owner  # the shelf closes when this is dropped
        self._shelf, self._key, self._build = shelf, key, build
        self._held: list[Slot] = []

    def __enter__(self) -> Value:
        return self._hold(self._shelf.acquire(self._key, self._build))

    def __exit__(self, *_: object) -> None:
        self._shelf.release(self._held.pop())

    async def __aenter__(self) -> Value:
        return self._hold(await self._shelf.aacquire(self._key, self._build))

    async def __aexit__(self, *_: object) -> None:
        await self._shelf.arelease(self._held.pop())

    def _hold(self, slot: Slot) -> Value:
        self._held.append(slot)
        value: Value = slot.value
        return value


_shelves: weakref.WeakSet[Shelf] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for shelf in list(_shelves):
        shelf._close_quietly()


def _reset_all() -> None:
    for shelf in list(_shelves):
        shelf._after_fork()


os.register_at_fork(after_in_child=_reset_all)
