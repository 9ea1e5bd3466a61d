"""Own the recording of a function that is called again and again: its folder and its control page."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..._analysis.diagnose import diagnose
from ..._model.errors import StanchError
from ..._model.recording import Run, read_recording
from ..._model.report import Report
from ..._probe.environment import with_shim
from ..._recording.folders import Folder
from ..._recording.native_symbols import name_function
from ..._recording.peak_reading import with_stored_peak
from ..._recording.source_lines import read_line
from ..._system.processes import adopt_orphans, take_census
from ..capture.captures import Captures
from ..capture.control_page import map_control, open_control
from ..capture.failures import FOR_WANT_OF_MEMORY, UNDER_UNKNOWN_FILTER
from ..capture.permits import Permits
from ..launch.shim import shim_path
from .call_peaks import CallPeaks


class Recorder:
    """Makes a control page for a child to inherit, unless it is given the `descriptor` of one."""

    def __init__(self, run: Run, out: Path | None, descriptor: int | None = None) -> None:
        self._folder = Folder(run, out)
        self._is_parent = descriptor is None
        self.control, self.descriptor = (
            open_control() if descriptor is None else (map_control(descriptor), descriptor)
        )
        self.peaks = CallPeaks(run, self._folder.path, self.control)
        self._captures: Captures | None = None
        self._permits = Permits()
        self._notes: list[str] = []
        self._stop_note: str | None = None
        adopt_orphans()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self._permits.close()
        os.close(self.descriptor)
        self._folder.close()

    def environment(self) -> dict[str, str]:
        """Return the child's environment, which its probe restores. Pass it `descriptor` too."""
        return with_shim({**os.environ, "STANCH_CONTROL": str(self.descriptor)}, shim_path())

    def capture(self, pid: int, wait: Callable[[Callable[[], bool]], None]) -> bool:
        """Take a checkpoint, or return False if memory is too short. `wait` polls its argument until true."""
        if self._captures is None:
            self._captures = Captures(self.control, self._folder.path, pid, is_live=False)
        captures = self._captures

        def is_over() -> bool:
            self._permits.renew([captures])
            return not captures.is_capturing or captures.shortage is not None

        if captures.look_for_filters():
            raise StanchError(UNDER_UNKNOWN_FILTER)
        if captures.has_room():
            captures.request(take_census(pid, [os.getpid()], with_orphans=self._is_parent))
            wait(is_over)
        problem = captures.shortage or captures.failure()
        if problem and not captures.shortage and self.control.outcome not in FOR_WANT_OF_MEMORY:
            raise StanchError(problem)
        self._notes += filter(None, [problem])
        return problem is None

    def note_stop(self) -> None:
        self._stop_note = f"Stopped after {self.control.units:,} calls, before memory ran out."

    def with_peak(self, report: Report, *, has_failed: bool = False) -> Report:
        self.peaks.save(has_failed=has_failed)
        return with_stored_peak(report, self._folder.path, self._folder.run)

    def report(self) -> Report:
        recording = read_recording(self._folder.path, self._folder.run)
        report = diagnose(recording, read_line, name_function)
        notes = [*report.notes, *self._notes]
        if self._stop_note and report.growth is None:
            report = replace(report, reason=f"{self._stop_note} That was too soon for a verdict.")
        elif self._stop_note:
            notes.append(self._stop_note)
        return replace(report, units=self.control.units or None, notes=notes)
