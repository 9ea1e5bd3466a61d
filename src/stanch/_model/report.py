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


@dataclass(frozen=True)
class Rate:
    bytes_per_unit: int | None = None
    bytes_per_second: int | None = None

    @property
    def value(self) -> int:
        """Per unit where units were counted, and otherwise per second."""
        return (self.bytes_per_second or 0) if self.bytes_per_unit is None else self.bytes_per_unit


@dataclass(frozen=True)
class Resource:
    """Descriptors, threads, tasks or processes that pile up."""

    kind: str
    what: str
    per_unit: float | None
    per_second: float | None
    site: Site | None

    @property
    def count(self) -> float:
        return (self.per_second or 0) if self.per_unit is None else self.per_unit


@dataclass(frozen=True)
class Forecast:
    """When a limit is reached, counted from the end of the run."""

    limit: int
    units: int | None
    seconds: float | None


@dataclass(frozen=True)
class Gpu:
    held_bytes: int
    growth: Rate


@dataclass(frozen=True)
class Process:
    """One of the processes that were judged."""

    pid: int | None
    role: str
    verdict: Verdict
    units: int | None
    seconds: float | None
    resident_bytes: int | None


@dataclass(frozen=True)
class Platform:
    """Whether it is the program that grows, or the rest of its cgroup."""

    growing: str
    """One of "application", "platform", "both" and "neither"."""
    summary: str
    bytes_per_second: dict[str, int]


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
    resources: list[Resource] = field(default_factory=list)
    native: Rate = Rate()
    """The part of its bytes that lies outside the Python heap."""
    children: Rate = Rate()
    gpu: Rate = Rate()
    fingerprint: str
    advice: str
    history_bytes: list[int] = field(default_factory=list)
    processes: int = 1
    """How many processes have it."""

    @property
    def own(self) -> Rate:
        return Rate(self.bytes_per_unit, self.bytes_per_second)

    @property
    def cost(self) -> Rate:
        """Everything that it takes, here and elsewhere. This ranks the findings."""
        # For processes that no variable holds, `own` is the children's memory already.
        elsewhere = self.gpu.value + (0 if self.children == self.own else self.children.value)
        total = self.own.value + elsewhere
        return Rate(None, total) if self.bytes_per_unit is None else Rate(total, None)


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: Verdict
    program: str
    unit_name: str
    """What rates are per: "call", "request", "task", "run", "unit" or "second"."""
    units: int | None
    seconds: float | None
    checkpoints: int
    warm_up_units: int | None = None
    tolerance_bytes: int | None = None
    smallest_visible_bytes: int | None = None
    resident_bytes: int | None = None
    memory_limit_bytes: int | None = None
    limit_is_cgroup: bool = False
    memory_forecast: Forecast | None = None
    descriptor_forecast: Forecast | None = None
    growth: dict[str, Rate] | None = None
    gpu: dict[str, Gpu] | None = None
    unexplained_bytes_per_unit: int | None = None
    findings: list[Finding] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    platform: Platform | None = None
    ending: str | None = None
    """How the program ended, where that is news."""
    reason: str | None = None
    """Why the verdict is inconclusive."""
    error: str | None = None
    notes: list[str] = field(default_factory=list)
