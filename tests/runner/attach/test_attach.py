"""`stanch attach` by each route, on a server that must go on serving."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.needs import require
from support.serving import fetch, free_port, traffic, wait_until, wait_until_serving

pytestmark = pytest.mark.slow

SERVER = """
    import os, sys
    from wsgiref.simple_server import WSGIRequestHandler, make_server
    if os.environ.get("EMBEDDED"):
        import stanch
        assert stanch.start()
    transcripts = []
    def app(environ, start_response):
        if environ["PATH_INFO"] != "/health":
            transcripts.append(bytes(20_000))  # site
        start_response("200 OK", [])
        return [b"ok"]
    WSGIRequestHandler.log_message = lambda *arguments: None
    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""

STRICT_SERVER = """
    import os, sys, blockbuster, uvicorn
    transcripts = []
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            guard = blockbuster.BlockBuster()
            if os.environ["MAY_READ"]:
                del guard.functions["io.BufferedReader.read"]
            return guard.activate()
        try:
            os.getcwd()
        except blockbuster.BlockingError:
            if scope["path"] != "/health":
                transcripts.append(bytes(20_000))  # site
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"ok"})
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
"""

GEVENT_SERVER = f"""
    from gevent import monkey
    monkey.patch_all()
    {SERVER}
"""

HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")


@contextmanager
def serving(shop, *launcher, source=SERVER, may_complain=False, **env):
    shop.write("agent.py", source)
    port = free_port()
    command = [sys.executable, *launcher, "agent.py", str(port)]
    options = {"env": {**os.environ, **env}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=shop.folder, **options) as server:
        try:
            wait_until_serving(port, server)
            with traffic(port, clients=2, pause=0.01) as statuses:
                yield server
                served = len(statuses)
                wait_until(lambda: len(statuses) > served + 10, "requests after detaching")
            assert set(statuses) == {200}
            assert fetch(port) == (200, b"ok")
        finally:
            server.terminate()
        complaints = server.stderr.read()
        assert "stanch:" not in complaints
        assert may_complain or "Traceback" not in complaints


def attach(shop, pid, *flags):
    return shop.stanch("attach", pid, "--json", "report.json", *flags)


def assert_names_the_holder(shop, result):
    assert (result.status, result.first["holder"]) == (0, "agent.transcripts"), result.stderr
    assert result.first["site"]["line"] == shop.line_of("# site")
    assert result.first["bytes_per_unit"] == pytest.approx(20_000, rel=0.05)
    assert "per request" in result.stdout


def require_the_right_to_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and int(scope.read_text()) > (2 if os.geteuid() == 0 else 0):
        pytest.skip("no right to trace")


def notes_of(result):
    return " ".join(result.report["notes"])


def require_the_right_to_inject():
    require_the_right_to_trace()
    require(HAS_REMOTE_EXEC or shutil.which("gdb"), "gdb")


def probe_threads(pid):
    return [e for e in Path(f"/proc/{pid}/task").glob("*/comm") if e.read_text() == "stanch\n"]


def test_over_the_control_socket_of_stanch_run(shop):
    with serving(shop, "-m", "stanch", "run") as launcher:
        result = attach(shop, launcher.pid, "--duration=8s", "--out=recording")
        [program] = [e for e in psutil.Process(launcher.pid).children() if probe_threads(e.pid)]
        at_once = attach(shop, program.pid, "--fail-on-leak")

    assert_names_the_holder(shop, result)
    assert (at_once.status, at_once.stderr, at_once.first["holder"]) == (1, "", "agent.transcripts")
    assert "agent.transcripts" in shop.stanch("report", "recording").stdout


def test_over_the_control_socket_of_stanch_start(shop):
    with serving(shop, EMBEDDED="1") as server:
        assert_names_the_holder(shop, attach(shop, server.pid, "--duration=8s"))


def test_by_remote_exec_or_gdb_twice_over(shop):
    require_the_right_to_inject()

    with serving(shop) as server:
        descriptors = min(psutil.Process(server.pid).num_fds() for _ in range(200))
        for _ in range(2):
            assert_names_the_holder(shop, attach(shop, server.pid, "--duration=8s", "--inject"))
            wait_until(lambda: not probe_threads(server.pid), "the probe's thread to end")
        wait_until(lambda: psutil.Process(server.pid).num_fds() <= descriptors, "its descriptors")
        assert not psutil.Process(server.pid).children()


@pytest.mark.parametrize("may_read", ["", "1"] if HAS_REMOTE_EXEC else [""])
def test_program_that_forbids_blocking_calls_in_its_loop(shop, may_read):
    """Unless it may read files, sys.remote_exec fails with a traceback, and gdb takes over."""
    require_the_right_to_trace()
    if not may_read:
        require(shutil.which("gdb"), "gdb")
    may_complain = HAS_REMOTE_EXEC and not may_read

    with serving(
        shop, source=STRICT_SERVER, may_complain=may_complain, MAY_READ=may_read
    ) as server:
        result = attach(shop, server.pid, "--duration=8s", "--inject")

    assert_names_the_holder(shop, result)


