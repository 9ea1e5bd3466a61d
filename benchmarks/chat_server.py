"""Start chat_app.py under a watcher, and send it requests."""

import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from watchers import environment_for

UVICORN = ["-m", "uvicorn", "--log-level=error", "--fd={fd}", "chat_app:app"]
GUNICORN = [
    *("-m", "gunicorn", "--no-control-socket", "--log-level=error", "--bind=fd://{fd}"),
    *("--workers=4", "--preload", "--worker-class=uvicorn_worker.UvicornWorker", "chat_app:app"),
]


class Server:
    def __init__(self, tool, seed, *, server=UVICORN, options=(), leak_bytes=0):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port, descriptor = listener.getsockname()[1], listener.fileno()
            variables = {"LANGSMITH_TRACING": "false", "LEAK_BYTES": str(leak_bytes)}
            self.process = subprocess.Popen(
                tool.command(*options, *(word.format(fd=descriptor) for word in server)),
                cwd=Path(__file__).parent,
                pass_fds=[descriptor],
                stderr=subprocess.DEVNULL,
                env=environment_for(tool, seed) | variables,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()


def request(port):
    """Return the latency of one request."""
    began = time.perf_counter()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"POST /chat HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")
    return time.perf_counter() - began


def saturate(port, clients, until):
    """Return the end and the latency of each request. Times are those of `time.monotonic`."""

    def client(_):
        results = []
        while time.monotonic() < until:
            latency = request(port)
            results.append((time.monotonic(), latency))
        return results

    with ThreadPoolExecutor(clients) as pool:
        return [each for results in pool.map(client, range(clients)) for each in results]


def pin(pid, core):
    """Move every thread of a process and of its descendants to one core."""
    for task in Path(f"/proc/{pid}/task").glob("*"):
        try:
            os.sched_setaffinity(int(task.name), {core})
            children = (task / "children").read_text().split()
        except OSError:  # it has ended
            continue
        for child in children:
            pin(child, core)
