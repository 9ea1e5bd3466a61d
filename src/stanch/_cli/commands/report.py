"""`stanch report`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ..._analysis.verdict.compare import compare
from ..._analysis.verdict.compare_heaps import compare_heaps
from ..._model.errors import UsageError
from ..._model.journal import JOURNAL_FILE
from ..._model.recording import DESCRIPTION_FILE
from ..._model.report import Report
from ..._recording.analyse_recording import AnalysedRecording, analyse_recording
from ..._recording.fleet import analyse_fleet
from ..._report.formats import FORMATS
from ..._report.gate import load_gate
from ..._supervise.archive.ending import ENDING_FILE, read_ending
from ..._supervise.archive.index import folder_to_report
from ..exits import EXIT_FAILED, EXIT_OF_GATE
from ..options import PATH, config_option
from ..output import STANDARD_OUTPUT, check_destination, save
from ..terminal import say

_RECORDED_FILES = (DESCRIPTION_FILE, JOURNAL_FILE, ENDING_FILE)
_SUFFIXES = {
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".xml": "junit",
    ".pprof": "pprof",
    ".prof": "pprof",
    ".pb.gz": "pprof",
}


@click.command("report")
@click.argument("folders", metavar="DIR...", type=PATH, nargs=-1, required=True)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    metavar="FORMAT",
    help=f"One of {', '.join(FORMATS)}.  [default: by the ending of --output, or else text]",
)
@click.option(
    "--output", "-o", type=PATH, default="-", metavar="FILE", help="Write here, not to stdout."
)
@click.option(
    "--against",
    type=PATH,
    metavar="DIR",
    multiple=True,
    help="Say which leaks, or which holders of a heap, changed since this earlier recording. "
    "For replicas, repeat it, or give the folder that holds their recordings.",
)
@click.option(
    "--require-fixed",
    is_flag=True,
    help="With --against: exit 0 if each earlier leak is shown to be gone, 1 if any leak is left or "
    "new, and 3 if this run could not have shown it.",
)
@config_option
@click.option(
    "--fail-on-leak",
    is_flag=True,
    help="Exit 1 for a leak that is not accepted; with --against, only if it is new or worse.",
)
def command(
    folders: tuple[Path, ...],
    form: str | None,
    output: Path,
    against: tuple[Path, ...],
    require_fixed: bool,
    config: Path | None,
    fail_on_leak: bool,
) -> int:
    """Turn a recording into a report, even while it is being made.

    DIR is the folder that --out of check, run, attach, heap or supervise wrote. Several, or a folder
    that holds several, are merged as replicas of one service.

    \b
      stanch report recording
      stanch report recording --output leaks.html
      stanch report after --against before --format markdown
      stanch report after --against before --require-fixed
      stanch report pods/*
      stanch report recording --output heap.pprof && go tool pprof -top heap.pprof

    With --fail-on-leak, it exits 4 for the recording of a check that was cut short.
    """
    name = output.name.lower()
    form = form or next((_SUFFIXES[each] for each in _SUFFIXES if name.endswith(each)), "text")
    check_destination(output, "--output")
    if name in _RECORDED_FILES and any(output.parent.glob("*.checkpoint")):
        raise UsageError(f"--output {output} is part of a recording. Choose another name.")
    if output == STANDARD_OUTPUT and form == "pprof" and sys.stdout and sys.stdout.isatty():
        raise UsageError("A pprof profile is binary. Add --output heap.pprof.")
    if against and form == "pprof":
        raise UsageError(
            "A pprof profile holds one recording. Write one of each, and compare them with "
            "go tool pprof -diff_base."
        )
    if require_fixed and not against:
        raise UsageError("--require-fixed compares two runs. Add --against and the leaking one.")
    gate = load_gate(config)
    earlier = _analyse_all(against) if against else None
    if earlier and not earlier.report.snapshot:
        earlier = replace(earlier, recordings=[])  # only its report is needed, so free the rest
    analysed = _analyse_all(folders)
    if require_fixed and analysed.report.snapshot:
        raise UsageError(
            "A snapshot of stanch heap cannot show that a leak is gone. Give --require-fixed two "
            "recordings of check, run, attach or supervise."
        )
    report = _compare(analysed, earlier, _name(against)) if earlier else analysed.report
    analysed = replace(analysed, report=gate.apply(report, require_fixed=require_fixed))
    save(analysed, form, output)
    has_heap = any(each.checkpoints for each in analysed.recordings)
    if form == "pprof" and not has_heap and not (report.peak and report.peak.parts):
        say(f"The profile is empty, since {_name(folders)} has no checkpoint of a heap.")
    if require_fixed and analysed.report.gate:
        return EXIT_OF_GATE[analysed.report.gate.result]
    if not fail_on_leak:
        return 0
    return EXIT_FAILED if report.error else int(analysed.report.fails)


def _compare(later: AnalysedRecording, earlier: AnalysedRecording, against: str) -> Report:
    if later.report.snapshot and earlier.report.snapshot:
        return compare_heaps(
            later.report, later.recordings[0], earlier.report, earlier.recordings[0], against
        )
    if later.report.snapshot or earlier.report.snapshot:
        raise UsageError(
            "Only one of the two recordings is of stanch heap, and a snapshot has no rates to "
            "compare. Give two snapshots, or two recordings of check, run, attach or supervise."
        )
    return compare(later.report, earlier.report, against)


def _name(folders: Sequence[Path]) -> str:
    return f"{folders[0]} and {len(folders) - 1} more" if len(folders) > 1 else str(folders[0])


def _analyse_all(folders: Sequence[Path]) -> AnalysedRecording:
    found = {os.path.realpath(each): each for folder in folders for each in _recordings_in(folder)}
    recordings = list(found.values())
    return _analyse(recordings[0]) if len(recordings) == 1 else analyse_fleet(recordings, _analyse)


def _recordings_in(folder: Path) -> list[Path]:
    """Return what is in a folder that gathers recordings, or else the folder itself.

    Every folder in there is a replica. One that is no recording is refused later, since to leave it
    out could hide a leak.
    """

    def is_recording(path: Path) -> bool:
        return os.path.lexists(path / DESCRIPTION_FILE) or folder_to_report(path) is not None

    inside = [] if is_recording(folder) else sorted(folder.glob("[!.]*/"))
    return (
        [it for it in inside if it.name != "lost+found"]
        if any(map(is_recording, inside))
        else [folder]
    )


def _analyse(folder: Path) -> AnalysedRecording:
    if chosen := folder_to_report(folder):
        say(f"{folder} has a recording for each copy. This is {chosen}.")
        folder = chosen
    ending = read_ending(folder)
    analysed = analyse_recording(folder, ending.ceiling if ending else None)
    if analysed.report.error:
        say(f"{folder} is of a run that was cut short. {analysed.report.error}")
    return analysed
