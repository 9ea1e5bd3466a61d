"""Analyse the recordings of many replicas. Only their reports are kept, so memory stays bounded."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from .._analysis.verdict.merge_replicas import merge_replicas
from .._model.errors import UsageError
from .._model.report import Report
from .analyse_recording import AnalysedRecording

MOST_REPLICAS = 2000
_MOST_WORKERS = 4

Analyse = Callable[[Path], AnalysedRecording]


def analyse_fleet(folders: Sequence[Path], analyse: Analyse) -> AnalysedRecording:
    """Return the merged report, with the checkpoints of the worst replica."""
    if len(folders) > MOST_REPLICAS:
        raise UsageError(f"That is {len(folders):,} recordings. Give at most {MOST_REPLICAS:,}.")
    report = merge_replicas(dict(zip(map(str, folders), _reports(folders, analyse), strict=True)))
    worst = analyse(Path(report.replicas[0].recording))
    return AnalysedRecording(report, worst.recordings)


def _reports(folders: Sequence[Path], analyse: Analyse) -> Iterator[Report]:
    workers = min(os.cpu_count() or 1, _MOST_WORKERS, len(folders))
    with ProcessPoolExecutor(workers) as pool:
        try:
            yield from pool.map(partial(_report, analyse), folders)
        finally:
            pool.shutdown(cancel_futures=True)


def _report(analyse: Analyse, folder: Path) -> Report:
    report = analyse(folder).report
    if report.snapshot:
        raise UsageError(
            f"{folder} is a snapshot of stanch heap, which has no rates to merge. Report on it alone."
        )
    return report
