"""From a stored recording to its report."""

from dataclasses import dataclass
from pathlib import Path

from .._analysis.diagnose import diagnose
from .._model.errors import RecordingError
from .._model.recording import Recording, read_recording, read_run
from .._model.report import Report
from .sources import read_line


@dataclass(frozen=True)
class Judged:
    report: Report
    recordings: list[Recording]
    """One for each process that was judged, the worst first."""


def judge(folder: Path) -> Judged:
    recording = read_recording(folder, read_run(folder))
    if recording.problems and not recording.checkpoints:
        raise RecordingError(
            f"{folder} has no checkpoint that can be read. {recording.problems[0]}"
        )
    return Judged(diagnose(recording, read_line), [recording])
