"""The report for a terminal. It opens with the answer."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .._model.report import Finding, Report, Verdict
from . import wording
from .wording import printable

_COLOURS = {Verdict.LEAK: 31, Verdict.ERROR: 31, Verdict.INCONCLUSIVE: 33}
_GREEN, _BOLD, _DIM = 32, 1, 2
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
    label = report.verdict.capitalize() + ":"
    first, *rest = style.wrap(f"{label} {wording.answer(report)}")
    colour = _COLOURS.get(report.verdict, _GREEN)
    opening = [style.paint(label, _BOLD, colour) + first.removeprefix(label), *rest]
    opening += [line for sentence in wording.news(report) for line in style.wrap(sentence)]
    blocks = [opening, _comparison(report, style)]
    for number, finding in enumerate(report.findings[: wording.MOST_FINDINGS], 1):
        blocks.append(render_finding(number, finding, report, style))
    blocks += [
        style.wrap(wording.left_out(report) or ""),
        _columns(wording.process_rows(report)),
        [style.paint(line, _DIM) for each in wording.remarks(report) for line in style.wrap(each)],
    ]
    text = "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
    return text if style.unicode else text.replace("…", "...")


def render_finding(number: int, finding: Finding, report: Report, style: TextStyle) -> list[str]:
    rate = wording.rate_with_tags(finding, report)
    spark = wording.sparkline(finding) if style.unicode else ""
    title = style.paint(f"{number}. {printable(finding.holder)}", _BOLD)
    lines = [f"{title}    {rate}  {spark}".rstrip()]

    def add(label: str, text: str) -> None:
        lines.extend(style.wrap(text, f"   {label}".ljust(_LABEL_WIDTH)))

    add("also", ", ".join(wording.other_holders(finding)))
    for label, text in wording.facts(finding, report):
        add(label, text)
    if site := finding.site:
        where = wording.where(site)
        both = f"{where}    {site.code or ''}"
        if len(both) + _LABEL_WIDTH <= style.width:
            add("allocated", both)
        else:
            add("allocated", where)
            add("", site.code or "")
    add("fix", finding.advice)
    return lines


def _comparison(report: Report, style: TextStyle) -> list[str]:
    if report.comparison is None:
        return []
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
