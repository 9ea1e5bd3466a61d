"""The bookkeeping of a LeasedCache: its keys, their leases, and which key to evict next.

A key is absent, held, or busy (being built or evicted). A caller that wants a busy key waits and
then tries again. The lock guards only this bookkeeping, never a user's factory or callback.
"""

import asyncio
import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ...guard._loops import blocking_the_loop


@dataclass(eq=False)
class Slot:
    """One cached value, and the state of its leases."""

    key: Hashable
    value: Any = None
    loop: asyncio.AbstractEventLoop | None = None  # where it was built; async clean-up runs there
    leases: int = 1
    used_at: float = 0.0
    retry_at: float = 0.0  # after a failed eviction, the earliest time to try again
    size_bytes: int = 0
    dispose_on_release: bool = False


@dataclass(frozen=True)
class CacheLimits:
    """A cache's limits. With `evict_before_build`, values being built count towards `items`."""

    items: int | None
    size_bytes: int | None
    idle_seconds: float | None
    evict_before_build: bool = False


@dataclass
class BusyKey:
    """Marks a key that `thread` is building or evicting. Other callers wait for `done`."""

    is_building: bool
    thread: int = field(default_factory=threading.get_ident)
    done: Future[None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.done.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it


class CacheIndex:
    def __init__(self, name: str, limits: CacheLimits) -> None:
        self.name = name
        self.limits = limits
        # A heap capture reads the attribute `maxsize` to tell a filling cache from a leak.
        self.maxsize = limits.items
        self.is_closed = False
        # Reentrant, because the garbage collector may close an abandoned generator while the lock
        # is held, and so end that generator's lease.
        self.lock = threading.RLock()
        self._slots: OrderedDict[Hashable, Slot] = OrderedDict()  # least recently used first
        self._busy: dict[Hashable, BusyKey] = {}
        self._inherited: list[Slot] = []
        self._size_bytes = 0

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def holds_or_is_evicting(self, key: Hashable) -> bool:
        with self.lock:
            return key in self._slots or (key in self._busy and not self._busy[key].is_building)

    def items(self) -> list[tuple[Any, Any]]:
        with self.lock:
            return [(key, slot.value) for key, slot in self._slots.items()]

    def newest(self, count: int) -> list[Slot]:
        with self.lock:
            return list(itertools.islice(reversed(self._slots.values()), count))

    def claim(self, key: Hashable) -> Slot | BusyKey | None:
        """Lease and return the key's slot, or return a BusyKey to wait for.

        If the key is absent, mark it busy and return None. The caller must then build the value and
        call `finish_busy`.
        """
        with self.lock:
            if self.is_closed:
                raise RuntimeError(f"This {self.name} is closed. Create a new one.")
            if (slot := self._slots.get(key)) is not None:
                slot.leases += 1
                return slot
            if key in self._busy:
                return self._busy[key]
            self._busy[key] = BusyKey(is_building=True)
            return None

    def finish_busy(self, key: Hashable, slot: Slot | None) -> None:
        """End a key's build or eviction and wake its waiters. A given `slot` enters the cache."""
        with self.lock:
            busy = self._busy.pop(key, None)  # absent if the process forked meanwhile
            if slot is not None:
                slot.used_at = time.monotonic()
                self._slots[key] = slot
                self._size_bytes += slot.size_bytes
        if busy is not None:
            busy.done.set_result(None)

    def end_lease(self, slot: Slot) -> bool:
        """End a lease. Return False if the slot was removed from the index meanwhile."""
        with self.lock:
            slot.leases -= 1
            slot.used_at = time.monotonic()
            if is_held := self._slots.get(slot.key) is slot:
                self._slots.move_to_end(slot.key)
            return is_held

    def resize(self, slot: Slot, size_bytes: int) -> None:
        with self.lock:
            if self._slots.get(slot.key) is slot:
                self._size_bytes += size_bytes - slot.size_bytes
                slot.size_bytes = size_bytes

    def remove(self, key: Hashable) -> Slot | None:
        with self.lock:
            if (slot := self._slots.pop(key, None)) is not None:
                self._size_bytes -= slot.size_bytes
            return slot

    def discard(self, key: Hashable) -> bool:
        """Remove the key without an eviction, once any other thread's work on it has ended.

        Returns whether it was held.
        """
        was_held = False
        while True:
            with self.lock:
                was_held |= self.remove(key) is not None
                busy = self._busy.get(key)
            if busy is None or busy.thread == threading.get_ident():
                return was_held
            with blocking_the_loop():
                busy.done.result()

    def is_over_limits(self) -> bool:
        with self.lock:
            count, limits = len(self._slots), self.limits
            if limits.evict_before_build:
                count += sum(busy.is_building for busy in self._busy.values())
            return (
                self.is_closed
                or (limits.items is not None and count > limits.items)
                or (limits.size_bytes is not None and self._size_bytes > limits.size_bytes)
            )

    def begin_next_eviction(self, spare: Slot | None, unused_since: float) -> Slot | None:
        """Remove and return the next slot to evict, if any. The caller must call `finish_busy`.

        That is the least recently used slot without a lease, if the cache is over its limits or the
        slot has been unused since `unused_since`. `spare` is skipped while the cache is open.
        """
        with self.lock:
            now = time.monotonic()
            for slot in self._slots.values():
                if slot.leases or slot.retry_at > now or (slot is spare and not self.is_closed):
                    continue
                if slot.used_at > unused_since and not self.is_over_limits():
                    break
                self._begin_eviction(slot)
                return slot
            return None

    def close(self) -> tuple[list[BusyKey], list[Slot], list[Slot]]:
        """Refuse further claims, and return three lists for the caller to finish with.

        They are the evictions already under way, the unleased slots to evict, and the leased slots.
        The caller gains a lease on each leased slot, and must release it.
        """
        with self.lock:
            self.is_closed = True
            evictions = [busy for busy in self._busy.values() if not busy.is_building]
            free = [slot for slot in self._slots.values() if not slot.leases]
            for slot in free:
                self._begin_eviction(slot)
            for slot in self._slots.values():
                slot.leases += 1
            return evictions, free, list(self._slots.values())

    def _begin_eviction(self, slot: Slot) -> None:
        self.remove(slot.key)
        self._busy[slot.key] = BusyKey(is_building=False)

    def after_fork(self, *, disown: bool) -> None:
        """Reset in a forked child. With `disown`, leave the values for the parent to dispose of."""
        self.lock, self._busy = threading.RLock(), {}
        if disown:
            # Keep the values alive, because freeing a client might close a socket that the parent
            # uses.
            self._inherited += self._slots.values()
            self._slots, self._size_bytes = OrderedDict(), 0
