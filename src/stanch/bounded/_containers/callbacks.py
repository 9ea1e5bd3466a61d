"""Call users' factories and callbacks, which may be sync or async, from any thread."""

import asyncio
import concurrent.futures
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ...guard._loops import is_responsive, running_loop

_log = logging.getLogger("stanch")
_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.02
_tasks: set[asyncio.Task[None]] = set()  # keeps tasks alive, since a loop holds them weakly


def as_function_of_key(factory: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a function of the key that calls `factory`, with the key if `factory` takes one."""
    if not callable(factory):
        raise TypeError(f"factory must be a function of the key, not {factory!r:.80}.")
    # Built-in containers get no key, because list("user-42") would be a list of letters.
    if isinstance(factory, type) and factory.__module__ in ("builtins", "collections"):
        return lambda key: factory()
    try:
        inspect.signature(factory).bind(None)
    except TypeError:
        return lambda key: factory()
    except ValueError:  # written in C, with no signature
        pass
    return factory


def run_callback(
    what: str,
    loop: asyncio.AbstractEventLoop | None,
    function: Callable[..., object],
    *arguments: object,
) -> None:
    """Call `function`, and log any error. An awaitable result runs on `loop` if that is running."""

    async def finish(result: Awaitable[object]) -> None:
        try:
            await result
        except Exception:
            _log.exception("%s failed.", what)

    try:
        result = function(*arguments)
        if not inspect.isawaitable(result):
            return
        here = running_loop()
        if loop is not None and loop is not here and loop.is_running():
            _wait_for(asyncio.run_coroutine_threadsafe(finish(result), loop), loop)
        elif here is not None:  # do not wait, as that would block the loop that must run it
            task = here.create_task(finish(result))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        else:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(asyncio.wait_for(finish(result), _TIMEOUT_SECONDS))
    except Exception:
        _log.exception("%s failed.", what)


def _wait_for(future: concurrent.futures.Future[None], loop: asyncio.AbstractEventLoop) -> None:
    """Wait for `future`, but stop if `loop` stops or is blocked. The callback stays scheduled."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while is_responsive(loop):
        try:
            future.result(_POLL_SECONDS)
            return
        except TimeoutError:
            if time.monotonic() > deadline:
                raise
