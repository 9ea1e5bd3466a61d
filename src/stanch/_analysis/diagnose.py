"""From a recording to a report."""

from dataclasses import replace

from .._model.quantities import format_duration, format_size
from .._model.recording import Recording, Run
from .._model.report import Finding, Kind, Report, Verdict
from .findings import Describer, fingerprint
from .garbage import find_pile
from .holders import LEAST_GAIN_BYTES, find_growth
from .joining import join
from .pace import FEWEST_SECONDS, FEWEST_UNITS, Pace, choose_pace
from .sites import Locator, ReadLine
from .timeline import Timeline
from .trend import Course, slope

DEFAULT_TOLERANCE_BYTES = 100
"""Per unit, or per second. A million requests at this rate keep 100 MB."""

_FINDINGS_SHOWN = 10
_LEAST_UNEXPLAINED_BYTES = 8 << 20


def diagnose(recording: Recording, read_line: ReadLine) -> Report:
    run = recording.run
    pace = choose_pace(run, recording.checkpoints)
    report = _judge(run, pace, read_line)
    if (
        run.command == "run"
        and report.verdict is not Verdict.LEAK
        and (end := _before_release(pace))
    ):
        earlier = _judge(run, pace.until(end), read_line)
        if earlier.verdict is Verdict.LEAK:
            note = "The program let go of this memory near its end, after growing until then."
            report = replace(earlier, notes=[*earlier.notes, note])
    return replace(report, notes=[*report.notes, *recording.problems, *_probe_notes(pace)])


