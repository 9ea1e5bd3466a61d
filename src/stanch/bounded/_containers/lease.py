"""The context manager that `Pool.lease` and `SessionMap.lease` return."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from .cache_index import Slot
from .leased_cache import Build, LeasedCache

Value = TypeVar("Value")


class Lease(Generic[Value]):
    """Gives a value to a `with` or `async with` block, and keeps it from eviction meanwhile."""

    def __init__(
        self, _container: object, _cache: LeasedCache, _key: Hashable, _build: Build, /
    ) -> None:
        self._container = _container  # kept alive, because dropping it closes the cache
        self._cache, self._key, self._build = _cache, _key, _build
        self._held: list[Slot] = []

    def __enter__(self) -> Value:
        return self._hold(self._cache.acquire(self._key, self._build))

    def __exit__(self, *_: object) -> None:
        self._cache.release(self._held.pop())

    async def __aenter__(self) -> Value:
        return self._hold(await self._cache.aacquire(self._key, self._build))

    async def __aexit__(self, *_: object) -> None:
        await self._cache.arelease(self._held.pop())

    def _hold(self, slot: Slot) -> Value:
        self._held.append(slot)
        value: Value = slot.value
        return value
