"""Each kind of container, attribute and chain that a module's variable can leak through.

support/planted.py says how the programs are written.
"""

import sys

import pytest

from support.planted import SIZE, Planted

pytestmark = pytest.mark.slow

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
    PLANTED[name].assert_leak_is_named(shop)


@pytest.mark.parametrize("name", PLANTED)
def test_twin_is_steady(shop, name):
    PLANTED[name].assert_twin_is_steady(shop)
