"""Run `stanch supervise` in the background, with clients to load it and a log to wait on."""

import http.client
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.limits import limited_to
from support.serving import fetch, wait_until

PYTHON = sys.executable
UVICORN = (PYTHON, "-m", "uvicorn", "app:app", "--fd", "{fd}", "--log-level", "warning")

ASGI_APP = """
import asyncio, os

transcripts = []

async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    transcripts.append(b"x" * int(os.environ.get("LEAK", 100_000)))
    await asyncio.sleep(0.02)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"%d" % os.getpid(), "more_body": True})
    while scope["path"] == "/stream" and not os.path.exists("finish"):
        await asyncio.sleep(0.02)
    await send({"type": "http.response.body", "body": b" done"})
"""


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Launcher:
    def __init__(self, shop, *arguments, **options):
        self._log = shop.folder / f"stanch-{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = shop.start(
                *arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        def look():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_ended, f"ended without {pattern!r}:\n{self.log}"
            return found

        return wait_until(look, lambda: f"no {pattern!r} in:\n{self.log}")

    def pid_of(self, number):
        return int(self.wait_for(rf"Copy {number} \(pid (\d+)\) is ready")[1])

    @property
    def port(self):
        return int(self.wait_for(r"is ready .*, on [\d.]+:(\d+)")[1])

    @property
    def metrics_port(self):
        return int(self.wait_for(r"Metrics are at http://[\d.]+:(\d+)")[1])

    def metric(self, series):
        text = fetch(self.metrics_port, "/metrics").data.decode()
        found = re.search(rf"^agent_mem_{series} (\S+)$", text, re.MULTILINE)
        return float(found[1]) if found else None

    def stop(self):
        self.process.terminate()
        return self.process.wait(120)

    def kill(self):
        if self.process.poll() is None:
            # Stopped, it starts no more, but still adopts those that we orphan.
            self.process.send_signal(signal.SIGSTOP)
            parent = psutil.Process(self.process.pid)
            while alive := [each for each in parent.children(recursive=True) if is_alive(each.pid)]:
                for each in alive:
                    with suppress(psutil.Error):
                        each.kill()
            self.process.kill()
        self.process.wait()


@pytest.fixture
def launch(shop):
    started = []

    def start(*arguments, **options):
        # Temporary recordings then go with the test's folder, even after a kill.
        options["env"] = {"TMPDIR": str(shop.folder), **options.get("env", {})}
        started.append(Launcher(shop, *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


class Clients:
    """Keep-alive clients that post, never retry, and expect `PID done`."""

    def __init__(self, port, count=4, pause=lambda requests: None):
        self._pause = pause
        self.failures, self.pids, self.requests = [], set(), 0
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._post, args=[port]) for _ in range(count)]

    def __enter__(self):
        for each in self._threads:
            each.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for each in self._threads:
            each.join()

    def _post(self, port):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        while not self._stop.is_set():
            self._pause(self.requests)
            try:
                connection.request("POST", "/", b"hello")
                pid, done = connection.getresponse().read().split()
                assert done == b"done"
                self.pids.add(int(pid))
                self.requests += 1
            except Exception as error:
                self.failures.append(error)
                connection.close()
                time.sleep(0.05)
        connection.close()


def in_step_with_checkpoints(folder, requests_for_each):
    """A `pause` that keeps an instance on a busy machine from leaking faster than it can be captured."""
    lock, last = threading.Lock(), {"requests": 0, "seen": set()}

    def pause(requests):
        with lock:
            if requests < last["requests"] + requests_for_each:
                return
            deadline = time.monotonic() + 1.5  # none is taken when memory is short
            while time.monotonic() < deadline and {*folder.glob("*/*.checkpoint")} <= last["seen"]:
                time.sleep(0.02)
            last.update(requests=requests, seen={*folder.glob("*/*.checkpoint")})

    return pause


@contextmanager
def memory_cgroup(limit):
    """A command prefix that runs in a new cgroup below our own, and a count of its OOM kills."""
    with limited_to(limit) as prefix:
        members = Path(prefix[-1])

        def oom_kills():
            counters = (members.with_name(name) for name in ("memory.events", "memory.oom_control"))
            text = next(filter(Path.exists, counters)).read_text()
            return int(re.search(r"oom_kill (\d+)", text)[1])

        def is_emptied():
            pids = members.read_text().split()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            return not pids

        try:
            yield prefix, oom_kills
        finally:
            wait_until(is_emptied, "the cgroup never emptied")
