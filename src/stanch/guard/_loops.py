"""Keep a thread that waits for an event loop, and that loop's thread, from waiting for each other."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:  # it costs megabytes, which a program without a loop need not pay
    from asyncio import AbstractEventLoop

T = TypeVar("T")
P = ParamSpec("P")

_blocked: list["AbstractEventLoop | None"] = []


async def off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call it in a thread. Cancelling the wait does not stop the call."""
    import asyncio  # costs megabytes, which a program without a loop need not pay

    return await asyncio.to_thread(function, *args, **kwargs)


async def each_off_loop(items: Iterator[T]) -> AsyncIterator[T]:
    """One at a time, since each may be large."""
    while found := await off_loop(lambda: list(islice(items, 1))):
        yield found.pop()


def running_loop() -> "AbstractEventLoop | None":
    try:
        loop: AbstractEventLoop = sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None
    return loop


@contextlib.contextmanager
def blocking_the_loop() -> Iterator[None]:
    """Around a wait for another thread, so that it does not wait for this thread's loop in turn."""
    _blocked.append(loop := running_loop())
    try:
        yield
    finally:
        _blocked.remove(loop)


def is_responsive(loop: "AbstractEventLoop") -> bool:
    """Whether work that was handed to it is worth waiting for."""
    return loop.is_running() and loop not in _blocked
