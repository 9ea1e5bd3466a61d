"""Read a stored recording, diagnose each of its processes, and merge the results into a report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._analysis.diagnose import diagnose
from .._analysis.peaks.explain_peak import before_burst, is_fatal_burst
from .._analysis.series.path_names import running_program
from .._analysis.verdict.combine import ProcessReport, severity
from .._analysis.verdict.forecast import Ceiling, with_nearer_limit
from .._analysis.verdict.merge_processes import merge
from .._model.checkpoint import Vitals
from .._model.errors import RecordingError
from .._model.journal import JOURNAL_FILE, Journal, ProcessEntry, Usage, read_journal
from .._model.peak import Peak
from .._model.recording import Recording, Run, read_recording, read_run
from .._model.report import Report, Verdict
from .folders import is_being_made
from .native_symbols import name_function
from .peak_reading import with_stored_peak
from .source_lines import read_line

_MOST_PROCESSES_ANALYSED = 16
_RECORDINGS_KEPT = 4


@dataclass(frozen=True)
class AnalysedRecording:
    report: Report
    recordings: list[Recording]
    """The checkpoints of the few processes with the worst reports, worst first."""
    usage: Sequence[Usage] = ()


def analyse_recording(
    folder: Path, ceiling: Ceiling | None = None, journal: Journal | None = None
) -> AnalysedRecording:
    """The forecast uses `ceiling` if that is reached first. `journal` overrides the stored one."""
    result = _analyse(folder, journal, None)
    # Whether the program also leaks is a matter of its life before a burst killed it.
    if (peak := result.report.peak) and peak.pid and is_fatal_burst(peak):
        del result
        result = _analyse(folder, journal, peak)
    return replace(result, report=with_nearer_limit(result.report, ceiling)) if ceiling else result


def with_failure(report: Report, run: Run) -> Report:
    """Add to the report of a `stanch check` the failure that cut its run short, if any."""
    if run.failure is None:
        return report
    if report.verdict is Verdict.INCONCLUSIVE and not report.findings:
        verdict = report.verdict if run.was_interrupted else Verdict.ERROR
        report = replace(report, verdict=verdict, reason="The run was cut short.")
    return replace(report, error=run.failure)


def _analyse(folder: Path, journal: Journal | None, burst: Peak | None) -> AnalysedRecording:
    run = read_run(folder)
    journal = journal or _read_or_rebuild_journal(folder, run)
    if journal is None:  # `stanch check` records one process and keeps no journal.
        recording = read_recording(folder, run)
        _require_checkpoints(folder, [recording])
        report = with_stored_peak(diagnose(recording, read_line, name_function), folder, run)
        return AnalysedRecording(with_failure(report, run), [recording])

    run = replace(run, program=journal.title or run.program)
    is_alone = len(journal.members) + len(journal.fleeting_workers) <= 1
    reports: list[ProcessReport] = []
    worst: list[tuple[Report, Recording]] = []
    last_vitals: dict[int | None, Vitals] = {}
    for member in _choose_members(journal, folder) or [_placeholder_member("", run)]:
        own = replace(
            run,
            program=member.program,
            folder=member.working_folder,
            unit_name=member.unit_name,
            imports=member.imports,
        )
        recording = _with_script(read_recording(folder / member.folder, own))
        if recording.runner and os.path.basename(run.program) == os.path.basename(recording.runner):
            run = replace(run, program=recording.run.program)
        if burst and member.pid == burst.pid:
            recording = before_burst(recording, burst)
        report = diagnose(recording, read_line, name_function, is_alone=is_alone)
        reports.append(ProcessReport(member, report))
        if recording.checkpoints:
            last_vitals[member.pid] = recording.checkpoints[-1].vitals
        worst = sorted([*worst, (report, recording)], key=lambda each: severity(each[0]))
        del worst[_RECORDINGS_KEPT:]
    recordings = [recording for _, recording in worst]
    _require_checkpoints(folder, recordings)
    is_cut_off = not journal.is_closed and not is_being_made(folder)
    report = with_stored_peak(
        merge(run, journal, reports, is_cut_off=is_cut_off),
        folder,
        run,
        members=journal.members,
        last_vitals=last_vitals,
        is_cut_off=is_cut_off,
    )
    return AnalysedRecording(report, recordings, journal.usage)


def _with_script(recording: Recording) -> Recording:
    """Ask a checkpoint from the middle of the run, since a runner is `__main__` before and after."""
    run, checkpoints = recording.run, recording.checkpoints
    program = (
        running_program(run.program, checkpoints[len(checkpoints) // 2]) if checkpoints else None
    )
    if program in (None, run.program):
        return recording
    return replace(recording, run=replace(run, program=program or ""), runner=run.program)


def _read_or_rebuild_journal(folder: Path, run: Run) -> Journal | None:
    """Read the journal or, if it is damaged or lost, make one up from the folders of checkpoints.

    The cgroup's figures and the processes' names are then missing, but no checkpoint is lost.
    """
    try:
        journal = read_journal(folder)
        if journal or not any(folder.glob("process-*")):
            return journal
        problem = "it is missing"
    except RecordingError as error:
        problem = str(error)
    names = ["", *sorted(path.name for path in folder.glob("process-*") if path.is_dir())]
    members = [_placeholder_member(name, run) for name in names]
    return Journal(members, notes=[f"Skipped {JOURNAL_FILE}: {problem}."], is_closed=True)


def _placeholder_member(folder: str, run: Run) -> ProcessEntry:
    return ProcessEntry(folder, 0, "worker" if folder else "main", run.program, run.folder, 0)


def _choose_members(journal: Journal, folder: Path) -> list[ProcessEntry]:
    """Pick processes from each role in turn. Within a role, OOM victims lead, then the busiest."""
    recorded = [
        each for each in journal.members if any((folder / each.folder).glob("*.checkpoint"))
    ]
    ranks: dict[int, int] = {}
    for role in {each.role for each in recorded}:
        peers = [each for each in recorded if each.role == role]
        peers.sort(key=lambda each: (each.was_oom_killed, each.units), reverse=True)
        ranks.update({id(each): rank for rank, each in enumerate(peers)})
    chosen = sorted(recorded, key=lambda each: ranks[id(each)])[:_MOST_PROCESSES_ANALYSED]
    return sorted(chosen, key=lambda each: each.began)


def _require_checkpoints(folder: Path, recordings: list[Recording]) -> None:
    problems = [problem for each in recordings for problem in each.problems]
    if problems and not any(each.checkpoints for each in recordings):
        raise RecordingError(f"{folder} has no checkpoint that can be read. {problems[0]}")
