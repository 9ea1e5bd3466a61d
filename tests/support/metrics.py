"""A status from which every metric is exported."""

from stanch._metrics.analysis_client import Analysis, Leak, PeakFigures
from stanch._metrics.recent_peaks import RecentPeak
from stanch._metrics.status import Status
from stanch._model.report import Verdict


def full_status():
    figures = "resident_bytes limit_bytes seconds_to_limit descriptors threads gpu_bytes"
    return Status(
        analysis=Analysis(Verdict.LEAK, 1, [Leak("0", "a", "cache", 1, 1)], "", ""),
        peaks=[RecentPeak(PeakFigures("allocation", "killed", "a.py:1 in f", 2, 1, (1, 1)), 1)],
        recycles={"age": 1},
        failures={"oom": 1},
        **dict.fromkeys(figures.split(), 1),
    )
