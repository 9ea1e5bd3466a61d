"""Work in hand outlives a recycle, on servers that the probe knows and on those that it does not."""

import http.client
import os
import signal
import socket
import time
from contextlib import ExitStack, closing

import pytest

from stanch._supervise.draining import IDLE_SECONDS, Drain, is_mid_request
from stanch._system.traffic import Traffic, traffic_of
from support.serving import fetch, wait_until
from support.supervised import PYTHON, UVICORN, is_alive

LARGE = 16 << 20
ASGI_APP = f"""
import asyncio, os
async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    await send({{"type": "http.response.start", "status": 200, "headers": []}})
    while scope["path"] == "/stream" and not os.path.exists("finish"):
        await send({{"type": "http.response.body", "body": b".", "more_body": True}})
        await asyncio.sleep(0.2)
    padding = bytes({LARGE} if scope["path"] == "/large" else 0)
    await send({{"type": "http.response.body", "body": padding + b"%d done" % os.getpid()}})
"""
# A signal ends this server at once.
PLAIN_APP = f"""
import http.server, os, socket, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while self.path == "/stream" and not os.path.exists("finish"):
            self.chunk(b".")
            time.sleep(0.2)
        self.chunk(bytes({LARGE} if self.path == "/large" else 0) + b"%d done" % os.getpid())
        self.chunk(b"")
    def chunk(self, data):
        self.wfile.write(b"%x\\r\\n%s\\r\\n" % (len(data), data))
server = http.server.ThreadingHTTPServer(None, Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=int(sys.argv[1]))
server.serve_forever()
"""
WSGI_APP = f"""
import os, time
def app(environ, start_response):
    environ["wsgi.input"].read()
    start_response("200 OK", [])
    while environ["PATH_INFO"] == "/stream" and not os.path.exists("finish"):
        yield b"."
        time.sleep(0.2)
    yield bytes({LARGE} if environ["PATH_INFO"] == "/large" else 0) + b"%d done" % os.getpid()
"""
HYPERCORN = (
    PYTHON,
    "-m",
    "hypercorn",
    "app:app",
    "--bind=fd://{fd}",
    "--graceful-timeout=1",
    "--keep-alive=600",
)
GUNICORN = (PYTHON, "-m", "gunicorn", "app:app", "--bind=fd://{fd}", "--graceful-timeout=1")
SOAK = pytest.mark.soak

HEAD = b"GET / HTTP/1.1\r\nHost: x\r\n"
# What each client sends before the recycle, and what it sends long afterwards.
SLOW_CLIENTS = {
    "headers": (HEAD, b"\r\n"),
    "upload": (HEAD + b"Content-Length: 2\r\n\r\na", b"b"),
    "reader": (HEAD.replace(b"/ ", b"/large ") + b"\r\n", b""),
    "stream": (HEAD.replace(b"/ ", b"/stream ") + b"\r\n", b""),
}


def serve(shop, launch, source, command, *flags):
    shop.write("app.py", source)
    return launch("supervise", "--listen", "127.0.0.1:0", *flags, "--", *command)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=120)


def read_reply(client):
    with closing(http.client.HTTPResponse(client)) as reply:
        reply.begin()
        return reply.read().lstrip(b".\0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "command", "kinds"),
    [
        pytest.param(
            ASGI_APP, (*UVICORN, "--timeout-keep-alive=600"), ["headers"], id="uvicorn-headers"
        ),
        pytest.param(ASGI_APP, HYPERCORN, [*SLOW_CLIENTS], id="hypercorn"),
        *(
            pytest.param(source, command, [kind], id=f"{name}-{kind}", marks=SOAK)
            for name, source, command in [
                ("http.server", PLAIN_APP, (PYTHON, "app.py", "{fd}")),
                ("no-probe", PLAIN_APP, (PYTHON, "-I", "app.py", "{fd}")),
                ("gthread", WSGI_APP, (*GUNICORN, "--threads=4")),
                ("gevent", WSGI_APP, (*GUNICORN, "-kgevent", "--keep-alive=60")),
            ]
            for kind in SLOW_CLIENTS
        ),
    ],
)
def test_slow_clients_are_answered_and_an_idle_one_is_not_waited_for(
    shop, launch, source, command, kinds
):
    service = serve(shop, launch, source, command, "--drain-timeout=1h")
    with ExitStack() as stack:
        slow = {kind: stack.enter_context(connect(service.port)) for kind in kinds}
        for kind, client in slow.items():
            client.sendall(SLOW_CLIENTS[kind][0])
        idle = stack.enter_context(connect(service.port))
        idle.sendall(HEAD + b"\r\n")
        answer = read_reply(idle)

        service.process.send_signal(signal.SIGHUP)
        service.pid_of(2)
        time.sleep(IDLE_SECONDS + 2)  # and longer than the server waits by itself after a signal
        (shop.folder / "finish").touch()

        for kind, client in slow.items():
            client.sendall(SLOW_CLIENTS[kind][1])
            assert read_reply(client) == answer, kind
            client.close()
        wait_until(lambda: not is_alive(service.pid_of(1)), lambda: service.log)
    assert fetch(service.port).data != answer
    assert "--drain-timeout" not in service.log


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_the_counters_follow_a_connection_through_a_request(host):
    is_ipv6 = ":" in host
    if is_ipv6 and not socket.has_dualstack_ipv6():
        pytest.skip("this kernel has no IPv6")
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with (
        socket.create_server((host, 0), family=family, dualstack_ipv6=is_ipv6) as listener,
        connect(listener.getsockname()[1]) as client,
        listener.accept()[0] as server,
    ):
        inode = os.fstat(server.fileno()).st_ino

        def traffic():
            return traffic_of([inode])[inode]

        assert not is_mid_request(traffic())
        for turn in (1, 2):
            client.sendall(b"ask")
            server.recv(3)
            assert is_mid_request(traffic())
            server.sendall(b"reply")
            client.recv(5)
            wait_until(lambda: not is_mid_request(traffic()), "the reply's delivery")
            assert (traffic().received_bytes, traffic().delivered_bytes) == (3 * turn, 5 * turn)
            assert traffic().received_segments == turn
            wait_until(lambda: traffic().seconds_since_sent > 0.02, "the kernel's next tick")
        server.setblocking(False)
        server.send(bytes(LARGE))
        assert is_mid_request(traffic())
    assert traffic_of([inode]) == {inode: None}


