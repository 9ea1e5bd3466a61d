"""Run the stages of the analysis on one process's checkpoints, and return its report."""

from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median

from .._model.checkpoint import Source
from .._model.quantities import format_duration, format_size
from .._model.recording import Recording, Run
from .._model.report import Cause, Finding, GrowthShape, Kind, Report, Verdict
from .attribute.assign_owners import assign_owners
from .attribute.foreign_memory import find_suspect
from .attribute.group_growth import group_growth
from .attribute.page_caches import apply_page_caches
from .attribute.rising_load import InFlight, find_in_flight
from .attribute.rss_breakdown import RssBreakdown
from .detect.holders import find_growth
from .detect.resource_growth import ResourceGrowth, find_resource_growth
from .detect.uncollected_cycles import find_uncollected_cycles
from .explain.copy_findings import copy_findings
from .explain.counter_findings import counter_finding
from .explain.findings import FindingWriter
from .explain.largest import largest_holders
from .explain.snapshot import report_snapshot
from .explain.steady_notes import describe_in_flight, describe_past_growth, describe_resident_gain
from .explain.tmpfs_findings import with_tmpfs_files
from .explain.unowned_findings import unowned_findings
from .series.axis import FEWEST_SECONDS, Axis, before_release, choose_axis, fallback_axes
from .series.path_names import PathNamer
from .series.phases import FEWEST_UNITS, Phase
from .series.series import slope
from .series.sites import Locator, NameFunction, ReadLine, no_name
from .series.timeline import Timeline
from .series.trend import FEWEST_CHECKPOINTS, FEWEST_POINTS, TrendKind
from .verdict.decide import DEFAULT_TOLERANCE_BYTES, apply_tolerance, verdict_of_findings
from .verdict.forecast import Ceiling, forecast_descriptors, forecast_memory

_NOTABLE_RATE_CHANGE = 0.25
_FAR_LARGER = 4
_LONG_SECONDS = 2 * FEWEST_SECONDS


def diagnose(
    recording: Recording,
    read_line: ReadLine,
    name_function: NameFunction = no_name,
    *,
    is_alone: bool = True,
) -> Report:
    """`is_alone` is False if other processes of the program have probes, and reports of their own."""
    run = recording.run
    if run.command == "heap":
        return report_snapshot(recording)
    locator = Locator(run, read_line, name_function)
    # A process whose probe failed is read from outside from then on. The two measure differently, so each
    # part is judged alone. On a tie the probe's part wins, as it knows the allocating lines.
    parts = [list(part) for _, part in groupby(recording.checkpoints, lambda each: each.source)]
    reports = [
        _diagnose(replace(recording, checkpoints=part), locator, is_alone) for part in parts or [[]]
    ]
    leaking = (each for each in reports if each.verdict is Verdict.LEAK)
    judged = (each for each in reversed(reports) if each.growth is not None)
    return replace(next(leaking, None) or next(judged, reports[-1]), largest=reports[-1].largest)


def _diagnose(recording: Recording, locator: Locator, is_alone: bool) -> Report:
    run = recording.run
    axis = choose_axis(run, recording.checkpoints)
    report = _judge(recording, axis, locator, is_alone)
    if run.command != "check":
        # A small leak that lasts to the end must not hide a far larger growth that drained before it.
        least = _FAR_LARGER * sum(each.cost.value for each in report.leaks)
        others = (
            before_release(axis) if report.leaks else fallback_axes(axis, recording.checkpoints)
        )
        for fallback in others:
            other = _judge(recording, fallback.axis, locator, is_alone)
            if not other.leaks or sum(each.cost.value for each in other.leaks) < least:
                continue
            if not fallback.needs_backlog or other.leaks[0].cause is Cause.BACKLOG:
                report = replace(other, notes=[*other.notes, fallback.note])
                break
    latest = (axis.checkpoints or recording.checkpoints)[-1:]
    return replace(
        report,
        largest=largest_holders(latest[0], PathNamer(run.program)) if latest else [],
        notes=[*report.notes, *recording.problems, *_probe_notes(run, axis)],
    )


