"""What a report says of a peak. Field names are those of the JSON report."""

from dataclasses import dataclass, field
from enum import StrEnum

from .site import Site


class PeakKind(StrEnum):
    """What took the memory. Each kind has its own advice."""

    ALLOCATION = "allocation"  # one huge block, or a few
    PILE_UP = "pile_up"  # one unit, or one stretch of code, gathers many blocks
    CONCURRENCY = "concurrency"  # many units, threads, tasks or workers at once
    LEAK = "leak"  # a leak left no room
    NO_ROOM = "no_room"  # the program was nearly at its limit, and no leak was shown
    CHILD = "child"
    TMPFS = "tmpfs"
    UNKNOWN = "unknown"


class PeakOutcome(StrEnum):
    """How a peak ended, worst first."""

    KILLED = "killed"
    PROBABLY_KILLED = "probably_killed"  # no one was left to read the kernel's count of kills
    REFUSED = "refused"  # an allocation failed, which Python raises as MemoryError
    NEAR_LIMIT = "near_limit"
    SURVIVED = "survived"


@dataclass(frozen=True, kw_only=True)
class PeakPart:
    """The memory that one stack had allocated at a peak."""

    size_bytes: int
    site: Site | None
    stack: list[Site]
    """The Python frames, innermost first."""
    library: str | None = None
    """The shared library that allocated it, if Python's allocator did not."""
    native_function: str | None = None
    native_stack: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class UnitsInFlight:
    """The units that ran one handler at a peak."""

    handler: Site | None
    count: int
    oldest_seconds: float


@dataclass(frozen=True)
class PeakMark:
    """One of a run's peaks, for a chart."""

    at_seconds: float
    resident_bytes: int
    baseline_bytes: int
    outcome: PeakOutcome
    pid: int | None


@dataclass(frozen=True, kw_only=True)
class Peak:
    kind: PeakKind
    outcome: PeakOutcome
    was_fatal: bool
    summary: str
    """The sentences that follow the outcome and its colon."""
    resident_bytes: int
    baseline_bytes: int
    at_seconds: float
    """Since the run began."""
    rise_seconds: float
    pid: int | None = None
    site: Site | None = None
    stack: list[Site] = field(default_factory=list)
    site_role: str = "allocated"
    """What the site did: "allocated", "started" a child, "opened" a file, or was only "running"."""
    library: str | None = None
    native_function: str | None = None
    holder: str | None = None
    holder_bytes: int | None = None
    """What the holder had of the site's memory when stanch looked, which was during the rise."""
    asked_bytes: int | None = None
    """The size of the largest block, if huge blocks made the peak."""
    in_flight: int = 0
    unit_name: str = "unit"
    units: list[UnitsInFlight] = field(default_factory=list)
    fit: int | None = None
    """For many units at once, how many the limit has room for."""
    parts: list[PeakPart] = field(default_factory=list)
    """Largest first."""
    after_bytes: int | None = None
    """The least resident memory after the peak, if the process went on."""
    aftermath: str | None = None
    """Whether the memory came back and, if it did not, why."""
    needed_bytes: int | None = None
    """Under `check`, the most that one call had allocated at once."""
    allowed_bytes: int | None = None
    advice: str

    @property
    def is_over_allowance(self) -> bool:
        return self.allowed_bytes is not None and (self.needed_bytes or 0) > self.allowed_bytes
