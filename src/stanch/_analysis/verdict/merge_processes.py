"""Merge the reports on a program's processes into one.

Findings with the same fingerprint become one. A rate per unit is the mean over the processes that
have the finding, weighted by their units. A rate per second, or a size, is the sum over processes
that lived side by side, so that a worker and its replacement do not count twice.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from ..._model.journal import Journal, ProcessEntry
from ..._model.quantities import format_duration, format_size
from ..._model.recording import Run
from ..._model.report import Finding, Forecast, Process, Rate, Report, Verdict
from .cgroup_growth import UNRECLAIMABLE, judge_platform

Value = TypeVar("Value")

_NEAR_THE_LIMIT = 0.8
_NEAR_THE_END = 0.8
_STOPPING_SECONDS = 3
_LAST_SAMPLES = 6
_NOTABLE_SHARE = 0.05


class ProcessValue(NamedTuple, Generic[Value]):
    """A value from one process, such as a finding or a rate, with that process and its report."""

    member: ProcessEntry
    report: Report
    value: Value


ProcessReport = ProcessValue[float | None]
"""The report on one process, with its units per second."""


def severity(report: Report) -> tuple[bool, int, int, int]:
    """Return a sort key that puts the worst report first, and reports without a verdict last."""
    cost = sum(each.bytes_per_second or each.cost.value for each in report.findings)
    return not _is_judged(report), list(Verdict).index(report.verdict), -cost, -(report.units or 0)


def merge(
    run: Run, journal: Journal, reports: Sequence[ProcessReport], *, is_cut_off: bool
) -> Report:
    reports = _discount_ended_processes(reports, journal)
    values = sorted(reports, key=lambda each: severity(each.report))
    judged = [each for each in values if _is_judged(each.report)]
    report = _combined(judged) if len(judged) > 1 else values[0].report
    unjudged_units = journal.fleeting_units + sum(
        e.member.units for e in values if not _is_judged(e.report)
    )
    obstacle = _obstacle(journal, judged)
    saw_no_work = report.verdict is Verdict.STEADY and not any(e.member.units for e in judged)
    if obstacle and (saw_no_work or not judged):
        reason = f"Too few checkpoints could be taken for a verdict. {obstacle}"
        report = replace(report, verdict=Verdict.INCONCLUSIVE, reason=reason)
    elif saw_no_work and unjudged_units:
        reason = "The processes that did the work did not live long enough to be judged."
        report = replace(report, verdict=Verdict.INCONCLUSIVE, reason=reason)
    if run.command == "attach" and not journal.members:
        report = replace(
            report, reason="No probe was loaded, so there is only the view from outside."
        )
    notes = [note for each in judged or values[:1] for note in each.report.notes]
    if judged and unjudged_units > _NOTABLE_SHARE * journal.units:
        share = unjudged_units / journal.units
        notes.append(
            f"Processes with too few checkpoints for a verdict did {share:.0%} of the work."
        )
    report = replace(
        report,
        program=run.program,
        units=journal.units or report.units,
        processes=[_process(member, own) for member, own, _ in reports if _is_judged(own)],
        platform=judge_platform(journal.usage, run.memory_limit_bytes),
        ending=_describe_cut_off(run, journal) if is_cut_off else journal.ending,
        notes=list(dict.fromkeys([*journal.notes, *notes])),
    )
    return _with_forecast(report, journal, _units_per_second(judged))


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
    late = journal.seconds * _NEAR_THE_END - _STOPPING_SECONDS
    current = [
        each
        for each in reports
        if each.member.ended is None or each.member.ended >= late or each.member.was_oom_killed
    ]
    kept = []
    for each in reports:
        member, report, _ = each
        if any(each is other for other in current) or not any(
            _is_judged(e.report) for e in current
        ):
            kept.append(each)
        elif not member.units:
            kept.append(each._replace(report=_as_bounded(report)))
        elif not any(
            other.role == member.role and _is_judged(theirs) and 2 * other.units >= member.units
            for other, theirs, _ in current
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


def _is_judged(report: Report) -> bool:
    return report.growth is not None


def _process(member: ProcessEntry, report: Report) -> Process:
    pid, units = member.pid or None, member.units or None
    return Process(pid, member.role, report.verdict, units, report.seconds, report.resident_bytes)


def _combined(judged: Sequence[ProcessReport]) -> Report:
    worst = judged[0]
    counting = [each for each in judged if each.report.unit_name != "second"]
    units_per_second = _units_per_second(judged)
    by_fingerprint: dict[str, list[ProcessValue[Finding]]] = defaultdict(list)
    for member, report, _ in judged:
        for finding in report.findings:
            by_fingerprint[finding.fingerprint].append(ProcessValue(member, report, finding))
    findings = [_one_finding(each, units_per_second) for each in by_fingerprint.values()]
    findings.sort(key=lambda each: (list(Verdict).index(each.verdict), -each.cost.value))

    peers = [each for each in judged if each.member.role == worst.member.role]
    growth = {
        name: _rate(
            [ProcessValue(m, r, r.growth[name]) for m, r, _ in peers if r.growth], units_per_second
        )
        for name in worst.report.growth or {}
    }
    example = counting[0].report if counting and units_per_second else worst.report
    return replace(
        worst.report,
        unit_name=example.unit_name,
        warm_up_units=sum(each.report.warm_up_units or 0 for each in counting) or None,
        smallest_visible_bytes=example.smallest_visible_bytes,
        seconds=max(each.report.seconds or 0 for each in judged),
        checkpoints=sum(each.report.checkpoints for each in judged),
        resident_bytes=sum(each.report.resident_bytes or 0 for each in _side_by_side(judged)),
        growth=growth,
        unexplained_bytes_per_unit=growth["unexplained"].bytes_per_unit,
        findings=findings,
    )


def _one_finding(values: list[ProcessValue[Finding]], units_per_second: float | None) -> Finding:
    values = sorted(
        values, key=lambda each: (list(Verdict).index(each.value.verdict), -each.member.units)
    )
    first = values[0].value
    alike = [each for each in values if each.value.verdict is first.verdict]

    def rate(read: Callable[[Finding], Rate]) -> Rate:
        return _rate(
            [ProcessValue(m, r, read(finding)) for m, r, finding in alike], units_per_second
        )

    def total(read: Callable[[Finding], int | None]) -> int | None:
        sizes = [read(each.value) for each in _side_by_side(alike)]
        return None if None in sizes else sum(size or 0 for size in sizes)

    own = rate(lambda each: each.own)
    others = [name for each in alike for name in each.value.also_held_by if name != first.holder]
    return replace(
        first,
        also_held_by=list(dict.fromkeys(others)),
        bytes_per_unit=own.bytes_per_unit,
        bytes_per_second=own.bytes_per_second,
        held_bytes=total(lambda each: each.held_bytes),
        cap_bytes=total(lambda each: each.cap_bytes),
        native=rate(lambda each: each.native),
        children=rate(lambda each: each.children),
        gpu=rate(lambda each: each.gpu),
        resources=[
            replace(each, per_unit=round(each.per_second / units_per_second, 3))
            if units_per_second and each.per_unit is None and each.per_second
            else each
            for each in first.resources
        ],
        processes=len({id(each.member) for each in alike}),
    )


def _rate(values: Sequence[ProcessValue[Rate]], units_per_second: float | None) -> Rate:
    """Combine rates. `units_per_second` gives a rate per unit to processes that count no units."""
    seconds = [each.value.bytes_per_second for each in _side_by_side(values)]
    per_second = sum(filter(None, seconds)) if any(e is not None for e in seconds) else None
    weighted = [
        (each.value.bytes_per_unit, each.report.units or 1)
        for each in values
        if each.value.bytes_per_unit is not None
    ]
    if weighted:
        mean = sum(rate * units for rate, units in weighted) / sum(units for _, units in weighted)
        return Rate(round(mean), per_second)
    if units_per_second and per_second is not None:
        return Rate(round(per_second / units_per_second), per_second)
    return Rate(None, per_second)


def _side_by_side(values: Sequence[ProcessValue[Value]]) -> list[ProcessValue[Value]]:
    """Return the processes that were alive halfway through the life of the youngest."""
    youngest = max(values, key=lambda each: each.member.began)
    moment = youngest.member.began + (youngest.report.seconds or 0) / 2
    return [
        each
        for each in values
        if each is youngest or each.member.ended is None or each.member.ended > moment
    ]


def _units_per_second(judged: Sequence[ProcessReport]) -> float | None:
    counting = [each for each in judged if each.report.unit_name != "second"]
    throughputs = [each.value or 0 for each in _side_by_side(counting)] if counting else []
    return sum(throughputs) or None


def _with_forecast(report: Report, journal: Journal, units_per_second: float | None) -> Report:
    """Forecast the limit anew, since every process and the rest of the cgroup count against it."""
    limit, growth = report.memory_limit_bytes, report.growth
    is_measured = report.limit_is_cgroup and journal.usage
    if not (report.memory_forecast and limit and growth) or not (
        is_measured or report.processes[1:]
    ):
        return report

    def total(verdict: Verdict) -> int:
        return sum(e.bytes_per_second or 0 for e in report.findings if e.verdict is verdict)

    resident = growth["resident"].bytes_per_second or 0
    if len(report.processes) == 1:
        resident += growth["children"].bytes_per_second or 0
    rate = max(total(Verdict.LEAK), resident - total(Verdict.BOUNDED))
    if report.platform and report.platform.is_growing:
        rate += sum(max(report.platform.bytes_per_second[part], 0) for part in UNRECLAIMABLE)
    if rate < 1:
        return report
    used = _last_use(journal) if is_measured else report.resident_bytes or 0
    seconds = max(limit - used, 0) / rate
    units = round(seconds * units_per_second) if units_per_second else None
    return replace(report, memory_forecast=Forecast(limit, units, round(seconds, 1)))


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
