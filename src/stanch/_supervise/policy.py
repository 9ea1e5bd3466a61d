"""Pure functions that say when to replace an instance, and whether two instances fit in memory."""

from dataclasses import dataclass
from enum import StrEnum

from .._model.quantities import format_duration, format_size
from .._system.memory import Allowance

DEFAULT_CGROUP_SHARE = 0.8

_START_MARGIN = 1.25
_HANDOVER_SECONDS = 0.5
_LOADING_SECONDS = 30
_STILL_BYTES_PER_SECOND = 100_000
_RESERVE_SHARE = 0.1
_LARGEST_RESERVE_BYTES = 512 << 20
_FIRST_DELAY_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 30


class Reason(StrEnum):
    MEMORY = "memory"
    FORECAST = "forecast"
    CGROUP = "cgroup"
    LEAKED = "leaked"
    UNITS = "units"
    AGE = "age"
    SIGNAL = "signal"


@dataclass(frozen=True)
class Trigger:
    reason: Reason
    explanation: str


@dataclass(frozen=True)
class RecycleLimits:
    memory_bytes: int | None = None
    leaked_bytes: int | None = None
    units: int | None = None
    age_seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class InstanceVitals:
    """An instance's current figures. `age_seconds` counts from when it became ready.

    `start_bytes` is its size at that moment, and `start_seconds` is how long it took to get there.
    """

    resident_bytes: int
    bytes_per_second: float = 0
    burst_bytes_per_second: float = 0
    leaked_bytes: int = 0
    units: int = 0
    age_seconds: float = 0
    start_bytes: int = 0
    start_seconds: float = 0


def lead_seconds(start_seconds: float) -> float:
    """How long an instance goes on working, and growing, after its replacement is started."""
    return start_seconds * _START_MARGIN + _HANDOVER_SECONDS


def limit_reached(limits: RecycleLimits, vitals: InstanceVitals) -> Trigger | None:
    if limits.memory_bytes and vitals.resident_bytes >= limits.memory_bytes:
        size, limit = format_size(vitals.resident_bytes), format_size(limits.memory_bytes)
        return Trigger(Reason.MEMORY, f"it takes {size}, and its limit is {limit}")
    if limits.leaked_bytes and vitals.leaked_bytes >= limits.leaked_bytes:
        return Trigger(Reason.LEAKED, f"it has leaked {format_size(vitals.leaked_bytes)}")
    if limits.units and vitals.units >= limits.units:
        return Trigger(Reason.UNITS, f"it has done {vitals.units:,} units")
    if limits.age_seconds and vitals.age_seconds >= limits.age_seconds:
        return Trigger(Reason.AGE, f"it has run for {format_duration(vitals.age_seconds)}")
    return None


def share_used(limits: RecycleLimits, vitals: InstanceVitals) -> float:
    """The largest share that an instance has used of its memory, unit or age limit, at most 1."""
    room = limits.memory_bytes and limits.memory_bytes - vitals.start_bytes
    pairs = [
        (vitals.resident_bytes - vitals.start_bytes, room),
        (vitals.units, limits.units),
        (vitals.age_seconds, limits.age_seconds),
    ]
    return min(max((used / whole for used, whole in pairs if whole), default=0), 1)


def recycle_trigger(
    limits: RecycleLimits, vitals: InstanceVitals, memory: Allowance | None
) -> Trigger | None:
    if trigger := limit_reached(limits, vitals):
        return trigger
    if memory and memory.is_cgroup and _has_filled_cgroup(vitals, memory):
        left, whole = format_size(memory.free_bytes), format_size(memory.limit_bytes)
        return Trigger(Reason.CGROUP, f"only {left} of the cgroup's {whole} is left")
    # Replace an instance before its limit only if the replacement can start beside it, and the
    # instance has run for long enough that its growth is more than warm-up.
    lead = lead_seconds(vitals.start_seconds)
    is_worthwhile = fits_beside(vitals, memory) and vitals.age_seconds >= lead / 4
    if limits.memory_bytes and vitals.bytes_per_second and is_worthwhile:
        seconds = (limits.memory_bytes - vitals.resident_bytes) / vitals.bytes_per_second
        if seconds <= lead:
            return Trigger(
                Reason.FORECAST,
                f"it takes {format_size(vitals.resident_bytes)}, and will reach its "
                f"{format_size(limits.memory_bytes)} limit in {format_duration(seconds)}",
            )
    return None


def looks_like_loading(vitals: InstanceVitals, lifelong_bytes_per_second: float) -> bool:
    """Whether an instance is young, has done no work and has stopped growing, as after loading.

    A leak that grows in steps also pauses, so the rate over the instance's life must be low too.
    """
    is_young = vitals.age_seconds < _LOADING_SECONDS
    rate = max(vitals.burst_bytes_per_second, lifelong_bytes_per_second)
    return is_young and not vitals.units and rate < _STILL_BYTES_PER_SECOND


def _has_filled_cgroup(vitals: InstanceVitals, memory: Allowance) -> bool:
    """Whether the cgroup is nearly full, and the instance has grown enough to be to blame."""
    has_grown = vitals.resident_bytes - vitals.start_bytes >= _reserve_bytes(memory) / 2
    return has_grown and memory.free_bytes < _reserve_bytes(memory) + _growth_in_handover(vitals)


def fits_beside(vitals: InstanceVitals, memory: Allowance | None) -> bool:
    """Whether a second instance can start while this one goes on growing."""
    growth = vitals.bytes_per_second * lead_seconds(vitals.start_seconds)
    needed = vitals.start_bytes + max(growth, _growth_in_handover(vitals))
    return memory is None or memory.free_bytes >= needed + _reserve_bytes(memory)


def must_make_room(vitals: InstanceVitals, memory: Allowance | None) -> bool:
    """Whether an instance must stop now, without waiting for its replacement to be ready."""
    growth = _growth_in_handover(vitals)
    return memory is not None and memory.free_bytes < _reserve_bytes(memory) / 2 + growth


def is_exhausted(memory: Allowance | None) -> bool:
    """Whether to kill a draining instance, before the OOM killer picks a victim of its own."""
    return memory is not None and memory.free_bytes < _reserve_bytes(memory) / 5


def _growth_in_handover(vitals: InstanceVitals) -> float:
    return max(vitals.bytes_per_second, vitals.burst_bytes_per_second) * _HANDOVER_SECONDS


def _reserve_bytes(memory: Allowance) -> float:
    return min(memory.limit_bytes * _RESERVE_SHARE, _LARGEST_RESERVE_BYTES)


def delay_after(failures: int) -> float:
    """Seconds to wait after that many failures in a row."""
    return min(_FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 32), _LONGEST_DELAY_SECONDS)
