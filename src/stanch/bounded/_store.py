"""The store: where logs, lists and histories go, so that they need not stay in memory."""

import os
import weakref
from collections.abc import Callable
from typing import Self

from .._model.quantities import Duration, as_seconds
from ._database import Database, off_loop
from ._locations import engine_for


def open_store(
    location: str | os.PathLike[str] = "stanch.db", *, timeout: Duration = 30
) -> "Store":
    """Open a SQLite file or a `postgresql://` address, and create whatever is missing.

    A locked file or a restarting server is tried again for `timeout`, and then raises StoreError.
    """
    database = Database(engine_for(location, create=True), as_seconds(timeout, "timeout"))
    try:
        database.versions()
    except BaseException:
        database.close()
        raise
    return Store(database)


class Store:
    """Made by `open_store`. Threads, tasks and forked children can all share one."""

    def __init__(self, _database: Database, /) -> None:
        self._database = _database
        self._last_calls: list[weakref.WeakMethod[Callable[[], object]]] = []

    def _before_close(self, method: Callable[[], object]) -> None:
        """Call this bound method while the store can still be written. It is held weakly."""
        self._last_calls.append(weakref.WeakMethod(method, self._last_calls.remove))

    def close(self) -> None:
        try:
            for reference in list(self._last_calls):
                if method := reference():
                    method()
        finally:
            self._database.close()

    async def aclose(self) -> None:
        await off_loop(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Store {self._database.name}>"
