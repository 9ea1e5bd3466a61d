"""A program is named after what its Python runs, and never after an argument."""

import os
import subprocess
import sys

import pytest

from stanch._model.journal import ProcessEntry
from stanch._runner.capture.control_page import Control
from stanch._runner.watch.title import Title
from support.serving import free_port, wait_until_serving

PATH = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
SECRET = "agent:hunter2"


def add(title, program, *, pid=None, checkpoints=20, app="", is_worker=False, has_ended=False):
    control = Control(finished=checkpoints, message=f"\x1f{program}\x1f/\x1f{app}".encode())
    member = ProcessEntry("", pid or os.getpid(), "", program, "/", 0)
    title.add(member, control, is_worker=is_worker)
    member.ended = 1 if has_ended else None


@pytest.mark.parametrize(
    ("command", "programs", "expected"),
    [
        ("uv", [("src/agent.py", 20)], "agent.py"),
        ("src/agent.py", [("src/agent.py", 20)], None),
        ("python3.12", [("python", 20)], None),
        ("poetry", [("/bin/poetry", 20), ("agent.py", 2)], "agent.py"),
        ("sh", [("migrate.py", 2), ("agent.py", 20), ("notify.py", 0)], "agent.py"),
        ("sh", [("ingest.py", 20), ("agent.py", 20)], None),
        ("sh", [], None),
    ],
)
def test_title_is_the_one_program_that_ran_for_long(command, programs, expected):
    title = Title(command)

    for program, checkpoints in programs:
        add(title, program, checkpoints=checkpoints, has_ended=True)

    assert title.text() == expected


def test_subprocess_that_serves_an_app_does_not_rename_its_parent():
    title = Title("uv")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        add(title, "agent.py")
        add(title, "/bin/uvicorn", pid=child.pid, app="tools:app")

    assert title.text() == "agent.py"


def assert_titled(shop, result, title):
    assert result.report["program"] == title, result.stderr
    assert f" {title}" in shop.stanch("report", "recording").stdout
    files = [each for each in shop.folder.glob("recording/**/*") if each.is_file()]
    assert not any(b"hunter2" in each.read_bytes() for each in files)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", f"python -c pass {SECRET}; python agent.py {SECRET}; true"],
        ["python", "poetry", "run", "python", "agent.py", SECRET],
    ],
    ids=["shell", "runner in Python"],
)
def test_script_behind_another_command(shop, command):
    shop.write("agent.py", "import time; time.sleep(0.3)")
    shop.write("poetry", "import os, sys; os.execvp(sys.argv[2], sys.argv[2:])")

    result = shop.stanch("run", "--out=recording", "--json=report.json", "--", *command, env=PATH)

    assert_titled(shop, result, "agent.py")


APP = """
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"ok"})
    def make(key):
        return app
"""
GUNICORN = "gunicorn --no-control-socket -k asgi -b 127.0.0.1:{port}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "title"),
    [
        (f"python -m uvicorn --header {SECRET} --port {{port}} agent:app", "agent:app"),
        (f"{GUNICORN} --name {SECRET} agent:make('hunter2')", "agent:make"),
        ("hypercorn --bind 127.0.0.1:{port} agent:app", "agent:app"),
        ("granian --interface asginl --port {port} agent:app", "agent:app"),
        ("daphne --port {port} agent:app", "agent:app"),
    ],
    ids=["uvicorn", "gunicorn", "hypercorn", "granian", "daphne"],
)
def test_server_is_named_for_the_app_that_it_loaded(shop, command, title):
    shop.write("agent.py", APP)
    port = free_port()
    words = ["env", *command.format(port=port).split()]
    process = shop.start("run", "--out=recording", "--json=report.json", "--", *words, env=PATH)

    wait_until_serving(port, process)
    process.terminate()

    assert_titled(shop, shop.finish(process), title)
