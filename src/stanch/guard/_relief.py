"""What can be done about memory pressure without failing any work."""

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
        """Let go of whatever can be had again."""


# Copied before they are walked, and changed by single operations, so they need no lock.
_callbacks: dict[int, Callable[[], object]] = {}
_parts: weakref.WeakValueDictionary[int, Shrinkable] = weakref.WeakValueDictionary()


class Registration:
    """A callback given to `on_pressure`. Calling this calls it."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def __call__(self) -> object:
        return self._callback()

    def cancel(self) -> None:
        """Stop calling it under pressure, and stop keeping it alive."""
        _callbacks.pop(id(self), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def on_pressure(callback: Callable[[], object]) -> Registration:
    """Call `callback()` when memory runs short, before any work is held back or refused.

    It may run on any thread. If it raises, that is logged and the other steps go on. It is kept
    until the result is cancelled, or its `with` block ends. Also a decorator.
    """
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise TypeError(
            f"on_pressure needs a plain function that takes no arguments, not {callback!r:.80}."
        )
    registration = Registration(callback)
    _callbacks[id(registration)] = registration
    return registration


def shrink_under_pressure(part: Shrinkable) -> None:
    """Have one of our own parts shrunk under pressure, for as long as it lives."""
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
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
