"""Under `stanch run`, signals and job control reach the program as they would without it."""

import os
import pty
import signal
import time

import psutil
import pytest

from support.serving import wait_until

pytestmark = pytest.mark.slow

COUNTS_SIGNALS = """
    import signal, sys, time
    seen = []
    for name in "INT TERM USR1 HUP TTIN TTOU".split():
        signal.signal(getattr(signal, "SIG" + name), lambda number, frame: seen.append(number))
    print("ready", flush=True)
    while not seen:
        time.sleep(0.001)
    time.sleep(0.5)
    print(seen, flush=True)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the launcher", "to the group"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGTTIN", "SIGTTOU"])
def test_signal_arrives_exactly_once(shop, send, name):
    number = getattr(signal, name)
    shop.write("agent.py", COUNTS_SIGNALS)
    process = shop.start("run", "agent.py", start_new_session=True)
    assert process.stdout.readline() == "ready\n"

    send(process.pid, number)

    assert process.stdout.readline() == f"[{number}]\n"
    assert shop.finish(process).status == 0


def test_ctrl_c_at_a_terminal_arrives_exactly_once(shop):
    shop.write("agent.py", COUNTS_SIGNALS)
    keyboard, terminal = pty.openpty()
    process = shop.start("run", "agent.py", prefix=["setsid", "--ctty", "--wait"], stdin=terminal)
    assert process.stdout.readline() == "ready\n"

    os.write(keyboard, b"\x03")

    assert process.stdout.readline() == "[2]\n"
    assert shop.finish(process).status == 0
    os.close(keyboard)
    os.close(terminal)


def test_signal_reaches_a_program_that_left_the_group(shop):
    shop.write("agent.py", "if 1:\n    import os; os.setpgrp()" + COUNTS_SIGNALS)
    process = shop.start("run", "agent.py", start_new_session=True)
    process.stdout.readline()

    os.killpg(process.pid, signal.SIGTERM)

    assert process.stdout.readline() == "[15]\n"
    assert shop.finish(process).status == 0


def test_program_survives_being_suspended_and_continued(shop):
    shop.write("agent.py", COUNTS_SIGNALS)
    process = shop.start("run", "agent.py", start_new_session=True)
    assert process.stdout.readline() == "ready\n"

    for _ in range(8):  # for longer than the launcher means to sleep
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(0.25)
        os.killpg(process.pid, signal.SIGCONT)
        time.sleep(0.05)
    process.terminate()

    assert process.stdout.readline() == "[15]\n"
    assert shop.finish(process).status == 0


def test_signal_to_its_parent_does_not_bounce_back(shop):
    assert shop.run("import os, time\nos.kill(os.getppid(), 10)\ntime.sleep(0.5)").status == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the launcher", "to the group"])
def test_job_stops_and_continues_as_a_shell_expects(shop, send):
    shop.write("agent.py", "import os; print(os.getpid(), flush=True); print(input())")
    process = shop.start("run", "agent.py", process_group=0)
    program = psutil.Process(int(process.stdout.readline()))

    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTSTP):
        send(process.pid, number)
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        assert (os.WSTOPSIG(status), program.status()) == (number, psutil.STATUS_STOPPED)
        send(process.pid, signal.SIGCONT)
        wait_until(lambda: program.status() != psutil.STATUS_STOPPED, "the program stays stopped")
    for pause in (0, 0.002, 0.005, 0.009, 0.012, 0.02):
        send(process.pid, signal.SIGTSTP)
        time.sleep(pause)
        send(process.pid, signal.SIGCONT)
        time.sleep(pause)

    assert shop.finish(process, "hello\n").stdout == "hello\n"