def _judge(recording: Recording, axis: Axis, locator: Locator, is_alone: bool) -> Report:
    run = recording.run
    last = axis.checkpoints[-1].vitals if axis.checkpoints else None
    unit_name = (
        "call" if run.command == "check" else run.unit_name if axis.counts_units else "second"
    )
    tolerance = DEFAULT_TOLERANCE_BYTES if run.tolerance_bytes is None else run.tolerance_bytes
    report = Report(
        verdict=Verdict.INCONCLUSIVE,
        program=run.program,
        unit_name=unit_name,
        units=last.units if last and last.units else None,
        seconds=round(last.seconds, 3) if last else None,
        checkpoints=len(axis.checkpoints),
        tolerance_bytes=tolerance,
        resident_bytes=last.resident_bytes if last else None,
        memory_limit_bytes=run.memory_limit_bytes,
        limit_is_cgroup=run.limit_is_cgroup,
    )
    if not axis.is_enough:
        return replace(report, reason=_too_short(run, axis))

    timeline = Timeline(axis.checkpoints, axis.xs, axis.unhindered_xs)
    resources = apply_page_caches(timeline, find_resource_growth(timeline, locator))
    breakdown = RssBreakdown(timeline, axis, resources)
    findings, in_flight, suspect = _find(timeline, recording, axis, locator, resources)
    rest = breakdown.unattributed([*findings, *(each for each, _ in in_flight)])
    rest += breakdown.growth_of_children(findings) if is_alone else []
    findings += [counter_finding(each, axis, suspect) for each in rest]
    findings = with_tmpfs_files(findings, timeline, run, axis, locator)
    findings += copy_findings(timeline, run, axis, locator)
    findings, tolerated = apply_tolerance(findings, tolerance)

    window = axis.xs[timeline.start :]
    verdict = verdict_of_findings(findings)
    growth = breakdown.growth()
    notes = [
        f"Within the tolerance: {each.holder} keeps {format_size(each.cost.value)} per {unit_name}."
        for each in tolerated[:3]
    ]
    notes += [describe_in_flight(*each) for each in in_flight[:1]]
    if not (findings or tolerated or in_flight) and breakdown.rate("python_heap") > tolerance:
        notes += filter(None, [describe_past_growth(timeline, PathNamer(run.program))])
    if not (findings or in_flight):
        notes += filter(None, [describe_resident_gain(breakdown, tolerance, is_alone)])
    notes += _rate_change_notes(findings, window, unit_name)
    notes += _fragmentation_notes(resources, findings, unit_name)
    report = replace(
        report,
        verdict=verdict,
        findings=[replace(each, history_at=[round(x, 3) for x in axis.xs]) for each in findings],
        start_up_seconds=round(axis.start_up_seconds, 3),
        allocated_bytes_per_second=_allocation_rate(timeline),
        warm_up_units=round(window[0]) if axis.counts_units else None,
        units_per_second=axis.units_per_second and float(f"{axis.units_per_second:.6g}"),
        tolerated_bytes=sum(each.cost.value for each in tolerated),
        smallest_visible_bytes=breakdown.smallest_visible_in_heap(),
        smallest_visible_native_bytes=breakdown.smallest_visible_outside_heap(),
        growth=growth,
        gpu=breakdown.gpu(),
        unexplained_bytes_per_unit=growth["unexplained"].bytes_per_unit,
        reason=_undecided(run, axis) if verdict is Verdict.INCONCLUSIVE else None,
        notes=notes,
    )
    return _with_forecasts(report, axis)


def _find(
    timeline: Timeline,
    recording: Recording,
    axis: Axis,
    locator: Locator,
    resources: list[ResourceGrowth],
) -> tuple[list[Finding], list[tuple[Finding, float]], str | None]:
    """Return the findings, the work in flight that grew with its age, and the suspect's name."""
    groups = group_growth(timeline, find_growth(timeline), locator)
    groups, unowned = assign_owners(timeline, locator, groups, resources)
    writer = FindingWriter(timeline, recording.run, axis, locator, recording.runner)
    in_flight = find_in_flight(timeline, groups) if recording.run.command != "check" else InFlight()
    lasting = {group: writer.group(group) for group in groups if group not in in_flight.ages}
    suspect = find_suspect(timeline, list(lasting))
    findings = list(lasting.values())
    unowned = [each for each in unowned if not in_flight.explains(each)]
    findings += unowned_findings(unowned, axis, locator, writer)
    if cycles := find_uncollected_cycles(timeline):
        findings.append(writer.cycles(cycles))
    passing = [(writer.group(group), age) for group, age in in_flight.ages.items()]
    return findings, passing, lasting[suspect].holder if suspect else None


def _allocation_rate(timeline: Timeline) -> int | None:
    """Return the median, since starting and shutting down allocate even in an idle program."""
    vitals = [each.vitals for each in timeline.checkpoints[timeline.start :]]
    rates = [
        (after.allocated_bytes - before.allocated_bytes) / (after.seconds - before.seconds)
        for before, after in pairwise(vitals)
        if before.sample_interval and after.sample_interval and after.seconds > before.seconds
    ]
    return round(median(rates)) if rates else None


