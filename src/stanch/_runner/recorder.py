"""Own the recording of a function that is called again and again: its folder and its control page."""

import os
from dataclasses import replace
from pathlib import Path

from .._analysis.diagnose import diagnose
from .._model.recording import Run, read_recording
from .._model.report import Report
from .._probe.environment import with_shim
from .._system.processes import adopt_orphans, take_census
from .captures import Captures
from .control import map_control, open_control
from .folders import Folder
from .shim import shim_path
from .sources import read_line


class Recorder:
    """`descriptor` is a control page that the program has made already."""

    def __init__(self, run: Run, out: Path | None, descriptor: int | None = None) -> None:
        self._folder = Folder(run, out)
        self._is_parent = descriptor is None
        self.control, self.descriptor = (
            open_control() if descriptor is None else (map_control(descriptor), descriptor)
        )
        self._captures = Captures(self.control, self._folder.path)
        self.notes: list[str] = []
        adopt_orphans()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.descriptor)
        self._folder.close()

    def environment(self) -> dict[str, str]:
        """For the program, which must also inherit `descriptor`. The probe undoes all of this."""
        return with_shim({**os.environ, "STANCH_CONTROL": str(self.descriptor)}, shim_path())

    def request(self, pid: int) -> bool:
        """Ask for a checkpoint, unless taking it could get the program killed."""
        if shortage := self._captures.shortage(pid):
            self.notes.append(shortage)
            return False
        self._captures.request(pid, take_census(pid, [os.getpid()], with_orphans=self._is_parent))
        return True

    def failure(self) -> str | None:
        return self._captures.failure()

    def report(self) -> Report:
        report = diagnose(read_recording(self._folder.path, self._folder.run), read_line)
        return replace(report, units=self.control.units or None, notes=report.notes + self.notes)
