"""Read the peaks of a stored recording, and add the worst to its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .._analysis.peaks.events import find_events
from .._analysis.peaks.explain_peak import Sources, with_peak
from .._model.checkpoint import Checkpoint, Vitals
from .._model.errors import RecordingError
from .._model.journal import ProcessEntry
from .._model.recording import LARGEST_CHECKPOINT, Run, read_stored
from .._model.report import Report
from .._model.stored_peak import heap_path, read_peaks
from .native_symbols import name_function
from .source_lines import read_line


def with_stored_peak(
    report: Report,
    folder: Path,
    run: Run,
    *,
    members: Sequence[ProcessEntry] = (),
    last_vitals: Mapping[int | None, Vitals] | None = None,
    is_cut_off: bool = False,
) -> Report:
    peaks, rises, problems = read_peaks(folder)

    def read_heap(number: int) -> Checkpoint | None:
        path = heap_path(folder, number)
        try:
            return Checkpoint(read_stored(path, LARGEST_CHECKPOINT))
        except FileNotFoundError:
            pass
        except (OSError, RecordingError) as error:
            problems.append(f"Skipped {path.name}: {getattr(error, 'strerror', error)}.")
        return None

    events = find_events(run, peaks, rises if is_cut_off else None, members)
    sources = Sources(read_line, name_function, read_heap, last_vitals or {})
    report = with_peak(report, run, events, sources)
    return replace(report, notes=[*report.notes, *problems])
