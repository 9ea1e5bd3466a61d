"""Analyse a recording in a child process, _helpers/analysis_process.py.

The launcher lives as long as the program and shares its memory limit. An analysis takes tens of
megabytes, which a child gives back when it exits. Only one analysis runs at a time.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._analysis.verdict.forecast import Ceiling
from .._model.errors import StanchError
from .._model.quantities import format_duration, format_size
from .._model.report import Verdict
from .._model.site import Site
from .._report.wording import where
from .._system.memory import allowance

HELPER_ENVIRONMENT = {"STANCH_HELPER": "1"}
"""Marks a child of the launcher that is not part of the watched program."""

_CHILD_MODULE = "stanch._helpers.analysis_process"
_TIMEOUT_SECONDS = 120
_BASE_BYTES = 24 << 20
_BYTES_PER_RECORDED_BYTE = 2
_AMPLE_UNITS = 1000
_AMPLE_SECONDS = 3600

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Leak:
    fingerprint: str
    holder: str
    kind: str
    held_bytes: int | None
    bytes_per_second: int | None


@dataclass(frozen=True)
class PeakFigures:
    kind: str
    outcome: str
    site: str
    """Empty if no line is known."""
    resident_bytes: int
    baseline_bytes: int
    latest: tuple[int | None, float]
    """The pid and the time of the latest peak with this outcome, which may be a smaller one."""

    @staticmethod
    def of(peak: dict[str, Any], marks: list[dict[str, Any]]) -> "PeakFigures":
        alike = (each for each in (peak, *marks) if each["outcome"] == peak["outcome"])
        latest = max(alike, key=lambda each: each["at_seconds"])
        return PeakFigures(
            peak["kind"],
            peak["outcome"],
            where(Site(**peak["site"])) if peak["site"] else "",
            peak["resident_bytes"],
            peak["baseline_bytes"],
            (latest["pid"], latest["at_seconds"]),
        )


@dataclass(frozen=True)
class Analysis:
    verdict: Verdict
    leaked_bytes: int
    leaks: list[Leak]
    json: str
    text: str
    units: int = 0
    seconds: float = 0
    peak: PeakFigures | None = None

    @property
    def is_conclusive(self) -> bool:
        return self.verdict not in (Verdict.INCONCLUSIVE, Verdict.ERROR)

    def supersedes(self, earlier: "Analysis") -> bool:
        """Whether this verdict replaces `earlier` in the metrics.

        A young or idle instance looks steady. So a leak verdict stands until a later instance has
        done enough work to show that the leak is gone.
        """
        if not self.is_conclusive:
            return not earlier.is_conclusive
        if earlier.verdict is not Verdict.LEAK or self.verdict is Verdict.LEAK:
            return True
        if earlier.units:
            return self.units >= min(earlier.units / 2, _AMPLE_UNITS)
        return self.seconds >= min(earlier.seconds / 2, _AMPLE_SECONDS)

    @staticmethod
    def of(report_json: str, text: str = "") -> "Analysis":
        report = json.loads(report_json)
        leaks = [
            Leak(**{name: finding[name] for name in Leak.__annotations__})
            for finding in report["findings"]
            if finding["verdict"] == Verdict.LEAK
        ]
        leaked, units = report["leaked_bytes"] or 0, report["units"] or 0
        verdict, seconds = Verdict(report["verdict"]), report["seconds"] or 0
        peak = PeakFigures.of(report["peak"], report["peaks"]) if report["peak"] else None
        return Analysis(verdict, leaked, leaks, report_json, text, units, seconds, peak)


def analyse(folder: Path, ceiling: Ceiling | None, *, memory_wait_seconds: float = 0) -> Analysis:
    """Analyse the recording, waiting up to `memory_wait_seconds` for enough free memory. Blocks."""
    arguments = ["report", *map(str, ceiling or ())]
    return Analysis.of(*json.loads(_run_child(folder, arguments, memory_wait_seconds)))


def profile(folder: Path) -> bytes:
    """Return the recording in pprof's format. Blocks."""
    return _run_child(folder, ["pprof"], 0)


def _run_child(folder: Path, arguments: list[str], memory_wait_seconds: float) -> bytes:
    with _one_at_a_time:
        try:
            _wait_for_memory(folder, memory_wait_seconds)
            child = subprocess.run(
                [sys.executable, "-P", "-m", _CHILD_MODULE, folder, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**os.environ, **HELPER_ENVIRONMENT},
                start_new_session=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise StanchError(
                f"The analysis took over {format_duration(_TIMEOUT_SECONDS)} and was ended."
            ) from None
        except OSError as error:
            raise StanchError(f"The analysis could not start: {error.strerror}.") from None
    # The launcher reaps every child, so the exit status may be lost. To show that it finished, the
    # child prints the size of its answer first.
    size, _, answer = child.stdout.partition(b"\n")
    if size != b"%d" % len(answer):
        *_, cause = "it was killed.", *child.stderr.decode(errors="replace").splitlines()
        raise StanchError(f"The analysis failed: {cause}")
    return answer


def _wait_for_memory(folder: Path, seconds: float) -> None:
    needed = _BASE_BYTES + _BYTES_PER_RECORDED_BYTE * _recorded_bytes(folder)
    deadline = time.monotonic() + seconds
    while (memory := allowance()) and memory.free_bytes < needed:
        if time.monotonic() >= deadline:
            raise StanchError(
                f"The analysis needs about {format_size(needed)}, but only "
                f"{format_size(memory.free_bytes)} of memory is left."
            )
        time.sleep(0.1)


def _recorded_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*.checkpoint"):
        with suppress(FileNotFoundError):  # The disk quota may have removed it meanwhile.
            total += path.stat().st_size
    return total
