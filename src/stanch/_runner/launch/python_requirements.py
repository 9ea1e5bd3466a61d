"""Check that the probe can run here, and in the Python that the user chose."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec

from ..._model.errors import StanchError, UsageError

_NEEDS = "Finding leaks needs 64-bit Linux and CPython 3.11 to 3.15 with the GIL"

# Prints the version and ABI. This is valid in any Python, so that even a very old one can answer.
_IDENTIFY = (
    "import sys, sysconfig; print('stanch %d.%d %s' % "
    "(sys.version_info[0], sys.version_info[1], sysconfig.get_config_var('SOABI')))"
)


def require_core() -> None:
    if sys.platform != "linux":
        raise StanchError(
            f"{_NEEDS}, and this is {platform.system()}. Run stanch in a Linux container or in WSL."
        )
    if find_spec("stanch._native._core") is not None:
        return
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    is_supported = sys.implementation.name == "cpython" and sys.version_info < (3, 16)
    if free_threaded or not is_supported or sys.maxsize <= 2**32:
        this = f"{platform.python_implementation()} {platform.python_version()}"
        raise StanchError(
            f"{_NEEDS}, and this is {'free-threaded ' if free_threaded else ''}{this}. "
            "Install stanch under one of those."
        )
    raise StanchError(
        "Stanch was installed without its C core, which could not be compiled. Install a C compiler "
        "and Python's headers (on Debian: apt install gcc python3-dev), then install stanch again, "
        "with --force-reinstall --no-cache-dir."
    )


def find_python(given: str | None) -> str:
    """Resolve --python, which is an executable, a name on PATH or a virtual environment's folder."""
    if given is None:
        return sys.executable
    path = os.path.expanduser(given)
    python = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if python is None:
        raise UsageError(f"--python {given}: no such program. Give a path like .venv/bin/python.")
    try:
        answer = (
            subprocess.run(
                [python, "-E", "-S", "-c", _IDENTIFY],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=30,
                check=False,
            )
            .stdout.decode(errors="replace")
            .split()
        )
    except (OSError, subprocess.TimeoutExpired):
        answer = []
    if len(answer) != 3 or answer[0] != "stanch":
        raise UsageError(
            f"--python {given} does not run as Python. Give a path like .venv/bin/python."
        )
    if answer[2] != sysconfig.get_config_var("SOABI"):
        ours = f"{sys.version_info.major}.{sys.version_info.minor}"
        theirs = f"Python {answer[1]}" if answer[1] != ours else f"another build ({answer[2]})"
        raise UsageError(
            f"--python {given} is {theirs}, but this stanch was built for Python {ours}. "
            "Install stanch under that Python, in any environment, and run it from there."
        )
    return os.path.abspath(python)
