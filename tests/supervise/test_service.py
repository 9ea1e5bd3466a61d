"""Real servers behind the supervisor's socket, under clients that never retry."""

import http.client
import json
import re
import shutil
import signal
import time

import pytest

from support.needs import require
from support.serving import fetch, free_port, wait_until
from support.supervised import (
    ASGI_APP,
    PYTHON,
    UVICORN,
    Clients,
    in_step_with_checkpoints,
    is_alive,
)

pytestmark = pytest.mark.slow

INSISTENT_APP = ASGI_APP.replace('"headers": []', '"headers": [(b"connection", b"keep-alive")]')
WSGI_APP = """
import os, time
def stream():
    yield b"%d" % os.getpid()
    while not os.path.exists("finish"):
        time.sleep(0.02)
    yield b" done"
def app(environ, start_response):
    environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/stream":
        start_response("200 OK", [])
        return stream()
    time.sleep(0.02)
    body = b"%d done" % os.getpid()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
"""
AIOHTTP_APP = """
import asyncio, os, socket, sys
from aiohttp import web
async def answer(request):
    await request.read()
    await asyncio.sleep(0.02)
    return web.Response(text=f"{os.getpid()} done", headers={"Connection": "keep-alive"})
async def stream(request):
    reply = web.StreamResponse()
    await reply.prepare(request)
    await reply.write(b"%d" % os.getpid())
    while not os.path.exists("finish"):
        await asyncio.sleep(0.02)
    await reply.write(b" done")
    return reply
app = web.Application()
app.router.add_get("/stream", stream)
app.router.add_post("/", answer)
web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""
PLAIN_APP = """
import http.server, os, socket, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.02)
        body = b"%d done" % os.getpid()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *arguments): pass
# A server on another port, as for metrics, says nothing about readiness.
side = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=side.serve_forever, daemon=True).start()
open(f"importing-{os.getpid()}", "w").close()
while os.path.exists("hang"):
    time.sleep(0.05)
