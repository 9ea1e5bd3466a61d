"""Merge the reports on replicas of one service, as if they were the workers of one program.

A rate per second and a size are the fleet's totals, so the leak that costs the fleet most comes first.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._model.journal import ProcessEntry
from ..._model.quantities import format_duration, plural
from ..._model.report import Rate, Replica, Report, Verdict
from .combine import ProcessReport, combine, is_judged, rate_of_verdict, severity
from .compare import program_names

_MOST_NAMED = 3


def merge_replicas(reports: Mapping[str, Report]) -> Report:
    """`reports` are by the name of their recording. `Report.replicas` lists them worst first."""
    ordered = dict(sorted(reports.items(), key=lambda each: severity(each[1])))
    judged = [
        ProcessReport(ProcessEntry(name, 0, "main", own.program, "", 0, units=own.units or 0), own)
        for name, own in ordered.items()
        if is_judged(own)
    ]
    worst_name, worst = next(iter(ordered.items()))
    merged = combine(judged) if judged else worst
    processes = Counter[tuple[str, Verdict]]()
    for finding in (each for own in ordered.values() for each in own.findings):
        processes[finding.fingerprint, finding.verdict] += finding.processes
    # A peak that was fatal outranks any other, and of those the one that rose highest.
    peak_name = max(
        (name for name, own in ordered.items() if own.peak),
        key=lambda name: ((it := ordered[name].peak) and (it.was_fatal, it.resident_bytes)) or (),
        default=None,
    )
    return replace(
        merged,
        units=sum(each.units or 0 for each in ordered.values()) or None,
        tolerance_bytes=max(each.tolerance_bytes or 0 for each in ordered.values()),
        tolerated_bytes=max(each.tolerated_bytes for each in ordered.values()),
        findings=[
            replace(
                each, replicas=each.processes, processes=processes[each.fingerprint, each.verdict]
            )
            for each in merged.findings
        ],
        replicas=[_replica(name, own) for name, own in ordered.items()],
        processes=[],
        unjudged_processes=[],
        memory_limit_bytes=None,
        memory_forecast=None,
        descriptor_forecast=None,
        platform=None,
        peak=ordered[peak_name].peak if peak_name else None,
        peaks=ordered[peak_name].peaks if peak_name == worst_name else [],
        ending=" ".join(_news(ordered)) or None,
        error=next((f"{name}: {own.error}" for name, own in ordered.items() if own.error), None),
        notes=[*_notes(ordered, peak_name), *(f"In {worst_name}: {each}" for each in worst.notes)],
    )


def _replica(name: str, report: Report) -> Replica:
    rate = rate_of_verdict(report) if is_judged(report) else None
    if rate and report.verdict is Verdict.STEADY and report.tolerated_bytes:
        is_per_second = rate.bytes_per_unit is None
        rate = Rate(None, report.tolerated_bytes) if is_per_second else Rate(report.tolerated_bytes)
    extent = report.units, report.seconds, report.resident_bytes
    return Replica(name, report.program, report.verdict, *extent, rate)


def _news(reports: Mapping[str, Report]) -> Iterator[str]:
    programs = sorted({name for each in reports.values() for name in program_names(each)})
    if len(programs) > 1:
        yield f"These recordings are of different programs: {_list(programs)}."
    killed = [name for name, own in reports.items() if own.peak and own.peak.was_fatal]
    if killed:
        yield f"Memory ran out in {_list(killed)}."
    # `check` makes its calls back to back, so a time would say nothing about real traffic.
    times = [
        (forecast.seconds, name, what)
        for name, own in reports.items()
        if own.verdict is Verdict.LEAK and own.unit_name != "call" and name not in killed
        for forecast, what in (
            (own.memory_forecast, "memory"),
            (own.descriptor_forecast, "descriptors"),
        )
        if forecast and forecast.seconds is not None
    ]
    if times:
        seconds, name, what = min(times)
        yield f"At this pace {name} is the first to run out of {what}, in {format_duration(seconds)}."


def _notes(reports: Mapping[str, Report], peak_name: str | None) -> Iterator[str]:
    yield (
        f"Sizes and rates per second are totals over {plural(len(reports), 'replica')}, and rates per unit "
        f"are means. Charts and the largest holders are those of {next(iter(reports))}"
        + (f", and the peak is that of {peak_name}." if peak_name else ".")
    )
    if unjudged := [name for name, own in reports.items() if not is_judged(own)]:
        yield f"There were too few checkpoints for a verdict in {_list(unjudged)}."


def _list(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