def _with_forecasts(report: Report, axis: Axis) -> Report:
    if limit := report.memory_limit_bytes:
        ceiling = Ceiling(limit, report.resident_bytes or 0)
        report = replace(report, memory_forecast=forecast_memory(report, ceiling))
    census = axis.checkpoints[-1].census
    if census and census.descriptor_limit:
        forecast = forecast_descriptors(report, census.descriptor_limit, len(census.descriptors))
        report = replace(report, descriptor_forecast=forecast)
    return report


def _rate_change_notes(findings: list[Finding], window: list[float], unit_name: str) -> list[str]:
    """A leak's reported rate is its latest. Note if the worst leak's mean since warm-up differs."""
    if not findings or findings[0].verdict is not Verdict.LEAK or not findings[0].history_bytes:
        return []
    worst = findings[0]
    if worst.pace.shape is GrowthShape.STAIRCASE:
        return [f"{worst.holder} grows in steps, and its rate is their average."]
    mean = slope(window, worst.history_bytes[-len(window) :])
    if abs(worst.own.value - mean) <= _NOTABLE_RATE_CHANGE * worst.own.value:
        return []
    return [
        f"The rate of {worst.holder} is its latest. Since warm-up it averages "
        f"{format_size(mean)} per {unit_name}."
    ]


def _fragmentation_notes(
    resources: list[ResourceGrowth], findings: list[Finding], unit_name: str
) -> list[str]:
    if any(each.verdict is Verdict.LEAK or each.kind is Kind.FRAGMENTATION for each in findings):
        return []
    return [
        f"Free memory in {each.heap}'s heap grew by {format_size(each.bytes_rate)} per {unit_name}, "
        "with no holder to pin it. With many threads that usually levels off, so it is a finding "
        "only once it is half of the process."
        for each in resources
        if each.heap and each.trend.kind is TrendKind.RISING
    ]


def _too_short(run: Run, axis: Axis) -> str:
    if run.command == "check":
        return f"A verdict needs at least {FEWEST_UNITS} calls. Raise --units, or leave it out."
    last = axis.checkpoints[-1].vitals if axis.checkpoints else None
    if 2 * axis.phases.count(Phase.IMPORTING) > len(axis.phases):
        return (
            "It spent most of the run on imports, which are not judged. Let it work for ten seconds "
            "after them."
        )
    if last and (last.seconds if last.units >= FEWEST_UNITS else axis.xs[-1]) > _LONG_SECONDS:
        more = "let it work for a minute, or raise --cpu-budget"
        if run.command == "attach":
            more = "give a longer --duration"
        return (
            f"A verdict needs {FEWEST_CHECKPOINTS} checkpoints of the program at work, and there was "
            f"time for fewer. Those of a large program take longer: {more}."
        )
    return (
        f"The run was too short: a verdict needs over {format_duration(FEWEST_SECONDS)} of work after "
        "the imports. Let it work for ten seconds, or use stanch check."
    )


def _undecided(run: Run, axis: Axis) -> str:
    longer = "Run again with more --units." if run.command == "check" else "Let it run for longer."
    if len(axis.xs) <= FEWEST_POINTS:
        return f"Something grew, but {len(axis.xs)} checkpoints cannot show that it lasts. {longer}"
    return f"Something grew, but too seldom or too late to tell a leak from warm-up. {longer}"


def _probe_notes(run: Run, axis: Axis) -> list[str]:
    notes = {
        "Some objects could not be read and were left out.": "faults",
        "The heap has over a million paths; the deepest count towards their parents.": "truncated",
        "The table of call stacks filled up, so a site may be missing.": "lost_stacks",
        "Another tool removed the allocation hook for a while, so a site may be missing.": "sampler_repairs",
    }
    vitals = [checkpoint.vitals for checkpoint in axis.checkpoints]
    applying = [note for note, name in notes.items() if any(getattr(each, name) for each in vitals)]
    is_outside = any(each.source is not Source.PROBE for each in axis.checkpoints)
    if is_outside:
        how = "add --inject, or start it under stanch run"
        applying.append(
            "It was read from outside, so no allocating line is known. That needs the probe"
            + (f": {how}." if run.command == "attach" else ".")
        )
    elif not (run.is_always_on or all(each.sample_interval for each in vitals)):
        applying.append("The sampler ran out of memory and switched off, so sites are missing.")
    if not all(each.native_interval for each in vitals):
        why = (
            "Another allocator stands in for malloc"
            if run.is_preloaded or is_outside
            else "Only stanch run and stanch check see malloc"
        )
        applying.append(f"{why}, so native growth counts as unexplained.")
    if not all(checkpoint.census for checkpoint in axis.checkpoints):
        applying.append(
            "Descriptors and child processes could not always be read, and were not judged."
        )
    return applying
