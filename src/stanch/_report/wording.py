"""The sentences that every format shares. They are plain text; each format escapes them."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from .._model.quantities import format_duration, format_size, plural
from .._model.report import (
    RESOURCE_KINDS,
    Change,
    ChangeStatus,
    Comparison,
    Finding,
    Process,
    Rate,
    Replica,
    Report,
    Site,
    Verdict,
    format_count,
)
from . import heap_wording

MOST_FINDINGS = 10
"""How many findings a person is shown in full. JSON and JUnit have them all."""

_BARS = "▁▂▃▄▅▆▇█"
_LIBRARY_FOLDER = re.compile(r".*/(site-packages|dist-packages|lib/python3\.\d+)/")
_RESOURCES_SHOWN = 5
_MOST_REPLICAS = 12
PARTS = {
    "python_heap": "Python heap",
    "native": "native",
    "fragmentation": "fragmentation",
    "children": "children",
    "unexplained": "unexplained",
}
_GPU_COUNTERS = {
    "torch_allocated": "allocated by torch",
    "torch_reserved": "reserved by torch",
    "driver": "by the driver's count",
}
_MANY_CALLS = 1_000_000
_IMMINENT_SHARE = 0.05
_YEAR_SECONDS = 365 * 86400


def printable(text: str) -> str:
    """Escape control characters and surrogates, which names from the user's program may hold."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def label(report: Report) -> str:
    """Return the word that a report opens with. A snapshot has no verdict to give."""
    return "Heap" if report.snapshot else report.verdict.capitalize()


def answer(report: Report) -> str:
    return " ".join(filter(None, [headline(report), forecast(report)]))


def headline(report: Report) -> str:
    """Return the sentence that follows the verdict and its colon."""
    if report.snapshot:
        return heap_wording.headline(report, report.snapshot)
    program, unit = report.program, report.unit_name
    if report.replicas and report.verdict in (Verdict.LEAK, Verdict.BOUNDED):
        program += f", over {len(report.replicas)} replicas,"
    alike = [each for each in report.findings if each.verdict is report.verdict]
    rate = format_size(sum(each.cost.value for each in alike))
    match report.verdict:
        case Verdict.LEAK:
            counts = {
                kind: sum(each.counts.get(kind, 0) for each in alike) for kind in RESOURCE_KINDS
            }
            *most, last = [rate] * (rate != "0 B") + [
                format_count(kind, n) for kind, n in counts.items() if n
            ] or [rate]
            kept = f"{', '.join(most)} and {last}" if most else last
            return f"{program} keeps {kept} per {unit}."
        case Verdict.BOUNDED:
            cap = format_size(sum(each.cap_bytes or 0 for each in alike))
            return f"{program} grows by {rate} per {unit} for now, and stops at about {cap}."
        case Verdict.STEADY:
            if report.tolerated_bytes:
                return f"{program} keeps no more than {format_size(report.tolerance_bytes or 0)} per {unit}."
            return f"nothing in {program} keeps growing."
        case Verdict.INCONCLUSIVE:
            return f"no verdict on {program}."
        case Verdict.ERROR:
            return f"{program} could not be judged."


def forecast(report: Report) -> str | None:
    """Say when the nearest limit will be reached or, if the run has no verdict, why it has none."""
    if report.snapshot:
        return None
    if report.verdict is not Verdict.LEAK:
        return report.reason if report.verdict is not Verdict.ERROR else None
    limits = []
    if memory := report.memory_forecast:
        size = format_size(memory.limit)
        is_the_machines = not report.limit_is_cgroup and memory.limit == report.memory_limit_bytes
        limits.append(
            (memory, f"this machine's {size}" if is_the_machines else f"its {size} limit")
        )
    if descriptors := report.descriptor_forecast:
        limits.append((descriptors, f"its limit of {descriptors.limit:,} descriptors"))
    if not limits:
        return None
    first, limit = min(limits, key=lambda each: each[0].seconds or each[0].steps)
    opening = "It grows ever faster. If that goes on, it" if first.is_speeding_up else None
    # `check` makes its calls back to back, so a time would say nothing about real traffic.
    if report.unit_name == "call" and first.units is not None:
        if first.units >= _MANY_CALLS:
            return None
        ends = [_round_count(each) for each in first.units_range or ()]
        when = f"about {_round_count(first.units)} calls"
    elif report.ending and (first.seconds or 0) < _IMMINENT_SHARE * (report.seconds or 0):
        return None  # the program reached the limit, and the sentence on its ending says so
    elif first.seconds is not None and first.seconds < _YEAR_SECONDS:
        ends = [format_duration(each) for each in first.seconds_range or ()]
        when, opening = format_duration(first.seconds), opening or "At this pace it"
    else:
        return None
    helped = ", together with what else grows in its cgroup," if first.includes_platform else ""
    unsure = f" (perhaps {ends[0]}, perhaps {ends[1]})" if ends else ""
    return f"{opening or 'It'} reaches {limit}{helped} in {when}{unsure}."