def seen(received=0, delivered=0, *, since_received=0.0, since_sent=0.0):
    """Each request is one segment of 100 bytes."""
    return Traffic(
        is_established=True,
        received_bytes=received,
        received_segments=received // 100,
        delivered_bytes=delivered,
        queued_bytes=0,
        seconds_since_received=since_received,
        seconds_since_sent=since_sent,
    )


def is_done_after(drain, now, connections, is_busy=False):
    drain.observe(now, connections, is_busy=is_busy)
    return drain.is_done


def test_work_gets_the_whole_timeout_and_the_time_to_exit_comes_on_top():
    drain = Drain(100, 20, is_cooperative=True, may_wait=True)

    assert not is_done_after(drain, 119.9, {}, is_busy=True)
    assert (drain.deadline, drain.kill_at) == (120, 125)


@pytest.mark.parametrize("is_cooperative", [True, False])
def test_a_new_connection_is_given_time_for_its_first_request(is_cooperative):
    drain = Drain(0, 30, is_cooperative=is_cooperative, may_wait=True)

    assert not is_done_after(drain, 5, {1: seen(since_received=5, since_sent=5)})
    assert is_done_after(drain, 6, {1: seen(since_received=6, since_sent=6)})


def test_without_counters_a_cooperative_server_is_waited_for_until_its_clients_leave():
    drain = Drain(0, 30, is_cooperative=True, may_wait=True)

    assert not is_done_after(drain, 29, {1: None})
    assert is_done_after(drain, 29.5, {})


@pytest.mark.parametrize(("traffic", "may_wait"), [(None, True), (seen(10), False)])
def test_another_server_is_signalled_at_once_without_counters_or_time(traffic, may_wait):
    drain = Drain(0, 30, is_cooperative=False, may_wait=may_wait)

    assert is_done_after(drain, 0, {1: traffic})


@pytest.mark.parametrize(("received", "is_done"), [(100, True), (200, False)])
def test_a_request_in_the_same_tick_as_the_last_reply_is_waited_for(received, is_done):
    drain = Drain(0, 30, is_cooperative=False, may_wait=True)

    assert (
        is_done_after(drain, 9, {1: seen(received, 50, since_received=9, since_sent=9)}) == is_done
    )


def test_an_upload_after_100_continue_is_the_same_request():
    drain = Drain(0, 30, is_cooperative=False, may_wait=True)

    assert not is_done_after(drain, 0, {1: seen(100, 25, since_received=1)})
    for second in range(1, 20):
        assert not is_done_after(drain, second, {1: seen(100 + second, 25, since_sent=second)})


def test_a_server_that_takes_on_more_work_is_signalled_and_given_time_for_it():
    drain = Drain(0, 30, is_cooperative=False, may_wait=True)

    assert not is_done_after(drain, 0, {1: seen(100)})
    assert not is_done_after(drain, 9, {1: seen(200, 50, since_sent=0.01), 2: seen(100)})
    assert is_done_after(drain, 10, {1: seen(300, 100, since_sent=0.01), 2: seen(100)})
    drain.note_signal(10)
    assert drain.kill_at == 45
