"""Cut a report down to what an assistant needs in order to act on it."""

from typing import Literal

import msgspec
from pydantic import BaseModel, Field

from .._model.report import Finding, Report
from .._model.site import Site
from .._report import heap_wording, peak_wording, wording

_MOST_ROWS = 5
_MOST_CALLERS = 3


class Line(BaseModel):
    file: str
    line: int
    function: str
    code: str | None


class Growth(BaseModel):
    verdict: str
    holder: str = Field(description="The variable or object that keeps the memory.")
    also_held_by: list[str] = Field(description="These must let go too.")
    holds: str
    rate: str
    cause: str
    evidence: str | None
    allocated_at: Line | None
    called_from: list[str]
    fix: str
    fingerprint: str


class Holder(BaseModel):
    holder: str
    holds: str
    retained_bytes: int


class Spike(BaseModel):
    summary: str
    at: Line | None
    holder: str | None
    fix: str


class Diagnosis(BaseModel):
    verdict: str = Field(description="leak, bounded, steady or inconclusive; snapshot for a heap.")
    summary: str
    findings: list[Growth]
    more_findings: int
    peak: Spike | None
    largest: list[Holder]
    recording: str | None = Field(description="Pass this to prove_fix or read_recording.")


class Proof(BaseModel):
    result: Literal["fixed", "not_fixed", "cannot_tell"]
    summary: str
    changes: list[str]
    remaining: list[Growth]


def read_report(fields: object) -> Report:
    return msgspec.convert(fields, Report)


def diagnosis_of(report: Report, recording: str | None) -> Diagnosis:
    peak = report.peak
    sentences = [report.error, wording.answer(report), *wording.news(report)]
    return Diagnosis(
        verdict="snapshot" if report.snapshot else report.verdict.value,
        summary=" ".join(filter(None, sentences)),
        findings=[_growth(each, report) for each in report.findings[:_MOST_ROWS]],
        more_findings=len(report.findings[_MOST_ROWS:]),
        peak=Spike(
            summary=f"{peak_wording.label(peak)}: {peak.summary}",
            at=_line(peak.site),
            holder=peak.holder,
            fix=peak.advice,
        )
        if peak
        else None,
        largest=[
            Holder(holder=each.holder, holds=each.holds, retained_bytes=each.retained_bytes)
            for each in heap_wording.shown_holders(report)[: 2 * _MOST_ROWS]
        ],
        recording=recording,
    )


def proof_of(report: Report) -> Proof:
    assert report.gate is not None
    assert report.comparison is not None
    results: dict[str, Literal["fixed", "not_fixed", "cannot_tell"]] = {
        "pass": "fixed",
        "fail": "not_fixed",
        "undecided": "cannot_tell",
    }
    return Proof(
        result=results[report.gate.result],
        summary=report.gate.summary or "",
        changes=[
            f"{each.status}: {each.holder}, {' -> '.join(wording.change_rates(each, report))}"
            for each in report.comparison.changes[: 2 * _MOST_ROWS]
        ],
        remaining=[_growth(each, report) for each in report.leaks[:_MOST_ROWS]],
    )


def _growth(finding: Finding, report: Report) -> Growth:
    callers = (
        finding.stack[finding.stack.index(finding.site) + 1 :]
        if finding.site in finding.stack
        else []
    )
    return Growth(
        verdict=finding.verdict.value,
        holder=finding.holder,
        also_held_by=finding.also_held_by,
        holds=finding.holds,
        rate=wording.rate_with_tags(finding, report),
        cause=finding.cause.value,
        evidence=finding.evidence,
        allocated_at=_line(finding.site),
        called_from=[wording.where(each) for each in callers[:_MOST_CALLERS]],
        fix=wording.fix(finding, report),
        fingerprint=finding.fingerprint,
    )


def _line(site: Site | None) -> Line | None:
    return (
        Line(file=site.file, line=site.line, function=site.function, code=site.code)
        if site
        else None
    )
