"""Keep a thread that waits for an event loop, and that loop's thread, from waiting for each other."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it costs megabytes, which a program without a loop need not pay
    from asyncio import AbstractEventLoop

_held_up: list["AbstractEventLoop | None"] = []


def running_loop() -> "AbstractEventLoop | None":
    try:
        loop: AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None
    return loop


@contextlib.contextmanager
def holding_up_the_loop() -> Iterator[None]:
    """Around a wait for another thread, so that it does not wait for this thread's loop in turn."""
    _held_up.append(loop := running_loop())
    try:
        yield
    finally:
        _held_up.remove(loop)


def is_turning(loop: "AbstractEventLoop") -> bool:
    """Whether work that was handed to it is worth waiting for."""
    return loop.is_running() and loop not in _held_up
