"""What `Pool.lease` and `SessionMap.lease` return."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from .cache_index import Slot
from .leased_cache import Build, LeasedCache

Value = TypeVar("Value")


class Lease(Generic[Value]):
    """Holds a value for one `with` or `async with` block."""

    def __init__(
        self, _owner: object, _shelf: LeasedCache, _key: Hashable, _build: Build, /
    ) -> None:
        self._owner = _owner  # the shelf closes when this is dropped
        self._shelf, self._key, self._build = _shelf, _key, _build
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
