"""Recycling a leaking uvicorn app under load: stanch supervise beside gunicorn and granian.

The app keeps 100 KB a request. Eight keep-alive clients post without retries, and every tenth reply
is streamed. Each server runs alone until it has recycled --recycles times, which takes three to four
minutes in all. `--import-seconds 2 6` adds a slower import, and about seven minutes. The run without
recycling is the shortest, so compare worst latencies only on an idle machine.
"""

import argparse
import http.client
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from figures import Figure, print_table, progress

CLIENTS = 8
LEAK_BYTES = 100_000
MODEL_SECONDS = 0.04
START_BYTES = 40 << 20
REQUESTS_PER_SECOND = CLIENTS / MODEL_SECONDS
STREAM = [b"one ", b"two ", b"three ", b"done"]
PEERS = ["gunicorn", "granian"]
MIB = 1 << 20


@dataclass
class Outcome:
    requests: int = 0
    failed: int = 0
    cut_streams: int = 0
    worst_seconds: float = 0
    peak_bytes: int = 0
    pids: set[int] = field(default_factory=set)
    seconds: float = 0

    @property
    def recycles(self):
        return len(self.pids) - 1


def command(server, port, limit, requests):
    python, app = [sys.executable, "-m"], "recycled_app:app"
    uvicorn = [*python, "uvicorn", app, "--log-level=error"]
    supervise = [*python, "stanch", "supervise", f"--max-memory={limit}", f"--listen={port}", "--"]
    return {
        "no recycling": [*uvicorn, f"--port={port}"],
        "stanch": [*supervise, *uvicorn, "--fd={fd}"],
        "gunicorn": [
            *(*python, "gunicorn", app, f"--bind=127.0.0.1:{port}", "--log-level=error"),
            *("--worker-class=uvicorn_worker.UvicornWorker", f"--max-requests={requests}"),
        ],
        "granian": [
            *(*python, "granian", app, f"--port={port}", "--interface=asgi", "--no-log"),
            *(f"--workers-max-rss={limit // MIB}", "--rss-sample-interval=1"),
        ],
    }[server]


def post(connection, path):
    connection.request("POST", path, b"hello")
    reply = connection.getresponse()
    return reply.status, int(reply.headers.get("x-pid", 0)), reply.read()


def client(port, outcome, lock, stop):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    count = 0
    while not stop.is_set():
        count += 1
        is_stream, began = count % 10 == 0, time.monotonic()
        try:
            status, pid, body = post(connection, "/stream" if is_stream else "/")
        except (OSError, http.client.HTTPException):
            status, pid, body = None, 0, b""
            connection.close()
        took = time.monotonic() - began
        is_whole = status == 200 and body == b"".join(STREAM)
        with lock:
            outcome.requests += 1
            outcome.failed += not is_whole
            outcome.cut_streams += is_stream and not is_whole
            outcome.worst_seconds = max(outcome.worst_seconds, took)
            outcome.pids.update([pid] if pid else [])
        if not is_whole:
            time.sleep(MODEL_SECONDS)
    connection.close()


def wait_until_up(port, process):
    while process.poll() is None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            return post(connection, "/")
        except (OSError, http.client.HTTPException):
            time.sleep(0.05)
        finally:
            connection.close()
    raise SystemExit(f"{process.args} exited with status {process.returncode}")


def measure(server, import_seconds, limit, recycles, seconds):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    process = subprocess.Popen(
        command(server, port, limit, (limit - START_BYTES) // LEAK_BYTES),
        cwd=Path(__file__).parent,
        env={**os.environ, "IMPORT_SECONDS": str(import_seconds)},
        stderr=subprocess.DEVNULL,
    )
    outcome, lock, stop = Outcome(), threading.Lock(), threading.Event()
    clients = [
        threading.Thread(target=client, args=(port, outcome, lock, stop)) for _ in range(CLIENTS)
    ]
    try:
        wait_until_up(port, process)
        began = time.monotonic()
        for each in clients:
            each.start()
        while outcome.recycles < recycles and outcome.seconds < seconds:
            time.sleep(0.05)
            outcome.seconds = time.monotonic() - began
            with lock:
                pids = list(outcome.pids)
            for pid in pids:
                with suppress(psutil.Error):
                    size = psutil.Process(pid).memory_info().rss
                    outcome.peak_bytes = max(outcome.peak_bytes, size)
        time.sleep(1)  # the last handover
    finally:
        stop.set()
        for each in filter(threading.Thread.is_alive, clients):
            each.join()
        process.terminate()
        process.wait()
    return outcome


def milliseconds(outcome):
    return f"{outcome.worst_seconds * 1000:,.0f} ms"


def compare(import_seconds, recycles, baseline):
    # Nobody can keep to a limit that a copy reaches before the next has been imported.
    life_seconds = import_seconds * 1.25 + 2
    limit = round(START_BYTES + life_seconds * REQUESTS_PER_SECOND * LEAK_BYTES)
    outcomes = {}
    for server in ["stanch", *PEERS]:
        progress(f"{server}: {recycles} recycles, with an import of {import_seconds:g} s")
        outcome = measure(server, import_seconds, limit, recycles, 5 * life_seconds * recycles)
        assert outcome.recycles >= recycles, f"{server} recycled only {outcome.recycles} times"
        outcomes[server] = outcome
    ours = outcomes.pop("stanch")
    assert not ours.failed, f"{ours.failed} requests failed under stanch"

    def figure(what, show, reference=None, **ratio):
        theirs = [f"{name} {show(outcome)}" for name, outcome in outcomes.items()]
        beside = "; ".join([reference, *theirs] if reference else theirs)
        return Figure(f"{what}, {import_seconds:g} s import", show(ours), beside, **ratio)

    return [
        figure(
            f"Failed requests in {recycles} recycles",
            lambda it: f"{it.failed:,} of {it.requests:,}",
        ),
        figure("Cut streams", lambda it: f"{it.cut_streams:,}"),
        figure(
            "Worst latency",
            milliseconds,
            f"no recycling {milliseconds(baseline)}",
            ratio=ours.worst_seconds / baseline.worst_seconds,
            at_most=2,
        ),
        figure(
            "Peak RSS of a copy",
            lambda it: f"{it.peak_bytes / MIB:.0f} MiB",
            f"the limit {limit / MIB:.0f} MiB",
            ratio=ours.peak_bytes / limit,
            at_most=1.2,
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recycles", type=int, default=10)
    parser.add_argument("--import-seconds", type=float, nargs="+", default=[2])
    options = parser.parse_args()
    progress("No recycling")
    baseline = measure("no recycling", 0, 0, 1, 1.2 * options.recycles)
    figures = []
    for import_seconds in options.import_seconds:
        figures += compare(import_seconds, options.recycles, baseline)
    print_table(figures)


if __name__ == "__main__":
    main()
