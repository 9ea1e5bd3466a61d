"""Descriptors, threads, tasks and processes: a leak however few bytes they take."""

import http.server
import threading

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port():
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def only(resource, count):
    return {
        "fds": 0,
        "threads": 0,
        "tasks": 0,
        "processes": 0,
        resource: pytest.approx(count, rel=0.1),
    }


@pytest.mark.parametrize(
    "client", ["requests.Session()", pytest.param("httpx.Client()", marks=pytest.mark.soak)]
)
def test_unclosed_http_client(shop, port, client):
    source = f"""
        import httpx, requests
        clients = []
        def step():
            client = {client}
            client.get("http://127.0.0.1:{port}")  # site
            clients.append(client) if {{leak}} else client.close()
    """
    environment = {"NO_PROXY": "127.0.0.1"}

    result = shop.check(source.format(leak=True), units=100, env=environment)

    [finding] = result.report["findings"]
    assert (finding["holder"], finding["kind"]) == ("agent.clients", "connection")
    assert finding["resources_per_unit"] == only("fds", 1)
    [sockets] = finding["resources"]
    assert sockets["what"] == f"socket to 127.0.0.1:{port}"
    assert sockets["site"]["line"] == shop.line_of("# site")
    if "httpx" in client:  # each has a TLS context, which dwarfs its Python objects
        assert finding["native"]["bytes_per_unit"] > 0.8 * finding["bytes_per_unit"]
    result.assert_explained()
    assert shop.check(source.format(leak=False), units=100, env=environment).verdict == "steady"


def test_unclosed_chroma_client(shop):
    source = """
        import chromadb, tempfile
        def step():
            client = chromadb.PersistentClient(tempfile.mkdtemp(dir="."))
            client.list_collections()
            if not {leak}:
                client.close()
    """

    result = shop.check(source.format(leak=True), units=30)

    assert result.first["holder"].endswith("SharedSystemClient._identifier_to_system")
    assert "client.close()" in result.first["advice"]
    assert min(result.first["resources_per_unit"][name] for name in ("fds", "threads")) >= 1
    resident = result.report["growth"]["resident"]["bytes_per_unit"]
    assert result.first["bytes_per_unit"] > resident / 2
    result.assert_explained()
    assert shop.check(source.format(leak=False), units=30).status == 0


def test_bare_descriptors_are_a_leak_with_a_forecast_whatever_the_tolerance(shop, built):
    source = "import leaky\ndef step():\n    leaky.a_descriptor(0, True)"

    result = shop.check(
        source, "--max-growth-per-unit", "1MiB", env=built, prefix=["prlimit", "--nofile=1000"]
    )

    assert (result.verdict, result.first["site"]["line"]) == ("leak", 3)
    assert result.first["resources_per_unit"] == only("fds", 1)
    assert result.report["descriptor_forecast"]["units"] == pytest.approx(597, abs=5)
    assert "limit of 1,000 descriptors in about 600 calls" in " ".join(result.stdout.split())


def test_native_threads(shop, built):
    result = shop.check("import leaky\ndef step():\n    leaky.a_thread(0, True)", env=built)

    assert (result.first["kind"], result.first["library"]) == ("thread", "leaky")
    assert result.first["site"]["line"] == 3
    assert result.first["resources_per_unit"] == only("threads", 1)
    result.assert_explained()


def test_python_threads(shop):
    result = shop.check("""
        import threading
        def step():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
    """)

    [finding] = result.report["findings"]
    assert finding["resources_per_unit"] == only("threads", 1)
    result.assert_explained()


TWO_KINDS_OF_THREAD = """
    import threading
    pollers = []
    def poll(notes):
        threading.Event().wait()
    def watch():
        notes = bytes(200_000)
        threading.Event().wait()
    def start(function, *arguments):
        thread = threading.Thread(target=function, args=arguments, daemon=True)
        return thread
    def step():
        poller, watcher = start(poll, bytes(400_000)), start(watch)
        poller.start()  # poll
        watcher.start()  # watch
        pollers.append(poller)
"""


def test_unrelated_thread_leaks_are_separate_findings(shop):
    result = shop.check(TWO_KINDS_OF_THREAD, units=60)

    findings = result.report["findings"]
    assert [finding["holder"] for finding in findings] == ["agent.pollers", "threads running watch"]
    for finding, name, size in zip(findings, ["poll", "watch"], [400_000, 200_000], strict=True):
        assert f"threads running {name}" in finding["holds"]
        assert size < finding["bytes_per_unit"] < size + 100_000
        assert finding["resources_per_unit"] == only("threads", 1)
        assert finding["resources"][0]["site"]["line"] == shop.line_of(f"# {name}")


