"""Add up the reports of processes that were judged.

Findings with the same fingerprint become one, whose rates are those of the whole program. A rate per
unit is the mean over all workers, with or without the finding, weighted by their units. A rate per
second, or a size, is the sum over processes that lived side by side, so that a worker and its
replacement do not count twice.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from ..._model.journal import ProcessEntry
from ..._model.report import Finding, Rate, Report, Verdict
from .decide import worst_first

Value = TypeVar("Value")


class ProcessReport(NamedTuple):
    member: ProcessEntry
    report: Report


class ProcessValue(NamedTuple, Generic[Value]):
    """A value from one process, such as a finding or a rate, with that process and its report."""

    member: ProcessEntry
    report: Report
    value: Value


OfProcess = TypeVar("OfProcess", ProcessReport, ProcessValue[Rate], ProcessValue[Finding])


def severity(report: Report) -> tuple[bool, int, int, int]:
    """Return a sort key that puts the worst report first, and reports without a verdict last."""
    cost = sum(each.bytes_per_second or each.cost.value for each in report.findings)
    return not is_judged(report), list(Verdict).index(report.verdict), -cost, -(report.units or 0)


def is_judged(report: Report) -> bool:
    return report.growth is not None


def rate_of_verdict(report: Report) -> Rate:
    """Return what the findings that have the report's own verdict keep together."""
    alike = [each for each in report.findings if each.verdict is report.verdict]
    per_unit = None if report.unit_name == "second" else sum(each.cost.value for each in alike)
    return Rate(per_unit, sum(each.cost_per_second or 0 for each in alike))


def combine(judged: Sequence[ProcessReport]) -> Report:
    worst = judged[0]
    counting = [each for each in judged if each.report.unit_name != "second"]
    units_per_second = _units_per_second(judged)
    by_fingerprint: dict[str, list[ProcessValue[Finding]]] = defaultdict(list)
    for member, report in judged:
        for finding in report.findings:
            by_fingerprint[finding.fingerprint].append(ProcessValue(member, report, finding))
    findings = [_one_finding(each, counting, units_per_second) for each in by_fingerprint.values()]

    peers = [each for each in judged if each.member.role == worst.member.role]
    growth = {
        name: _rate(
            [ProcessValue(m, r, r.growth[name]) for m, r in peers if r.growth], units_per_second
        )
        for name in worst.report.growth or {}
    }
    example = counting[0].report if counting and units_per_second else worst.report
    alike = [each.report for each in judged if each.report.unit_name == example.unit_name]
    return replace(
        worst.report,
        unit_name=example.unit_name,
        warm_up_units=sum(each.report.warm_up_units or 0 for each in counting) or None,
        units_per_second=units_per_second,
        smallest_visible_bytes=max(each.smallest_visible_bytes or 0 for each in alike),
        smallest_visible_native_bytes=max(
            each.smallest_visible_native_bytes or 0 for each in alike
        ),
        seconds=max(each.report.seconds or 0 for each in judged),
        checkpoints=sum(each.report.checkpoints for each in judged),
        resident_bytes=sum(each.report.resident_bytes or 0 for each in side_by_side(judged)),
        allocated_bytes_per_second=min(
            (each.report.allocated_bytes_per_second for each in peers), key=lambda rate: rate or 0
        ),
        growth=growth,
        unexplained_bytes_per_unit=growth["unexplained"].bytes_per_unit,
        findings=worst_first(findings),
    )


def _one_finding(
    values: list[ProcessValue[Finding]],
    counting: Sequence[ProcessReport],
    units_per_second: float | None,
) -> Finding:
    """`counting` are all the judged processes that count units, with or without the finding."""
    values = sorted(
        values, key=lambda each: (list(Verdict).index(each.value.verdict), -each.member.units)
    )
    first = values[0].value
    alike = [each for each in values if each.value.verdict is first.verdict]

    members = {id(each.member) for each in alike}
    spared = [each for each in counting if id(each.member) not in members]
    # Of the units of all workers, this share met the finding.
    own_units = sum(each.member.units for each in counting if id(each.member) in members)
    share = own_units / (own_units + sum(each.member.units for each in spared)) if own_units else 1

    def rate(read: Callable[[Finding], Rate]) -> Rate:
        rates = [ProcessValue(m, r, read(finding)) for m, r, finding in alike]
        mean = _rate(rates, units_per_second)
        return replace(
            mean, bytes_per_unit=mean.bytes_per_unit and round(mean.bytes_per_unit * share)
        )

    def total(read: Callable[[Finding], int | None]) -> int | None:
        sizes = [read(each.value) for each in side_by_side(alike)]
        return None if None in sizes else sum(size or 0 for size in sizes)

    own = rate(lambda each: each.own)
    others = [name for each in alike for name in each.value.also_held_by if name != first.holder]
    return replace(
        first,
        also_held_by=list(dict.fromkeys(others)),
        former_holders=sorted({name for each in alike for name in each.value.former_holders}),
        former_fingerprints=sorted({it for each in alike for it in each.value.former_fingerprints}),
        bytes_per_unit=own.bytes_per_unit,
        bytes_per_second=own.bytes_per_second,
        held_bytes=total(lambda each: each.held_bytes),
        retained_bytes=total(lambda each: each.retained_bytes),
        cap_bytes=total(lambda each: each.cap_bytes),
        native=rate(lambda each: each.native),
        children=rate(lambda each: each.children),
        gpu=rate(lambda each: each.gpu),
        resources=[
            replace(each, per_unit=round(each.per_second / units_per_second, 3))
            if units_per_second and each.per_unit is None and each.per_second
            else replace(each, per_unit=each.per_unit and round(each.per_unit * share, 3))
            for each in first.resources
        ],
        resources_per_unit=first.resources_per_unit
        and {kind: round(count * share, 3) for kind, count in first.resources_per_unit.items()},
        processes=len(members),
    )


def _rate(values: Sequence[ProcessValue[Rate]], units_per_second: float | None) -> Rate:
    """Combine rates. `units_per_second` gives a rate per unit to processes that count no units."""
    seconds = [each.value.bytes_per_second for each in side_by_side(values)]
    per_second = sum(filter(None, seconds)) if any(e is not None for e in seconds) else None
    weighted = [
        (each.value.bytes_per_unit, each.report.units or 1)
        for each in values
        if each.value.bytes_per_unit is not None
    ]
    if weighted:
        mean = sum(rate * units for rate, units in weighted) / sum(units for _, units in weighted)
        return Rate(round(mean), per_second)
    if units_per_second and per_second is not None:
        return Rate(round(per_second / units_per_second), per_second)
    return Rate(None, per_second)


def side_by_side(values: Sequence[OfProcess]) -> list[OfProcess]:
    """Return the processes that were alive halfway through the life of the youngest."""
    youngest = max(values, key=lambda each: each.member.began)
    moment = youngest.member.began + (youngest.report.seconds or 0) / 2
    return [
        each
        for each in values
        if each is youngest or each.member.ended is None or each.member.ended > moment
    ]


def _units_per_second(judged: Sequence[ProcessReport]) -> float | None:
    counting = [each for each in judged if each.report.unit_name != "second"]
    at_once = side_by_side(counting) if counting else []
    return sum(each.report.units_per_second or 0 for each in at_once) or None