def test_program_whose_threads_are_greenlets(shop):
    require_the_right_to_inject()

    with serving(shop, source=GEVENT_SERVER) as server:
        descriptors = min(psutil.Process(server.pid).num_fds() for _ in range(200))
        assert_names_the_holder(shop, attach(shop, server.pid, "--duration=8s", "--inject"))
        wait_until(lambda: psutil.Process(server.pid).num_threads() == 1, "our threads to end")
        wait_until(lambda: psutil.Process(server.pid).num_fds() <= descriptors, "its descriptors")


FORBIDS_IMPORTS = """
def audit(event, details):
    if event == "import" and "stanch" in details[0]:
        raise PermissionError("no new modules here")
sys.addaudithook(audit)
"""
HAS_NO_ROOM_FOR_A_THREAD = "import threading; threading.stack_size(1 << 60)"
HAS_NO_DESCRIPTOR_LEFT = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))"


@pytest.mark.parametrize(
    ("preamble", "cause"),
    [
        pytest.param(FORBIDS_IMPORTS, "PermissionError: no new modules here", id="imports"),
        pytest.param(HAS_NO_ROOM_FOR_A_THREAD, "can't start new thread", id="threads"),
        pytest.param(HAS_NO_DESCRIPTOR_LEFT, "all 3 of its file descriptors", id="descriptors"),
    ],
)
def test_loading_that_fails_is_explained_by_its_cause(shop, preamble, cause):
    require_the_right_to_inject()
    source = f"import select, sys\n{preamble}\nprint(flush=True)\n"
    source += "while not select.select([0], [], [], 0.01)[0]: pass\nprint('fine')"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", source], text=True, **pipes) as program:
        program.stdout.readline()

        result = attach(shop, program.pid, "--duration=2s", "--inject")

        output, complaints = program.communicate()
    assert cause in notes_of(result)
    assert "main thread" not in result.stdout
    # Python itself complains of a script that it cannot open.
    assert not complaints or (HAS_REMOTE_EXEC and "Can't open debugger script" in complaints)
    assert output == "fine\n"


def test_resource_tracker_of_multiprocessing_is_left_alone(shop):
    require_the_right_to_inject()
    source = "import multiprocessing.resource_tracker as tracker, select\n"
    source += "tracker.ensure_running(); print(flush=True)\n"
    source += "while not select.select([0], [], [], 0.01)[0]: pass"
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as program:
        program.stdout.readline()
        [tracker] = psutil.Process(program.pid).children()

        result = attach(shop, program.pid, "--duration=2s", "--inject")

    assert f"Process {tracker.pid}" not in notes_of(result)
    assert tracker.pid not in [each["pid"] for each in result.report["processes"]]


def test_main_thread_that_never_wakes_is_explained_and_unharmed(shop):
    require_the_right_to_trace()
    source = "print(flush=True); input(); print('fine')"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", source], text=True, **pipes) as sleeper:
        sleeper.stdout.readline()

        result = attach(shop, sleeper.pid, "--duration=1s", "--inject")

        assert "main thread, which has to begin the loading, did not wake" in notes_of(result)
        assert result.report["checkpoints"] > 0  # read from outside instead
        assert sleeper.communicate("\n") == ("fine\n", "")


def test_without_inject_it_names_the_holder_from_outside(shop):
    require_the_right_to_trace()
    with serving(shop) as server:
        result = attach(shop, server.pid, "--duration=8s")
        assert "stanch" not in Path(f"/proc/{server.pid}/maps").read_text().replace(sys.prefix, "")

    assert (result.status, result.verdict) == (0, "leak"), result.stdout
    assert (result.first["holder"], result.first["site"]) == ("agent.transcripts", None)
    assert result.first["bytes_per_second"] > 20_000
    assert "needs the probe" in notes_of(result)
    assert "sampler" not in result.stdout
    assert "stanch.unit" not in result.stdout


