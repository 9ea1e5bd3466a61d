"""Merge the reports on a program's processes into one, and say what was not judged."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..._model.journal import Journal, ProcessEntry
from ..._model.quantities import format_duration, format_size
from ..._model.recording import Run
from ..._model.report import Kind, Process, Report, Verdict
from .cgroup_growth import UNRECLAIMABLE, judge_platform, with_unaccounted_growth
from .combine import ProcessReport, combine, is_judged, rate_of_verdict, severity, side_by_side
from .copies_and_limit import with_copies_against_limit
from .forecast import Ceiling, forecast_memory
from .merge_largest import add_up
from .resident_floors import with_late_growth, without_checkpoints

_NEAR_THE_LIMIT = 0.8
_NEAR_THE_END = 0.8
_STOPPING_SECONDS = 3
_LAST_SAMPLES = 6
_FIGURE = re.compile(r"[\d.,]+ \w*B\b")
_NOTABLE_SHARE = 0.05
_COVERED_SHARE = 0.6


def merge(
    run: Run, journal: Journal, reports: Sequence[ProcessReport], *, is_cut_off: bool
) -> Report:
    unjudged = _unjudged_workers(reports, journal)
    reports = _discount_ended_processes(reports, journal)
    values = sorted(reports, key=lambda each: severity(each.report))
    judged = [each for each in values if is_judged(each.report)]
    report = combine(judged) if len(judged) > 1 else values[0].report
    report = _with_unjudged_work(report, judged, unjudged)
    unjudged_units = journal.fleeting_units + sum(
        e.member.units for e in values if not is_judged(e.report)
    )
    obstacle = _obstacle(journal, judged)
    saw_no_work = report.verdict is Verdict.STEADY and not any(e.member.units for e in judged)
    if obstacle and (saw_no_work or not judged):
        reason = f"Too few checkpoints could be taken for a verdict. {obstacle}"
        report = replace(report, verdict=Verdict.INCONCLUSIVE, reason=reason)
    elif saw_no_work and unjudged_units:
        reason = "The processes that did the work did not live long enough to be judged."
        report = replace(report, verdict=Verdict.INCONCLUSIVE, reason=reason)
    if run.is_always_on:
        has_seen_work = bool(judged) and not (saw_no_work and unjudged_units)
        report = _with_floors(report, journal, judged, is_short=not (has_seen_work or obstacle))
    if run.command == "attach" and not journal.members:
        report = replace(
            report, reason="No probe was loaded, so there is only the view from outside."
        )
    notes = [note for each in judged or values[:1] for note in each.report.notes]
    if judged and unjudged_units > _NOTABLE_SHARE * journal.units:
        share = unjudged_units / journal.units
        assumed = " The rates assume that they are like the rest." if report.findings else ""
        notes.append(
            f"Processes with too few checkpoints for a verdict did {share:.0%} of the work.{assumed}"
        )
    counting = [each for each in judged if each.report.unit_name != "second"]
    seen = sum(each.report.units or 0 for each in counting)
    if seen < _COVERED_SHARE * sum(each.member.units for each in counting):
        notes.append(f"The checkpoints that were judged end after {seen:,} {report.unit_name}s.")
    report = replace(
        report,
        program=run.program,
        units=journal.units or report.units,
        largest=add_up([each.report.largest for each in _last_alive(reports, journal)]),
        processes=[_process(member, own) for member, own in reports if is_judged(own)],
        unjudged_processes=[_unjudged_process(member, journal) for member in unjudged],
        platform=judge_platform(
            journal.usage, run.memory_limit_bytes, _work_began(judged), report.verdict
        ),
        ending=_describe_cut_off(run, journal) if is_cut_off else journal.ending,
        notes=[
            e for e in dict.fromkeys([*journal.notes, *notes]) if not _repeats(e, report.reason)
        ],
    )
    report = with_unaccounted_growth(report, journal.seconds - _work_began(judged))
    return _with_forecast(with_copies_against_limit(report, _last_use(journal)), journal)


def _with_floors(
    report: Report, journal: Journal, judged: Sequence[ProcessReport], *, is_short: bool
) -> Report:
    members = [
        each
        for each in (*journal.members, *journal.fleeting_workers)
        if _lived_to_the_end(each, journal)
    ]
    if is_short:
        return without_checkpoints(replace(report, seconds=journal.seconds, growth=None), members)
    until = {member.pid: member.began + (own.seconds or 0) for member, own in judged}
    return with_late_growth(report, [(each, until.get(each.pid, 0)) for each in members])


def _repeats(note: str, reason: str | None) -> bool:
    """Whether the reason already has this note, if perhaps with the figures of another moment."""
    return _FIGURE.sub("", note) in _FIGURE.sub("", reason or "")


def _work_began(judged: Sequence[ProcessReport]) -> float:
    """Return when the start-up of the first process to work ended, in seconds since the run began."""
    working = [each for each in judged if each.member.units] or judged
    return min((member.began + own.start_up_seconds for member, own in working), default=0)


def _lived_to_the_end(member: ProcessEntry, journal: Journal) -> bool:
    """Whether the process lived until the program ended, or nearly."""
    late = journal.seconds * _NEAR_THE_END - _STOPPING_SECONDS
    return member.ended is None or member.ended >= late


def _last_alive(reports: Sequence[ProcessReport], journal: Journal) -> list[ProcessReport]:
    """Return the processes that lived side by side until the program ended, or nearly."""
    alive = [each for each in reports if _lived_to_the_end(each.member, journal)]
    return side_by_side(alive or reports)


def _unjudged_workers(reports: Sequence[ProcessReport], journal: Journal) -> list[ProcessEntry]:
    """Return the workers without a verdict that lived until the program ended, or nearly."""
    judged = [member for member, own in reports if is_judged(own)]
    return [
        member
        for member in sorted([*journal.members, *journal.fleeting_workers], key=lambda it: it.began)
        if member.role in ("main", "worker")
        and member not in judged
        and _lived_to_the_end(member, journal)
    ]


def _with_unjudged_work(
    report: Report, judged: Sequence[ProcessReport], unjudged: Sequence[ProcessEntry]
) -> Report:
    """Scale the throughput up to all workers, so that a forecast is that of the whole server."""
    counted = sum(each.member.units for each in side_by_side(judged)) if judged else 0
    if not counted or not report.units_per_second:
        return report
    factor = 1 + sum(member.units for member in unjudged) / counted
    return replace(report, units_per_second=report.units_per_second * factor)


def _obstacle(journal: Journal, judged: Sequence[ProcessReport]) -> str | None:
    """Return what kept the main process or a worker from a verdict, if anything did."""
    unjudged = [
        member.obstacle
        for member in journal.members
        if member.role in ("main", "worker") and not any(member is each.member for each in judged)
    ]
    return next(filter(None, [*unjudged, journal.fleeting_obstacle]), None)


def _discount_ended_processes(
    reports: Sequence[ProcessReport], journal: Journal
) -> list[ProcessReport]:
    """Discount the processes that ended well before the program did, which freed their memory.

    If such a process did no units, its findings become bounded. Otherwise it is dropped, but only
    if a later process of the same role has a verdict and did at least half as many units.
    """
    current = [
        each
        for each in reports
        if _lived_to_the_end(each.member, journal) or each.member.was_oom_killed
    ]
    kept = []
    for each in reports:
        member, report = each
        if any(each is other for other in current) or not any(is_judged(e.report) for e in current):
            kept.append(each)
        elif not member.units:
            kept.append(each._replace(report=_as_bounded(report)))
        elif not any(
            other.role == member.role and is_judged(theirs) and 2 * other.units >= member.units
            for other, theirs in current
        ):
            kept.append(each)
    return kept


def _as_bounded(report: Report) -> Report:
    advice = "This process ended, which freed it. It matters only if it is to run for longer: "
    findings = [
        replace(
            each,
            verdict=Verdict.BOUNDED,
            cap_bytes=each.held_bytes,
            advice=advice + each.advice[:1].lower() + each.advice[1:],
        )
        for each in report.findings
    ]
    verdict = Verdict.BOUNDED if findings else report.verdict
    return replace(
        report, verdict=verdict, findings=findings, memory_forecast=None, descriptor_forecast=None
    )


def _process(member: ProcessEntry, report: Report) -> Process:
    extent = member.units or None, report.seconds, report.resident_bytes
    return Process(
        member.pid or None, member.role, report.verdict, *extent, rate_of_verdict(report)
    )


def _unjudged_process(member: ProcessEntry, journal: Journal) -> Process:
    seconds = round((member.ended or journal.seconds) - member.began, 3)
    extent = member.units or None, seconds, member.resident_bytes or None
    return Process(member.pid or None, member.role, Verdict.INCONCLUSIVE, *extent)


def _with_forecast(report: Report, journal: Journal) -> Report:
    """Forecast the limit anew, since every process and the rest of the cgroup count against it."""
    if not report.memory_limit_bytes:
        return report
    used = report.resident_bytes or 0
    used += sum(each.resident_bytes or 0 for each in report.unjudged_processes)
    if report.limit_is_cgroup and journal.usage:
        used = _last_use(journal)
    platform = report.platform if report.limit_is_cgroup else None
    others = set(platform.growing_parts).intersection(UNRECLAIMABLE) if platform else ()
    other_rate = sum(platform.bytes_per_second[part] for part in others) if platform else 0
    if platform and "tmpfs" in others:  # the program's own files are among the leaks already
        files = sum(each.bytes_per_second or 0 for each in report.leaks if each.kind is Kind.FILE)
        other_rate -= min(files, platform.bytes_per_second["tmpfs"])
    forecast = forecast_memory(report, Ceiling(report.memory_limit_bytes, used), other_rate)
    return replace(report, memory_forecast=forecast)


def _last_use(journal: Journal) -> int:
    """Return the peak of the last few samples, as the very last may show the shutdown."""
    return max((each.unreclaimable for each in journal.usage[-_LAST_SAMPLES:]), default=0)


def _describe_cut_off(run: Run, journal: Journal) -> str:
    sentence = (
        f"The recording breaks off after {format_duration(journal.seconds)}: stanch was killed"
    )
    limit, used = run.memory_limit_bytes, _last_use(journal)
    if limit and used >= _NEAR_THE_LIMIT * limit:
        return f"{sentence}, probably for memory, at {format_size(used)} of {format_size(limit)}."
    return f"{sentence}."
