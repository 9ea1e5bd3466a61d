"""The report for a terminal. It opens with the answer."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .._model.quantities import format_duration, format_size
from .._model.report import Finding, Process, Report, Site, Verdict

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {Verdict.LEAK: 31, Verdict.ERROR: 31, Verdict.INCONCLUSIVE: 33}
_GREEN, _BOLD, _DIM = 32, 1, 2
_LABEL_WIDTH = 14
_LIBRARY_FOLDER = re.compile(r".*/(site-packages|dist-packages|lib/python3\.\d+)/")
_RESOURCES = {
    "fds": ("descriptor", "descriptors"),
    "threads": ("thread", "threads"),
    "tasks": ("task", "tasks"),
    "processes": ("process", "processes"),
}
_RESOURCES_SHOWN = 5
_PARTS = {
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
_YEAR_SECONDS = 365 * 86400


@dataclass(frozen=True)
class Look:
    width: int = 100
    colour: bool = False
    unicode: bool = True

    def paint(self, text: str, *codes: int) -> str:
        return f"\x1b[{';'.join(map(str, codes))}m{text}\x1b[0m" if self.colour else text

    def wrap(self, text: str, first: str = "") -> list[str]:
        lines = textwrap.wrap(
            printable(text),
            max(self.width - len(first), 30),
            break_long_words=False,
            break_on_hyphens=False,
        )
        margins = [self.paint(first, _DIM) if first else "", *[" " * len(first)] * len(lines)]
        return [margin + line for margin, line in zip(margins, lines, strict=False)]


def printable(text: str) -> str:
    """Names come from the user's program, and must not be able to drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def render_text(report: Report, look: Look) -> str:
    label = report.verdict.capitalize() + ":"
    first, *rest = look.wrap(f"{label} {_headline(report)}")
    colour = _COLOURS.get(report.verdict, _GREEN)
    blocks = [[look.paint(label, _BOLD, colour) + first.removeprefix(label), *rest]]
    blocks[0] += [line for sentence in _news(report) for line in look.wrap(sentence)]
    for number, finding in enumerate(report.findings, 1):
        blocks.append(_finding(number, finding, report, look))
    if len(report.processes) > 1:
        blocks.append(
            [line for each in report.processes for line in look.wrap(_process(each, report))]
        )
    if remarks := [line for remark in _remarks(report) for line in look.wrap(remark)]:
        blocks.append([look.paint(line, _DIM) for line in remarks])
    text = "\n\n".join("\n".join(block) for block in blocks) + "\n"
    return text if look.unicode else text.replace("…", "...")


def _headline(report: Report) -> str:
    program, unit = report.program, report.unit_name
    alike = [each for each in report.findings if each.verdict is report.verdict]
    rate = format_size(sum(each.cost.value for each in alike))
    match report.verdict:
        case Verdict.LEAK:
            counts = dict.fromkeys(_RESOURCES, 0.0)
            for resource in (resource for each in alike for resource in each.resources):
                counts[resource.kind] += resource.count
            *most, last = [rate] * (rate != "0 B") + [
                _count(kind, n) for kind, n in counts.items() if n
            ] or [rate]
            kept = f"{', '.join(most)} and {last}" if most else last
            return f"{program} keeps {kept} per {unit}.{_forecast(report)}"
        case Verdict.BOUNDED:
            cap = format_size(sum(each.cap_bytes or 0 for each in alike))
            return f"{program} grows by {rate} per {unit} for now, and stops at about {cap}."
        case Verdict.STEADY:
            if any(note.startswith("Within the tolerance") for note in report.notes):
                return f"{program} keeps no more than {format_size(report.tolerance_bytes or 0)} per {unit}."
            return f"nothing in {program} keeps growing."
        case Verdict.INCONCLUSIVE:
            return f"no verdict on {program}. {report.reason}"
        case Verdict.ERROR:
            return f"{program} could not be judged."


def _news(report: Report) -> list[str]:
    platform = report.platform
    is_platform = platform is not None and platform.growing in ("platform", "both")
    return list(
        filter(None, [report.ending, platform.summary if platform and is_platform else None])
    )


def _process(process: Process, report: Report) -> str:
    size = format_size(process.resident_bytes) if process.resident_bytes else "size unknown"
    return f"{process.role} {process.pid or ''}: {process.verdict}, {size}"


def _count(kind: str, count: float) -> str:
    figure = f"{count:.0f}" if count >= 10 else f"{count:.2g}"
    return f"{figure} {_RESOURCES[kind][figure != '1']}"