def _round_count(count: int) -> str:
    return f"{int(float(f'{count:.2g}')):,}"


def news(report: Report) -> list[str]:
    """Return the sentences that belong right after the answer."""
    platform = report.platform
    sentences = [
        *(report.snapshot.warnings if report.snapshot else ()),
        report.ending,
        platform.summary if platform and platform.is_growing else None,
        report.gate.summary if report.gate else None,
    ]
    return list(filter(None, sentences))


def rate_of(finding: Finding, report: Report) -> str:
    return f"{format_size(finding.cost.value)}/{report.unit_name}"


def rate_with_tags(finding: Finding, report: Report) -> str:
    return ", ".join([rate_of(finding, report), *tags(finding, report)])


def tags(finding: Finding, report: Report) -> list[str]:
    """Return the short labels that stand beside a finding's rate, such as "accepted"."""
    found = [finding.verdict.value] if finding.verdict is not report.verdict else []
    if finding.accepted:
        found.append("over budget" if finding.accepted.excess else "accepted")
    changes = report.comparison.changes if report.comparison else []
    found += [
        each.status.value
        for each in changes
        if each.fingerprint == finding.fingerprint
        and each.status in (ChangeStatus.NEW, ChangeStatus.WORSE, ChangeStatus.BETTER)
    ][:1]
    if report.replicas:
        found.append(f"in {finding.replicas} of {len(report.replicas)} replicas")
    if len(report.processes) > 1:
        judged = "judged " if report.unjudged_processes else ""
        found.append(f"in {finding.processes} of {len(report.processes)} {judged}processes")
    return found


def facts(finding: Finding, report: Report) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each fact of a finding except its holders, site and fix."""
    yield "holds", finding.holds
    elsewhere = {
        "outside the Python heap": finding.native,
        "in child processes": finding.children,
        "on the GPU": finding.gpu,
    }
    if shares := [
        f"{format_size(each.value)} {where}" for where, each in elsewhere.items() if each.value
    ]:
        yield "of which", ", ".join(shares)
    if call := _native_call(finding):
        yield "native", call
    for each in finding.resources[:_RESOURCES_SHOWN]:
        what = f" ({each.what})" if each.what and each.kind != "tasks" else ""
        opened = f", from {where(each.site)}" if each.site and each.site != finding.site else ""
        yield "and", f"{format_count(each.kind, each.count)}{what} per {report.unit_name}{opened}"
    if finding.evidence:
        yield "cause", finding.evidence
    if accepted := finding.accepted:
        excess = f", but {accepted.excess}" if accepted.excess else ""
        yield "accepted", f"up to {accepted.budget}{excess}. Reason: {accepted.reason}"


def fix(finding: Finding, report: Report) -> str:
    """Return the finding's advice, or point to an earlier finding that has the same."""
    for number, each in enumerate(report.findings, 1):
        if each is finding:
            break
        if each.advice == finding.advice:
            return f"The same as for finding {number}."
    return finding.advice


def _native_call(finding: Finding) -> str | None:
    """Return the native function with its library or, if there is none, the innermost frame."""
    calls = finding.native_stack
    named = (each for each in calls if each.startswith(f"{finding.native_function} in "))
    return next(named, calls[0] if calls else None)


def other_holders(finding: Finding) -> list[str]:
    owner = finding.holder.rpartition(".")[0]
    return [
        other.removeprefix(owner) if owner and other.startswith(owner + ".") else other
        for other in finding.also_held_by
    ]


def short_file(file: str) -> str:
    return _LIBRARY_FOLDER.sub("", file)


def where(site: Site) -> str:
    return f"{short_file(site.file)}:{site.line} in {site.function}"


def even_history(finding: Finding, points: int) -> list[float]:
    """Resample the history at even intervals. Uneven checkpoints would bend a straight line."""
    xs, sizes = finding.history_at, finding.history_bytes
    if len(xs) != len(sizes):
        xs = list(map(float, range(len(sizes))))
    evenly = []
    for step in range(points):
        x = xs[0] + (xs[-1] - xs[0]) * step / (points - 1)
        after = min(bisect_right(xs, x), len(xs) - 1)
        share = (x - xs[after - 1]) / (xs[after] - xs[after - 1] or 1)
        evenly.append(sizes[after - 1] + share * (sizes[after] - sizes[after - 1]))
    return evenly


def sparkline(finding: Finding) -> str:
    if len(finding.history_bytes) < len(_BARS):
        return ""
    shown = even_history(finding, len(_BARS))
    low, spread = min(shown), max(shown) - min(shown) or 1
    return "".join(_BARS[round((value - low) / spread * (len(_BARS) - 1))] for value in shown)


