"""Make the C core ready in this process."""

import atexit
import os
import sys

from .._native import _core
from .environment import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Samples per second of CPU, for a live program and for a check's calls. Each costs a few microseconds.
GENTLE_SAMPLING = 800
DENSE_SAMPLING = 300_000

FIELD_SEPARATOR = "\x1f"


def prepare(own_code: str = "") -> None:
    """Set up the core. Files under `own_code` count as the user's code even if they are installed."""
    libraries = [os.path.dirname(os.__file__) + os.sep, PACKAGE + os.sep]
    if sys.executable and os.path.basename(scripts := os.path.dirname(sys.executable)) == "bin":
        libraries.append(scripts + os.sep)  # a script such as bin/gunicorn is in every stack
    _core.prepare(_prefixes([own_code]), _prefixes(libraries), _read_torch_counters)
    atexit.unregister(_core.sample)
    atexit.register(_core.sample, 0)


def pack(*fields: str) -> bytes:
    """Encode `fields` as a message for the control page."""
    text = FIELD_SEPARATOR.join(f.replace(FIELD_SEPARATOR, " ").replace("\0", " ") for f in fields)
    return text.encode("utf-8", "backslashreplace")


def _read_torch_counters(cuda: "Any") -> tuple[int, int]:
    stats = [cuda.memory_stats(device) for device in range(cuda.device_count())]
    return (
        sum(each.get("allocated_bytes.all.current", 0) for each in stats),
        sum(each.get("reserved_bytes.all.current", 0) for each in stats),
    )


def _prefixes(paths: list[str]) -> bytes:
    return b"".join(path.encode("utf-8", "surrogatepass") + b"\0" for path in paths if path)
