"""The report as JUnit XML: a test for the run, one for its peak, and one for each finding.

A test fails exactly when it would fail the pipeline. Its name is the holder's, with no figure in
it, so that a CI server can follow one leak from build to build.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._model.peak import Peak
from .._model.report import ChangeStatus, Finding, Report, Verdict
from .._model.site import Site
from . import peak_wording, wording
from .text import TextStyle, render_finding, render_peak, render_text
from .wording import printable

_LONGEST_FIELD = 8000
"""Harness reads no more characters than this from one field."""


def render_junit(report: Report) -> str:
    suite = Element("testsuite", name=_field(f"stanch {report.program}"))
    properties = SubElement(suite, "properties")
    peak = report.peak
    for name, value in (
        ("verdict", report.verdict),
        ("leaked_bytes", report.leaked_bytes),
        ("peak_outcome", peak.outcome if peak else None),
        ("peak_resident_bytes", peak.resident_bytes if peak else None),
        ("peak_needed_bytes", peak.needed_bytes if peak else None),
    ):
        if value is not None:
            SubElement(properties, "property", name=name, value=str(value))

    def add(name: str, outcome: str | None, message: str, body: str, seconds: float = 0) -> Element:
        case = SubElement(
            suite,
            "testcase",
            classname=_field(report.program),
            name=_field(name),
            time=f"{seconds:.3f}",
        )
        if outcome:
            SubElement(case, outcome, message=_field(message)).text = _cut(body)
        else:
            SubElement(case, "system-out").text = _cut(body)
        return case

    failing = report.gate.failing if report.gate else [each.fingerprint for each in report.leaks]
    sentences = [report.error, f"{wording.label(report)}: {wording.answer(report)}"]
    if peak and peak_wording.opens_with_peak(report):
        sentences.insert(0, _describe_peak(peak))
    message = " ".join(filter(None, [*sentences, *wording.news(report)]))
    whole = render_text(report, TextStyle())
    add(
        "memory was measured", _outcome_of_run(report, failing), message, whole, report.seconds or 0
    )
    if peak:
        body = "\n".join(render_peak(peak, TextStyle()))
        case = add("peak of memory", _outcome_of_peak(peak), _describe_peak(peak), body)
        _locate(case, peak.site)
    names: list[str] = []
    for number, finding in enumerate(report.findings, 1):
        name = finding.holder + (f" ({finding.fingerprint})" if finding.holder in names else "")
        names.append(finding.holder)
        rate = wording.rate_with_tags(finding, report)
        body = "\n".join(render_finding(number, finding, report, TextStyle()))
        case = add(name, _outcome(finding, failing), f"{finding.holder} keeps {rate}", body)
        _locate(case, finding.site)
    for change in report.comparison.changes if report.comparison else []:
        if change.status is ChangeStatus.FIXED and change.holder not in names:
            before, _ = wording.change_rates(change, report)
            add(change.holder, None, "", f"Fixed: it kept {before}.")

    totals = {
        "tests": str(len(suite.findall("testcase"))),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": str(len(suite.findall("*/error"))),
        "skipped": str(len(suite.findall("*/skipped"))),
        "time": f"{report.seconds or 0:.3f}",
    }
    suite.attrib.update(totals)
    suites = Element("testsuites", totals, name="stanch")
    suites.append(suite)
    indent(suites)
    # ASCII stays valid whatever encoding a terminal or a pipe applies to it.
    xml = tostring(suites, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _outcome_of_run(report: Report, failing: list[str]) -> str | None:
    if report.error or report.verdict is Verdict.ERROR:
        return "error"
    has_failing_test = failing or (report.peak and report.peak.is_over_allowance)
    if report.fails and not has_failing_test:  # tolerated growth added up to more than is allowed
        return "failure"
    is_unproved = report.comparison and report.gate and report.gate.result == "undecided"
    is_undecided = report.verdict is Verdict.INCONCLUSIVE or is_unproved
    return "skipped" if is_undecided and not report.snapshot else None


def _outcome(finding: Finding, failing: list[str]) -> str | None:
    if finding.verdict is Verdict.BOUNDED:
        return None
    is_failing = finding.verdict is Verdict.LEAK and finding.fingerprint in failing
    return "failure" if is_failing else "skipped"


def _outcome_of_peak(peak: Peak) -> str | None:
    if peak.is_over_allowance:
        return "failure"
    return "skipped" if peak_wording.is_warning(peak) else None


def _describe_peak(peak: Peak) -> str:
    line = f" {peak.site_role.capitalize()} at {wording.where(peak.site)}." if peak.site else ""
    return f"{peak_wording.label(peak)}: {peak.summary}{line}"


def _locate(case: Element, site: Site | None) -> None:
    if site:
        case.attrib.update(file=_field(site.file), line=str(site.line))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_FIELD else text[: _LONGEST_FIELD - 1] + "…"


def _field(text: str) -> str:
    return _cut(printable(text))
