"""Load the probe into a Python that is running without it.

There are two ways in. gdb works on every supported version. `sys.remote_exec` needs Python 3.14 or later,
and the same minor version in stanch and in the program. Either only queues the code of
`_probe/live/injected.py`, which the program's main thread executes when it next runs Python code.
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
from ..._probe.environment import BOOT_FOLDER, BOOT_SCRIPT
from ..._probe.live import injected
from ..._system.status import mapped_files, runs_executable, sees_same_file
from .injection_progress import InjectionProgress

HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")
OUR_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_GDB_SECONDS = 60
_REMOTE_EXEC_SECONDS = 2
_VERSION = re.compile(r"/(?:lib)?python(\d\.\d+t?)[dm]*(?:\.so[.\d]*)?$")
_EXTENSION = re.compile(r"\.cpython-(\d)(\d+t?)[dm]*-[^/]*\.so$")
_RIGHTS = (
    "It needs the right to trace that process: run as root, or with the SYS_PTRACE capability in a "
    "container."
)
_UPGRADE = "Try a newer gdb, or restart the program under stanch run."
_TRY_GDB = (
    "If Python refused the script, its stderr says why, and it may work once gdb is installed."
)
_NEEDS_GDB = "Loading the probe into its version of Python needs gdb."
_RESTART = "To be sure of the probe, restart it under stanch run, or call stanch.start() in it."

# The source goes into pages from mmap, since the thread that gdb stopped may hold malloc's lock.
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
    """Return a process's version of Python, such as "3.12", or None if it is not a Python."""
    files = mapped_files(pid)
    # An extension's name comes first, since a free-threaded executable may be called python3.14.
    for found in filter(None, map(_EXTENSION.search, files)):
        return f"{found[1]}.{found[2]}"
    for found in filter(None, map(_VERSION.search, files)):
        return found[1]
    return OUR_VERSION if runs_executable(pid, sys.executable) else None


def can_inject_without_gdb(pid: int) -> bool:
    return HAS_REMOTE_EXEC and python_version(pid) == OUR_VERSION


def sees_our_files(pid: int) -> bool:
    return all(sees_same_file(pid, each) for each in (BOOT_FOLDER, "/tmp", tempfile.gettempdir()))


class Injector:
    def __init__(self, address: str) -> None:
        self._address = address
        self._can_use_gdb = bool(shutil.which("gdb"))
        self._progress: dict[int, InjectionProgress] = {}
        self._refusals: dict[int, str] = {}
        self._scripts: dict[int, Path] = {}

    def inject(self, pid: int) -> None:
        """Queue the code that loads the probe. If that fails, `obstacles` says why."""
        try:
            progress = self._progress[pid] = InjectionProgress(pid)
            source = Path(injected.__file__).read_text()
            source += f"begin({BOOT_SCRIPT!a}, {self._address!a}, {progress.progress_file!a})\n"
            if can_inject_without_gdb(pid):
                self._remote_exec(pid, source)
                progress.note_queued()
                if not (self._can_use_gdb and _is_ignored(progress)):
                    return
                self._scripts[pid].write_text("")  # Only gdb's copy of the code may run.
            elif not self._can_use_gdb:
                raise StanchError(_NEEDS_GDB)
            _try_gdb_on_spare_process()
            _call_with_gdb(pid, source)
            progress.note_queued()
        except psutil.NoSuchProcess:
            self._refusals[pid] = "It ended before the probe had loaded."
        except (StanchError, OSError) as error:
            self._refusals[pid] = f"{str(error).rstrip('.')}."

    def obstacles(self) -> dict[int, str]:
        """For each process that has not loaded the probe, why not and what to do."""
        found = {}
        for pid, progress in self._progress.items():
            if pid not in self._refusals and (obstacle := progress.obstacle()):
                found[pid] = f"{obstacle} {self._next_step(progress)}"
        return {**found, **self._refusals}

    def _next_step(self, progress: InjectionProgress) -> str:
        if self._can_use_gdb or progress.has_begun or progress.main_thread_has_slept:
            return _RESTART
        return f"{_TRY_GDB} {_RESTART}"

    def close(self) -> None:
        """Delete our files, but only empty a pending script: Python complains if it is missing."""
        for pid, script in self._scripts.items():
            with suppress(OSError):
                if self._progress[pid].has_begun or not psutil.pid_exists(pid):
                    script.unlink()
                else:
                    script.write_text("")
        for progress in self._progress.values():
            progress.close()

    def _remote_exec(self, pid: int, source: str) -> None:
        # Anyone may read the script, since the process may be another user's. It holds no secret.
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


def _is_ignored(progress: InjectionProgress) -> bool:
    """Whether the main thread has run since `sys.remote_exec`, and yet has not begun the script.

    That happens in a program that forbids blocking calls, where Python cannot read the script.
    """
    deadline = time.monotonic() + _REMOTE_EXEC_SECONDS
    while not progress.has_begun and time.monotonic() < deadline:
        time.sleep(0.02)
    return not progress.has_begun and not progress.main_thread_has_slept


@cache
def _try_gdb_on_spare_process() -> None:
    """Try gdb on a process of our own, since an old gdb corrupts the registers of some new CPUs."""
    idle = [sys.executable, "-I", "-S", "-c", "print(flush=True); open(0).read()"]
    pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(idle, **pipes) as spare:
        assert spare.stdout is not None
        spare.stdout.readline()
        _call_with_gdb(spare.pid, "print('called')")
        if spare.communicate()[0] != b"called\n" or spare.returncode:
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
    """Run gdb and return its output. Never SIGKILL it: it must restore the program's registers."""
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
