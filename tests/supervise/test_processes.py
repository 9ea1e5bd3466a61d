"""The supervisor as a parent: crashes, signals, orphans, process 1, and what it refuses."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time

import psutil
import pytest

from support.serving import wait_until
from support.supervised import PYTHON, is_alive

pytestmark = pytest.mark.slow

# A child, a daemon that has left the session, and one that ignores SIGTERM.
FAMILY = """
sleep 600 & echo $! >> pids
(setsid sleep 600 & echo $! >> pids)
(trap '' TERM; exec sleep 600) & echo $! >> pids
echo $$ >> pids
exec sleep 600
"""


def family(shop):
    return [int(pid) for pid in (shop.folder / "pids").read_text().split()]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_supervisor(shop, launch, number):
    service = launch("supervise", "--drain-timeout", "1s", "--", "sh", "-c", FAMILY)
    service.pid_of(1)
    wait_until(lambda: len(family(shop)) == 4, "the family never grew")
    everyone = [each.pid for each in psutil.Process(service.process.pid).children(recursive=True)]

    service.process.send_signal(number)

    assert service.process.wait(60) == (-number if number == signal.SIGKILL else 0)
    assert set(family(shop)) <= set(everyone)
    wait_until(lambda: not any(map(is_alive, everyone)), "an orphan lives on", seconds=30)


def test_supervisor_survives_being_suspended_and_continued(launch):
    service = launch("supervise", "--", "sleep", "600")
    pid = service.pid_of(1)

    for _ in range(8):  # for longer than it means to sleep
        service.process.send_signal(signal.SIGSTOP)
        time.sleep(0.25)
        service.process.send_signal(signal.SIGCONT)
        time.sleep(0.05)

    assert is_alive(pid)
    assert service.stop() == 0, service.log


def test_a_recycle_ends_the_old_instances_processes_and_only_those(shop, launch):
    service = launch("supervise", "--drain-timeout", "1s", "--", "sh", "-c", FAMILY)
    service.pid_of(1)
    wait_until(lambda: len(family(shop)) == 4, "the family never grew")

    service.process.send_signal(signal.SIGHUP)

    wait_until(
        lambda: [*map(is_alive, family(shop))] == [False] * 4 + [True] * 4, lambda: service.log
    )


def test_memory_of_the_whole_tree_counts(shop, launch):
    hog = f"{PYTHON} -S -c \"import time; kept = b'x' * 40_000_000; time.sleep(600)\""
    script = f"until [ -e go ]; do sleep 0.1; done; {hog} & (setsid {hog} &); exec sleep 600"
    service = launch("supervise", "--max-memory", "75MB", "--", "sh", "-c", script)
    service.pid_of(1)

    (shop.folder / "go").touch()

    service.wait_for("Copy 1 is being replaced: it takes")


def test_as_process_1_it_reaps_and_obeys_signals(shop, launch):
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("cannot make a PID namespace")
    script = """
    trap 'touch got-usr1' USR1
    for i in 1 2 3; do (sleep 0.1 &); done
    echo $PPID > parent
    while :; do sleep 0.1; done
    """
    service = launch("supervise", "--", "sh", "-c", script, prefix=prefix)
    service.pid_of(1)
    [first] = psutil.Process(service.process.pid).children()

    first.send_signal(signal.SIGUSR1)

    shop.wait_for("got-usr1")
    assert (shop.folder / "parent").read_text() == "1\n"
    wait_until(lambda: len(first.children()) == 2, "more than the instance and the cleanup process")
    first.terminate()
    assert service.process.wait(60) == 0


def test_a_ready_cmd_that_keeps_failing_is_quoted(shop):
    check = r"seq 50000; printf 'connection \033[31mrefused\n' >&2; exit 7"
    flags = "--ready-cmd", check, "--ready-timeout", "4s"

    result = shop.stanch("supervise", *flags, "--", "sleep", "600")

    result.assert_one_clear_message(4, "exited with status 7", r'50000 connection \x1b[31mrefused"')
    assert len(result.stderr) < 700


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_full_stderr_holds_up_the_messages_and_nothing_else(shop, is_blocking):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    os.set_blocking(writer, is_blocking)
    flags = "--max-age", "0.1s", "--ready-cmd", "true", "--out", "kept"
    service = shop.start("supervise", *flags, "--", "sleep", "600", stderr=writer)
    os.close(writer)

    shop.wait_for("kept/*/ending.json", count=2)

    service.terminate()
    with open(reader, "rb") as log:
        assert b"Copy 1 is being replaced" in log.read()
    assert service.wait(120) == 0


def test_a_service_that_ends_cleanly_is_not_restarted(shop):
    result = shop.stanch("supervise", "--", "sh", "-c", "echo once")

    assert (result.status, result.stdout) == (0, "once\n")


def test_a_worker_that_outgrows_its_limit_while_importing_is_not_recycled(shop):
    for number in range(30):
        shop.write(f"part{number}.py", "import time; time.sleep(0.06); table = b'x' * 2_000_000")
    shop.write(
        "worker.py", "for n in range(30): __import__(f'part{n}')\nimport time; time.sleep(600)"
    )

    result = shop.stanch("supervise", "--max-memory", "65MB", "worker.py")

    result.assert_one_clear_message(2, "as it starts", "Raise --max-memory")


@pytest.mark.parametrize("option", ["--listen", "--metrics"])
def test_a_busy_port_is_refused_before_the_command_starts(shop, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = shop.stanch("supervise", option, address, "--", "touch", "started")

    result.assert_one_clear_message(2, f"{option} {address}", "in use")
    assert not (shop.folder / "started").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "nothing to supervise"),
        (("--", "no-such-program"), "no command no-such-program"),
        (("--", "sleep 5"), "quotes"),
        (("--", "sleep", "{fd}"), "Add --listen"),
        (("--retries", "1", "--listen", "0", "--", "true"), "--retries is for jobs"),
        (("--listen", "http://localhost", "--", "true"), "is not an address"),
        (("--max-memory", "120%", "--", "true"), "is not a share"),
        (("--max-age", "0", "--", "true"), "--max-age: '0' is zero"),
        (("--out", "app.py", "--", "true"), "another folder"),
        (("--push-job", "x", "--", "true"), "need --pushgateway"),
        (("--ready-cmd", "no-such-program", "--", "sleep", "600"), "--ready-cmd could not be run"),
        (
            ("--max-memory", "100KiB", "--", "sleep", "600"),
            "as it starts, which is over its 100 KiB",
        ),
    ],
)
def test_wrong_usage(shop, arguments, words):
    shop.write("app.py", "")

    shop.stanch("supervise", *arguments).assert_one_clear_message(2, words)