def left_out(report: Report) -> str | None:
    rest = report.findings[MOST_FINDINGS:]
    if not rest:
        return None
    rate = format_size(sum(each.cost.value for each in rest))
    more = plural(len(rest), "more finding")
    return f"And {more}, {rate}/{report.unit_name} in all. The JSON report has them."


def comparison_summary(comparison: Comparison) -> str:
    statuses = [each.status for each in comparison.changes]
    counts = [f"{statuses.count(each)} {each}" for each in ChangeStatus if each in statuses]
    no_change = "no leak in either" if comparison.is_conclusive else "unknown"
    summary = f"Against {comparison.against}: {', '.join(counts) or no_change}."
    return " ".join(filter(None, [summary, comparison.caveat]))


def change_rates(change: Change, report: Report) -> tuple[str, str]:
    def words(rate: Rate | None) -> str:
        if rate is None:
            return "?" if change.status is ChangeStatus.UNKNOWN else "none"
        unit = "unit" if report.unit_name == "second" else report.unit_name
        return f"{format_size(rate.value)}/{'second' if rate.bytes_per_unit is None else unit}"

    return words(change.before), words(change.after)


def name_process(process: Process) -> str:
    return process.role if process.pid is None else f"{process.role} {process.pid}"


def process_rows(report: Report) -> list[tuple[str, ...]]:
    """Return each process's name, verdict, rate, extent and size, or nothing for a lone process.

    A fleet has a row for each of its worst replicas instead.
    """

    def row(name: str, process: Process | Replica) -> tuple[str, ...]:
        unit = "unit" if report.unit_name == "second" else report.unit_name
        extent = [
            plural(process.units, unit) if process.units else None,
            None if process.seconds is None else format_duration(process.seconds),
        ]
        rate = process.rate
        per = "second" if rate and rate.bytes_per_unit is None else unit
        return (
            name,
            "not judged" if process in unjudged else process.verdict.value,
            f"{format_size(rate.value)}/{per}" if rate else "",
            " in ".join(filter(None, extent)),
            "" if process.resident_bytes is None else format_size(process.resident_bytes),
        )

    unjudged = [*report.unjudged_processes, *(each for each in report.replicas if not each.rate)]
    everyone = [*report.processes, *report.unjudged_processes]
    rows = [row(each.recording, each) for each in report.replicas[:_MOST_REPLICAS]]
    if more := len(report.replicas[_MOST_REPLICAS:]):
        rows.append((f"and {more:,} more", "", "", "", ""))
    return rows or [row(name_process(each), each) for each in everyone if len(everyone) > 1]


def remarks(report: Report) -> list[str]:
    """Return the notes that end a report."""
    if report.snapshot:
        notes = [each for each in report.notes if each not in report.snapshot.warnings]
        return [*notes, *filter(None, [report.reason])]
    found = [each for each in report.notes if each not in (forecast(report) or "")]
    if report.platform and report.platform.summary not in news(report):
        found.append(report.platform.summary)
    if report.smallest_visible_bytes is None or report.growth is None:
        return found
    unit = report.unit_name
    # Children that have rows of their own are not also a part of their parent.
    shown = {
        key: name for key, name in PARTS.items() if key != "children" or not process_rows(report)
    }
    parts = [f"{name} {format_size(report.growth[key].value)}" for key, name in shown.items()]
    found.append(f"Change per {unit}: {', '.join(parts)}.")
    leaked = sum(each.cost.value for each in report.leaks)
    if leaked and report.growth["fragmentation"].value < -leaked / 2:
        found.append("The leak is filling gaps for now, so resident memory lags behind it.")
    if report.gpu:
        counters = (
            f"{_GPU_COUNTERS[key]} {format_size(each.held_bytes)} ({format_size(each.growth.value)} per {unit})"
            for key, each in report.gpu.items()
        )
        found.append(f"GPU memory: {', '.join(counters)}.")
    extent = format_duration(report.seconds or 0)
    if unit != "second" and report.units:
        extent = plural(report.units, unit)
        extent += f", the first {report.warm_up_units:,} as warm-up" if report.warm_up_units else ""
    least, native = (
        format_size(max(each or 0, report.tolerance_bytes or 0))
        for each in (report.smallest_visible_bytes, report.smallest_visible_native_bytes)
    )
    reach = f"A steady leak of over {least} per {unit} would show"
    if report.smallest_visible_native_bytes is not None and native != least:
        reach += f" in Python objects, and of over {native} in native memory"
    reach += "."
    if report.verdict is Verdict.LEAK:
        reach = "A limit or an expiry that lies beyond that would not show."
        if unit == "second" and any(each.site for each in report.findings):  # it has the probe
            reach += " For rates per job, mark each with `with stanch.unit():`."
    return [*found, f"Watched {extent}. {reach}"]
