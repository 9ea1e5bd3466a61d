"""The report for a terminal. It opens with the answer."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .._model.quantities import format_duration, format_size
from .._model.report import Finding, Report, Verdict

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {Verdict.LEAK: 31, Verdict.ERROR: 31, Verdict.INCONCLUSIVE: 33}
_GREEN, _BOLD, _DIM = 32, 1, 2
_LABEL_WIDTH = 14
_LIBRARY_FOLDER = re.compile(r".*/(site-packages|dist-packages|lib/python3\.\d+)/")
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
    for number, finding in enumerate(report.findings, 1):
        blocks.append(_finding(number, finding, report, look))
    if remarks := [line for remark in _remarks(report) for line in look.wrap(remark)]:
        blocks.append([look.paint(line, _DIM) for line in remarks])
    text = "\n\n".join("\n".join(block) for block in blocks) + "\n"
    return text if look.unicode else text.replace("…", "...")


def _rate(finding: Finding, report: Report) -> int:
    per_second = report.unit_name == "second"
    return (finding.bytes_per_second if per_second else finding.bytes_per_unit) or 0


def _headline(report: Report) -> str:
    program, unit = report.program, report.unit_name
    alike = [each for each in report.findings if each.verdict is report.verdict]
    rate = format_size(sum(_rate(each, report) for each in alike))
    match report.verdict:
        case Verdict.LEAK:
            return f"{program} keeps {rate} per {unit}.{_forecast(report)}"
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


def _forecast(report: Report) -> str:
    if report.memory_limit_bytes is None:
        return ""
    size = format_size(report.memory_limit_bytes)
    limit = f"its {size} limit" if report.limit_is_cgroup else f"this machine's {size}"
    # Calls made back to back say nothing about the pace of real traffic.
    if report.unit_name == "call" and report.units_to_limit is not None:
        calls = int(float(f"{report.units_to_limit:.2g}"))
        return f" It reaches {limit} in about {calls:,} calls." if calls < _MANY_CALLS else ""
    if report.seconds_to_limit is not None and report.seconds_to_limit < _YEAR_SECONDS:
        return f" At this pace it reaches {limit} in {format_duration(report.seconds_to_limit)}."
    return ""


def _finding(number: int, finding: Finding, report: Report, look: Look) -> list[str]:
    rate = f"{format_size(_rate(finding, report))}/{report.unit_name}"
    if finding.verdict is not report.verdict:
        rate += f", {finding.verdict}"
    spark = _sparkline(finding.history_bytes) if look.unicode else ""
    title = look.paint(f"{number}. {printable(finding.holder)}", _BOLD)
    lines = [f"{title}    {rate}  {spark}".rstrip()]

    def add(label: str, text: str) -> None:
        lines.extend(look.wrap(text, f"   {label}".ljust(_LABEL_WIDTH)))

    if finding.also_held_by:
        add("also", ", ".join(_relative(other, finding.holder) for other in finding.also_held_by))
    add("holds", finding.holds)
    if site := finding.site:
        where = f"{_LIBRARY_FOLDER.sub('', site.file)}:{site.line} in {site.function}"
        both = f"{where}    {site.code or ''}"
        if len(both) + _LABEL_WIDTH <= look.width:
            add("allocated", both)
        else:
            add("allocated", where)
            add("", site.code or "")
    add("fix", finding.advice)
    return lines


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
    if report.smallest_visible_bytes is None:
        return report.notes
    unit = report.unit_name
    if unit == "second":
        extent, unexplained = (
            format_duration(report.seconds or 0),
            report.unexplained_bytes_per_second,
        )
    else:
        extent = f"{report.units:,} {unit}s, the first {report.warm_up_units:,} as warm-up"
        unexplained = report.unexplained_bytes_per_unit
    return [
        *report.notes,
        f"Watched {extent}. The smallest leak that would show is "
        f"{format_size(report.smallest_visible_bytes)} per {unit}. "
        f"Unexplained growth of resident memory: {format_size(max(unexplained or 0, 0))} per {unit}.",
    ]
