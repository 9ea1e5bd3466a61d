"""On real libraries, a read from outside agrees with the probe's, and does no harm to a busy server."""

import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from stanch._model.checkpoint import Checkpoint
from stanch._runner.outside.process_source import ProcessSource
from stanch._runner.outside.reader import HeapReader
from support.outside import require_the_right_to_trace, retention_of
from support.serving import free_port, traffic, wait_until_serving

pytestmark = pytest.mark.slow

BUSY_SERVER = """
    import collections, functools, gc, json, sys, threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    index = [{"text": str(n) * 200, "links": [n]} for n in range(5000)]
    sessions, recent, lock = collections.OrderedDict(), collections.deque(maxlen=500), threading.Lock()

    @functools.lru_cache(maxsize=200)
    def render(number):
        return json.loads(json.dumps(index[number % 5000]))

    class Handler(BaseHTTPRequestHandler):
        count = 0
        def do_GET(self):
            with lock:
                number = Handler.count = Handler.count + 1
                sessions[f"hunter2-{number}"] = {"hunter2": [render(number) for _ in range(20)]}
                recent.append([f"hunter2-{number}", bytes(number % 300 * 1000)][0])
                if number % 300 == 0:
                    sessions.clear()
                    gc.collect()
            self.send_response(200)
            self.end_headers()
        def log_message(self, *arguments):
            pass

    def serve():
        kept = [str(n) * 200 for n in range(2000)]
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
    serve()
"""


@pytest.mark.parametrize("reads", [25, pytest.param(1000, marks=pytest.mark.soak)])
def test_a_busy_server_with_threads_fails_no_request_and_keeps_its_holders(tmp_path, reads):
    require_the_right_to_trace()
    port, path = free_port(), tmp_path / "1.checkpoint"
    command = [sys.executable, "-c", textwrap.dedent(BUSY_SERVER), str(port)]
    sizes = {"__main__.index": [], "__main__.serve.<locals>.kept": []}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            wait_until_serving(port, server)
            with (
                traffic(port, clients=4, pause=0.002) as statuses,
                closing(HeapReader(ProcessSource(server.pid))) as reader,
            ):
                for _ in range(reads):
                    reader.read(path)
                    assert b"hunter2" not in (data := path.read_bytes())
                    for name, found in sizes.items():
                        found.append(retention_of(Checkpoint(data), name).reached_bytes)
        finally:
            server.kill()
        assert server.stderr.read() == ""

    assert set(statuses) == {200}
    assert len(statuses) > 5 * reads
    for found in sizes.values():
        assert min(found) > 0.98 * max(found)
