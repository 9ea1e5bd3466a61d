"""Read GPU memory from NVIDIA's driver. This runs in the launcher, never in the program."""

import ctypes
import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any

from .._model.errors import StanchError

_TIMEOUT_SECONDS = 60


class NoDriverError(StanchError):
    pass


@dataclass(frozen=True)
class Device:
    """One GPU. A field is None if the driver does not report it."""

    index: int
    name: str | None
    uuid: str | None
    used_bytes: int | None
    total_bytes: int | None

    @property
    def used_percent(self) -> float | None:
        if self.used_bytes is None or not self.total_bytes:
            return None
        return 100 * self.used_bytes / self.total_bytes


def _start_nvml() -> Any:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        raise NoDriverError("NVIDIA's library is not installed.") from None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_DriverNotLoaded:
        raise NoDriverError("NVIDIA's driver is not loaded.") from None
    except pynvml.NVMLError as error:
        raise _driver_error(error) from None
    return pynvml


def _driver_error(cause: object) -> StanchError:
    return StanchError(f"NVIDIA's driver does not work: {cause}. See what nvidia-smi says.")


@cache
def _nvml() -> Any:
    """The initialised library, or None on a machine without a working driver."""
    try:
        return _start_nvml()
    except StanchError:
        return None


def visible_devices() -> list[Device]:
    """The GPUs that CUDA may use. Raises NoDriverError, or StanchError for a broken driver."""
    answer: Future[list[Device]] = Future()

    def ask() -> None:
        try:
            answer.set_result(_devices())
        except Exception as error:
            answer.set_exception(error)

    # Ask in a thread that can be abandoned, because a call to a hung driver never returns.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return _visible(answer.result(_TIMEOUT_SECONDS))
    except TimeoutError:
        raise _driver_error(f"it did not answer in {_TIMEOUT_SECONDS} s") from None


def _visible(devices: list[Device]) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does, stopping at the first entry that names no GPU."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return devices
    visible: set[Device] = set()
    for entry in chosen.split(","):
        if not (meant := _meant_by(entry.strip(), devices)):
            break
        visible.update(meant)
    return [each for each in devices if each in visible]


def _meant_by(entry: str, devices: list[Device]) -> list[Device]:
    """Return the GPU that an entry of CUDA_VISIBLE_DEVICES names, or all that it could name."""
    if entry.startswith("MIG-"):
        return devices
    if entry.startswith("GPU-"):
        return [each for each in devices if (each.uuid or entry).startswith(entry)]
    if not entry.isdecimal() or int(entry) >= len(devices):
        return []
    # NVML counts along the bus. By default CUDA counts the fastest first, and NVML does not say
    # which that is. The two orders agree where all the GPUs are alike.
    are_alike = len({(each.name, each.total_bytes) for each in devices}) == 1
    if are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return [devices[int(entry)]]
    return devices


def _devices() -> list[Device]:
    nvml = _start_nvml()
    unreported = (
        nvml.NVMLError_NotSupported,
        nvml.NVMLError_NoPermission,
        nvml.NVMLError_FunctionNotFound,
    )

    def ask(question: Callable[[object], Any], handle: object) -> Any:
        try:
            return question(handle)
        except unreported:
            return None

    devices = []
    try:
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            name, uuid = ask(nvml.nvmlDeviceGetName, handle), ask(nvml.nvmlDeviceGetUUID, handle)
            memory = ask(nvml.nvmlDeviceGetMemoryInfo, handle)
            used, total = (memory.used, memory.total) if memory else (None, None)
            devices.append(Device(index, name, uuid, used, total))
    except nvml.NVMLError as error:
        raise _driver_error(error) from None
    return devices


def gpu_bytes(pids: Collection[int]) -> int | None:
    """Sum the GPU memory of these processes. None if the driver lists none, as in a container."""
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
    # A process that the driver lists always holds some memory, so 0 means "not reported".
    sizes = [each.usedGpuMemory for each in users if each.pid in pids and each.usedGpuMemory]
    return sum(sizes) if sizes else None
