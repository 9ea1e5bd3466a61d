"""Share clients and models by key, and close the ones that are no longer used."""

import functools
import gc
import sys
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from ..._model.quantities import Duration, as_count, as_seconds
from ...guard._relief import shrink_under_pressure
from .._arguments import check_callable
from .._closing import Closeable
from .cache_index import CacheLimits, Slot
from .callbacks import as_function_of_key, run_callback
from .lease import Lease
from .leased_cache import LeasedCache

Client = TypeVar("Client")


class Pool(Closeable, Generic[Client]):
    """A bounded set of shared clients or models, one for each key. Use one through `lease(key)`.

    `factory(key)`, which may be async, builds each client once. Beyond `max_items`, the least
    recently used client is closed. A client is also closed after `idle` without a lease, under
    memory pressure, and at exit. It is never closed while leased: when all are leased, the pool
    goes over `max_items` rather than wait.

    `close(client)` replaces the default, which calls the client's own `close()` or `aclose()`.
    """

    def __init__(
        self,
        factory: Callable[..., Coroutine[Any, Any, Client]] | Callable[..., Client],
        *,
        max_items: int | None = 32,
        idle: Duration | None = None,
        close: Callable[[Client], object] | None = None,
    ) -> None:
        check_callable(close, "close")
        self._factory = as_function_of_key(factory)
        count, idle_seconds = as_count(max_items, "max_items"), as_seconds(idle, "idle")
        dispose = functools.partial(_dispose, close or _call_close_method)
        # Evict before building, because two models may not fit in memory at once.
        self._shelf = LeasedCache(
            self, CacheLimits(count, None, idle_seconds, evict_before_build=True), dispose
        )
        shrink_under_pressure(self._cache)

    @property
    def _cache(self) -> LeasedCache:
        # It is stored as `_shelf` because users' accepted leaks name that attribute in their paths.
        return self._shelf

    def lease(self, key: Hashable = None) -> Lease[Client]:
        """Lend the client for `key` to a `with` or `async with` block, building it if necessary.

        Leases of the same key share one client.
        """
        return Lease(self, self._cache, key, self._factory)

    def evict(self, key: Hashable = None) -> bool:
        """Remove the client for `key`, and return whether there was one.

        The client is closed once its leases end. The next lease builds a new one.
        """
        return self._cache.discard(key)

    def close(self) -> None:
        """Close every client and refuse new leases. A leased client closes when its leases end."""
        self._cache.close()

    def __len__(self) -> int:
        return len(self._cache.index)

    def __contains__(self, key: object) -> bool:
        return key in self._cache.index


def _call_close_method(client: object) -> object:
    for name in ("close", "aclose"):
        if callable(method := getattr(client, name, None)):
            return method()
    return None


def _dispose(close: Callable[[Any], object], slot: Slot) -> None:
    run_callback("Closing a client of a Pool", slot.loop, close, slot.value)
    slot.value = None
    if "torch" in sys.modules:
        run_callback("Emptying torch's CUDA cache", None, _empty_cuda_cache)


def _empty_cuda_cache() -> None:
    cuda = sys.modules["torch"].cuda
    if cuda.is_initialized():
        gc.collect()  # a model is often in a cycle, which keeps its tensors until a collection
        cuda.empty_cache()
