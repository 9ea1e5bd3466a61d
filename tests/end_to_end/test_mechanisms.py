"""Each way to leak, planted at a known size, beside a twin that does not leak.

In every program, LEAK chooses between the two, and `# site` marks the line that allocates.
"""

import sys
import textwrap
from dataclasses import dataclass

import pytest

SIZE = 20_000


@dataclass
class Planted:
    holder: str
    source: str
    kind: str = "container"
    holds: str = ""
    rate: int = SIZE
    units: int = 400

    def program(self, leak):
        return f"LEAK, SIZE = {leak}, {SIZE}\n" + textwrap.dedent(self.source)


PLANTED = {
    "list": Planted(
        "agent.history",
        """
        history = []
        def step():
            history.append(bytes(SIZE))  # site
            if not LEAK:
                del history[:-20]
        """,
        holds="bytes",
    ),
    "set": Planted(
        "agent.seen",
        """
        import os
        seen = set()
        def step():
            if not LEAK:
                seen.clear()
            seen.add(os.urandom(SIZE))  # site
        """,
    ),
    "dict keys": Planted(
        "agent.counts",
        """
        import collections, os
        counts = collections.Counter()
        def step():
            counts[os.urandom(SIZE) if LEAK else "all"] += 1  # site
        """,
    ),
    "lists in a fixed set of sessions": Planted(
        "agent.bot.sessions[*].messages",
        """
        import itertools
        class Session:
            def __init__(self):
                self.messages = []
        class Bot:
            def __init__(self):
                self.sessions = {}
        bot, turns = Bot(), itertools.count()
        def step():
            session = bot.sessions.setdefault(next(turns) % 30, Session())
            session.messages.append(bytes(SIZE))  # site
            if not LEAK:
                del session.messages[:-2]
        """,
        holds="Session",
    ),
    "lists in sessions that are still arriving": Planted(
        "agent.sessions[*]",
        """
        import collections, random
        sessions, rng = collections.defaultdict(list), random.Random(1)
        def step():
            messages = sessions[rng.randrange(100)]
            messages.append(bytes(SIZE))  # site
            if not LEAK:
                messages.clear()
        """,
        units=1000,
    ),
    "field of a state dict": Planted(
        "agent.state['append']",
        """
        state = {"append": [], "other": list(range(5000))}
        def step():
            state["append"].append(bytes(SIZE))  # site
            if not LEAK:
                state["append"].clear()
        """,
    ),
    "slots": Planted(
        "agent.box.items",
        """
        class Box:
            __slots__ = ("items",)
        box = Box()
        box.items = []
        def step():
            box.items = [*box.items * LEAK, bytes(SIZE)]  # site
        """,
    ),
    "attributes named by data": Planted(
        "agent.results",
        """
        import itertools, types
        results, turns = types.SimpleNamespace(), itertools.count()
        def step():
            setattr(results, f"turn_{next(turns) * LEAK}", bytes(SIZE))  # site
        """,
    ),
    "unconsumed queue": Planted(
        "agent.events.queue",
        """
        import queue
        events = queue.Queue()
        def step():
            events.put(bytes(SIZE))  # site
            if not LEAK:
                events.get()
        """,
    ),
    "unlimited cache": Planted(
        "agent.embed",
        """
        import functools, itertools
        turns = itertools.count()
        @functools.lru_cache(maxsize=None if LEAK else 16)
        def embed(number):
            return bytes(SIZE)  # site
        def step():
            embed(next(turns))
        """,
        kind="cache",
    ),
    "cache on a method": Planted(
        "agent.Document.summary",
        """
        import functools
        class Document:
            def __init__(self):
                self.text = bytes(SIZE)  # site
            @(functools.cache if LEAK else lambda method: method)
            def summary(self):
                return len(self.text)
        def step():
            Document().summary()
        """,
        kind="cache",
        holds="Document",
    ),
    "class attribute": Planted(
        "agent.Agent.memory",
        """
        class Agent:
            memory = []
            def __init__(self):
                if not LEAK:
                    self.memory = []
        def step():
            Agent().memory.append(bytes(SIZE))  # site
        """,
    ),
    "closure": Planted(
        "agent.remember.<closure>.seen",
        """
        def make():
            seen = []
            def remember(item):
                seen.append(item)
                if not LEAK:
                    seen.pop()
            return remember
        remember = make()
        def step():
            remember(bytes(SIZE))  # site
        """,
    ),
    "default argument": Planted(
        "agent.chat.<locals>.history",
        """
        def chat(message, history=[]):
            history.append(message)
        def step():
            chat(bytes(SIZE), *([] if LEAK else [[]]))  # site
        """,
    ),
    "generated classes": Planted(
        "agent.models",
        """
        import itertools
        models, turns = {}, itertools.count()
        def step():
            name = f"Form{next(turns) if LEAK else 0}"
            if name not in models:
                models[name] = type(name, (), {"schema": bytes(SIZE * 2)})  # site
        """,
        kind="class",
        rate=SIZE * 2,
    ),
    "generated modules": Planted(
        "sys.modules",
        """
        import itertools, sys, types
        turns = itertools.count()
        def step():
            module = types.ModuleType(f"plugin_{next(turns) if LEAK else 0}")
            module.table = bytes(SIZE)  # site
            sys.modules[module.__name__] = module
        """,
    ),
    "linked list": Planted(
        "agent.latest",
        """
        class Turn:
            def __init__(self, previous):
                self.previous = previous
                self.text = bytes(SIZE)  # site
        latest = None
        def step():
            global latest
            latest = Turn(latest if LEAK else None)
        """,
        kind="chain",
        holds=".previous",
    ),
    "chain through a list": Planted(
        "agent.root",
        """
        class Span:
            def __init__(self):
                self.children = []
                self.text = bytes(SIZE)  # site
        root = Span()
        def step():
            last = root
            while LEAK and last.children:
                last = last.children[0]
            last.children[:] = [Span()]
        """,
        kind="chain",
        holds=".children[*]",
    ),
    "chain of tuples": Planted(
        "agent.state",
        """
        state = None
        def step():
            global state
            state = (bytes(SIZE), state if LEAK else None)  # site
        """,
        kind="chain",
    ),
    "chain of wrappers": Planted(
        "agent.handler",
        """
        def wrap(inner):
            notes = bytes(SIZE)  # site
            return lambda: (inner, notes)
        handler = None
        def step():
            global handler
            handler = wrap(handler if LEAK else None)
        """,
        kind="chain",
    ),
    "traceback": Planted(
        "agent.REFUSED.__traceback__",
        """
        REFUSED = ValueError()
        def answer():
            prompt = bytes(SIZE)  # site
            raise REFUSED if LEAK else ValueError()
        def step():
            try:
                answer()
            except ValueError:
                pass
        """,
        kind="chain",
        holds="tb_next",
    ),
    "one string": Planted(
        "agent.transcript",
        """
        transcript = ""
        def step():
            global transcript
            transcript = transcript * LEAK + "x" * SIZE  # site
        """,
        holds="one growing str",
    ),
    **{
        name: Planted(
            "agent.log",
            f"""
            import array, io
            log = {make}
            def step():
                global log
                if not LEAK:
                    log = {make}
                log.{add}  # site
            """,
            holds=f"one growing {name}",
        )
        for name, make, add in [
            ("bytearray", "bytearray()", "extend(bytes(SIZE))"),
            ("array", "array.array('d')", "frombytes(bytes(SIZE))"),
            ("BytesIO", "io.BytesIO()", "write(bytes(SIZE))"),
            ("StringIO", "io.StringIO()", "write('x' * SIZE)"),
        ]
    },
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
    "finished tasks": Planted(
        "agent.tasks",
        """
        import asyncio
        tasks = set()
        async def work():
            return bytes(SIZE)  # site
        async def step():
            task = asyncio.create_task(work())
            tasks.add(task)
            if not LEAK:
                task.add_done_callback(tasks.discard)
            await task
        """,
        holds="Task",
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
    "weak table whose values hold their keys": Planted(
        "agent.owners.data",
        """
        import weakref
        owners = weakref.WeakKeyDictionary()
        class Request:
            pass
        def step():
            request = Request()
            owners[request] = (request if LEAK else None, bytes(SIZE))  # site
        """,
    ),
    "error path, one call in fifty": Planted(
        "agent.failures",
        """
        import itertools
        failures, turns = [], itertools.count(1)
        def call_tool():
            reply = bytes(SIZE * 50)  # site
            if next(turns) % 50 == 0:
                raise TimeoutError
        def step():
            try:
                call_tool()
            except TimeoutError as error:
                if LEAK:
                    failures.append(error)
        """,
        holds="TimeoutError",
        units=1000,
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
    "160 bytes": Planted(
        "agent.marks",
        """
        marks = []
        def step():
            scratch = [str(number) * 50 for number in range(300)]
            mark = bytes(111)  # site
            if LEAK:
                marks.append(mark)
        """,
        rate=152,
        units=1000,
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

if sys.version_info >= (3, 15):
    PLANTED["field of a frozendict"] = Planted(
        "agent.state['append']",
        """
        lazy import decimal
        state = frozendict(append=[], other=list(range(5000)))
        def step():
            state["append"].append(bytes(SIZE))  # site
            if not LEAK:
                state["append"].clear()
        """,
    )


@pytest.mark.parametrize("name", PLANTED)
def test_leak_is_named_with_its_site_and_rate(shop, name):
    planted = PLANTED[name]

    result = shop.check(planted.program(leak=True), units=planted.units)

    assert (result.verdict, result.status) == ("leak", 1), result.stdout + result.stderr
    [finding] = result.report["findings"]
    assert finding["holder"] == planted.holder
    assert finding["kind"] == planted.kind
    assert planted.holds in finding["holds"]
    assert (finding["site"]["file"], finding["site"]["line"]) == (
        "agent.py",
        shop.line_of("# site"),
    )
    assert finding["bytes_per_unit"] == pytest.approx(planted.rate, rel=0.1)
    assert finding["advice"]
    assert result.report["notes"] == []


@pytest.mark.parametrize("name", PLANTED)
def test_twin_is_steady(shop, name):
    result = shop.check(PLANTED[name].program(leak=False), units=PLANTED[name].units)

    assert (result.verdict, result.status) == ("steady", 0), result.stdout + result.stderr
