"""Each leak that begins at a frame, thread, task, event loop, C code or uncollected garbage.

support/planted.py says how the programs are written.
"""

import pytest

from support.planted import SIZE, Planted

pytestmark = pytest.mark.slow

PLANTED = {
    "local of a thread's loop": Planted(
        "agent.serve.<locals>.done",
        """
        import queue, threading
        jobs = queue.Queue()
        def serve():
            done = []
            while jobs.get():
                done.append(bytes(SIZE))  # site
                if not LEAK:
                    done.clear()
                jobs.task_done()
        threading.Thread(target=serve, daemon=True).start()
        def step():
            jobs.put(True)
            jobs.join()
        """,
    ),
    "local of a generator": Planted(
        "agent.replies.<locals>.past",
        """
        def replies():
            past = []
            while True:
                past = past if LEAK else []
                past.append(bytes(SIZE))  # site
                yield
        stream = replies()
        def step():
            next(stream)
        """,
    ),
    "local of a task": Planted(
        "agent.consume.<locals>.batch",
        """
        import asyncio
        jobs, task = asyncio.Queue(), None
        async def consume():
            batch = []
            while await jobs.get():
                batch.append(bytes(SIZE))  # site
                if not LEAK:
                    batch.clear()
        async def step():
            global task
            task = task or asyncio.create_task(consume())
            await jobs.put(True)
        """,
    ),
    "thread local": Planted(
        "agent.local.notes",
        """
        import threading
        local = threading.local()
        local.notes = []
        def step():
            local.notes.append(bytes(SIZE))  # site
            if not LEAK:
                local.notes.clear()
        """,
    ),
    "threads": Planted(
        "threads running watch",
        """
        import threading
        def watch(stop, notes):
            stop.wait()
        def step():
            stop = threading.Event()
            notes = bytes(SIZE * 20)  # site
            thread = threading.Thread(target=watch, args=(stop, notes), daemon=True)
            thread.start()
            if not LEAK:
                stop.set()
                thread.join()
        """,
        kind="thread",
        holds="parked at agent.py:5",
        rate=SIZE * 20,
        units=100,
    ),
    "tasks": Planted(
        "tasks running heartbeat",
        """
        import asyncio
        async def heartbeat():
            notes = bytes(SIZE * 2)  # site
            await asyncio.sleep(3600)
        async def step():
            task = asyncio.create_task(heartbeat())
            await asyncio.sleep(0)
            if not LEAK:
                task.cancel()
        """,
        kind="task",
        holds="parked at agent.py:6",
        rate=SIZE * 2,
    ),
    "timers": Planted(
        "<event loop>._scheduled",
        """
        import asyncio
        async def step():
            timer = asyncio.get_running_loop().call_later(3600, print, bytes(SIZE))  # site
            if not LEAK:
                timer.cancel()
        """,
        holds="TimerHandle",
    ),
    "context variable": Planted(
        "<contextvar trail>",
        """
        import contextvars
        trail = contextvars.ContextVar("trail")
        trail.set([])
        def step():
            if not LEAK:
                trail.set([])
            trail.get().append(bytes(SIZE))  # site
        """,
    ),
    "atexit": Planted(
        "atexit callbacks",
        """
        import atexit
        class Client:
            def __init__(self):
                self.buffer = bytes(SIZE)  # site
                atexit.register(self.close)
            def close(self):
                atexit.unregister(self.close)
        def step():
            client = Client()
            if not LEAK:
                client.close()
        """,
        holds="bound method Client.close",
    ),
    "fork hook": Planted(
        "os.register_at_fork(after_in_child)",
        """
        import os
        class Exporter:
            def __init__(self):
                self.buffer = bytes(SIZE)  # site
                if LEAK:
                    os.register_at_fork(after_in_child=self.restart)
            def restart(self):
                pass
        def step():
            Exporter()
        """,
        holds="Exporter.restart",
    ),
    "list held only from C": Planted(
        "<list held from C>",
        """
        import ctypes
        hidden = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(hidden))
        address = id(hidden)
        del hidden
        def step():
            hidden = ctypes.cast(address, ctypes.py_object).value
            hidden.append(bytes(SIZE))  # site
            if not LEAK:
                hidden.clear()
        """,
    ),
    "extra reference to an object": Planted(
        "Reply objects that no variable reaches",
        """
        import ctypes
        class Reply:
            def __init__(self):
                self.text = bytes(SIZE)  # site
        def step():
            reply = Reply()
            if LEAK:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(reply))
        """,
        kind="native",
    ),
    "extra reference to a string": Planted(
        "str objects that no variable reaches",
        """
        import ctypes
        def step():
            text = "x" * SIZE  # site
            if LEAK:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(text))
        """,
        kind="native",
    ),
    "cycles with the collector off": Planted(
        "reference cycle Tool.agent -> Agent.tools[*]",
        """
        import gc, weakref
        gc.disable()
        class Tool:
            def __init__(self, agent):
                self.agent = agent if LEAK else weakref.proxy(agent)
        class Agent:
            def __init__(self):
                self.notes = bytes(SIZE)  # site
                self.tools = [Tool(self)]
        def step():
            Agent()
        """,
        kind="cycle",
        holds="collector is off",
    ),
    "cycles with the collector behind": Planted(
        "reference cycle Agent.me",
        """
        import gc
        gc.set_threshold(1_000_000)
        class Agent:
            def __init__(self):
                self.notes = bytes(SIZE)  # site
                self.me = self if LEAK else None
        def step():
            Agent()
        """,
        kind="cycle",
        holds="too seldom",
    ),
    "task parked below the coroutines that it awaits": Planted(
        "tasks running serve",
        """
        import asyncio
        async def listen():
            notes = bytes(SIZE * 2)  # site
            await asyncio.sleep(3600)
        async def serve():
            await listen()
        async def step():
            task = asyncio.create_task(serve())
            await asyncio.sleep(0)
            if not LEAK:
                task.cancel()
        """,
        kind="task",
        holds="parked at agent.py:6",
        rate=SIZE * 2,
    ),
    # From 3.14 on, a frame in a handler or a loop has bare integers among its references.
    "local of a generator paused in a handler": Planted(
        "agent.retry.<locals>.replies",
        """
        import contextlib
        def retry():
            replies = []
            for _ in [None] * 10_000:
                try:
                    raise TimeoutError
                except TimeoutError:
                    with contextlib.nullcontext():
                        replies.append(bytes(SIZE))  # site
                        yield LEAK or replies.clear()
        attempts = retry()
        def step():
            next(attempts)
        """,
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_leak_is_named_with_its_site_and_rate(shop, name):
    PLANTED[name].assert_leak_is_named(shop)


@pytest.mark.parametrize("name", PLANTED)
def test_twin_is_steady(shop, name):
    PLANTED[name].assert_twin_is_steady(shop)
