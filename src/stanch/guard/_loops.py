"""Work beside asyncio event loops without blocking them or deadlocking with them.

Importing asyncio costs megabytes, so this module does so only once a program uses async code.
"""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
P = ParamSpec("P")

_blocked: list["AbstractEventLoop | None"] = []


async def off_loop(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function` in a thread and await its result. Cancelling does not stop the call."""
    import asyncio

    return await asyncio.to_thread(function, *args, **kwargs)


async def each_off_loop(items: Iterator[T]) -> AsyncIterator[T]:
    """Iterate in a thread, fetching one item at a time because each may be large."""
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
    """Mark this thread's event loop as blocked while the thread waits for another thread.

    The other thread checks `is_responsive` before it waits for this loop, which avoids a deadlock.
    """
    _blocked.append(loop := running_loop())
    try:
        yield
    finally:
        _blocked.remove(loop)


def is_responsive(loop: "AbstractEventLoop") -> bool:
    """Return whether `loop` can run work now: it is running, and not marked as blocked."""
    return loop.is_running() and loop not in _blocked