def _forecast(report: Report) -> str:
    """Whichever limit comes first."""
    limits = []
    if memory := report.memory_forecast:
        size = format_size(memory.limit)
        limits.append(
            (memory, f"its {size} limit" if report.limit_is_cgroup else f"this machine's {size}")
        )
    if descriptors := report.descriptor_forecast:
        limits.append((descriptors, f"its limit of {descriptors.limit:,} descriptors"))
    for forecast, limit in sorted(limits, key=lambda each: each[0].units or each[0].seconds or 0)[
        :1
    ]:
        # Calls made back to back say nothing about the pace of real traffic.
        if report.unit_name == "call" and forecast.units is not None:
            calls = int(float(f"{forecast.units:.2g}"))
            return f" It reaches {limit} in about {calls:,} calls." if calls < _MANY_CALLS else ""
        if forecast.seconds is not None and forecast.seconds < _YEAR_SECONDS:
            return f" At this pace it reaches {limit} in {format_duration(forecast.seconds)}."
    return ""


def _finding(number: int, finding: Finding, report: Report, look: Look) -> list[str]:
    rate = f"{format_size(finding.cost.value)}/{report.unit_name}"
    if finding.verdict is not report.verdict:
        rate += f", {finding.verdict}"
    if len(report.processes) > 1:
        rate += f", in {finding.processes} of {len(report.processes)} processes"
    spark = _sparkline(finding.history_bytes) if look.unicode else ""
    title = look.paint(f"{number}. {printable(finding.holder)}", _BOLD)
    lines = [f"{title}    {rate}  {spark}".rstrip()]

    def add(label: str, text: str) -> None:
        lines.extend(look.wrap(text, f"   {label}".ljust(_LABEL_WIDTH)))

    if finding.also_held_by:
        add("also", ", ".join(_relative(other, finding.holder) for other in finding.also_held_by))
    add("holds", finding.holds)
    elsewhere = {
        "outside the Python heap": finding.native,
        "in child processes": finding.children,
        "on the GPU": finding.gpu,
    }
    if shares := [
        f"{format_size(each.value)} {where}" for where, each in elsewhere.items() if each.value
    ]:
        add("of which", ", ".join(shares))
    for each in finding.resources[:_RESOURCES_SHOWN]:
        what = f" ({each.what})" if each.what else ""
        opened = f", from {_where(each.site)}" if each.site and each.site != finding.site else ""
        add("and", f"{_count(each.kind, each.count)}{what} per {report.unit_name}{opened}")
    if site := finding.site:
        where = _where(site)
        both = f"{where}    {site.code or ''}"
        if len(both) + _LABEL_WIDTH <= look.width:
            add("allocated", both)
        else:
            add("allocated", where)
            add("", site.code or "")
    add("fix", finding.advice)
    return lines


def _where(site: Site) -> str:
    return f"{_LIBRARY_FOLDER.sub('', site.file)}:{site.line} in {site.function}"


def _relative(other: str, holder: str) -> str:
    owner = holder.rpartition(".")[0]
    return other.removeprefix(owner) if owner and other.startswith(owner + ".") else other


def _sparkline(values: Sequence[int]) -> str:
    if len(values) < len(_BARS):
        return ""
    shown = [values[round(i * (len(values) - 1) / (len(_BARS) - 1))] for i in range(len(_BARS))]
    low, spread = min(shown), max(shown) - min(shown) or 1
    return "".join(_BARS[round((value - low) / spread * (len(_BARS) - 1))] for value in shown)


def _remarks(report: Report) -> list[str]:
    notes = report.notes
    if report.platform and report.platform.summary not in _news(report):
        notes = [*notes, report.platform.summary]
    if report.smallest_visible_bytes is None or report.growth is None:
        return notes
    unit = report.unit_name
    extent = format_duration(report.seconds or 0)
    if unit != "second":
        extent = f"{report.units:,} {unit}s, the first {report.warm_up_units:,} as warm-up"
    reach = f"A steady leak of {format_size(report.smallest_visible_bytes)} per {unit} would show."
    if report.verdict is Verdict.LEAK:
        reach = "A limit or an expiry that lies beyond that would not show."
    parts = [f"{name} {format_size(report.growth[key].value)}" for key, name in _PARTS.items()]
    remarks = [*notes, f"Change per {unit}: {', '.join(parts)}."]
    if report.gpu:
        counters = (
            f"{_GPU_COUNTERS[key]} {format_size(each.held_bytes)} ({format_size(each.growth.value)} per {unit})"
            for key, each in report.gpu.items()
        )
        remarks.append(f"GPU memory: {', '.join(counters)}.")
    return [*remarks, f"Watched {extent}. {reach}"]
