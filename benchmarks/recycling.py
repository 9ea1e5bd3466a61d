"""Recycling a leaking uvicorn app under load: stanch supervise beside gunicorn and granian.

The app keeps 100 KB a request. Eight keep-alive clients post without retries, and every tenth reply
is streamed. Stanch runs until it has recycled --recycles times. The others run for fewer, which can
only flatter their worst case, so that the whole takes four to six minutes. The run without recycling
is the shortest, so compare worst latencies only on an idle machine.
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

CLIENTS = 8
LEAK_BYTES = 100_000
MODEL_SECONDS = 0.04
START_BYTES = 40 << 20
REQUESTS_PER_SECOND = CLIENTS / MODEL_SECONDS
STREAM = [b"one ", b"two ", b"three ", b"done"]
SERVERS = ["stanch", "gunicorn", "granian"]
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
        while len(outcome.pids) <= recycles and outcome.seconds < seconds:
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


def show(name, outcome, baseline, limit):
    over = f"{outcome.peak_bytes / limit - 1:+.0%}" if outcome is not baseline else ""
    print(
        f"  {name:13}{len(outcome.pids) - 1:9}{outcome.requests:10}{outcome.failed:8}"
        f"{outcome.cut_streams:13}{outcome.worst_seconds * 1000:9.0f} ms"
        f"{outcome.worst_seconds / baseline.worst_seconds:7.2f}x{over:>16}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recycles", type=int, default=10)
    parser.add_argument("--peer-recycles", type=int, default=2)
    parser.add_argument("--import-seconds", type=float, nargs="+", default=[2, 6])
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    options = parser.parse_args()
    baseline = measure("no recycling", 0, 0, 1, 1.2 * options.recycles)
    print(f"  {'':13} recycles  requests  failed  cut streams  worst latency       RSS over limit")
    show("no recycling", baseline, baseline, 0)
    for import_seconds in options.import_seconds:
        # Nobody can keep to a limit that a copy reaches before the next has been imported.
        life_seconds = import_seconds * 1.25 + 2
        limit = round(START_BYTES + life_seconds * REQUESTS_PER_SECOND * LEAK_BYTES)
        print(f"Import of {import_seconds:g} s, limit of {limit / MIB:.0f} MiB")
        for server in options.servers:
            recycles = options.recycles if server == "stanch" else options.peer_recycles
            outcome = measure(server, import_seconds, limit, recycles, 3 * life_seconds * recycles)
            show(server, outcome, baseline, limit)


if __name__ == "__main__":
    main()
