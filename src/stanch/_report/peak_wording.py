"""The words for a peak that every format shares. They are plain text; each format escapes them."""

import os
import re
from collections import Counter
from collections.abc import Iterator

from .._model.peak import Peak, PeakOutcome, UnitsInFlight
from .._model.quantities import format_duration, format_size, plural
from .._model.report import Report, Verdict
from .._model.site import Site
from .wording import short_file, where

_LABELS = {
    PeakOutcome.KILLED: "Killed for memory",
    PeakOutcome.PROBABLY_KILLED: "Probably killed for memory",
    PeakOutcome.REFUSED: "Out of memory",
    PeakOutcome.NEAR_LIMIT: "Near the limit",
    PeakOutcome.SURVIVED: "Peak",
}
_HANDLERS_SHOWN = 3
_OTHER_SITES_SHOWN = 3
_NOTABLE_SHARE = 0.1
_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])")


def opens_with_peak(report: Report) -> bool:
    """A report opens with what matters most: a kill, then a leak, then a peak that is a warning.

    A peak that does not open the report follows its findings.
    """
    if (peak := report.peak) is None:
        return False
    return peak.was_fatal or (is_warning(peak) and report.verdict is not Verdict.LEAK)


def is_warning(peak: Peak) -> bool:
    return peak.outcome is not PeakOutcome.SURVIVED or peak.is_over_allowance


def label(peak: Peak) -> str:
    """Return the words that stand before the peak's summary and a colon."""
    is_gate = peak.is_over_allowance and peak.outcome is PeakOutcome.SURVIVED
    return "Peak too high" if is_gate else _LABELS[peak.outcome]


def facts(peak: Peak) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each fact of a peak except its site and its fix."""
    if peak.library:
        library = os.path.basename(peak.library)
        yield "native", f"{peak.native_function} in {library}" if peak.native_function else library
    if peak.asked_bytes:
        yield "asked for", f"{format_size(peak.asked_bytes)} at once"
    if peak.holder:
        seen = f", which had {format_size(peak.holder_bytes or 0)} when stanch looked"
        yield "held by", peak.holder + (seen if peak.holder_bytes else "")
    for number, (size, site) in enumerate(_sizes_by_site(peak)):
        yield "" if number else "made of", f"{format_size(size)} from {where(site)}"
    for number, units in enumerate(peak.units[:_HANDLERS_SHOWN]):
        yield "" if number else "in flight", _describe_units(units, peak.unit_name)
    if rest := peak.in_flight - sum(each.count for each in peak.units[:_HANDLERS_SHOWN]):
        yield "" if peak.units else "in flight", plural(rest, f"more {peak.unit_name}")
    if peak.aftermath:
        yield "then", peak.aftermath


def grouped_facts(peak: Peak) -> list[tuple[str, list[str]]]:
    """Return each label of `facts` once, with all the texts that belong to it."""
    groups: list[tuple[str, list[str]]] = []
    for name, text in facts(peak):
        if name:
            groups.append((name, []))
        groups[-1][1].append(text)
    return groups


def heading_and_rest(peak: Peak) -> tuple[str, str]:
    """Split the summary after its first sentence, which is short enough for a heading."""
    first, *rest = _BETWEEN_SENTENCES.split(peak.summary, maxsplit=1)
    return first, "".join(rest)


def _sizes_by_site(peak: Peak) -> list[tuple[int, Site]]:
    """Return the notable sites, unless the peak's own site is the only one."""
    sizes: Counter[Site] = Counter()
    for part in peak.parts:
        if part.site:
            sizes[part.site] += part.size_bytes
    notable = [
        (size, site)
        for site, size in sizes.most_common(_OTHER_SITES_SHOWN + 1)
        if size >= _NOTABLE_SHARE * sizes.total()
    ]
    return notable if any(site != peak.site for _, site in notable) else []


def _describe_units(units: UnitsInFlight, unit_name: str) -> str:
    handler, age = units.handler, format_duration(units.oldest_seconds)
    age = "under 0.1 s" if units.oldest_seconds < 0.1 else age
    named = f" in {handler.function} ({short_file(handler.file)}:{handler.line})" if handler else ""
    return f"{plural(units.count, unit_name)}{named}, {'the oldest ' * (units.count > 1)}{age} old"
