"""Which keys a shelf holds, who has leased them, and which is the next to go.

A key is either absent, held, or busy: being built or being evicted. Whoever wants a busy key waits
and looks again. This is all that runs under the lock, and none of it is users' code.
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
    """With `room_first`, old values go before a new one is built, not after."""

    items: int | None
    size_bytes: int | None
    idle_seconds: float | None
    evict_before_build: bool = False


@dataclass
class BusyKey:
    is_building: bool
    thread: int = field(default_factory=threading.get_ident)
    done: Future[None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.done.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it


class CacheIndex:
    def __init__(self, name: str, limits: Limits) -> None:
        self.name = name
        self.limits = limits
        # By this name, a heap capture tells a filling cache from a leak.
        self.maxsize = limits.items
        self.is_closed = False
        # Reentrant, since the collector may close an abandoned generator, and so end its lease.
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
        """The leased slot; or what to wait for; or None, and then the caller must `settle`."""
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
        """End a build or an eviction, with the slot that is to be held, if any."""
        with self.lock:
            busy = self._busy.pop(key, None)  # a fork forgets it
            if slot is not None:
                slot.used_at = time.monotonic()
                self._slots[key] = slot
                self._size_bytes += slot.size_bytes
        if busy is not None:
            busy.done.set_result(None)

    def end_lease(self, slot: Slot) -> bool:
        """End a lease. False if the slot was removed meanwhile."""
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
        """Its key is then busy, until the caller settles it."""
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
        """The evictions under way; the slots for the caller to evict; and those it now leases too."""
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
        self.lock, self._busy = threading.RLock(), {}
        if disown:
            self._inherited += self._slots.values()  # even dropping one might close its socket
            self._slots, self._size_bytes = OrderedDict(), 0
