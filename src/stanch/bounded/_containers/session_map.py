"""A dict of sessions that stays within limits, and can save the sessions it evicts to a store."""

import contextlib
import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..._model.quantities import Duration, Size, as_bytes, as_count, as_seconds
from ...guard._relief import shrink_under_pressure
from .._arguments import check_callable, database_of
from .._closing import Closeable
from .._codec.values import decode, encode
from .._stored_sessions import StoredSessions
from .cache_index import CacheLimits, Slot
from .callbacks import as_function_of_key, run_callback
from .footprint import footprint
from .lease import Lease
from .leased_cache import LeasedCache

if TYPE_CHECKING:
    from .._store import Store

Session = TypeVar("Session")
_NO_DEFAULT: Any = object()
# Memory pressure spares sessions used this recently: a caller without a lease may still hold one.
_GRACE_SECONDS = 300


class _NoSuchSession(KeyError):
    """No session has this key. The subclass tells this apart from a KeyError in a user's code."""


@dataclasses.dataclass(frozen=True)
class _SessionLifecycle:
    """Makes, restores and evicts sessions.

    It must not refer to the SessionMap. The map's finaliser holds this object, so such a reference
    would keep the map alive forever.
    """

    factory: Callable[[Any], Any] | None
    on_evict: Callable[[Any, Any], object] | None
    stored: StoredSessions | None
    dump: Callable[[Any], Any] | None
    load: Callable[[Any], Any] | None

    def restore(self, key: Hashable) -> Any:
        for data in self.stored.find(key) if self.stored else ():
            return self.load(data) if self.load else data
        raise _NoSuchSession(key)

    def restore_or_make(self, key: Hashable) -> Any:
        with contextlib.suppress(_NoSuchSession):
            return self.restore(key)
        if self.factory is None:
            raise KeyError(key)
        session = self.factory(key)
        return (
            self._acheck(key, session) if inspect.iscoroutine(session) else self.check(key, session)
        )

    async def _acheck(self, key: Hashable, session: Awaitable[Any]) -> Any:
        return self.check(key, await session)

    def check(self, key: Hashable, session: Any) -> Any:
        """Return `session`, or raise now if it could not be saved and restored later."""
        if self.stored is None:
            return session
        self.stored.check(key, self._dumped(session))
        kind = type(session)
        if self.load is None and (back := type(decode(encode(session)))) is not kind:
            raise TypeError(
                f"A {kind.__name__} would come back from the store as a {back.__name__}. Give the "
                "SessionMap dump= and load=, or call stanch.register_type on a dataclass or model."
            )
        return session

    def save(self, slot: Slot) -> None:
        if self.stored is not None:
            self.stored.save(slot.key, self._dumped(slot.value))

    def evict(self, slot: Slot) -> None:
        self.save(slot)
        if self.on_evict is not None:
            run_callback("A SessionMap's on_evict", slot.loop, self.on_evict, slot.key, slot.value)

    def _dumped(self, session: Any) -> Any:
        return self.dump(session) if self.dump else session


