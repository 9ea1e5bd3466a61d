"""Each cause is told from its evidence, and the program that follows the advice stops leaking."""

import textwrap
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    cause: str
    source: str
    """With FIXED, it follows the advice."""
    evidence: str
    advice: str
    never: str = "SpillList"


CASES = {
    "dict in a class that is only called a queue": Case(
        "never_removed",
        """
        import uuid
        class Queue:
            def __init__(self):
                self.jobs = {}
        queue = Queue()
        def step():
            queue.jobs[key := uuid.uuid4().hex] = bytes(5000)
            if FIXED:
                del queue.jobs[key]
        """,
        "none was seen to leave",
        "Delete each entry when its work is done",
        never="consumer",
    ),
    "context variable that is made for each request": Case(
        "never_removed",
        """
        import contextvars
        def handle():
            for _ in range(10):
                contextvars.ContextVar("parent").set(None)
        def step():
            contextvars.copy_context().run(handle) if FIXED else handle()
        """,
        "none was seen to leave",
        "keeps every ContextVar that was ever set in it",
    ),
    "subclass of asyncio's queue that nothing reads": Case(
        "never_removed",
        """
        import asyncio
        class Mailbox(asyncio.Queue):
            pass
        mail = Mailbox()
        def step():
            mail.put_nowait(bytes(5000))
            if FIXED:
                mail.get_nowait()
        """,
        "none was seen to leave",
        "Check that something reads this queue",
    ),
    "queue that is read too slowly": Case(
        "backlog",
        """
        import queue
        jobs = queue.Queue()
        def step():
            for _ in range(3):
                jobs.put(bytes(5000))
            for _ in range(3 if FIXED else 2):
                jobs.get()
        """,
        "Entries leave, but more slowly",
        "Items arrive faster than they are taken",
    ),
    "plain list that is a backlog": Case(
        "backlog",
        """
        pending = []
        def step():
            pending.extend([bytes(5000), bytes(5000)])
            del pending[: 2 if FIXED else 1]
        """,
        "Entries leave, but more slowly",
        "Make the producer wait",
        never="maxlen",
    ),
    "tasks that each wait for the one before": Case(
        "backlog",
        """
        import asyncio
        disk, writes = asyncio.Semaphore(0), set()
        async def write(data):
            await disk.acquire()
        async def step():
            for _ in range(2):
                writes.add(task := asyncio.create_task(write(bytes(5000))))
                task.add_done_callback(writes.discard)
                if FIXED:
                    disk.release()
                    await task
            if not FIXED:
                disk.release()
        """,
        "They end, but more slowly",
        "Wait for one before starting the next",
        never="cancel each",
    ),
    "tasks that have ended": Case(
        "never_removed",
        """
        import asyncio
        tasks = set()
        async def beat(data):
            await asyncio.sleep(900)
        async def step():
            tasks.add(task := asyncio.create_task(beat(bytes(5000))))
            await asyncio.sleep(0)
            task.cancel()
            if FIXED:
                task.add_done_callback(tasks.discard)
            await asyncio.sleep(0)
        """,
        "none was seen to leave",
        "add_done_callback(tasks.discard)",
        never="str(error)",
    ),
    "small slices of arrays": Case(
        "view_pins_buffer",
        """
        import collections, numpy
        heads = collections.deque(maxlen=8 if FIXED else None)
        def step():
            heads.append(numpy.ones(9000)[:3])
        """,
        "views each show a quarter or less",
        ".copy()",
    ),
    "small memoryviews": Case(
        "view_pins_buffer",
        """
        headers = []
        def step():
            view = memoryview(bytes(50_000))[:4]
            headers.append(bytes(view) if FIXED else view)
        """,
        "views each show a quarter or less",
        "bytes(view)",
    ),
    "steps that each copy the history": Case(
        "copies_history",
        """
        import itertools
        class Step:
            __slots__ = ["prompt"]
        steps, words = [], itertools.count()
        def step():
            steps.append(Step())
            steps[-1].prompt = "word " * 10 * next(words)
            if FIXED:
                steps[-1].prompt = None
        """,
        "The str objects at .prompt get longer as they get more numerous",
        "clear the copy once it has been used",
    ),
    "files that stay open": Case(
        "never_closed",
        """
        logs = []
        def step():
            logs.append(open(__file__))
            if FIXED:
                logs.pop().close()
        """,
        "Descriptors are opened and not closed",
        "Close each",
    ),
    "TLS contexts": Case(
        "never_removed",
        """
        import ssl
        contexts = []
        def step():
            if not (FIXED and contexts):
                contexts.append(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        """,
        "none was seen to leave",
        "make one and share it",
    ),
    "one native object that is never read": Case(
        "library_growth",
        """
        import ssl
        pipe = ssl.MemoryBIO()
        def step():
            pipe.write(bytes(20_000))
            if FIXED:
                pipe.read()
        """,
        "One MemoryBIO gains native memory",
        "reads out or flushes",
    ),
    "cycle through an array of objects": Case(
        "hidden_cycle",
        """
        import numpy
        class Cell:
            def __init__(self, sheet):
                self.sheet, self.text = sheet, bytes(3000)
        class Sheet:
            def __init__(self):
                cells = [Cell(self), Cell(self)]
                self.cells = cells if FIXED else numpy.array(cells, dtype=object)
        def step():
            Sheet()
        """,
        "Cell.sheet -> Sheet.cells -> ndarray.<Cell>",
        "keep the objects in a list",
        never="Upgrade",
    ),
    "greenlets that are dropped while parked": Case(
        "hidden_cycle",
        """
        import greenlet
        def work():
            itself, data = greenlet.getcurrent(), bytes(9000)
            itself.parent.switch()
        def step():
            (worker := greenlet.greenlet(work)).switch()
            if FIXED:
                worker.throw()
        """,
        "These greenlets are parked",
        "throw()",
    ),
    "references that an extension loses": Case(
        "lost_reference",
        """
        import ctypes, msgspec
        def describe(value):
            text = "word " * 2000 + repr(value)
            if not FIXED:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(text))
            return text
        def step():
            msgspec.json.encode(object(), enc_hook=describe)
        """,
        "during calls of msgspec",
        "Upgrade msgspec",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_cause_is_told_and_its_advice_ends_the_leak(shop, name):
    case = CASES[name]
    source = textwrap.dedent(case.source)

    finding = shop.check(f"FIXED = False\n{source}", units=200).first

    assert (finding["verdict"], finding["cause"]) == ("leak", case.cause), finding
    assert case.evidence in finding["evidence"]
    assert case.advice in finding["advice"]
    assert case.never not in finding["advice"]
    assert shop.check(f"FIXED = True\n{source}", units=200).verdict in ("steady", "bounded")


@pytest.mark.parametrize(
    "kept", ["numpy.ones(9000).reshape(3, -1)", "numpy.ones(9000, 'u1').view('f8')", "whole[:3]"]
)
def test_view_of_all_of_its_array_or_of_a_shared_one_pins_nothing(shop, kept):
    source = f"import numpy\nkept, whole = [], numpy.ones(90_000)\ndef step(): kept.append({kept})"

    assert shop.check(source, units=200).first["cause"] != "view_pins_buffer"


def test_sessions_whose_parts_are_replaced_are_no_backlog(shop):
    source = """
        class Session:
            pass
        sessions = []
        def step():
            sessions.append(Session())
            for each in sessions[-40:]:
                each.reply = bytes(3000)
    """

    assert shop.check(source, units=300).first["cause"] != "backlog"


def test_values_that_are_overwritten_are_no_backlog(shop):
    source = """
        notes = {}
        def step():
            notes[len(notes)] = b""
            for user in range(len(notes) // 2, len(notes)):
                notes[user] = bytes(3000)
    """

    assert shop.check(source, units=200).first["cause"] != "backlog"


def test_owners_ttl_is_not_taken_for_that_of_its_log(shop):
    source = """
        class Service:
            def __init__(self):
                self.ttl, self.log = 3600, []
        service = Service()
        def step():
            service.log.append(bytes(5000))
    """

    finding = shop.check(source, units=200).first

    assert (finding["cause"], "ttl" in finding["evidence"]) == ("never_removed", False)


def test_cache_gives_both_its_limit_and_its_expiry(shop):
    source = """
        import cachetools, uuid
        answers = cachetools.TTLCache(maxsize=5000, ttl=3600)
        def step():
            answers[uuid.uuid4().hex] = bytes(5000)
    """

    finding = shop.check(source, units=200).first

    assert (finding["verdict"], finding["cause"]) == ("bounded", "limit_not_reached")
    assert "200 entries and a limit of 5,000" in finding["evidence"]
    assert "a ttl of 1 h" in finding["evidence"]


def test_expiry_that_has_passed_without_effect_is_no_excuse(shop):
    source = """
        import uuid
        class Cache:
            def __init__(self):
                self.ttl, self.entries = 0.001, {}
        cache = Cache()
        def step():
            cache.entries[uuid.uuid4().hex] = bytes(5000)
    """

    finding = shop.check(source, units=200).first

    assert finding["cause"] == "never_removed"
    assert "which has passed" in finding["evidence"]
