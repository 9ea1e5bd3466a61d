"""The answer: a verdict and its findings. Field names are those of the JSON report."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from .peak import Peak, PeakMark
from .site import Site as Site

SCHEMA_VERSION = 1
MOST_LARGEST = 30

RESOURCE_KINDS = {
    "fds": ("descriptor", "descriptors"),
    "threads": ("thread", "threads"),
    "tasks": ("task", "tasks"),
    "processes": ("process", "processes"),
}


def format_count(kind: str, count: float) -> str:
    figure = f"{count:.0f}" if count >= 10 else f"{count:.2g}"
    return f"{figure} {RESOURCE_KINDS[kind][figure != '1']}"


class Verdict(StrEnum):
    """The verdicts, worst first. Findings and processes are sorted in this order."""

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
    FILE = "file"
    COPY = "copy"


class Cause(StrEnum):
    """Why a finding's memory stays. docs/fixing-a-leak.md gives the evidence for each."""

    NEVER_REMOVED = "never_removed"
    BACKLOG = "backlog"
    VIEW_PINS_BUFFER = "view_pins_buffer"
    COPIES_HISTORY = "copies_history"
    NEVER_CLOSED = "never_closed"
    NEVER_ENDS = "never_ends"
    CHAIN = "chain"
    LIBRARY_GROWTH = "library_growth"
    HIDDEN_CYCLE = "hidden_cycle"
    UNCOLLECTED_CYCLE = "uncollected_cycle"
    LOST_REFERENCE = "lost_reference"
    LIMIT_NOT_REACHED = "limit_not_reached"
    FRAGMENTATION = "fragmentation"
    COPY_ON_WRITE = "copy_on_write"
    UNKNOWN = "unknown"


class GrowthShape(StrEnum):
    LINEAR = "linear"
    ACCELERATING = "accelerating"
    STAIRCASE = "staircase"
    SATURATING = "saturating"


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
    units_range: tuple[int, int] | None = None
    seconds_range: tuple[float, float] | None = None
    """The soonest and the latest that the evidence allows, where they lie far from the forecast."""
    is_speeding_up: bool = False
    includes_platform: bool = False
    """Whether growth in the rest of the cgroup was counted too."""

    @property
    def steps(self) -> float:
        """Units where units were counted, and otherwise seconds."""
        return (self.seconds or 0) if self.units is None else self.units


@dataclass(frozen=True)
class Pace:
    """How a finding grows, and how sure its rate is."""

    shape: GrowthShape = GrowthShape.LINEAR
    low_ratio: float = 1.0
    high_ratio: float = 1.0
    """The ends of a 90% interval for the rate, as ratios to the rate."""
    doubling_seconds: float | None = None
    """For growth that speeds up, the time from the end of the run until its rate has doubled."""


@dataclass(frozen=True)
class Gpu:
    held_bytes: int
    growth: Rate


@dataclass(frozen=True)
class Process:
    """One of the program's processes."""

    pid: int | None
    role: str
    verdict: Verdict
    units: int | None
    seconds: float | None
    resident_bytes: int | None
    rate: Rate | None = None
    """What its findings of that verdict keep, or None if it was not judged."""


@dataclass(frozen=True)
class Replica:
    """One of several recordings that were merged."""

    recording: str
    program: str
    verdict: Verdict
    units: int | None
    seconds: float | None
    resident_bytes: int | None
    rate: Rate | None
    """What its findings of that verdict keep, or None if it was not judged."""


@dataclass(frozen=True)
class Platform:
    """Whether it is the program that grows, or the rest of its cgroup."""

    growing: str
    """One of "application", "platform", "both" and "neither"."""
    summary: str
    bytes_per_second: dict[str, int]
    growing_parts: list[str] = field(default_factory=list)

    @property
    def is_growing(self) -> bool:
        return self.growing in ("platform", "both")


@dataclass(frozen=True)
class Hop:
    """One step of the way from a root to what piles up."""

    name: str
    what: str
    objects: int
    held_bytes: int
    is_holder: bool = False


