"""How `stanch check` loads and calls a target, and what it says when it cannot."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import venv

import psutil
import pytest

from support.serving import wait_until

pytestmark = pytest.mark.slow

LEAK = "history = []\ndef step():\n    history.append(bytes(5000))\n"


@pytest.mark.parametrize(
    ("target", "holder"),
    [
        ("app.bot:step", "app.bot.history"),
        ("app/bot.py:step", "app.bot.history"),
        ("app/bot.py::step", "app.bot.history"),
        (" ./app/bot.py:step() ", "app.bot.history"),
        ("app.bot:Bot.step", "app.bot.history"),
        ("dossier é/mon bot.py:step", "mon bot.history"),
        ("os.py:step", "os_.history"),
    ],
)
def test_forms_of_target(shop, target, holder):
    shop.write("app/__init__.py", "SIZE = 1")
    shop.write("app/bot.py", f"from . import SIZE\n{LEAK}class Bot:\n    step = step")
    shop.write("dossier é/mon bot.py", LEAK)
    shop.write("os.py", LEAK)

    result = shop.stanch("check", target, "--units", 40, "--json", "report.json")

    assert result.first["holder"] == holder
    assert result.first["site"]["code"] == "history.append(bytes(5000))"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_source_as_windows_saves_it(shop, encoding):
    declaration = "# coding: latin-1\n" * (encoding == "latin-1")
    source = declaration + LEAK.replace("history", "données")
    (shop.folder / "Agent.PY").write_bytes(source.replace("\n", "\r\n").encode(encoding))

    result = shop.stanch("check", "Agent.PY:step", "--units", 40, "--json", "report.json")

    assert result.first["holder"] == "Agent.données"
    assert result.first["site"]["code"] == "données.append(bytes(5000))"


@pytest.mark.parametrize(
    "definition",
    [
        "async def step(): await work()",
        "step = lambda: work()",
        "async def step(): yield await work()",
        "def step(): yield history.append(bytes(5000))",
    ],
)
def test_async_and_streaming_targets_run_to_their_end_on_one_loop(shop, definition):
    result = shop.check(
        f"""
        import asyncio
        history, loops = [], set()
        async def work():
            loops.add(asyncio.get_running_loop())
            assert len(loops) == 1
            history.append(bytes(5000))
        {definition}
        """,
        units=40,
    )

    assert (result.status, result.first["holder"]) == (1, "agent.history")


def test_units_is_the_exact_number_of_calls_and_exit_handlers_run(shop):
    shop.check(
        LEAK
        + "import atexit\natexit.register(lambda: open('calls', 'w').write(str(len(history))))",
        units=137,
    )

    assert (shop.folder / "calls").read_text() == "137"


def test_other_environment_imports_only_its_own_packages(shop):
    venv.create(shop.folder / "bare", symlinks=True)
    source = """
        import importlib.util, os, sys
        assert not any(map(importlib.util.find_spec, ["stanch", "click", "rich"]))
        assert sys.prefix.endswith("bare") and not any("stanch/" in entry for entry in sys.path)
        assert not any(name in os.environ for name in ("STANCH_CONTROL", "STANCH_LD_PRELOAD"))
        import json
        assert json.MINE
        history = []
        def step():
            history.append(bytes(5000))
    """
    shop.write("json.py", "MINE = True")
    shop.command = (sys.executable, "-P", "-m", "stanch")

    for python in ("bare/bin/python", "bare"):
        assert shop.check(source, "--python", python, units=40).first["holder"] == "agent.history"


def test_json_on_stdout_is_not_mixed_with_the_targets_output(shop):
    shop.write("agent.py", LEAK + "    print('chatter' * 5000)")

    result = shop.stanch("check", "agent.py:step", "--units", 40, "--json", "-", "--exit-zero")

    assert (result.status, json.loads(result.stdout)["verdict"]) == (0, "leak")
    assert "chatter" not in result.stderr
    assert "chatter" in shop.stanch("check", "agent.py:step", "--units", 1, "--show-output").stderr


def test_progress_bar_appears_only_on_a_terminal(shop):
    screen, terminal = pty.openpty()
    assert shop.check(LEAK, units=40).stderr == ""

    process = shop.start(
        "check", "agent.py:step", "--units", 40, stderr=terminal, env={"TERM": "xterm"}
    )

    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    os.close(screen)
    assert shop.finish(process).status == 1
    assert b"40/40" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["agent.py"], "agent.py:step"),
        (["agnet.py:step"], "Did you mean agent.py?"),
        (["nowhere.bot:step"], "no module nowhere"),
        (["agent.py:stpe"], "Did you mean step?"),
        (["agent.py:main"], "It has: step, ask"),
        (["agent.py:history"], "type list"),
        (["agent.py:ask"], "without arguments"),
        (["agent.py:step", "--python", "no-such-python"], "no such program"),
        (["agent.py:step", "--python", "true"], "does not run as Python"),
        (["agent.py:step", "--json", "no/folder.json"], "does not exist"),
        (["agent.py:step", "--out", "agent.py"], "Choose another folder"),
        (["agent.py:step", "--max-growth-per-unit", "lots"], "not a size"),
        (["agent.py:step", "--timeout", "0"], "more than zero"),
    ],
)
def test_wrong_usage(shop, arguments, words):
    shop.write("agent.py", LEAK + "def ask(question): pass")

    shop.stanch("check", *arguments).assert_one_clear_message(2, words)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "import not_installed",
            ["ModuleNotFoundError at agent.py:1", "not_installed", "--python"],
        ),
        ("\ndef step(:", ["SyntaxError at agent.py:2"]),
        ("import sys; sys.exit(2)", ["sys.exit(2)", "__main__"]),
        ("import time; time.sleep(600)", ["Importing agent.py did not end", "agent.py:1"]),
        ("def step(): len()", ["Call 1 ", "raised TypeError"]),
    ],
)
def test_target_that_never_gets_going(shop, source, words):
    result = shop.check(source, "--timeout", "1s")

    result.assert_one_clear_message(4, *words)
    assert (result.verdict, result.report["findings"]) == ("error", [])


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("raise KeyError('hunter' + '2')", ["Call 301 ", "KeyError at agent.py:5", "hunter2"]),
        ("sys.exit(0)", ["Call 301 ", "sys.exit(0)"]),
        ("os._exit(3)", ["status 3 in call 301"]),
        ("os.kill(os.getpid(), 9)", ["SIGKILL in call 301"]),
        ("ctypes.string_at(1)", ["in call 301"]),
        ("time.sleep(600)", ["Call 301 ", "within 3 s", "agent.py:5 in step", "--timeout"]),
    ],
)
def test_failure_midway_keeps_what_was_recorded(shop, mishap, words):
    source = f"import ctypes, os, sys, time\n{LEAK}    if len(history) > 300: {mishap}"

    result = shop.check(source, "--timeout", "3s")

    result.assert_one_clear_message(4, *words)
    assert (result.verdict, result.first["holder"]) == ("leak", "agent.history")
    assert result.report["error"]
    assert "hunter2" not in json.dumps(result.report)


def test_ctrl_c_reports_so_far_and_leaves_no_process(shop):
    shop.write(
        "agent.py",
        f"import os, time\n{LEAK}    if len(history) > 300: os.mkdir(f'pid{{os.getpid()}}'), time.sleep(600)",
    )
    process = shop.start(
        "check",
        "agent.py:step",
        "--units",
        400,
        "--json",
        "report.json",
        start_new_session=True,
        prefix=["env", "--default-signal=INT"],
    )
    shop.wait_for("pid*")

    os.killpg(process.pid, signal.SIGINT)

    result = shop.finish(process)
    result.assert_one_clear_message(130, "Interrupted after 300 calls")
    assert result.first["holder"] == "agent.history"
    assert not os.path.exists(f"/proc/{next(shop.folder.glob('pid*')).name[3:]}")


def test_target_dies_with_a_launcher_that_is_killed(shop):
    shop.write("agent.py", "import os, time\nos.mkdir(f'pid{os.getpid()}'), time.sleep(600)")
    with shop.start("check", "agent.py:step", "--out", "recording") as process:
        shop.wait_for("pid*")
        target = psutil.Process(int(next(shop.folder.glob("pid*")).name[3:]))

        process.kill()

    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: target.status() == psutil.STATUS_ZOMBIE, "the target to die")


def test_disk_that_fills_up_keeps_what_was_recorded(shop):
    source = (
        LEAK
        + "    if len(history) == 300: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))\nimport resource"
    )

    result = shop.check(source, "--out", "recording")

    result.assert_one_clear_message(4, "Could not write a checkpoint", "Free some space")
    assert result.first["holder"] == "agent.history"
    assert not list(shop.folder.glob("recording/*.partial"))


def test_full_disk_under_the_report_still_prints_it(shop):
    shop.write("agent.py", LEAK)

    result = shop.stanch("check", "agent.py:step", "--units", 40, "--json", "/dev/full")

    result.assert_one_clear_message(4, "No space left on device")
    assert "agent.history" in result.stdout


def test_orphan_that_has_ended_disappears_during_the_call(shop):
    source = """
        import os, subprocess, time
        def step():
            orphan = int(subprocess.check_output("sleep 0.01 >/dev/null & echo $!", shell=True))
            while os.path.exists(f"/proc/{orphan}"):
                time.sleep(0.001)
    """

    assert shop.check(source, units=24).verdict == "steady"


def test_temporary_recording_is_removed(shop):
    (shop.folder / "scratch").mkdir()

    assert shop.check(LEAK, units=40, env={"TMPDIR": str(shop.folder / "scratch")}).status == 1
    assert list((shop.folder / "scratch").iterdir()) == []


@pytest.mark.parametrize(
    ("disguise", "words"),
    [
        ("sys.platform = 'darwin'", "Linux container"),
        ("sys.platform = 'win32'; sys.modules['fcntl'] = None", "Linux container"),
        ("sys.modules['stanch._native._core'] = None", "C compiler"),
    ],
)
@pytest.mark.parametrize("command", [["demo"], ["check", "a.py:f"], ["run", "a.py"]])
def test_commands_say_what_they_need_where_the_core_is_missing(disguise, words, command):
    program = f"import runpy, shutil, sys, click, psutil; {disguise}; runpy.run_module('stanch')"

    done = subprocess.run([sys.executable, "-c", program, *command], capture_output=True, text=True)

    assert (done.returncode, done.stderr.count("\n")) == (4, 1)
    assert words in done.stderr
