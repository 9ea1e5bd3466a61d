"""Load the probe into a Python that is running without it.

Either route only queues a call, which the main thread makes when it next runs Python code.
`_probe/live/injected.py` is that call.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ..._model.errors import StanchError
from ..._probe.environment import BOOT_FOLDER
from ..._probe.live import injected
from .injection_progress import Arrival

HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")
OUR_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_GDB_SECONDS = 60
_REMOTE_EXEC_SECONDS = 2
_VERSION = re.compile(
    r"/(?:lib)?python(\d\.\d+t?)[dm]*(?:\.so[.\d]*)?(?: \(deleted\))?$", re.MULTILINE
)
_RIGHTS = (
    "It needs the right to trace that process: run as root, or with the SYS_PTRACE capability in a "
    "container."
)
_UPGRADE = "Try a newer gdb, or restart the program under stanch run."
_TRY_GDB = "If Python refused the script, its stderr says why, and --inject with gdb may work."
_RESTART = "To be sure of the probe, restart it under stanch run, or call stanch.start() in it."

# The text goes into fresh pages, since the thread that gdb stopped may hold malloc's lock.
_GDB_SCRIPT = """
set language c
sharedlibrary libpython
sharedlibrary libc[.-]
handle all nostop noprint pass
set $text = ((long (*)(long, long, int, int, int, long)) mmap)(0, {size}, 3, 0x22, -1, 0)
restore source binary $text
set $queue = (int (*)(void *, long)) Py_AddPendingCall
printf "queued %d\\n", $queue((void *) &PyRun_SimpleString, $text)
"""


def python_version(pid: int) -> str | None:
    """Such as "3.12", going by the files that it has mapped. None for a program that is no Python."""
    with suppress(OSError):
        if found := _VERSION.search(Path(f"/proc/{pid}/maps").read_text(errors="replace")):
            return found[1]
        if os.path.samefile(f"/proc/{pid}/exe", sys.executable):
            return OUR_VERSION
    return None


def sees_our_files(pid: int) -> bool:
    try:
        folders = BOOT_FOLDER, "/tmp", tempfile.gettempdir()
        return all(os.path.samefile(f"/proc/{pid}/root{each}", each) for each in folders)
    except OSError:
        return False


class Injector:
    def __init__(self, address: str, *, may_use_gdb: bool) -> None:
        self._address = address
        self._may_use_gdb = may_use_gdb
        self._arrivals: dict[int, Arrival] = {}
        self._refusals: dict[int, str] = {}
        self._scripts: dict[int, Path] = {}

    def inject(self, pid: int) -> None:
        """Queue the call. If that fails, `obstacles` says why."""
        try:
            arrival = self._arrivals[pid] = Arrival(pid)
            boot_file = os.path.join(BOOT_FOLDER, "sitecustomize.py")
            source = Path(injected.__file__).read_text()
            source += f"begin({boot_file!a}, {self._address!a}, {arrival.progress_file!a})\n"
            if HAS_REMOTE_EXEC:
                self._remote_exec(pid, source)
                arrival.note_queued()
                if not (self._may_use_gdb and shutil.which("gdb") and _is_ignored(arrival)):
                    return
                self._scripts[pid].write_text("")
            _rehearse()
            _call_with_gdb(pid, source)
            arrival.note_queued()
        except psutil.NoSuchProcess:
            self._refusals[pid] = "It ended before the probe had loaded."
        except (StanchError, OSError) as error:
            self._refusals[pid] = f"{str(error).rstrip('.')}."

    def obstacles(self) -> dict[int, str]:
        """For each process that has not loaded the probe, why not and what to do."""
        found = {}
        for pid, arrival in self._arrivals.items():
            if pid not in self._refusals and (obstacle := arrival.obstacle()):
                found[pid] = f"{obstacle} {self._next_step(arrival)}"
        return {**found, **self._refusals}

    def _next_step(self, arrival: Arrival) -> str:
        has_tried_gdb = not HAS_REMOTE_EXEC or (self._may_use_gdb and shutil.which("gdb"))
        if has_tried_gdb or arrival.has_begun or arrival.main_thread_has_slept:
            return _RESTART
        return f"{_TRY_GDB} {_RESTART}"

    def close(self) -> None:
        """A process that has yet to run its script would complain if the file were gone."""
        for pid, script in self._scripts.items():
            with suppress(OSError):
                if self._arrivals[pid].has_begun or not psutil.pid_exists(pid):
                    script.unlink()
                else:
                    script.write_text("")
        for arrival in self._arrivals.values():
            arrival.close()

    def _remote_exec(self, pid: int, source: str) -> None:
        # Readable by all, since the process may be another user's. It holds no secret.
        descriptor, name = tempfile.mkstemp(prefix="stanch-attach-", suffix=".py", dir="/tmp")
        with open(descriptor, "w") as file:
            os.fchmod(descriptor, 0o644)
            file.write(source)
        try:
            sys.remote_exec(pid, name)  # type: ignore[attr-defined, unused-ignore]
        except (OSError, RuntimeError) as error:
            os.unlink(name)
            hint = _RIGHTS if isinstance(error, PermissionError) else ""
            raise StanchError(
                f"sys.remote_exec failed: {str(error).rstrip('.')}. {hint}".strip()
            ) from None
        self._scripts[pid] = Path(name)


def _is_ignored(arrival: Arrival) -> bool:
    """Python reads the script in the main thread, which a program that forbids blocking may refuse."""
    deadline = time.monotonic() + _REMOTE_EXEC_SECONDS
    while not arrival.has_begun and time.monotonic() < deadline:
        time.sleep(0.02)
    return not arrival.has_begun and not arrival.main_thread_has_slept


@cache
def _rehearse() -> None:
    """An old gdb cannot restore the registers of some new processors. Let a process of ours find out."""
    idle = [sys.executable, "-I", "-S", "-c", "print(flush=True); open(0).read()"]
    pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(idle, **pipes) as double:
        assert double.stdout is not None
        double.stdout.readline()
        _call_with_gdb(double.pid, "print('called')")
        if double.communicate()[0] != b"called\n" or double.returncode:
            raise StanchError(f"A trial of gdb on a spare process went wrong. {_UPGRADE}")


def _call_with_gdb(pid: int, source: str) -> None:
    text = f"exec({source!a}, {{}})\0".encode()
    settings = ["auto-load off", "auto-solib-add off", "debuginfod enabled off"]
    command = ["gdb", "-nx", "-batch", "-readnever", "-p", str(pid), "-x", "script"]
    command += [word for each in settings for word in ("-iex", f"set {each}")]
    with tempfile.TemporaryDirectory(prefix="stanch-") as folder:
        Path(folder, "source").write_bytes(text)
        Path(folder, "script").write_text(_GDB_SCRIPT.format(size=len(text)))
        output = _run_to_its_end(command, folder)
    if "queued 0" in output:
        return
    lines = [
        line.strip() for line in output.splitlines() if line.strip() and "detached" not in line
    ]
    refusal = next((line for line in lines if line.startswith("ptrace")), None)
    cause = refusal or (lines or ["it said nothing"])[-1]
    raise StanchError(f"gdb failed: {cause[:200].rstrip('.')}. {_RIGHTS if refusal else _UPGRADE}")


def _run_to_its_end(command: list[str], folder: str) -> str:
    """Killing gdb in the middle of a call would leave the program with the call's registers."""
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "LC_ALL": "C"},
        errors="replace",
        start_new_session=True,
    ) as gdb:
        try:
            return gdb.communicate(timeout=_GDB_SECONDS)[0]
        except subprocess.TimeoutExpired:
            gdb.terminate()
            return gdb.communicate()[0] + f"\nit took over {_GDB_SECONDS} s"
        except KeyboardInterrupt:
            gdb.communicate()
            raise