@dataclass(frozen=True)
class Acceptance:
    """The project's decision to live with a leak."""

    reason: str
    budget: str
    excess: str | None = None
    """How the leak has outgrown its budget, if it has."""


class ChangeStatus(StrEnum):
    """What became of a leak between two recordings, worst first."""

    NEW = "new"
    WORSE = "worse"
    UNKNOWN = "unknown"
    SAME = "same"
    BETTER = "better"
    FIXED = "fixed"


@dataclass(frozen=True)
class Change:
    """One leak, in an earlier recording and in this one."""

    status: ChangeStatus
    fingerprint: str
    holder: str
    before: Rate | None
    after: Rate | None
    detail: str | None = None


@dataclass(frozen=True, kw_only=True)
class LargeHolder:
    """A holder that is large now, whether or not it grows."""

    holder: str
    holds: str
    retained_bytes: int
    """What dropping the holder would free, or dropping all of `shared_by` if there are any."""
    objects: int
    native_bytes: int = 0
    """The part of `retained_bytes` that lies outside the Python heap."""
    shared_by: list[str] = field(default_factory=list)
    processes: int = 1
    """The number of processes whose figures are added up here."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Where one process's memory lies. The parts, less `not_resident_bytes`, make the total."""

    source: Literal["process", "core"]
    pid: int | None
    total_bytes: int
    """Resident memory that no file backs or, for a core, its data pages that are not all zeros."""
    python_heap_bytes: int
    native_bytes: int | None
    unowned_native_bytes: int | None
    """The part of `native_bytes` that no Python object is known to own."""
    free_bytes: int
    unexplained_bytes: int
    not_resident_bytes: int
    is_partial: bool
    warnings: list[str]
    """The notes that a reader needs before the figures."""


class HolderStatus(StrEnum):
    GREW = "grew"
    SHRANK = "shrank"
    CAME = "came"
    WENT = "went"


@dataclass(frozen=True)
class HolderChange:
    """One holder's retained size, in an earlier snapshot and in this one."""

    status: HolderStatus
    holder: str
    before_bytes: int
    after_bytes: int


@dataclass(frozen=True)
class Comparison:
    against: str
    changes: list[Change]
    caveat: str | None = None
    is_conclusive: bool = True
    """False if either recording is inconclusive, so that `changes` may leave leaks out."""
    holders: list[HolderChange] = field(default_factory=list)
    earlier: Snapshot | None = None
    """This and `holders` are set where two snapshots are compared."""
    doubt: str | None = None
    """Why it is no proof of a fix, even if each earlier leak is gone."""


