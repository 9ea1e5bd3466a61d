"""Fill in page.html. Only the flame graph, the chart's readout and the buttons need its script."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from ..._model.journal import Usage
from ..._model.peak import Peak
from ..._model.profile import Branch, Profile
from ..._model.quantities import format_size
from ..._model.recording import Recording
from ..._model.report import Finding, Report, Verdict
from .. import heap_wording, peak_wording, wording
from ..peak_profile import peak_tree
from ..wording import printable
from .charts import memory_charts, spark_points
from .figures import header_figures, size_note
from .finding_boxes import find_boxes
from .flames import flame_data, tone_of_finding

_HEADROOM = 1.25
"""A suggested budget is this many times the measured rate."""
_LEAST_GROWTH_BYTES = 4096
_CODE = re.compile(
    r"""\b( (?:\w+=)? [\w.]+ \( (?:[^()]|\([^()]*\))* \)   # a call
          | \w+= (?:\[[^\]]*\]|[\w:]+)                     # a setting
          | [a-z_]\w+ (?:\.[A-Za-z_]\w+)+ )                 # a dotted name""",
    re.VERBOSE,
)
_PLATFORM_PARTS = {
    "application": "The program",
    "other_processes": "Other processes",
    "page_cache": "Page cache",
    "tmpfs": "tmpfs",
    "kernel": "Kernel",
    "working_set": "Working set",
}


def render_html(
    report: Report, recordings: Sequence[Recording], profile: Profile, usage: Sequence[Usage]
) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        size=format_size, breakable=_breakable, with_code=_with_code, spark=spark_points
    )
    script = "".join(map(_asset, ["page.js", "flames.js", "flame_search.js"]))
    findings = report.findings[: wording.MOST_FINDINGS]
    boxes = find_boxes(findings, profile)
    peak = peak_tree(report.peak)
    return environment.from_string(_asset("page.html")).render(
        report=report,
        words=wording,
        heap_words=heap_wording,
        peak_words=peak_wording,
        is_peak_first=peak_wording.opens_with_peak(report),
        tone_of_peak=_tone_of_peak,
        figures=header_figures(report, recordings),
        size_notes=[
            size_note(finding, its_boxes, report, recordings, profile)
            for finding, its_boxes in zip(findings, boxes, strict=True)
        ],
        named_tones={
            tone_of_finding(each) for each, found in zip(findings, boxes, strict=True) if found
        },
        tone_of_finding=tone_of_finding,
        charts=[] if report.snapshot else memory_charts(report, recordings, profile.starts, usage),
        trees=_tree_names(profile, peak),
        flames=flame_data(profile, peak, report, boxes),
        has_grown=bool(report.findings) and profile.by_holder.grown_bytes >= _LEAST_GROWTH_BYTES,
        heaps=sum(each is not None for each in profile.starts),
        is_latest=profile.is_latest,
        platform_parts=_PLATFORM_PARTS,
        acceptance=_acceptance,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _breakable(name: str) -> Markup:
    """Let a long path wrap before any of its steps."""
    return Markup("<wbr>").join(map(escape, re.split(r"(?=[.\[])", printable(name))))


def _with_code(sentence: str) -> Markup:
    parts = _CODE.split(printable(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts)
    )


def _tone_of_peak(peak: Peak) -> str:
    if peak.was_fatal or peak.is_over_allowance:
        return "failure"
    return "warning" if peak_wording.is_warning(peak) else "notice"


def _tree_names(profile: Profile, peak: Branch) -> list[str]:
    """Return the views that the flame graph offers. flames.js knows them by these names."""
    views = {
        "By holder": profile.by_holder.held_bytes,
        "By stack": profile.by_holder.held_bytes and profile.by_stack.children,
        "At the peak": peak.held_bytes,
    }
    return [name for name, content in views.items() if content]


def _acceptance(finding: Finding) -> str | None:
    """Return an entry for pyproject.toml that would accept the finding, if it needs one."""
    if finding.verdict is not Verdict.LEAK or finding.accepted:
        return None
    per = "/s" if finding.bytes_per_unit is None else ""
    budget = format_size(math.ceil(finding.cost.value * _HEADROOM))
    lines = [
        "[[tool.stanch.accept]]",
        f'fingerprint = "{finding.fingerprint}"  # {printable(finding.holder)}',
        'reason = ""',
        f"budget = {json.dumps(budget + per)}",
        *(f"{kind} = {float(f'{count:.2g}'):g}" for kind, count in finding.counts.items()),
    ]
    return Markup("\n").join(lines)
