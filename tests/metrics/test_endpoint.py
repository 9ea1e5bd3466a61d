import gzip
import json
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote

import psutil
import pytest

from stanch._metrics.endpoint import Endpoint
from support.needs import require
from support.serving import fetch, free_port, wait_until
from support.supervised import PYTHON

pytestmark = pytest.mark.slow

WORKER = """
import time, stanch
notes = []
while True:
    with stanch.unit():
        notes.append(b"s3cret" * 4_000)
        time.sleep(0.02)
"""


def start_worker(shop, launch, command, *flags, **options):
    shop.write("worker.py", WORKER)
    return launch(command, "--metrics", "127.0.0.1:0", *flags, "--", PYTHON, "worker.py", **options)


@pytest.mark.parametrize("command", ["run", "supervise"])
def test_prometheus_scrapes_the_leak_and_the_endpoint_explains_it(shop, launch, command):
    prometheus = require(shutil.which("prometheus"), "Prometheus")
    worker = start_worker(shop, launch, command)
    port, web = worker.metrics_port, free_port()
    target = {"job_name": "bot", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    configuration = {"global": {"scrape_interval": "1s"}, "scrape_configs": [target]}
    shop.write("prometheus.yml", json.dumps(configuration))
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"
    address = f"--web.listen-address=127.0.0.1:{web}"
    server = subprocess.Popen([prometheus, address, *flags], cwd=shop.folder)

    def query(expression):
        try:
            reply = fetch(web, f"/api/v1/query?query={quote(expression)}")
        except OSError:
            return []
        return json.loads(reply.data)["data"]["result"] if reply.status == 200 else []

    try:
        by_leak = "sum by (fingerprint, holder) (agent_mem_holder_growth_bytes_per_second)"
        [series] = wait_until(lambda: query(by_leak), lambda: worker.log)
        assert query("agent_mem_leak_bytes > 100000 and agent_mem_rss_bytes > agent_mem_leak_bytes")
        assert query("agent_mem_open_fds >= 3 and agent_mem_threads and agent_mem_limit_bytes")
        wait_until(lambda: query("agent_mem_time_to_limit_seconds > 0"), "no forecast")
    finally:
        server.kill()
        server.wait()

    subprocess.run(["promtool", "check", "metrics"], input=fetch(port, "/metrics").data, check=True)
    report = fetch(port, "/report").data
    finding = json.loads(report)["findings"][0]
    assert series["metric"] == {name: finding[name] for name in ("fingerprint", "holder")}
    assert finding["holder"].endswith("notes")
    dump = gzip.decompress(fetch(port, "/heapdump").data)
    assert b"inuse_space" in dump
    assert b"worker.py" in dump
    assert b"s3crets3cret" not in dump + report
    again = fetch(port, "/heapdump")
    assert again.status == 429
    assert 0 < int(again.headers["Retry-After"]) <= 60
    assert [fetch(port, path).status for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
    assert fetch(port, "/metrics", "POST").status == 405


def test_readiness_follows_the_instance_and_recycles_are_counted(shop, launch):
    flags = "--metrics", "0", "--ready-cmd", "test -e ready"
    service = launch("supervise", *flags, "--", "sleep", "600")
    port = service.metrics_port
    assert (fetch(port, "/healthz").status, fetch(port, "/readyz").status) == (200, 503)

    (shop.folder / "ready").touch()

    wait_until(lambda: fetch(port, "/readyz").status == 200, "never ready")
    assert service.metric('recycles_total{reason="signal"}') == 0
    service.process.send_signal(signal.SIGHUP)
    wait_until(lambda: service.metric('recycles_total{reason="signal"}') == 1, "not counted")
    assert service.metric("leak_bytes") is None
    for path in ("/report", "/heapdump", "/heapdump"):
        reply = fetch(port, path)
        assert (reply.status, b"No Python process" in reply.data) == (503, True)


def test_gpu_memory_is_that_of_the_programs_own_processes(launch, built):
    script = 'echo "$$ 5000000" > gpu-use; exec sleep 600'

    service = launch("supervise", "--metrics", "0", "--", "sh", "-c", script, env=built)

    assert wait_until(lambda: service.metric("gpu_bytes"), lambda: service.log) == 5_000_000


def test_it_is_not_ready_under_pressure(shop, launch):
    hog = """
    import os, time
    while not os.path.exists("grow"): time.sleep(0.05)
    kept = b"x" * 60_000_000
    time.sleep(600)
    """
    shop.write("hog.py", hog)
    flags = "--metrics", "0", "--max-memory", "60MB", "--ready-cmd", "test ! -e grow"
    port = launch("supervise", *flags, "--", PYTHON, "hog.py").metrics_port
    wait_until(lambda: fetch(port, "/readyz").status == 200, "never ready")

    (shop.folder / "grow").touch()

    wait_until(lambda: b"over the 57.2 MiB limit" in fetch(port, "/readyz").data, "no pressure")
    assert (fetch(port, "/readyz").status, fetch(port, "/healthz").status) == (503, 200)


def test_a_token_guards_reports_and_dumps_alone(launch):
    secret = {"STANCH_METRICS_TOKEN": "open-sesame\n"}
    service = launch("supervise", "--metrics", "0", "--", "sleep", "600", env=secret)
    port = service.metrics_port

    for path in ("/report", "/heapdump/?x=1"):
        for given in ("", "Bearer", "Bearer open", "Bearer é", "Basic open-sesame"):
            assert fetch(port, path, headers={"Authorization": given}).status == 401
        assert fetch(port, path, headers={"Authorization": "bearer open-sesame"}).status == 503
    assert [fetch(port, path).status for path in ("/metrics", "/healthz")] == [200, 200]
    assert "sesame" not in service.log


@pytest.mark.parametrize(
    ("bound", "host", "status"),
    [
        ("127.0.0.1", "localhost:9464", 200),
        ("127.0.0.1", "[::1]:9464", 200),
        ("127.0.0.1", "example.com", 403),
        ("127.0.0.1", "[", 403),
        ("0.0.0.0", "localhost", 403),
    ],
)
def test_without_a_token_only_loopback_gets_reports(bound, host, status):
    class Source:
        report = staticmethod(lambda: "{}")

    with socket.socket() as never_listening:
        never_listening.bind((bound, 0))

        assert Endpoint(never_listening, None, Source).answer("/report", "", host).status == status


def test_a_crowd_of_silent_clients_holds_nobody_up(launch):
    port = launch("supervise", "--metrics", "0", "--", "sleep", "600").metrics_port

    with ExitStack() as stack:
        crowd = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(100)
        ]
        crowd[-1].sendall(b"GET /met")

        assert fetch(port, "/healthz").status == 200
        crowd[-1].sendall(b"rics HTTP/1.0\r\n\r\n")
        assert crowd[-1].recv(12) == b"HTTP/1.0 200"


def test_only_a_few_may_wait_for_an_analysis():
    waiting, done = threading.Semaphore(0), threading.Event()

    class Source:
        why_unhealthy = staticmethod(lambda: None)

        @staticmethod
        def report():
            waiting.release()
            done.wait(120)
            return "{}"

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as pool:
        ask = partial(Endpoint(listener, None, Source).answer, authorization="", host="localhost")
        first = [pool.submit(ask, "/report") for _ in range(4)]
        assert all(waiting.acquire(timeout=120) for _ in first)

        meanwhile = [ask(path).status for path in ("/report", "/healthz")]
        done.set()

        assert meanwhile == [503, 200]
        assert [each.result().status for each in first] + [ask("/report").status] == [200] * 5


def test_it_is_off_by_default(launch):
    service = launch("supervise", "--", "sleep", "600", env={"PYTHONPROFILEIMPORTTIME": "1"})
    service.pid_of(1)

    assert psutil.Process(service.process.pid).net_connections("inet") == []
    assert "stanch._metrics.exporter" in service.log
    assert "prometheus_client" not in service.log