def _before_release(pace: Pace) -> int | None:
    """A loop's accumulators are freed when it ends. Return how many checkpoints came before."""
    totals = [checkpoint.node(0).total_bytes for checkpoint in pace.checkpoints]
    if not totals:
        return None
    peak = totals.index(max(totals))
    released = totals[peak] - totals[-1] > 0.5 * (totals[peak] - totals[peak // 4])
    return peak + 1 if released and pace.xs[peak] >= pace.xs[-1] / 2 else None


def _judge(run: Run, pace: Pace, read_line: ReadLine) -> Report:
    last = pace.checkpoints[-1].vitals if pace.checkpoints else None
    unit_name = "call" if run.command == "check" else "unit" if pace.counts_units else "second"
    tolerance = DEFAULT_TOLERANCE_BYTES if run.tolerance_bytes is None else run.tolerance_bytes
    report = Report(
        verdict=Verdict.INCONCLUSIVE,
        program=run.program,
        unit_name=unit_name,
        units=last.units if last and last.units else None,
        seconds=round(last.seconds, 3) if last else None,
        checkpoints=len(pace.checkpoints),
        tolerance_bytes=tolerance,
        resident_bytes=last.resident_bytes if last else None,
        memory_limit_bytes=run.memory_limit_bytes,
        limit_is_cgroup=run.limit_is_cgroup,
    )
    if not pace.is_enough:
        return replace(report, reason=_too_short(run))

    timeline = Timeline(pace.checkpoints, pace.xs)
    describer = Describer(timeline, run, pace, Locator(run, read_line))
    findings = [describer.cause(cause) for cause in join(timeline, find_growth(timeline))]
    if pile := find_pile(timeline):
        findings.append(describer.pile(pile))
    unexplained = _unexplained(timeline)
    findings += _outside_heap(timeline, pace, unexplained, findings, tolerance)
    findings, tolerated = _apply_tolerance(findings, tolerance)
    findings.sort(key=lambda finding: (list(Verdict).index(finding.verdict), -_rate(finding)))

    window = pace.xs[timeline.start :]
    unexplained_rate = slope(window, unexplained[timeline.start :])
    verdict = findings[0].verdict if findings else Verdict.STEADY
    report = replace(
        report,
        verdict=verdict,
        findings=findings[:_FINDINGS_SHOWN],
        warm_up_units=round(window[0]) if pace.counts_units else None,
        smallest_visible_bytes=max(round(LEAST_GAIN_BYTES / (window[-1] - window[0])), 1),
        unexplained_bytes_per_unit=pace.per_unit(unexplained_rate),
        unexplained_bytes_per_second=pace.per_second(unexplained_rate),
        reason=_undecided(run) if verdict is Verdict.INCONCLUSIVE else None,
        notes=[
            f"Within the tolerance: {each.holder} keeps {format_size(_rate(each))} per {unit_name}."
            for each in tolerated[:3]
        ],
    )
    return _with_forecast(report, pace, slope(window, _resident(timeline)[timeline.start :]))


def _rate(finding: Finding) -> int:
    return (
        (finding.bytes_per_second or 0)
        if finding.bytes_per_unit is None
        else finding.bytes_per_unit
    )


def _apply_tolerance(
    findings: list[Finding], tolerance: int
) -> tuple[list[Finding], list[Finding]]:
    """The tolerance is for the whole program, so small leaks add up. Return kept and tolerated."""
    findings = sorted(findings, key=_rate, reverse=True)
    leaks = [each for each in findings if each.verdict is Verdict.LEAK]
    others = [
        each for each in findings if each.verdict is not Verdict.LEAK and _rate(each) > tolerance
    ]
    total = sum(map(_rate, leaks))
    if total <= tolerance:
        return others, leaks
    return [
        each for each in leaks if _rate(each) > min(tolerance, total / 10)
    ] + others or leaks, []


def _resident(timeline: Timeline) -> list[int]:
    return [each.vitals.resident_bytes - each.vitals.probe_bytes for each in timeline.checkpoints]


def _unexplained(timeline: Timeline) -> list[int]:
    """Resident memory less the Python heap, which can also shrink it by reusing free pages."""
    return [a - b for a, b in zip(_resident(timeline), timeline.top.total_bytes, strict=True)]


def _outside_heap(
    timeline: Timeline, pace: Pace, unexplained: list[int], found: list[Finding], tolerance: int
) -> list[Finding]:
    trend = timeline.judge(unexplained, _LEAST_UNEXPLAINED_BYTES)
    if trend.course is not Course.RISING or sum(map(_rate, found)) > tolerance:
        return []
    return [
        Finding(
            verdict=Verdict.LEAK,
            kind=Kind.NATIVE,
            holder="memory outside the Python heap",
            holds="resident memory that no Python object accounts for",
            bytes_per_unit=pace.per_unit(trend.rate),
            bytes_per_second=pace.per_second(trend.rate),
            held_bytes=None,
            fingerprint=fingerprint("unexplained"),
            advice="A C extension or a fragmented heap takes it. Look with a native profiler.",
            history_bytes=unexplained,
        )
    ]


def _with_forecast(report: Report, pace: Pace, resident_rate: float) -> Report:
    if report.verdict is not Verdict.LEAK or not report.memory_limit_bytes:
        return report
    leaks = sum(_rate(each) for each in report.findings if each.verdict is Verdict.LEAK)
    bounded = sum(_rate(each) for each in report.findings if each.verdict is Verdict.BOUNDED)
    rate = max(leaks, resident_rate - bounded, 1)
    room = max(report.memory_limit_bytes - (report.resident_bytes or 0), 0)
    per_second = pace.per_second(rate)
    return replace(
        report,
        units_to_limit=round(room / rate) if pace.counts_units else None,
        seconds_to_limit=round(room / per_second, 1) if per_second else None,
    )


def _too_short(run: Run) -> str:
    if run.command == "check":
        return f"A verdict needs at least {FEWEST_UNITS} calls. Raise --units, or leave it out."
    return (
        f"The program ended too soon: a verdict needs 8 checkpoints over {format_duration(FEWEST_SECONDS)} "
        f"or {FEWEST_UNITS} units. Let it run for ten seconds, or use stanch check."
    )


def _undecided(run: Run) -> str:
    longer = "Run again with more --units." if run.command == "check" else "Let it run for longer."
    return f"Something grew, but too seldom or too late to tell a leak from warm-up. {longer}"


def _probe_notes(pace: Pace) -> list[str]:
    vitals = [checkpoint.vitals for checkpoint in pace.checkpoints]
    notes = {
        "Some objects could not be read and were left out.": any(each.faults for each in vitals),
        "The heap has over a million paths; the deepest count towards their parents.": any(
            each.truncated for each in vitals
        ),
        "The table of call stacks filled up, so a site may be missing.": any(
            each.lost_stacks for each in vitals
        ),
        "Another tool removed the allocation hook for a while, so a site may be missing.": any(
            each.sampler_repairs for each in vitals
        ),
        "The sampler ran out of memory and switched off, so sites are missing.": any(
            not each.sample_interval for each in vitals
        ),
    }
    return [note for note, applies in notes.items() if applies]