server = http.server.ThreadingHTTPServer(None, Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=int(os.environ["STANCH_LISTEN_FD"]))
server.serve_forever()
"""
NODE_APP = """
const kept = [];
const server = require("http").createServer((request, reply) => {
  kept.push(Buffer.alloc(2e6, 1));
  reply.end(`${process.pid} done`);
});
setTimeout(() => server.listen({fd: Number(process.argv[2])}), 500);
process.on("SIGTERM", () => server.close(() => process.exit()));
"""
GUNICORN = (PYTHON, "-m", "gunicorn", "app:app", "--bind", "fd://{fd}", "--log-level", "warning")


@pytest.fixture
def serve(shop, launch):
    def start(*flags, source=ASGI_APP, command=UVICORN, **options):
        shop.write("app.py", source)
        return launch("supervise", "--listen", "127.0.0.1:0", *flags, "--", *command, **options)

    return start


def recycle(service, number):
    """Ask for instance `number`, and wait until the one before it is gone."""
    old = service.pid_of(number - 1)
    service.process.send_signal(signal.SIGHUP)
    service.pid_of(number)
    wait_until(lambda: not is_alive(old), lambda: service.log)


@pytest.mark.parametrize(
    ("source", "command"),
    [
        pytest.param(ASGI_APP, UVICORN, id="uvicorn"),
        pytest.param(INSISTENT_APP, UVICORN, id="uvicorn-says-keep-alive"),
        pytest.param(WSGI_APP, (*GUNICORN, "--threads=4"), id="gunicorn-threads"),
        pytest.param(PLAIN_APP, (PYTHON, "app.py"), id="http.server"),
        *(
            pytest.param(source, command, id=name, marks=pytest.mark.soak)
            for name, source, command in [
                ("aiohttp", AIOHTTP_APP, (PYTHON, "app.py", "{fd}")),
                ("under-a-shell", ASGI_APP, ("sh", "-c", " ".join(UVICORN) + "; true")),
                ("uvicorn-h11", INSISTENT_APP, (*UVICORN, "--loop=asyncio", "--http=h11")),
                ("uvicorn-workers", ASGI_APP, (*UVICORN, "--workers=2")),
                ("gunicorn-sync", WSGI_APP, (*GUNICORN, "--workers=2")),
                ("gunicorn-uvicorn", ASGI_APP, (*GUNICORN, "-k", "uvicorn_worker.UvicornWorker")),
            ]
        ),
    ],
)
def test_recycling_drops_no_request(serve, source, command):
    service = serve(source=source, command=command)

    with Clients(service.port) as clients:
        seen = set(wait_until(lambda: clients.pids, "no reply"))
        recycle(service, 2)
        wait_until(lambda: clients.pids - seen, "the new instance never answered")

    assert clients.failures == [], service.log
    assert service.stop() == 0
    assert not re.search("Traceback|was killed|cannot help|unhooked", service.log), service.log


def test_memory_recycles_it_and_the_report_names_the_holder(shop, serve):
    service = serve("--max-memory", "110MiB", "--out", "kept")

    with Clients(service.port, pause=in_step_with_checkpoints(shop.folder / "kept", 40)) as clients:
        shop.wait_for("kept/0001/report.json")

    assert clients.failures == []
    assert re.search(r"Copy 1 is being replaced: it takes .* 110 MiB", service.log)
    assert re.search(r"Copy 1's report:\n  Leak: .*app\.transcripts", service.log, re.DOTALL)
    report = json.loads((shop.folder / "kept/0001/report.json").read_text())
    assert report["findings"][0]["holder"] == "app.transcripts"
    ending = json.loads((shop.folder / "kept/0001/ending.json").read_text())
    assert ending["trigger"] in ("forecast", "memory")


def test_leaked_bytes_start_a_replacement(serve):
    service = serve("--max-leaked", "2MiB")

    with Clients(service.port, count=1) as clients:
        service.pid_of(2)

    assert clients.failures == []
    assert re.search(r"Copy 1 is being replaced: it has leaked [\d.]+ MiB", service.log)


def test_a_stream_finishes_and_an_idle_client_is_told_to_close(shop, serve):
    service = serve("--drain-timeout", "10m", command=(*UVICORN, "--timeout-keep-alive=600"))
    stream, idle = (http.client.HTTPConnection("127.0.0.1", service.port) for _ in range(2))
    stream.request("GET", "/stream")
    streamed = stream.getresponse()
    old = service.pid_of(1)

    def is_told_to_close():
        idle.request("GET", "/")
        reply = idle.getresponse()
        assert reply.read() == b"%d done" % old
        return reply.will_close

    assert not is_told_to_close()
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: fetch(service.port).data == b"%d done" % service.pid_of(2), "no handover")
    time.sleep(6)  # the client thinks, and the stream outlasts the wait for idle connections
    wait_until(is_told_to_close, "no Connection: close")
    (shop.folder / "finish").touch()

    assert streamed.read() == b"%d done" % old
    stream.request("GET", "/")
    assert stream.getresponse().will_close
    stream.close()
    wait_until(lambda: not is_alive(old), "the old instance lives on")


@pytest.mark.parametrize(
    ("source", "command"),
    [
        pytest.param(WSGI_APP, (*GUNICORN, "--threads=4", "--keep-alive=60"), id="gunicorn"),
        pytest.param(AIOHTTP_APP, (PYTHON, "app.py", "{fd}"), id="aiohttp", marks=pytest.mark.soak),
    ],
)
def test_the_request_after_a_long_stream_is_answered(shop, serve, source, command):
    service = serve("--drain-timeout", "10m", source=source, command=command)
    client = http.client.HTTPConnection("127.0.0.1", service.port)
    client.request("GET", "/stream")
    streamed, old = client.getresponse(), service.pid_of(1)
    service.process.send_signal(signal.SIGHUP)
    service.pid_of(2)
    time.sleep(6.5)  # longer than an idle connection is waited for
    (shop.folder / "finish").touch()
    answer = streamed.read()
    assert answer.endswith(b" done")
    time.sleep(1)  # the client thinks

    client.request("POST", "/", b"hello")

    reply = client.getresponse()
    assert (reply.read(), reply.will_close) == (answer, True)
    wait_until(lambda: not is_alive(old), "the old instance lives on")


def test_a_stream_that_never_ends_is_cut_at_the_deadline(serve):
    service = serve("--drain-timeout", "1s")
    stream = http.client.HTTPConnection("127.0.0.1", service.port)
    stream.request("GET", "/stream")
    streamed = stream.getresponse()

    recycle(service, 2)

    killed = "Copy 1 did not end within 1 s, and was killed"
    wait_until(lambda: killed in service.log, lambda: service.log)
    assert "Copy 1 has not drained in 1 s, and is being stopped" in service.log
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        streamed.read()
    stream.close()


def test_neither_the_old_instances_answers_nor_a_side_port_pass_for_readiness(shop, serve):
    flags = "--ready-cmd", "true", "--ready-timeout", "8s"
    service = serve(*flags, source=PLAIN_APP, command=(PYTHON, "app.py"))

    with Clients(service.port, count=1) as clients:
        wait_until(lambda: clients.pids, "no reply")
        (shop.folder / "hang").touch()
        service.process.send_signal(signal.SIGHUP)
        service.wait_for("Copy 2 was not ready within .* Copy 1 goes on serving")

    assert len(list(shop.folder.glob("importing-*"))) >= 2
    assert (clients.failures, clients.pids) == ([], {service.pid_of(1)})


def test_a_server_that_accepts_in_a_thread_is_seen_to_be_ready(serve):
    source = """
    import socket, sys, threading
    threading.Thread(target=socket.socket(fileno=int(sys.argv[1])).accept).start()
    """
    service = serve("--ready-timeout", "1h", source=source, command=(PYTHON, "app.py", "{fd}"))

    recycle(service, 2)

    assert "Draining copy 1" in service.log


def test_stopping_first_lets_connections_queue(serve):
    service = serve("--stop-first", "--max-units", "30")

    with Clients(service.port) as clients:
        wait_until(lambda: len(clients.pids) >= 2, lambda: service.log)

    assert clients.failures == []
    assert "Copy 1 stops first, as --stop-first asks" in service.log
    assert re.search(r"Copy 1 is being replaced: it has done \d+ units", service.log)


@pytest.mark.soak
def test_a_server_with_a_port_of_its_own_stops_first(shop, launch):
    shop.write("app.py", ASGI_APP)
    port = free_port()
    command = PYTHON, "-m", "uvicorn", "app:app", "--port", port
    service = launch("supervise", "--", *command)
    service.wait_for("Uvicorn running")

    recycle(service, 2)

    assert "Copy 1 stops first, since it has bound a port of its own" in service.log
    assert fetch(port).data == b"%d done" % service.pid_of(2)


def test_a_node_server_is_recycled_for_its_memory(shop, launch):
    node = require(shutil.which("node"), "node")
    shop.write("server.js", NODE_APP)
    flags = "--listen", "0", "--max-memory", "150MiB", "--ready-cmd", 'echo "$STANCH_PID" >> asked'
    service = launch("supervise", *flags, "--", node, "server.js", "{fd}")
    answers = set()

    wait_until(
        lambda: answers.add(fetch(service.port).data) or len(answers) == 3, lambda: service.log
    )

    assert service.stop() == 0
    assert {str(service.pid_of(n)) for n in (1, 2)} <= {
        *(shop.folder / "asked").read_text().split()
    }
    assert "report" not in service.log


def test_a_stop_drains_what_is_in_flight(shop, serve):
    service = serve()
    stream = http.client.HTTPConnection("127.0.0.1", service.port)
    stream.request("GET", "/stream")
    streamed = stream.getresponse()

    service.process.terminate()
    (shop.folder / "finish").touch()

    assert streamed.read().endswith(b" done")
    stream.close()
    assert service.process.wait(120) == 0


def test_a_ready_cmd_that_always_passes_does_not_hide_the_start_up_size(shop):
    shop.write("app.py", ASGI_APP)
    flags = "--listen", "0", "--ready-cmd", "true", "--max-memory", "20MiB"

    result = shop.stanch("supervise", *flags, "--", *UVICORN)

    result.assert_one_clear_message(2, "as it starts", "Raise --max-memory")
