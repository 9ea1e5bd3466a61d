"""Connect the C core to the launcher that started this process."""

import atexit
import os

from .._native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Samples per second of CPU. Each costs a few microseconds.
GENTLE_SAMPLING = 800
DENSE_SAMPLING = 300_000

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def attach(own_code: str = "") -> None:
    """Start sampling. Files under `own_code` are the user's even if they are installed."""
    descriptor = int(os.environ.pop("STANCH_CONTROL"))
    folder = os.environ.pop("STANCH_RECORDING")
    try:
        libraries = [os.path.dirname(os.__file__) + os.sep, PACKAGE + os.sep]
        _core.attach(
            descriptor,
            os.fsencode(folder),
            _prefixes([own_code]),
            _prefixes(libraries),
            _read_torch_counters,
        )
    finally:
        os.close(descriptor)
    _core.die_with_parent()
    atexit.register(_core.sample, 0)
    _core.sample(GENTLE_SAMPLING)


def _read_torch_counters(cuda: "Any") -> tuple[int, int]:
    stats = [cuda.memory_stats(device) for device in range(cuda.device_count())]
    return (
        sum(each.get("allocated_bytes.all.current", 0) for each in stats),
        sum(each.get("reserved_bytes.all.current", 0) for each in stats),
    )


def _prefixes(paths: list[str]) -> bytes:
    return b"".join(path.encode("utf-8", "surrogatepass") + b"\0" for path in paths if path)