def test_two_threads_of_one_client_are_one_finding(shop):
    result = shop.check(
        """
        import threading
        class Client:
            def __init__(self):
                self.buffer, self.stop = bytes(100_000), threading.Event()
                self.threads = [threading.Thread(target=it, daemon=True) for it in (self.send, self.ping)]
                for thread in self.threads:
                    thread.start()
            def send(self):
                self.stop.wait()
            def ping(self):
                self.stop.wait()
        def step():
            Client()
        """,
        units=60,
    )

    [finding] = result.report["findings"]
    assert finding["holder"].startswith("threads running")
    assert finding["resources_per_unit"] == only("threads", 2)


def test_thread_pool_that_is_still_filling_is_bounded(shop):
    result = shop.check("""
        import concurrent.futures, itertools, threading
        pool, turns = concurrent.futures.ThreadPoolExecutor(max_workers=500), itertools.count()
        def step():
            if next(turns) % 4 == 0:
                pool.submit(threading.Event().wait, 3)
    """)

    assert result.status == 0, result.stdout


def test_threads_that_each_get_a_deep_task_in_turn_are_steady(shop):
    """The pages of a thread's frames stay with it once they have been used."""
    result = shop.check("""
        import itertools, queue, threading
        inboxes, turns = [queue.Queue() for _ in range(40)], itertools.count()
        def descend(depth):
            return depth and descend(depth - 1)
        def serve(inbox):
            while True:
                descend(inbox.get())
                inbox.task_done()
        for inbox in inboxes:
            threading.Thread(target=serve, args=[inbox], daemon=True).start()
        def step():
            inbox = inboxes[next(turns) // 10 % 40]
            inbox.put(120)
            inbox.join()
    """)

    assert result.verdict == "steady", result.stdout


def test_thread_that_recurses_for_each_task_is_a_leak(shop):
    result = shop.check("""
        import queue, threading
        inbox = queue.Queue()
        def serve(a=0, b=0, c=0, d=0, e=0, f=0):
            inbox.get()
            inbox.task_done()
            serve()
        threading.Thread(target=serve, daemon=True).start()
        def step():
            inbox.put(1), inbox.put(2)
            inbox.join()
    """)

    assert result.verdict == "leak", result.stdout
    assert result.first["holder"] == "<thread running serve>"
    assert "recursion" in result.first["advice"]


def test_tasks(shop):
    result = shop.check(
        """
        import asyncio
        async def poll():
            await asyncio.sleep(3600)
        async def step():
            asyncio.create_task(poll()), asyncio.create_task(poll())
    """,
        "--max-growth-per-unit",
        "1MiB",
        units=2000,
    )

    assert result.first["resources_per_unit"] == only("tasks", 2)
    assert result.first["resources"][0]["what"] == "parked at agent.py:4"
    result.assert_explained()


def test_kept_subprocesses_go_with_their_holder_and_do_not_outlive_the_check(shop):
    source = """
        import subprocess
        servers = []
        def step():
            server = subprocess.Popen(["sleep", "600"], start_new_session=True)  # site
            open("pid", "w").write(str(server.pid))
            servers.append(server) if {leak} else (server.kill(), server.wait())
    """

    result = shop.check(source.format(leak=True), units=60)

    [finding] = result.report["findings"]
    assert (finding["holder"], finding["kind"]) == ("agent.servers", "process")
    assert finding["resources_per_unit"] == only("processes", 1)
    assert finding["children"]["bytes_per_unit"] > 50_000
    result.assert_explained()
    shop.wait_until_gone(int((shop.folder / "pid").read_text()))
    assert shop.check(source.format(leak=False), units=60).verdict == "steady"


def test_orphans_of_a_shell(shop):
    source = """
        import subprocess
        def step():
            subprocess.run("sleep {} >/dev/null 2>&1 &", shell=True)  # site
    """

    result = shop.check(source.format(600), units=60)

    assert (result.first["kind"], result.first["site"]["line"]) == (
        "process",
        shop.line_of("# site"),
    )
    assert result.first["resources"][0]["what"] == "orphaned sleep"
    assert "killpg" in result.first["advice"]
    assert shop.check(source.format(0), units=60).verdict == "steady"


def test_event_loops_table_of_descriptors_is_no_finding_beside_what_keeps_them_open(shop):
    source = """
        import asyncio, socket
        connections = []
        async def step():
            near, far = socket.socketpair()
            reader, writer = await asyncio.open_connection(sock=near)
            connections.append((writer, far, bytes(20_000)))
            if not {leak}:
                connections.clear(), writer.close(), far.close()
    """

    [finding] = shop.check(source.format(leak=True), units=200).report["findings"]

    assert (finding["holder"], finding["kind"]) == ("agent.connections", "connection")
    assert shop.check(source.format(leak=False), units=200).verdict == "steady"