class SessionMap(Closeable, Generic[Session]):
    """A bounded dict of sessions. `sessions[key]` makes a missing one with `factory(key)`.

    The least recently used sessions are evicted beyond `max_items` or `max_bytes`, and any session
    is evicted after `idle` without use. `on_evict(key, session)` is then called. `size(session)`
    replaces the estimate of a session's bytes. A change made after eviction is lost, so use
    `lease(key)` around slow work.

    Without a `store`, eviction drops the session. With one, the session is saved under the map's
    `name`, for `ttl`, and restored on its next use. `dump(session)` and `load(data)` convert a
    session that is not plain data. Length and iteration cover only the sessions in memory.
    """

    def __init__(
        self,
        factory: Callable[..., Coroutine[Any, Any, Session]] | Callable[..., Session] | None = None,
        *,
        max_items: int | None = 10_000,
        max_bytes: Size | None = None,
        idle: Duration | None = None,
        on_evict: Callable[[Any, Session], object] | None = None,
        size: Callable[[Session], int] | None = None,
        store: "Store | None" = None,
        name: str = "sessions",
        ttl: Duration | None = None,
        dump: Callable[[Session], Any] | None = None,
        load: Callable[[Any], Session] | None = None,
    ) -> None:
        check_callable(on_evict, "on_evict")
        check_callable(size, "size")
        check_callable(dump, "dump")
        check_callable(load, "load")
        if store is None and (ttl is not None or dump or load):
            raise ValueError("ttl, dump and load need store=. To evict by time alone, use idle=.")
        if dump and not load:
            raise ValueError("dump needs load, which turns its result into a session again.")
        limits = CacheLimits(
            as_count(max_items, "max_items"),
            as_bytes(max_bytes, "max_bytes"),
            as_seconds(idle, "idle"),
        )
        stored = None
        if store is not None:
            stored = StoredSessions(database_of(store), name, as_seconds(ttl, "ttl"))
        make = None if factory is None else as_function_of_key(factory)
        self._lifecycle = _SessionLifecycle(make, on_evict, stored, dump, load)
        self._shelf = LeasedCache(
            self,
            limits,
            self._lifecycle.evict,
            measure=None if max_bytes is None else size or footprint,
            auto_close=store is not None,
            grace_seconds=_GRACE_SECONDS,
            save=self._lifecycle.save,
        )
        if store is not None:  # without a store, shrinking would lose sessions
            shrink_under_pressure(self._cache)
            store._call_before_close(self._cache.close)
            store._call_to_forget(self._cache.index.discard)

    @property
    def _cache(self) -> LeasedCache:
        # It is stored as `_shelf` because users' accepted leaks name that attribute in their paths.
        return self._shelf

    def lease(self, key: Hashable) -> Lease[Session]:
        """Lend the session to a `with` or `async with` block, during which it is not evicted.

        A missing session is restored or made. A lease is not a lock: others can use the session.
        """
        return Lease(self, self._cache, key, self._lifecycle.restore_or_make)

    def __getitem__(self, key: Hashable) -> Session:
        with self.lease(key) as session:
            return session

    def get(self, key: Hashable, default: Any = None) -> Any:
        """Return the session from memory or the store, or else `default`. Never calls `factory`."""
        with contextlib.suppress(_NoSuchSession), self._existing(key) as session:
            return session
        return default

    def setdefault(self, key: Hashable, default: Session) -> Session:
        """Return the session from memory or the store, or else add `default` and return it."""

        def restore_or_default(key: Hashable) -> Any:
            with contextlib.suppress(_NoSuchSession):
                return self._lifecycle.restore(key)
            return self._lifecycle.check(key, default)

        with Lease[Session](self, self._cache, key, restore_or_default) as session:
            return session

    def __setitem__(self, key: Hashable, session: Session) -> None:
        self._lifecycle.check(key, session)
        slot = self._cache.acquire(key, lambda key: session)
        slot.value = session
        self._cache.release(slot)

    def pop(self, key: Hashable, default: Any = _NO_DEFAULT) -> Any:
        """Remove the session from memory and the store, and return it. `on_evict` is not called.

        If there is no such session, return `default`, or raise KeyError if that is not given.
        """
        with contextlib.suppress(_NoSuchSession), self._existing(key) as session:
            if self._lifecycle.stored is not None:
                self._lifecycle.stored.delete(key)
            self._cache.index.remove(key)
            return session
        if default is _NO_DEFAULT:
            raise KeyError(key)
        return default

    def __delitem__(self, key: Hashable) -> None:
        self.pop(key)

    def _existing(self, key: Hashable) -> Lease[Session]:
        return Lease(self, self._cache, key, self._lifecycle.restore)

    def __contains__(self, key: Hashable) -> bool:
        stored = self._lifecycle.stored
        if stored is None:
            return key in self._cache.index
        return self._cache.index.holds_or_is_evicting(key) or key in stored

    def __len__(self) -> int:
        return len(self._cache.index)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def keys(self) -> list[Any]:
        """Return the keys of the sessions in memory, least recently used first."""
        return [key for key, _ in self.items()]

    def values(self) -> list[Session]:
        """Return the sessions in memory, least recently used first."""
        return [session for _, session in self.items()]

    def items(self) -> list[tuple[Any, Session]]:
        """Return the (key, session) pairs in memory, least recently used first.

        Listing sessions does not count as using them.
        """
        return self._cache.index.items()

    def close(self) -> None:
        """Evict every session and refuse further use. A leased session goes when its leases end."""
        self._cache.close()