def test_objects_that_point_into_memory_of_their_own_are_suspected(shop):
    require_the_right_to_trace()
    source = """
        import decimal, mmap, time
        prices, pages = [], []
        print(flush=True)
        for _ in range(3000):
            prices.extend(decimal.Decimal(10**200 + each) for each in range(5))
            pages.append(mmap.mmap(-1, 1 << 17, flags=mmap.MAP_PRIVATE))
            pages[-1].write(b"x" * (1 << 17))
            time.sleep(0.02)
    """
    command = [sys.executable, shop.write("agent.py", source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        result = attach(shop, program.pid, "--duration=6s")
        program.kill()

    assert result.first["holder"] == "unexplained resident memory", result.stdout
    assert "ever more objects in agent.pages point into" in result.first["holds"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [("os._exit(1)", "It ended after"), ("os.execvp('cat', ['cat'])", "started another program")],
)
def test_watching_from_outside_stops_with_the_program(shop, ending, words):
    require_the_right_to_trace()
    source = f"""
        import glob, os, time
        print(flush=True)
        while not glob.glob("recording/*.checkpoint"):
            time.sleep(0.01)
        {ending}
    """
    command = [sys.executable, shop.write("agent.py", source)]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=shop.folder, **pipes) as program:
        program.stdout.readline()
        result = attach(shop, program.pid, "--duration=1h", "--out=recording")

    assert result.verdict == "inconclusive"
    assert words in " ".join(result.stdout.split())
    assert "Let it work" not in result.stdout


FORKED_WORKERS = """
    import os, threading, time
    def work(leaks):
        kept = []
        while True:
            kept.append(bytes(20_000))
            del kept[: not leaks]
            time.sleep(0.02)
    for leaks in False, True:
        if not os.fork():
            threading.Thread(target=work, args=[leaks], daemon=True).start()
            os._exit(len(os.read(0, 1)))
    print(flush=True); os.wait()
"""


def test_workers_whose_main_threads_wait_are_each_judged_from_outside(shop):
    require_the_right_to_trace()
    shop.write("agent.py", FORKED_WORKERS)
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "agent.py"], cwd=shop.folder, **pipes) as parent:
        parent.stdout.readline()

        result = attach(shop, parent.pid, "--duration=10s")

    assert (result.first["holder"], result.first["processes"]) == ("agent.work.<locals>.kept", 1)
    assert result.first["bytes_per_second"] == pytest.approx(1_000_000, rel=0.5)
    workers = [each["verdict"] for each in result.report["processes"] if each["role"] == "worker"]
    assert sorted(workers) == ["leak", "steady"]


@pytest.mark.skipif(HAS_REMOTE_EXEC, reason="it needs no gdb")
def test_inject_without_gdb(shop):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as program:
        wait_until(lambda: psutil.Process(program.pid).status() == "sleeping", "it to start")
        result = shop.stanch("attach", program.pid, "--inject", env={"PATH": ""})
        program.communicate(b"\n")

    result.assert_one_clear_message(2, "needs gdb")


def test_program_that_is_no_python_and_ends_meanwhile(shop):
    with subprocess.Popen(["sh", "-c", "cat; true"], stdin=subprocess.PIPE) as other:
        process = shop.start("attach", other.pid, "--inject", "--duration=10m")
        assert "Watching" in process.stderr.readline()
        time.sleep(0.5)
    result = shop.finish(process)

    assert result.status == 0
    assert "not a Python program" in result.stdout
    for words in ("resident memory", "descriptors from", "threads from 1 to 1"):
        assert words in " ".join(result.stdout.split())


def test_ctrl_c_reports_what_was_seen(shop):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        process = shop.start("attach", other.pid, "--duration=10m")
        process.stderr.readline()
        process.send_signal(2)

        assert "Inconclusive" in shop.finish(process).stdout


def test_dead_and_senseless_process_numbers(shop):
    with subprocess.Popen(["true"]) as zombie:
        shop.wait_until_gone(zombie.pid)
        shop.stanch("attach", zombie.pid).assert_one_clear_message(2, f"no process {zombie.pid}")
    for pid in (zombie.pid, 10**30):
        shop.stanch("attach", pid).assert_one_clear_message(2, f"no process {pid}")
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    result = shop.stanch("attach", thread.native_id)
    stop.set()
    result.assert_one_clear_message(2, f"Give its process, {os.getpid()}")


def test_another_users_process(shop):
    if os.geteuid():
        pytest.skip("only root can change its user")
    as_nobody = (
        "import os, sys, stanch._cli.commands.attach, stanch._cli.main as cli\n"
        "cli.cli.get_command = lambda *arguments: stanch._cli.commands.attach.command\n"
        "stanch._cli.commands.attach.require_core = lambda: None\n"
        "os.chdir('/'); os.setuid(65534); cli.main()"
    )
    shop.command = (sys.executable, "-c", as_nobody)

    shop.stanch("attach", os.getpid()).assert_one_clear_message(2, "another user's")


@pytest.mark.skipif(HAS_REMOTE_EXEC, reason="it needs no gdb")
def test_gdb_that_would_crash_the_program_is_found_out_first(shop):
    fatal = '#!/bin/sh\nwhile [ "$1" != -p ]; do shift; done\nkill -SEGV "$2"; echo queued 0'
    shop.write("bin/gdb", fatal).chmod(0o755)

    with serving(shop) as server:
        flags = server.pid, "--inject", "--duration=1s", "--json=report.json"
        result = shop.stanch("attach", *flags, env={"PATH": f"{shop.folder}/bin"})

    assert "A trial of gdb on a spare process went wrong" in notes_of(result)
