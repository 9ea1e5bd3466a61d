"""Call copy-on-write a leak if the copies of all the workers together will not fit in memory."""

from dataclasses import replace

from ..._model.quantities import format_size
from ..._model.report import Kind, Report, Verdict
from .decide import worst_first


def with_copies_against_limit(report: Report, cgroup_bytes: int) -> Report:
    """Take the merged report, and the cgroup's last use of memory, or 0 if that is unknown."""
    limit = report.memory_limit_bytes
    copies = [each for each in report.findings if each.kind is Kind.COPY]
    held = sum(each.held_bytes or 0 for each in copies)
    to_come = sum(each.cap_bytes or 0 for each in copies) - held
    if not limit or to_come <= 0:
        return report
    # The processes' resident sizes cannot be added up, since each counts the pages that they share.
    used = held + max((each.resident_bytes or 0 for each in report.processes), default=0)
    if report.limit_is_cgroup:
        used = max(used, cgroup_bytes)
    room = max(limit - used, 0)
    if to_come <= room:
        return report

    why = f"The workers can copy {format_size(to_come)} more, but only {format_size(room)} is left."
    findings = [
        replace(each, verdict=Verdict.LEAK, advice=f"{why} {each.advice}")
        if each.kind is Kind.COPY
        else each
        for each in report.findings
    ]
    return replace(report, verdict=Verdict.LEAK, reason=None, findings=worst_first(findings))
