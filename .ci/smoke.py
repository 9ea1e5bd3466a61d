"""Use an installed stanch, with nothing but its own dependencies. Run it with that Python.

Each step needs something that packaging can lose: the command, the C core, the preloaded library,
a data file or a dependency.
"""

import importlib
import json
import os
import pkgutil
import pty
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path

import stanch

COMMAND = Path(sysconfig.get_path("scripts"), "stanch")
PACKAGE = Path(stanch.__file__).parent
NATIVE_LEAK = """
import ctypes

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def step():
    ctypes.memset(libc.malloc(50_000), 1, 50_000)
"""
# These need an extra, or do something when they are imported.
NEED_PSYCOPG = ("._db.encodings", "._db.postgres", "._db.schemas")
NOT_IMPORTED = ("._mcp.", "stanch.integrations.", *NEED_PSYCOPG, "._shim", ".__main__")


def run(*arguments, status=0, **streams):
    done = subprocess.run(
        [COMMAND, *arguments], stdout=subprocess.PIPE, text=True, timeout=900, **streams
    )
    assert done.returncode == status, done
    return done.stdout


def is_installed_whole():
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not an installed copy"
    assert (PACKAGE / "py.typed").exists()
    assert not list(PACKAGE.rglob("*.[ch]"))
    assert {each.name for each in PACKAGE.rglob("*.so")} == {
        f"_{name}.abi3.so" for name in ("core", "reader", "shim")
    }
    for module in pkgutil.walk_packages([str(PACKAGE)], "stanch."):
        if not any(part in module.name for part in NOT_IMPORTED):
            importlib.import_module(module.name)


def demo_passes():
    printed = run("demo")
    assert "1. support_bot.bot.conversations" in printed, printed
    assert "Steady:" in printed, printed


def malloc_is_watched_from_a_terminal():
    Path("native.py").write_text(NATIVE_LEAK)
    screen, terminal = pty.openpty()
    os.environ["TERM"] = "xterm"
    files = ["--json", "leaks.json", "--html", "leaks.html"]
    with subprocess.Popen(
        ["cat"], stdin=screen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as reader:
        try:
            run("check", "native.py:step", "--units", "200", *files, status=1, stderr=terminal)
        finally:
            os.close(terminal)
        assert b"native.py:step" in reader.stdout.read(), "no progress bar was drawn"
    first = json.loads(Path("leaks.json").read_text())["findings"][0]
    assert (first["kind"], first["site"]["function"]) == ("native", "step"), first
    assert "native.py" in Path("leaks.html").read_text()


def store_keeps_what_is_logged():
    with stanch.open_store("agent.db") as store:
        with store.execution("review") as log, log.span("agent") as span:
            span.tool_call("read_file", arguments={"path": "a.py"}, result="text " * 10_000)
        [call] = store.load_execution(log.id).tool_calls()
        assert call.result == "text " * 10_000
    assert "read_file" in run("log", "agent.db", "tree")


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    is_installed_whole()
    demo_passes()
    malloc_is_watched_from_a_terminal()
    store_keeps_what_is_logged()
print(f"  stanch {stanch.__version__} works")
