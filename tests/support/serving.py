"""Servers on loopback, and clients that keep them busy."""

import http.client
import socket
import threading
import time
from contextlib import contextmanager


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(port, path="/", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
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
