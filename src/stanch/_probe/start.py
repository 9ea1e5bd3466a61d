"""`stanch.start()`: the probe without the launcher.

Scheduling and analysis still stay out of the program. They run in a sidecar process, which is no
child of the program's, and which ends when the last watched process does.
"""

import atexit
import errno
import hashlib
import json
import os
import runpy
import socket
import subprocess
import sys
from contextlib import suppress

from .._model.errors import UsageError
from .._model.quantities import Size, as_bytes
from .._model.shares import parse_share
from .environment import BOOT_SCRIPT, HELPER_SCRIPT

_REPORT_SECONDS = 30


def start(
    out: str | os.PathLike[str] | None = None,
    *,
    cpu_budget: str = "1%",
    max_disk: Size = "256MiB",
    always_on: bool = False,
) -> bool:
    """Watch this process and its workers as `stanch run` would, and report on stderr when it ends.

    `out` keeps the recording in that folder, and processes that give the same one share it.
    `always_on` keeps to the CPU budget from the first second, and a verdict then takes minutes. Returns
    whether the probe is on: where it cannot run, it says why on stderr and the program goes on.
    """
    try:
        share = parse_share(str(cpu_budget))
    except UsageError as error:
        raise ValueError(f"cpu_budget: {error}") from None
    folder = None if out is None else os.path.realpath(os.fsdecode(out))
    disk_bytes = as_bytes(max_disk, "max_disk")
    if not isinstance(always_on, bool):  # The text "false" from an environment variable is true.
        raise TypeError(f"always_on must be True or False, not {always_on!r}")
    limits = {"cpu_share": share, "disk_bytes": disk_bytes, "is_always_on": always_on}
    try:
        return _start(folder, {"out": folder, **limits})
    except Exception as error:
        print(
            f"stanch: the probe is off, and the program runs without it: {error}", file=sys.stderr
        )
        return False


def _start(folder: str | None, settings: dict[str, object]) -> bool:
    boot = runpy.run_path(BOOT_SCRIPT)
    # A launcher may have loaded the probe from another copy of stanch, and this copy then needs no core.
    if "_stanch._native._core" not in sys.modules and not boot["has_core"]():
        raise RuntimeError("this Python has no build of stanch's C core; stanch doctor says why")
    if boot["load"]("_stanch._native._core").is_watched():
        return True
    key = f"{os.geteuid()} {folder}".encode(errors="replace") if folder else os.urandom(16)
    address = f"stanch-{hashlib.sha256(key).hexdigest()[:24]}"
    _start_sidecar(address, settings)
    launcher = boot["load"]("_stanch._probe.environment").LauncherAddress(address)
    boot["load"]("_stanch._probe.watch").start(launcher)
    atexit.register(_wait_for_report, address)
    return True


def _start_sidecar(address: str, settings: dict[str, object]) -> None:
    """Start a sidecar at `address`. Its socket is bound here, so the probe can connect at once."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind("\0" + address)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # this folder has a sidecar already
                return
            raise
        listener.listen(128)
        settings = {
            **settings,
            "listener": listener.fileno(),
            "pid": os.getpid(),
            "name": _program_name(),
        }
        subprocess.run(
            [_python(), "-P", HELPER_SCRIPT, "sidecar", json.dumps(settings)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "STANCH_HELPER": "1"},
            pass_fds=[listener.fileno()],
            start_new_session=True,
            check=True,
        )


def _program_name() -> str:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    name: str = spec.name.removesuffix(".__main__") if spec else script
    return "python" if name in ("", "-", "-c") else name


def _python() -> str:
    """Find the interpreter. A server that embeds Python, such as uWSGI, is `sys.executable` itself."""
    if os.path.basename(sys.executable or "").startswith("python"):
        return sys.executable
    return os.path.join(sys.exec_prefix, "bin", f"python3.{sys.version_info.minor}")


def _wait_for_report(address: str) -> None:
    """Wait at exit for the sidecar's report. A container would kill the sidecar once we had ended."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection, suppress(OSError):
        connection.settimeout(_REPORT_SECONDS)
        connection.connect("\0" + address)
        connection.send(b"leave %d" % os.getpid(), socket.MSG_NOSIGNAL)
        connection.recv(1)
