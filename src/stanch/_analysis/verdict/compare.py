"""Say what became of each leak between an earlier recording and this one.

A leak is called fixed, or new, only if the run that lacks it could have shown it. Rates per second
depend on the traffic, so two runs are compared per unit where both counted units.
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
        status, detail = _shift(old, leak) if old else _arrived(leak, earlier)
        changes.append(
            Change(status, leak.fingerprint, leak.holder, _rate(old), _rate(leak), detail)
        )
    changes += [_gone(old, report) for old in unmatched]
    changes.sort(key=lambda each: list(ChangeStatus).index(each.status))
    is_conclusive = not (_is_undecided(report) or _is_undecided(earlier))
    comparison = Comparison(against, changes, _caveat(report, earlier), is_conclusive)
    return replace(report, comparison=comparison)


def _is_undecided(report: Report) -> bool:
    return report.smallest_visible_bytes is None or report.verdict is Verdict.INCONCLUSIVE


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


def _arrived(leak: Finding, earlier: Report) -> tuple[ChangeStatus, str | None]:
    doubt = _why_unseen(leak, earlier, "the earlier run")
    return (ChangeStatus.UNKNOWN, doubt) if doubt else (ChangeStatus.NEW, None)


def _gone(old: Finding, report: Report) -> Change:
    now, detail = _lesser_counterpart(old, report), _why_unseen(old, report, "this run")
    status = ChangeStatus.UNKNOWN if detail else ChangeStatus.FIXED
    detail = detail or ("it now has a limit" if now else None)
    return Change(status, old.fingerprint, old.holder, _rate(old), _rate(now), detail)


def _lesser_counterpart(leak: Finding, other: Report) -> Finding | None:
    return _counterpart(leak, [each for each in other.findings if each.verdict is not Verdict.LEAK])


def _why_unseen(leak: Finding, other: Report, name: str) -> str | None:
    """Say why the run `other` may have the leak too, although it does not report it."""
    there = _lesser_counterpart(leak, other)
    if there and there.verdict is Verdict.INCONCLUSIVE:
        return f"it grows in {name} too, but not clearly"
    if _is_undecided(other):
        return f"{name} has no verdict"
    if leak.resources or (leak.bytes_per_unit is None) != (other.unit_name == "second"):
        return None
    native = leak.native.value
    is_visible = leak.cost.value - native >= (other.smallest_visible_bytes or 0)
    if not is_visible and not 0 < native >= (other.smallest_visible_native_bytes or 0):
        return f"{name} was too short or too noisy to show it"
    if leak.cost.value <= (other.tolerance_bytes or 0):
        return f"the tolerance of {name} would hide it"
    return None


def _caveat(report: Report, earlier: Report) -> str | None:
    if _is_undecided(earlier):
        return "The earlier recording has no verdict, so no leak can be called new."
    if earlier.program != report.program:
        return f"The earlier recording is of {earlier.program}."
    if earlier.unit_name == report.unit_name == "second":
        return "These rates are per second, so a change in traffic changes them too."
    return None
