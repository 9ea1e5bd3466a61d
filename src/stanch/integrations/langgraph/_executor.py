"""The threads that the async saver works on.

LangGraph runs users' sync nodes and tools on asyncio's default executor. While slow ones fill it,
a saver that shared it could read or write no checkpoint for any conversation.
"""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

# Threads start only as needed. A store has 8 connections, and a process may have several stores.
_MOST_THREADS = 32


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, "stanch-saver")


# A forked child has none of the threads that its parent's executor counts on.
os.register_at_fork(after_in_child=_executor.cache_clear)


async def on_saver_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`. Cancelling the wait does not stop a call that has begun."""
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(
        _executor(), lambda: context.run(function, *args, **kwargs)
    )
