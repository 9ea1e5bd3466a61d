"""The answer: a verdict and its findings. Field names are those of the JSON report."""

from dataclasses import dataclass, field
from enum import StrEnum

SCHEMA_VERSION = 1


class Verdict(StrEnum):
    """Worst first."""

    LEAK = "leak"
    INCONCLUSIVE = "inconclusive"
    BOUNDED = "bounded"
    STEADY = "steady"
    ERROR = "error"


class Kind(StrEnum):
    CONTAINER = "container"
    CACHE = "cache"
    CHAIN = "chain"
    CLASS = "class"
    CYCLE = "cycle"
    TASK = "task"
    THREAD = "thread"
    CONNECTION = "connection"
    PROCESS = "process"
    TENSOR = "tensor"
    NATIVE = "native"
    FRAGMENTATION = "fragmentation"


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str
    code: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    verdict: Verdict
    kind: Kind
    holder: str
    holds: str
    also_held_by: list[str] = field(default_factory=list)
    site: Site | None = None
    stack: list[Site] = field(default_factory=list)
    library: str | None = None
    bytes_per_unit: int | None
    bytes_per_second: int | None
    held_bytes: int | None
    cap_bytes: int | None = None
    resources_per_unit: dict[str, float] | None = None
    fingerprint: str
    advice: str
    history_bytes: list[int] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: Verdict
    program: str
    unit_name: str
    """What rates are per: "call", "unit" or "second"."""
    units: int | None
    seconds: float | None
    checkpoints: int
    warm_up_units: int | None = None
    tolerance_bytes: int | None = None
    smallest_visible_bytes: int | None = None
    resident_bytes: int | None = None
    memory_limit_bytes: int | None = None
    limit_is_cgroup: bool = False
    seconds_to_limit: float | None = None
    units_to_limit: int | None = None
    unexplained_bytes_per_unit: int | None = None
    unexplained_bytes_per_second: int | None = None
    findings: list[Finding] = field(default_factory=list)
    reason: str | None = None
    """Why the verdict is inconclusive."""
    error: str | None = None
    notes: list[str] = field(default_factory=list)
