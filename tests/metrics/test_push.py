import base64
import http.server
import re
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from support.needs import require
from support.serving import fetch, free_port, wait_until
from support.supervised import PYTHON

pytestmark = pytest.mark.slow

JOB = """
import time, stanch
notes = []
for _ in range(150):
    with stanch.unit():
        notes.append(bytes(50_000))
        time.sleep(0.02)
"""


@pytest.fixture
def gateway():
    program, port = require(shutil.which("prometheus-pushgateway"), "Pushgateway"), free_port()
    flags = [f"--web.listen-address=127.0.0.1:{port}", "--persistence.file=", "--log.level=error"]
    server = subprocess.Popen([program, *flags])

    def is_up():
        with suppress(OSError):
            return fetch(port, "/-/ready").status == 200

    try:
        wait_until(is_up, "the gateway never started")
        yield port
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("command", [("run",), ("supervise", "--retries", "0")])
def test_the_gateway_gets_a_short_jobs_final_figures(shop, gateway, command):
    shop.write("job.py", JOB)
    flags = "--pushgateway", f"127.0.0.1:{gateway}", "--push-label", "branch=fix/a b+é"

    result = shop.stanch(*command, *flags, "--", PYTHON, "job.py")

    assert (result.status, "Could not push" in result.stderr) == (0, False)
    text = fetch(gateway, "/metrics").data.decode()
    leaked = re.search(r'agent_mem_leak_bytes{branch="fix/a b\+é",.*job="job.py"} (\S+)', text)
    assert float(leaked[1]) == pytest.approx(150 * 50_000, rel=0.3)
    assert re.search(r'agent_mem_holder_bytes{.*holder="[\w.]*notes"', text)


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_gateway_that_is_down_costs_one_line(shop, listens):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        if listens:
            down.listen()
        url = f"http://me:hunter2@127.0.0.1:{down.getsockname()[1]}"
        flags = "--retries", "0", "--pushgateway", url

        result = shop.stanch("supervise", *flags, "--", "sh", "-c", "echo done; exit 3")

    assert (result.status, result.stdout) == (3, "done\n")
    assert result.stderr.count("Could not push metrics") == 1
    assert "hunter2" not in result.stderr


def test_a_password_in_the_address_is_sent_as_basic_authentication(shop):
    seen = []

    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://me:p%40ss@127.0.0.1:{server.server_port}"
        shop.stanch("supervise", "--retries", "0", "--pushgateway", url, "--", "true")

    assert seen == [f"Basic {base64.b64encode(b'me:p@ss').decode()}"]
