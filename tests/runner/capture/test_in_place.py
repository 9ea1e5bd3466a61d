"""A capture in the program's own memory finds what a copy does, and leaves nothing behind."""

import errno
import os
import random
from contextlib import contextmanager

import psutil
import pytest

from stanch._model.checkpoint import _split_sections, read_vitals
from stanch._runner.capture.captures import Captures
from stanch._runner.capture.failures import OVER_ALLOWANCE
from stanch._runner.capture.memory_needs import Permit
from support.limits import ALWAYS_IN_PLACE
from support.probed import probed_target
from support.serving import wait_until

pytestmark = pytest.mark.slow

AMPLE = 1 << 30


class Host:
    """A program that waits between calls, and takes captures on the terms that the test gives."""

    def __init__(self, worker, control, folder):
        self.worker, self.control = worker, control
        self.captures = Captures(control, folder, worker.pid, is_live=False)

    def request(self, in_place, table_bytes=AMPLE):
        self.captures.request(None)
        self.captures.allow(Permit(in_place, table_bytes, 0, 0), 60)

    def capture(self, in_place, table_bytes=AMPLE):
        self.request(in_place, table_bytes)
        self.worker.wait_for_capture(lambda: not self.captures.is_capturing)
        assert self.control.was_in_place == in_place
        return self.control.outcome

    def call(self):
        self.worker.call_until(self.control.units + 1, lambda done: None)

    @property
    def checkpoint(self):
        return self.captures.files(self.control.finished)[0].read_bytes()


@contextmanager
def hosting(shop, source):
    with probed_target(shop.write("agent.py", source)) as (worker, control):
        yield Host(worker, control, shop.folder)


BUSY_HEAP = """
    import asyncio, collections, functools, json, threading
    cached = functools.cache(lambda number: str(number) * 99)
    table = {number: [cached(number), collections.deque("abc")] for number in range(3000)}
    loop = asyncio.new_event_loop()
    tasks = [loop.create_task(asyncio.Event().wait()) for _ in range(20)]
    loop.run_until_complete(asyncio.sleep(0))
    try:
        json.loads("{")
    except ValueError as error:
        errors = [error]
    def step():
        pass
"""


def test_captures_of_either_kind_find_the_same_however_they_follow_each_other(shop):
    with hosting(shop, BUSY_HEAP) as host:
        host.call()
        found = set()
        for in_place in (False, True, True, False, True):
            assert host.capture(in_place) == 0
            sections = _split_sections(host.checkpoint)
            del sections["vitals"], sections["ages"], sections["clock"]  # these depend on the time
            found.add(b"".join(sections.values()))

    assert len(found) == 1


def test_the_host_does_not_grow(shop):
    with hosting(shop, BUSY_HEAP) as host:
        sizes = []
        for _ in range(3):
            for table_bytes in (AMPLE, 2 << 20) * 5:
                host.capture(True, table_bytes)
            host.capture(True)
            memory = psutil.Process(host.worker.pid).memory_info()
            sizes.append((memory.vms, read_vitals(host.checkpoint).probe_bytes))

    assert sizes[1] == sizes[2]


def test_a_capture_that_gives_up_lets_an_extensions_traversal_end(shop, built, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", built["PYTHONPATH"])
    source = """
        import gc, leaky
        gc.disable()
        wide = leaky.make_marking([[] for _ in range(1_500_000)])
        def step():
            assert leaky.unfinished_traversals() == 0
    """
    rng = random.Random(1)
    with hosting(shop, source) as host:
        for _ in range(8):
            assert host.capture(True, rng.randrange(5 << 20, 12 << 20)) == OVER_ALLOWANCE
            host.call()
        assert host.capture(True) == 0


def test_a_capture_of_either_kind_ends_when_it_is_called_off(shop):
    with hosting(shop, BUSY_HEAP) as host:
        for in_place in (False, True):
            # It waits to open this pipe, so it cannot be over before it is called off.
            os.mkfifo(host.captures.files(host.control.requested + 1)[0].with_suffix(".partial"))
            host.request(in_place)
            wait_until(lambda: host.captures.has_begun, "the capture")
            host.captures.call_off()
            wait_until(lambda: not host.captures.is_capturing, "its end")
            assert host.control.outcome == errno.ECANCELED
            host.call()


def test_threads_that_allocate_without_the_gil_meanwhile(shop, built):
    shop.command = ALWAYS_IN_PLACE
    source = """
        import glob, leaky, os, pydantic, time
        class Ticket(pydantic.BaseModel):
            text: str
        leaky.busy_streams(0, False)
        tickets = []
        while len(glob.glob("recording/*.checkpoint")) < 12:
            tickets.append(Ticket(text="x" * 5000 + str(len(tickets))))
            time.sleep(0.005)
        os._exit(0)
    """

    result = shop.run(source, flags=["--out=recording"], env=built)

    assert (result.status, result.first["holder"]) == (0, "agent.tickets")


def test_after_too_long_a_pause_the_program_is_read_from_outside(shop):
    shop.command = ALWAYS_IN_PLACE
    source = """
        import glob, os, time
        taken = len(glob.glob("recording/*.checkpoint"))
        os.mkfifo(f"recording/{taken + 3:08}.partial")  # that capture waits to open it
        kept = []
        while len(glob.glob("recording/*.checkpoint")) < 14:
            kept.append(bytes(20_000))
            time.sleep(0.005)
    """

    result = shop.run(source, flags=["--out=recording"])

    assert (result.status, result.first["holder"]) == (0, "agent.kept"), result.stderr
    assert "ended after 5 s. The probe is now off, and stanch reads" in " ".join(
        result.report["notes"]
    )
