"""Check how much memory is available, on the machine and on its GPUs."""

from dataclasses import asdict

from .._model.health import Result, Status
from .._model.quantities import format_size
from .._system.gpu import Device, NoDriverError, visible_devices
from .._system.memory import Allowance

# With less than this share of memory free, a capture may have no room to clone the process.
_COMFORTABLE_SHARE = 0.2
_UNKNOWN = Result(Status.SKIPPED, "There is no /proc to read memory limits from.")


def check_limit(memory: Allowance | None) -> Result:
    if memory is None:
        return _UNKNOWN
    size = format_size(memory.limit_bytes)
    details: dict[str, object] = {"limit_bytes": memory.limit_bytes, "is_cgroup": memory.is_cgroup}
    if memory.is_cgroup:
        return Result(Status.OK, f"A cgroup limits memory to {size}.", details=details)
    return Result(
        Status.WARNING,
        f"There is no memory limit, so a leak can take all of this machine's {size}.",
        "Set one: resources.limits.memory in Kubernetes or Harness, --memory in Docker, "
        "MemoryMax in systemd.",
        details,
    )


def check_headroom(memory: Allowance | None, least_bytes: int) -> Result:
    if memory is None:
        return _UNKNOWN
    free = f"{format_size(memory.free_bytes)} of {format_size(memory.limit_bytes)} is free"
    advice = "Raise the limit, or stop what else is running under it."
    details: dict[str, object] = {"free_bytes": memory.free_bytes, "least_bytes": least_bytes}
    if memory.free_bytes < least_bytes:
        summary = f"{free}, which is less than --min-headroom {format_size(least_bytes)}."
        return Result(Status.FAILED, summary, advice, details)
    if memory.free_bytes < _COMFORTABLE_SHARE * memory.limit_bytes:
        summary = f"Only {free}, so captures may pause the program or be skipped."
        return Result(Status.WARNING, summary, advice, details)
    return Result(Status.OK, f"{free}.", details=details)


def check_gpus(threshold_percent: float) -> Result:
    try:
        devices = visible_devices()
    except NoDriverError:
        return Result(Status.SKIPPED, "There is no NVIDIA driver.")
    if not devices:
        return Result(Status.SKIPPED, "No GPU is visible.")
    summary = "\n".join(map(_describe, devices))
    details = {"threshold_percent": threshold_percent, "devices": list(map(asdict, devices))}
    if full := [each for each in devices if (each.used_percent or 0) > threshold_percent]:
        which = ", ".join(str(each.index) for each in full)
        advice = (
            f"That is over {threshold_percent:g}% on GPU {which}. An earlier job may have left a "
            "process behind; nvidia-smi lists them."
        )
        return Result(Status.FAILED, summary, advice, details)
    is_measured = all(each.used_percent is not None for each in devices)
    return Result(Status.OK if is_measured else Status.WARNING, summary, details=details)


def _describe(device: Device) -> str:
    name = f"GPU {device.index}" + (f" ({device.name})" if device.name else "")
    if device.used_bytes is None or not device.total_bytes:
        return f"{name} does not say how much of its memory is in use."
    used, total = format_size(device.used_bytes), format_size(device.total_bytes)
    return f"{name} has {used} of {total} in use ({device.used_percent:.0f}%)."
