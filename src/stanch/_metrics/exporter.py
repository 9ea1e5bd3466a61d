"""Keep a running program's status up to date, and serve or push it."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from .._model.errors import StanchError
from .._model.quantities import format_size
from .._model.report import Report
from .._report.json import render_json
from .._system.addresses import address_of, listen
from .._system.gpu import gpu_bytes
from .._system.memory import Allowance, allowance
from .analysis_client import Analysis, profile
from .growth_rate import LONGEST_WINDOW_SECONDS
from .instance_stats import InstanceStats
from .recent_peaks import RecentPeaks
from .settings import Telemetry
from .status import Status

if TYPE_CHECKING:
    from .pushgateway import Pusher

PRESSURE_SHARE = 0.9

_PUBLISH_SECONDS = 1
_ALWAYS_ON_PUBLISH_SECONDS = 5
_STUCK_SECONDS = 30
_CAPTURE_SECONDS = 30


class Exporter:
    """Binds its port when created, so that a busy port is refused before the program starts.

    Without an address or a gateway it does nothing, and does not import prometheus_client.
    """

    def __init__(self, telemetry: Telemetry, program: str, warn: Callable[[str], None]) -> None:
        self.status = Status()
        self._telemetry = telemetry
        self._job = PurePath(program).name
        self._warn = warn
        self._listener = listen(telemetry.address, "--metrics") if telemetry.address else None
        self._pusher: Pusher | None = None
        self._stats: InstanceStats | None = None
        self._analysis: Analysis | None = None
        self._last_noted: Analysis | None = None
        self._peaks = RecentPeaks()
        self._tended_at = time.monotonic()
        self._publish_at = 0.0
        self._why_unready: str | None = None
        self._has_failed = False
        self._capture_wanted = False
        self._capturing: InstanceStats | None = None
        self._captured = threading.Event()

    def start(self) -> None:
        """Start serving and pushing. This starts threads, so call it after any fork."""
        if self._listener:
            from .endpoint import Endpoint

            Endpoint(self._listener, self._telemetry.token, self).start()
            self._warn(f"Metrics are at http://{address_of(self._listener)}/metrics")
        if self._telemetry.gateway:
            from .pushgateway import Pusher

            self._pusher = Pusher(
                self._telemetry.gateway, self._job, lambda: self.status, self._warn
            )

    def tend(self, stats: InstanceStats | None, *, why_unready: str | None = None) -> None:
        """Update the status from the working instance, if any. Call this every second or two.

        It never raises, because the program would die with its launcher.
        """
        if not self._telemetry:
            return
        self._stats, self._tended_at = stats, time.monotonic()
        try:
            self._update(stats, why_unready)
        except Exception as error:
            if not self._has_failed:
                self._warn(f"Metrics may be out of date: stanch failed with {error!r}.")
            self._has_failed = True

    def _update(self, stats: InstanceStats | None, why_unready: str | None) -> None:
        if stats:
            stats.measure()
            stats.analyse_if_due()
            if stats.analysis and stats.analysis is not self._last_noted:
                self._last_noted = stats.analysis
                self.note(stats.analysis)
        self._tend_capture(stats)
        if why_unready != self._why_unready:
            self._why_unready, self._publish_at = why_unready, 0
        if self._tended_at >= self._publish_at:
            is_always_on = stats and stats.watcher.always_on_share
            gap = _ALWAYS_ON_PUBLISH_SECONDS if is_always_on else _PUBLISH_SECONDS
            self._publish_at = self._tended_at + gap
            self._publish(stats, why_unready)

    def note(self, analysis: Analysis) -> None:
        """Publish the verdict only if it supersedes the last one, so that alerts do not flap."""
        if analysis.peak:
            self._peaks.note(analysis.peak)
        if self._analysis is None or analysis.supersedes(self._analysis):
            self._analysis = analysis

    def count(self, recycles: Mapping[str, int], failures: Mapping[str, int]) -> None:
        self.status = replace(self.status, recycles=dict(recycles), failures=dict(failures))

    def close(self, report: Report | None = None) -> None:
        """Make the last push. `report` is the final report, if the caller has made one itself."""
        if report and self._pusher:
            self.note(Analysis.of(render_json(report)))
        self.status = replace(
            self.status,
            analysis=self._analysis,
            peaks=self._peaks.current(),
            seconds_to_limit=None,
            why_unready="The program has ended.",
        )
        if self._pusher:
            self._pusher.close()

    def _publish(self, stats: InstanceStats | None, why_unready: str | None) -> None:
        peaks = self._peaks.current()
        status = replace(self.status, analysis=self._analysis, peaks=peaks, why_unready=why_unready)
        if stats and stats.tree.pids:
            memory, limit = allowance(), stats.limit_bytes
            left, pressure = _headroom(stats.resident_bytes, limit, memory)
            window_seconds = min(stats.age_seconds / 2, LONGEST_WINDOW_SECONDS)
            rate = stats.history.bytes_per_second(window_seconds)
            status = replace(
                status,
                resident_bytes=stats.resident_bytes,
                limit_bytes=limit or (memory.limit_bytes if memory else None),
                seconds_to_limit=round(left / rate, 1) if rate and left is not None else None,
                descriptors=stats.tree.descriptors(),
                threads=stats.tree.threads,
                gpu_bytes=gpu_bytes(stats.tree.pids),
                has_probe=stats.has_probe,
                why_unready=why_unready or pressure,
            )
        self.status = status

    def _tend_capture(self, stats: InstanceStats | None) -> None:
        if self._capture_wanted and stats:
            self._capture_wanted, self._capturing = False, stats
            stats.watcher.request_checkpoints()
        elif self._capturing and not (self._capturing is stats and stats.watcher.is_capturing):
            self._capturing = None
            self._captured.set()

    # The methods below are called from the endpoint's threads.

    def why_unhealthy(self) -> str | None:
        seconds = time.monotonic() - self._tended_at
        return f"Stanch has been stuck for {seconds:.0f} s." if seconds > _STUCK_SECONDS else None

    def require_probe(self) -> InstanceStats:
        stats = self._stats
        if stats is None or not stats.has_probe:
            raise StanchError("No Python process is being watched, so there is no diagnosis.")
        return stats

    def report(self) -> str:
        if self._analysis is None:
            self.note(first := self.require_probe().analyse())
            return first.json
        return self._analysis.json

    def heap_profile(self) -> bytes:
        """Return a pprof profile, after asking for a new checkpoint and waiting a while for it."""
        stats = self.require_probe()
        self._captured.clear()
        self._capture_wanted = True
        self._captured.wait(_CAPTURE_SECONDS)
        return profile(stats.watcher.folder)


def _headroom(
    resident: int, limit: int | None, memory: Allowance | None
) -> tuple[int | None, str | None]:
    """Return the bytes left before the nearest limit, and a message if too few are left."""
    headrooms = [max(limit - resident, 0)] if limit else []
    headrooms += [memory.free_bytes] if memory else []
    pressure = None
    if limit and resident >= limit:
        pressure = f"Memory is at {format_size(resident)}, over the {format_size(limit)} limit."
    elif memory and memory.free_bytes < memory.limit_bytes * (1 - PRESSURE_SHARE):
        left, whole = format_size(memory.free_bytes), format_size(memory.limit_bytes)
        pressure = f"Only {left} of {whole} of memory is left."
    return min(headrooms, default=None), pressure
