"""The report for a pull request or a pipeline's summary, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from .._model.peak import Peak
from .._model.quantities import format_size
from .._model.report import Comparison, Finding, Report
from .._model.site import Site
from . import heap_wording, peak_wording, wording
from .wording import printable

_MOST_ROWS = 40
"""With MOST_FINDINGS, this keeps a report under the 65,536 characters of a comment on GitHub."""
_MARKUP = re.compile(r"[\\`*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")
# Markdown has no escape for mentions, references and bare links. Only code spans keep them inert.
_ACTIVE_WORD = re.compile(r"(\S*(?:@\w|#\d|://|www\.)\S*)")


def render_markdown(report: Report) -> str:
    is_peak_first = peak_wording.opens_with_peak(report)
    blocks = _peak(report.peak, "###") if report.peak and is_peak_first else []
    level = "####" if is_peak_first else "###"
    blocks.append(f"{level} {wording.label(report)}: {_text(wording.headline(report))}")
    opening = [wording.forecast(report), report.error, *wording.news(report)]
    blocks += [_text(sentence) for sentence in opening if sentence]
    if (comparison := report.comparison) and report.snapshot:
        blocks += _holder_changes(report, comparison)
    elif comparison:
        blocks.append(_text(wording.comparison_summary(comparison)))
        blocks += _table(
            ["Change", "Holder", "Before", "After"],
            [
                (
                    f"**{each.status}**" + (f": {_text(each.detail)}" if each.detail else ""),
                    _code(each.holder),
                    *wording.change_rates(each, report),
                )
                for each in comparison.changes
            ],
        )
    for number, finding in enumerate(report.findings[: wording.MOST_FINDINGS], 1):
        blocks += _finding(number, finding, report)
    blocks.append(wording.left_out(report) or "")
    if report.peak and not is_peak_first:
        blocks += _peak(report.peak, "####")
    blocks += _largest(report)
    small_print = _table(
        ["Replica" if report.replicas else "Process", "Verdict", "Keeps", "Watched", "Resident"],
        [list(map(_text, row)) for row in wording.process_rows(report)],
    )
    small_print.append(_list(map(_text, wording.remarks(report))))
    if any(small_print):
        blocks += ["<details><summary>About this run</summary>", *small_print, "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _holder_changes(report: Report, comparison: Comparison) -> list[str]:
    rows = [
        (f"**{each.status}**", _code(each.holder), *heap_wording.change_sizes(each))
        for each in comparison.holders[: heap_wording.MOST_CHANGES]
    ]
    summary = _text(heap_wording.comparison_summary(report, comparison))
    return [summary, *_table(["Change", "Holder", "Before", "After", "Difference"], rows)]


def _largest(report: Report) -> list[str]:
    rows = [
        (
            format_size(each.retained_bytes),
            _code(each.holder),
            _text(
                ". ".join(filter(None, [heap_wording.contents(each), heap_wording.sharing(each)]))
            ),
        )
        for each in heap_wording.shown_holders(report)
    ]
    blocks = [f"#### {heap_wording.holders_title(report)}"] if rows else []
    blocks += _table(["Retains", "Holder", "Holds"], rows)
    if snapshot := report.snapshot:
        blocks += [
            heap_wording.rest_of_heap(report) or "",
            f"#### {heap_wording.parts_title(snapshot)}",
        ]
        blocks += _table(["Part", "Size", "Note"], heap_wording.parts(snapshot))
    return blocks


def _finding(number: int, finding: Finding, report: Report) -> list[str]:
    rate = wording.rate_with_tags(finding, report)
    facts = [(label, _text(text)) for label, text in wording.facts(finding, report)]
    if finding.also_held_by:
        facts.insert(0, ("also", ", ".join(map(_code, wording.other_holders(finding)))))
    if finding.site:
        facts.append(("allocated", _site(finding.site)))
    facts += [
        ("fix", _text(wording.fix(finding, report))),
        ("fingerprint", _code(finding.fingerprint)),
    ]
    title = f"#### {number}. {_code(finding.holder)} {rate} {wording.sparkline(finding)}"
    return [title.rstrip(), _facts(facts)]


def _peak(peak: Peak, level: str) -> list[str]:
    heading, rest = peak_wording.heading_and_rest(peak)
    facts = [(peak.site_role, _site(peak.site))] if peak.site else []
    facts += [(label, _text("; ".join(texts))) for label, texts in peak_wording.grouped_facts(peak)]
    facts.append(("fix", _text(peak.advice)))
    return [f"{level} {peak_wording.label(peak)}: {_text(heading)}", _text(rest), _facts(facts)]


def _site(site: Site) -> str:
    return f"at {_code(wording.where(site))}" + (f": {_code(site.code)}" if site.code else "")


def _facts(facts: Iterable[tuple[str, str]]) -> str:
    return _list(f"**{label.capitalize()}** {text}" for label, text in facts)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    # GitHub splits a row at `|` before it reads code spans, so bars need an escape even in code.
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in [heads, ["---"] * len(heads), *rows[:_MOST_ROWS]]
    ]
    more = len(rows) - _MOST_ROWS
    return ["\n".join(lines), f"And {more:,} more." if more > 0 else ""]


def _text(text: str) -> str:
    parts = _ACTIVE_WORD.split(printable(text).strip())
    escaped = (
        _code(part) if i % 2 else _MARKUP.sub(r"\\\g<0>", part) for i, part in enumerate(parts)
    )
    return _LIST_NUMBER.sub(r"\g<0>\\", "".join(escaped))


def _code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.strip("` ") != text else ""
    return f"{fence}{pad}{text}{pad}{fence}"
