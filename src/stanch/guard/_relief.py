"""The steps that free memory under pressure without failing any work."""

import contextlib
import ctypes
import gc
import inspect
import logging
import weakref
from collections.abc import Callable
from typing import Protocol, Self

_log = logging.getLogger("stanch")


class Shrinkable(Protocol):
    def shrink(self) -> None:
        """Drop whatever can be rebuilt or read back later."""


# These tables need no lock: each change is one atomic operation, and readers iterate over copies.
_callbacks: dict[int, Callable[[], object]] = {}
_parts: weakref.WeakValueDictionary[int, Shrinkable] = weakref.WeakValueDictionary()


class Registration:
    """A callback registered by `on_pressure`. Calling the registration calls the callback."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def __call__(self) -> object:
        return self._callback()

    def cancel(self) -> None:
        """Unregister the callback, so that stanch neither calls it nor keeps it alive."""
        _callbacks.pop(id(self), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def on_pressure(callback: Callable[[], object]) -> Registration:
    """Have `callback()` called when memory runs short, before any work is delayed or refused.

    The callback must not be async, and may run on any thread. If it raises, the error is logged and
    the other steps go on. It stays registered until you call `cancel()` on the result, or the
    result's `with` block ends. `on_pressure` also works as a decorator.
    """
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise TypeError(
            f"on_pressure needs a plain function that takes no arguments, not {callback!r:.80}."
        )
    registration = Registration(callback)
    _callbacks[id(registration)] = registration
    return registration


def shrink_under_pressure(part: Shrinkable) -> None:
    """Have `part.shrink()` called under memory pressure. `part` is held weakly."""
    _parts[id(part)] = part


def shrink_caches() -> None:
    parts = [reference() for reference in _parts.valuerefs()]
    for callback in [
        *(part.shrink for part in parts if part is not None),
        *_callbacks.copy().values(),
    ]:
        try:
            callback()
        except Exception:
            _log.exception("A callback for memory pressure failed. The other steps go on.")


def collect_and_trim() -> None:
    """Free cycles, then have malloc return its free pages to the system."""
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has malloc_trim
        ctypes.CDLL(None).malloc_trim(0)
