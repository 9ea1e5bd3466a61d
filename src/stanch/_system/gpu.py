"""GPU memory per process, from NVIDIA's driver. Read in the launcher, never in the program."""

import ctypes
from collections.abc import Collection
from functools import cache
from typing import Any


@cache
def _nvml() -> Any:
    """The initialised library, or None on a machine without the driver."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def gpu_bytes(pids: Collection[int]) -> int | None:
    """None when the driver reports none of them, as it may not inside a container."""
    nvml = _nvml()
    if nvml is None:
        return None
    try:
        devices = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        users = [
            each for device in devices for each in nvml.nvmlDeviceGetComputeRunningProcesses(device)
        ]
    except nvml.NVMLError:
        return None
    sizes = [
        each.usedGpuMemory for each in users if each.pid in pids and each.usedGpuMemory is not None
    ]
    return sum(sizes) if sizes else None
