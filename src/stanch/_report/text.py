"""The report for a terminal. It opens with the answer."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .._model.peak import Peak
from .._model.quantities import format_size
from .._model.report import Comparison, Finding, Report, Verdict
from .._model.site import Site
from . import heap_wording, peak_wording, wording
from .wording import printable

_RED, _GREEN, _YELLOW, _BLUE, _BOLD, _DIM = 31, 32, 33, 34, 1, 2
_COLOURS = {Verdict.LEAK: _RED, Verdict.ERROR: _RED, Verdict.INCONCLUSIVE: _YELLOW}
_SIZE_WIDTH = 11
_LABEL_WIDTH = 14
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[KMGT]iB|B|ms|s|min|h|d)\b)")


@dataclass(frozen=True)
class TextStyle:
    width: int = 100
    colour: bool = False
    unicode: bool = True

    def paint(self, text: str, *codes: int) -> str:
        return f"\x1b[{';'.join(map(str, codes))}m{text}\x1b[0m" if self.colour else text

    def wrap(self, text: str, first: str = "") -> list[str]:
        lines = textwrap.wrap(
            _BEFORE_UNIT.sub("\0", printable(text)),  # so that no line ends between 5 and MiB
            max(self.width - len(first), 30),
            break_long_words=False,
            break_on_hyphens=False,
        )
        margins = [self.paint(first, _DIM) if first else "", *[" " * len(first)] * len(lines)]
        return [
            margin + line.replace("\0", " ") for margin, line in zip(margins, lines, strict=False)
        ]


def render_text(report: Report, style: TextStyle) -> str:
    colour = _BLUE if report.snapshot else _COLOURS.get(report.verdict, _GREEN)
    opening = _labelled(wording.label(report), wording.answer(report), colour, style)
    opening += [line for sentence in wording.news(report) for line in style.wrap(sentence)]
    blocks = [opening, _comparison(report, style)]
    for number, finding in enumerate(report.findings[: wording.MOST_FINDINGS], 1):
        blocks.append(render_finding(number, finding, report, style))
    blocks.append(style.wrap(wording.left_out(report) or ""))
    peak = render_peak(report.peak, style) if report.peak else []
    blocks.insert(0 if peak_wording.opens_with_peak(report) else len(blocks), peak)
    blocks += [
        _largest(report, style),
        _parts(report),
        _columns(wording.process_rows(report)),
        [style.paint(line, _DIM) for each in wording.remarks(report) for line in style.wrap(each)],
    ]
    text = "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
    return text if style.unicode else text.replace("…", "...")


def render_finding(number: int, finding: Finding, report: Report, style: TextStyle) -> list[str]:
    rate = wording.rate_with_tags(finding, report)
    spark = wording.sparkline(finding) if style.unicode else ""
    title = style.paint(f"{number}. {printable(finding.holder)}", _BOLD)
    rows = [
        ("also", ", ".join(wording.other_holders(finding))),
        *wording.facts(finding, report),
        *_site_rows("allocated", finding.site, style),
        ("fix", wording.fix(finding, report)),
    ]
    return [f"{title}    {rate}  {spark}".rstrip(), *_rows(rows, style)]


def render_peak(peak: Peak, style: TextStyle) -> list[str]:
    is_failure = peak.was_fatal or peak.is_over_allowance
    colour = _RED if is_failure else _YELLOW if peak_wording.is_warning(peak) else _BLUE
    rows = [
        *_site_rows(peak.site_role, peak.site, style),
        *peak_wording.facts(peak),
        ("fix", peak.advice),
    ]
    opening = _labelled(peak_wording.label(peak), peak.summary, colour, style)
    return [*opening, "", *_rows(rows, style)]


def _labelled(label: str, sentences: str, colour: int, style: TextStyle) -> list[str]:
    first, *rest = style.wrap(f"{label}: {sentences}")
    return [style.paint(f"{label}:", _BOLD, colour) + first.removeprefix(f"{label}:"), *rest]


def _rows(rows: Sequence[tuple[str, str]], style: TextStyle) -> list[str]:
    return [
        line for label, text in rows for line in style.wrap(text, f"   {label}".ljust(_LABEL_WIDTH))
    ]


def _site_rows(label: str, site: Site | None, style: TextStyle) -> list[tuple[str, str]]:
    if site is None:
        return []
    where, code = wording.where(site), site.code or ""
    fits = len(both := f"{where}    {code}") + _LABEL_WIDTH <= style.width
    return [(label, both)] if fits else [(label, where), ("", code)]


def _largest(report: Report, style: TextStyle) -> list[str]:
    holders = heap_wording.shown_holders(report)
    lines = [f"{heap_wording.holders_title(report)}:"] if holders else []
    margin = " " * (_SIZE_WIDTH + 3)
    for each in holders:
        size = format_size(each.retained_bytes).rjust(_SIZE_WIDTH)
        lines.append(f"{size}   {style.paint(printable(each.holder), _BOLD)}")
        lines += style.wrap(heap_wording.contents(each), margin)
        lines += style.wrap(heap_wording.sharing(each) or "", margin)
    return lines + style.wrap(heap_wording.rest_of_heap(report) or "")


def _parts(report: Report) -> list[str]:
    if report.snapshot is None:
        return []
    rows = [
        (each.size.rjust(_SIZE_WIDTH), each.name, each.detail)
        for each in heap_wording.parts(report.snapshot)
    ]
    return [f"{heap_wording.parts_title(report.snapshot)}:", *_columns(rows)]


def _holder_changes(report: Report, comparison: Comparison, style: TextStyle) -> list[str]:
    rows = []
    for each in comparison.holders[: heap_wording.MOST_CHANGES]:
        before, after, difference = heap_wording.change_sizes(each)
        rows.append(
            (difference.rjust(_SIZE_WIDTH), each.status, f"{before} -> {after}", each.holder)
        )
    return style.wrap(heap_wording.comparison_summary(report, comparison)) + _columns(rows)


def _comparison(report: Report, style: TextStyle) -> list[str]:
    if report.comparison is None:
        return []
    if report.snapshot:
        return _holder_changes(report, report.comparison, style)
    rows = [
        (
            f"   {each.status}",
            each.holder,
            " -> ".join(wording.change_rates(each, report)),
            each.detail or "",
        )
        for each in report.comparison.changes
    ]
    return style.wrap(wording.comparison_summary(report.comparison)) + _columns(rows)


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
