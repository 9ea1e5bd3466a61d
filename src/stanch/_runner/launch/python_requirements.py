"""Check that the probe can run here, and in the Python that is to run the program."""

import platform
import runpy
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from ..._model.errors import StanchError, UsageError
from ..._probe.environment import BOOT_SCRIPT

SUPPORTED_VERSIONS = ("3.11", "3.12", "3.13", "3.14", "3.15")

_NEEDS = "Finding leaks needs 64-bit Linux and CPython 3.11 to 3.15 with the GIL"
_LONGEST_KIND = 60


def require_core() -> None:
    if sys.platform != "linux":
        raise StanchError(
            f"{_NEEDS}, and this is {platform.system()}. Run stanch in a Linux container or in WSL."
        )
    if find_spec("stanch._native._core") and find_spec("stanch._native._reader"):
        return
    if kind := _own_unsupported_kind():
        raise StanchError(f"{_NEEDS}, and this is {kind}. Install stanch under one of those.")
    raise StanchError(
        "Stanch was installed without its C core, which could not be compiled. Install a C compiler "
        "and Python's headers (on Debian: apt install gcc python3-dev), then install stanch again, "
        "with --force-reinstall --no-cache-dir."
    )


def require_supported(python: str, label: str) -> None:
    """Raise UsageError unless the probe can run in `python`, which the message calls `label`."""
    kind = _own_unsupported_kind() if python == sys.executable else _ask_unsupported_kind(python)
    if kind is None:
        raise UsageError(
            f"{label} does not run as Python. Give --python a path like .venv/bin/python."
        )
    if kind:
        raise UsageError(f"{label} is {kind}. {_NEEDS}. Choose one of those with --python.")


def explain_unsupported(pid: int, kind: str) -> str:
    """Word the message that an unsupported Python sent to the launcher in place of a probe."""
    kind = "".join(filter(str.isprintable, kind[:_LONGEST_KIND]))
    return f"Process {pid} runs {kind}, so it was not watched. {_NEEDS}."


def _own_unsupported_kind() -> str:
    kind: str = runpy.run_path(BOOT_SCRIPT)["unsupported_kind"]()
    return kind


@cache
def _ask_unsupported_kind(python: str) -> str | None:
    """Return "" for a supported Python, a description of any other, and None if it is no Python."""
    try:
        answer = subprocess.run(
            [python, "-E", "-S", BOOT_SCRIPT, "--identify"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    mark, colon, kind = answer.stdout.decode(errors="replace").strip().partition(":")
    return kind if (mark, colon) == ("stanch", ":") else None
