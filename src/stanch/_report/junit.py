"""The report as JUnit XML: a test for the run, and one for each finding.

A test fails exactly when it would fail the pipeline. Its name is the holder's, with no figure in
it, so that a CI server can follow one leak from build to build.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._model.report import ChangeStatus, Finding, Report, Verdict
from . import wording
from .text import TextStyle, render_finding, render_text
from .wording import printable

_LONGEST_FIELD = 8000
"""Harness reads no more characters than this from one field."""


def render_junit(report: Report) -> str:
    suite = Element("testsuite", name=_field(f"stanch {report.program}"))
    properties = SubElement(suite, "properties")
    for name, value in (("verdict", report.verdict), ("leaked_bytes", report.leaked_bytes)):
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
    message = " ".join(filter(None, [*sentences, *wording.news(report)]))
    whole = render_text(report, TextStyle())
    add(
        "memory was measured", _outcome_of_run(report, failing), message, whole, report.seconds or 0
    )
    names: list[str] = []
    for number, finding in enumerate(report.findings, 1):
        name = finding.holder + (f" ({finding.fingerprint})" if finding.holder in names else "")
        names.append(finding.holder)
        rate = wording.rate_with_tags(finding, report)
        body = "\n".join(render_finding(number, finding, report, TextStyle()))
        case = add(name, _outcome(finding, failing), f"{finding.holder} keeps {rate}", body)
        if finding.site:
            case.attrib.update(file=_field(finding.site.file), line=str(finding.site.line))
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
    if report.fails and not failing:  # tolerated growth added up to more than is allowed
        return "failure"
    return "skipped" if report.verdict is Verdict.INCONCLUSIVE and not report.snapshot else None


def _outcome(finding: Finding, failing: list[str]) -> str | None:
    if finding.verdict is Verdict.BOUNDED:
        return None
    is_failing = finding.verdict is Verdict.LEAK and finding.fingerprint in failing
    return "failure" if is_failing else "skipped"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_FIELD else text[: _LONGEST_FIELD - 1] + "…"


def _field(text: str) -> str:
    return _cut(printable(text))
