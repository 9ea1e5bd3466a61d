"""The figures that are published. The launcher's loop writes them, and other threads only read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .analysis_client import Analysis
from .recent_peaks import RecentPeak


@dataclass(frozen=True, kw_only=True)
class Status:
    """A figure that was not measured is None, and is left out of the metrics."""

    resident_bytes: int | None = None
    limit_bytes: int | None = None
    seconds_to_limit: float | None = None
    descriptors: int | None = None
    threads: int | None = None
    gpu_bytes: int | None = None
    has_probe: bool = False
    analysis: Analysis | None = None
    peaks: Sequence[RecentPeak] = ()
    why_unready: str | None = "The program is starting."
    recycles: Mapping[str, int] = field(default_factory=dict)
    failures: Mapping[str, int] = field(default_factory=dict)
