"""Servers on loopback, and clients that keep them busy."""

import http.client
import os
import socket
import threading
import time
from collections import namedtuple
from contextlib import contextmanager

_given_ports = set()


def free_port():
    """A port that no other test gets: the kernel may offer one again until its server has bound it."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    for _ in range(10_000):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        # Linux offers odd ports first, so the workers share them out in pairs.
        if port // 2 % workers == worker % workers and port not in _given_ports:
            _given_ports.add(port)
            return port
    raise OSError("no port is left for this worker")


class Reply(namedtuple("Reply", "status data")):
    headers = None


def fetch(port, path="/", method="GET", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        reply = Reply(response.status, response.read())
        reply.headers = response.headers
        return reply
    finally:
        connection.close()


def wait_until(condition, what, seconds=180):
    """`what` is for the failure's message, and may be a function that gives it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {what() if callable(what) else what}"
        time.sleep(0.04)
    return result


def wait_until_serving(port, process):
    def answers():
        assert process.poll() is None, process.communicate()
        try:
            return fetch(port, "/health")
        except OSError:
            return None

    wait_until(answers, f"port {port}")


@contextmanager
def traffic(port, path="/", method="GET", clients=1, pause=0.0):
    """Yields the list of statuses so far, with an exception for a request that got none."""
    outcomes, stop = [], threading.Event()

    def client():
        while not stop.wait(pause):
            try:
                outcomes.append(fetch(port, path, method)[0])
            except (OSError, http.client.HTTPException) as error:
                outcomes.append(error)

    threads = [threading.Thread(target=client) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for thread in threads:
            thread.join()