@dataclass(frozen=True)
class GateDecision:
    """Whether the report should stop a pipeline."""

    result: Literal["pass", "fail", "undecided"]
    failing: list[str]
    """The fingerprints of the leaks that fail."""
    summary: str | None
    """The reason for the result, where the verdict alone does not explain it."""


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
    native_function: str | None = None
    """The function of `native_stack` that tells most about why the native memory is allocated."""
    native_stack: list[str] = field(default_factory=list)
    """Innermost first. Each is `name in libfoo.so` or, without a name, `libfoo.so+0x1a2b`."""
    bytes_per_unit: int | None
    bytes_per_second: int | None
    held_bytes: int | None
    retained_bytes: int | None = None
    """What dropping the holder would free at the last checkpoint."""
    cap_bytes: int | None = None
    resources_per_unit: dict[str, float] | None = None
    resources: list[Resource] = field(default_factory=list)
    native: Rate = Rate()
    """The part of the finding's rate that lies outside the Python heap."""
    children: Rate = Rate()
    gpu: Rate = Rate()
    pace: Pace = Pace()
    fingerprint: str
    former_holders: list[str] = field(default_factory=list)
    former_fingerprints: list[str] = field(default_factory=list)
    """What earlier releases called this finding, where that differs. Accepted leaks match these too."""
    cause: Cause = Cause.UNKNOWN
    evidence: str | None = None
    """What was seen that shows the cause, unless `holds` already says so."""
    advice: str
    history_bytes: list[int] = field(default_factory=list)
    history_at: list[float] = field(default_factory=list)
    """The count of units, or else the seconds, at each value of `history_bytes`."""
    processes: int = 1
    """The number of processes that have this finding."""
    replicas: int = 1
    """The number of recordings that have it, where several were merged."""
    path: list[Hop] = field(default_factory=list)
    accepted: Acceptance | None = None

    @property
    def own(self) -> Rate:
        return Rate(self.bytes_per_unit, self.bytes_per_second)

    @property
    def cost(self) -> Rate:
        """The rate in this process, its children and the GPU together. It ranks the findings."""
        # For child processes that no variable holds, `own` already is the children's memory.
        elsewhere = self.gpu.value + (0 if self.children == self.own else self.children.value)
        total = self.own.value + elsewhere
        return Rate(None, total) if self.bytes_per_unit is None else Rate(total, None)

    @property
    def cost_per_second(self) -> int | None:
        if self.bytes_per_second is None:
            return None
        children = 0 if self.children == self.own else self.children.bytes_per_second or 0
        return self.bytes_per_second + (self.gpu.bytes_per_second or 0) + children

    @property
    def counts(self) -> dict[str, float]:
        """How fast descriptors, threads, tasks and processes pile up, for the kinds that do."""
        counts: dict[str, float] = {}
        for each in self.resources:
            counts[each.kind] = counts.get(each.kind, 0) + each.count
        return counts


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: Verdict
    program: str
    unit_name: str
    """What rates are per: "call", "request", "task", "run", "unit" or "second"."""
    units: int | None
    seconds: float | None
    checkpoints: int
    units_per_second: float | None = None
    start_up_seconds: float = 0
    """How long the imports and the loading took, which are not judged."""
    allocated_bytes_per_second: int | None = None
    """How fast Python allocated after warm-up, in the least busy process. It tells work from idling."""
    warm_up_units: int | None = None
    tolerance_bytes: int | None = None
    tolerated_bytes: int = 0
    """What the leaks that the tolerance excuses keep together, per unit."""
    smallest_visible_bytes: int | None = None
    smallest_visible_native_bytes: int | None = None
    resident_bytes: int | None = None
    memory_limit_bytes: int | None = None
    limit_is_cgroup: bool = False
    memory_forecast: Forecast | None = None
    descriptor_forecast: Forecast | None = None
    growth: dict[str, Rate] | None = None
    gpu: dict[str, Gpu] | None = None
    unexplained_bytes_per_unit: int | None = None
    findings: list[Finding] = field(default_factory=list)
    largest: list[LargeHolder] = field(default_factory=list)
    peak: Peak | None = None
    """The latest kill or, if there was none, the worst peak."""
    peaks: list[PeakMark] = field(default_factory=list)
    snapshot: Snapshot | None = None
    """Set only by `stanch heap`, whose verdict is always inconclusive."""
    processes: list[Process] = field(default_factory=list)
    unjudged_processes: list[Process] = field(default_factory=list)
    replicas: list[Replica] = field(default_factory=list)
    platform: Platform | None = None
    ending: str | None = None
    """A sentence on how the program ended, where the reader needs to know."""
    reason: str | None = None
    """Why the verdict is inconclusive."""
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    gate: GateDecision | None = None

    @property
    def leaks(self) -> list[Finding]:
        return [each for each in self.findings if each.verdict is Verdict.LEAK]

    @property
    def leaked_bytes(self) -> int | None:
        """The bytes that leaks kept over the whole run, accepted and tolerated leaks included."""
        if self.growth is None:
            return None
        extent = (self.seconds if self.unit_name == "second" else self.units) or 0
        if self.tolerated_bytes and not self.leaks:
            rate = self.growth["python_heap"].value + self.growth["native"].value
            return max(round(rate * extent), 0)
        total = 0.0
        for leak in self.leaks:
            # The final rate overstates a leak that speeds up, so its held bytes are the ceiling.
            here = min(leak.own.value * extent, leak.held_bytes or float("inf"))
            total += here + (leak.cost.value - leak.own.value) * extent
        return round(total)

    @property
    def fails(self) -> bool:
        return self.gate.result == "fail" if self.gate else self.verdict is Verdict.LEAK
