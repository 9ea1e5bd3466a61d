"""Say what became of each leak between an earlier recording and this one.

A leak is called fixed only if this run could have shown it. Rates per second depend on the traffic,
so two runs are compared per unit where both counted units.
"""

from dataclasses import replace

from ..._model.report import (
    Change,
    ChangeStatus,
    Comparison,
    Finding,
    Rate,
    Report,
    Verdict,
    format_count,
)

_NOISE = 1.2
"""Two runs of one program differ by less than this ratio."""
_LEAST_BYTES = 100


def compare(report: Report, earlier: Report, against: str) -> Report:
    unmatched = earlier.leaks
    changes = []
    for leak in report.leaks:
        old = _counterpart(leak, unmatched)
        unmatched = [each for each in unmatched if each is not old]
        status, detail = _shift(old, leak) if old else (ChangeStatus.NEW, None)
        changes.append(
            Change(status, leak.fingerprint, leak.holder, _rate(old), _rate(leak), detail)
        )
    changes += [_gone(old, report) for old in unmatched]
    changes.sort(key=lambda each: list(ChangeStatus).index(each.status))
    return replace(report, comparison=Comparison(against, changes, _caveat(report, earlier)))


def _counterpart(leak: Finding, others: list[Finding]) -> Finding | None:
    by_fingerprint = (each for each in others if each.fingerprint == leak.fingerprint)
    # Of several holders of the same objects, each run may name a different one first.
    jointly = (
        each
        for each in others
        if each.holder in leak.also_held_by and leak.holder in each.also_held_by
    )
    return next(by_fingerprint, None) or next(jointly, None)


def _rate(leak: Finding | None) -> Rate | None:
    return Rate(leak.cost.bytes_per_unit, leak.cost_per_second) if leak else None


def _shift(old: Finding, new: Finding) -> tuple[ChangeStatus, str | None]:
    if (old.bytes_per_unit is None) != (new.bytes_per_unit is None):
        return ChangeStatus.UNKNOWN, "only one of the runs counted units"
    before, after = old.cost.value, new.cost.value
    if after > max(before * _NOISE, before + _LEAST_BYTES):
        return ChangeStatus.WORSE, None
    counts = [
        (kind, old.counts.get(kind, 0), new.counts.get(kind, 0)) for kind in old.counts | new.counts
    ]
    for kind, had, has in counts:
        if has > had * _NOISE:
            return ChangeStatus.WORSE, f"{format_count(kind, has)}, up from {had:.2g}"
    if before > max(after * _NOISE, after + _LEAST_BYTES):
        return ChangeStatus.BETTER, None
    for kind, had, has in counts:
        if had > has * _NOISE:
            return ChangeStatus.BETTER, f"{format_count(kind, has)}, down from {had:.2g}"
    return ChangeStatus.SAME, None


def _gone(old: Finding, report: Report) -> Change:
    now = _counterpart(old, [each for each in report.findings if each.verdict is not Verdict.LEAK])
    status, detail = ChangeStatus.UNKNOWN, None
    is_same_measure = (old.bytes_per_unit is None) == (report.unit_name == "second")
    is_measured_in_bytes = is_same_measure and not old.resources
    if report.smallest_visible_bytes is None:
        detail = "this run has no verdict"
    elif now and now.verdict is Verdict.INCONCLUSIVE:
        detail = "it still grows, but not clearly"
    elif is_measured_in_bytes and old.cost.value < report.smallest_visible_bytes:
        detail = "this run was too short to show it"
    elif is_measured_in_bytes and old.cost.value <= (report.tolerance_bytes or 0):
        detail = "this run's tolerance would hide it"
    else:
        status, detail = ChangeStatus.FIXED, "it now has a limit" if now else None
    return Change(status, old.fingerprint, old.holder, _rate(old), _rate(now), detail)


def _caveat(report: Report, earlier: Report) -> str | None:
    if earlier.smallest_visible_bytes is None:
        return "The earlier recording has no verdict, so every leak counts as new."
    if earlier.program != report.program:
        return f"The earlier recording is of {earlier.program}."
    if earlier.unit_name == report.unit_name == "second":
        return "These rates are per second, so a change in traffic changes them too."
    return None
