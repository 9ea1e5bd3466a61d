"""From a stored recording to its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._analysis.diagnose import diagnose
from .._analysis.series.axis import choose_axis
from .._analysis.verdict.forecast import Ceiling, forecast_ceiling
from .._analysis.verdict.merge_processes import Outcome, Share, merge, severity
from .._model.errors import RecordingError
from .._model.journal import JOURNAL_FILE, Journal, Member, Usage, read_journal
from .._model.recording import Recording, Run, read_recording, read_run
from .._model.report import Report, Verdict
from .folders import is_being_made
from .source_lines import read_line

PROCESSES_JUDGED = 16
_RECORDINGS_KEPT = 4


@dataclass(frozen=True)
class AnalysedRecording:
    report: Report
    recordings: list[Recording]
    """One for each of the few worst processes, the worst first."""
    usage: Sequence[Usage] = ()


def analyse_recording(
    folder: Path, ceiling: Ceiling | None = None, journal: Journal | None = None
) -> AnalysedRecording:
    """A `journal` stands in for the one in the folder."""
    judged = _judge(folder, journal)
    return replace(judged, report=forecast_ceiling(judged.report, ceiling)) if ceiling else judged


def with_failure(report: Report, run: Run) -> Report:
    """The report on a `check`, saying so if that was cut short."""
    if run.failure is None:
        return report
    if report.verdict is Verdict.INCONCLUSIVE and not report.findings:
        verdict = report.verdict if run.was_interrupted else Verdict.ERROR
        report = replace(report, verdict=verdict, reason="The run was cut short.")
    return replace(report, error=run.failure)


def _judge(folder: Path, journal: Journal | None) -> AnalysedRecording:
    run = read_run(folder)
    journal = journal or _journal(folder, run)
    if journal is None:
        recording = read_recording(folder, run)
        _require_checkpoints(folder, [recording])
        return AnalysedRecording(with_failure(diagnose(recording, read_line), run), [recording])

    verdicts: list[Outcome] = []
    worst: list[tuple[Report, Recording]] = []
    for member in _chosen(journal, folder) or [_stand_in("", run)]:
        own = replace(
            run,
            program=member.program,
            folder=member.working_folder,
            unit_name=member.unit_name,
            imports=member.imports,
        )
        recording = read_recording(folder / member.folder, own)
        report = diagnose(recording, read_line)
        pace = choose_axis(own, recording.checkpoints)
        verdicts.append(Share(member, report, pace.units_per_second if pace.is_enough else None))
        worst = sorted([*worst, (report, recording)], key=lambda each: severity(each[0]))
        del worst[_RECORDINGS_KEPT:]
    recordings = [recording for _, recording in worst]
    _require_checkpoints(folder, recordings)
    is_cut_off = not journal.is_closed and not is_being_made(folder)
    return AnalysedRecording(
        merge(run, journal, verdicts, is_cut_off=is_cut_off), recordings, journal.usage
    )


def _journal(folder: Path, run: Run) -> Journal | None:
    """A damaged one costs the cgroup's figures and the processes' names, but no checkpoint."""
    try:
        journal = read_journal(folder)
        if journal or not any(folder.glob("process-*")):
            return journal
        problem = "it is missing"
    except RecordingError as error:
        problem = str(error)
    names = ["", *sorted(path.name for path in folder.glob("process-*") if path.is_dir())]
    members = [_stand_in(name, run) for name in names]
    return Journal(members, notes=[f"Skipped {JOURNAL_FILE}: {problem}."], is_closed=True)


def _stand_in(folder: str, run: Run) -> Member:
    return Member(folder, 0, "worker" if folder else "main", run.program, run.folder, 0)


def _chosen(journal: Journal, folder: Path) -> list[Member]:
    """Where there are too many, some of every role: those killed for memory, then the busiest."""
    recorded = [
        each for each in journal.members if any((folder / each.folder).glob("*.checkpoint"))
    ]
    ranks: dict[int, int] = {}
    for role in {each.role for each in recorded}:
        peers = [each for each in recorded if each.role == role]
        peers.sort(key=lambda each: (each.was_oom_killed, each.units), reverse=True)
        ranks.update({id(each): rank for rank, each in enumerate(peers)})
    chosen = sorted(recorded, key=lambda each: ranks[id(each)])[:PROCESSES_JUDGED]
    return sorted(chosen, key=lambda each: each.began)


def _require_checkpoints(folder: Path, recordings: list[Recording]) -> None:
    problems = [problem for each in recordings for problem in each.problems]
    if problems and not any(each.checkpoints for each in recordings):
        raise RecordingError(f"{folder} has no checkpoint that can be read. {problems[0]}")
