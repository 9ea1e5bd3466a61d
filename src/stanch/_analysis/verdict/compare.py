"""Say what became of each leak between an earlier recording and this one.

A leak is called fixed, or new, only if the run that lacks it could have shown it. Rates per second
depend on the traffic, so two runs are compared per unit where both counted units.
"""

import os
from bisect import bisect_right
from dataclasses import replace
from itertools import pairwise

from ..._model.report import (
    Cause,
    Change,
    ChangeStatus,
    Comparison,
    Finding,
    Process,
    Rate,
    Replica,
    Report,
    Verdict,
    format_count,
)

_NOISE = 1.2
"""Two runs of one program differ by less than this ratio."""
_LEAST_BYTES = 100
_IDLE_SHARE = 0.1
_AS_LONG = 0.9
_PAUSES_OUTLASTED = 6
"""A leak that comes in steps needs several of them after the warm-up, to be told from a warm-up."""
_LEAST_GAIN_BYTES = 16 << 10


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
    changes += [_gone(old, earlier, report) for old in unmatched]
    changes.sort(key=lambda each: list(ChangeStatus).index(each.status))
    is_conclusive = not (_is_undecided(report) or _is_undecided(earlier))
    doubt = _doubt(report, earlier)
    comparison = Comparison(against, changes, _caveat(report, earlier), is_conclusive, doubt=doubt)
    return replace(report, comparison=comparison)


def program_names(report: Report) -> list[str]:
    """Return the programs of a report or its replicas, without folders, which change with a deploy."""
    programs = [each.program for each in report.replicas] or [report.program]
    return sorted({os.path.basename(each.rstrip("/")) for each in programs})


def _is_undecided(report: Report) -> bool:
    return report.smallest_visible_bytes is None or report.verdict is Verdict.INCONCLUSIVE


def _counterpart(leak: Finding, others: list[Finding]) -> Finding | None:
    by_fingerprint = (each for each in others if each.fingerprint == leak.fingerprint)
    # The probe of an earlier release may have recorded one of the two.
    renamed = (
        each
        for each in others
        if each.fingerprint in leak.former_fingerprints
        or leak.fingerprint in each.former_fingerprints
    )
    # Of several holders of the same objects, each run may name a different one first.
    jointly = (
        each
        for each in others
        if each.holder in leak.also_held_by and leak.holder in each.also_held_by
    )
    return next(by_fingerprint, None) or next(renamed, None) or next(jointly, None)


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


def _gone(old: Finding, earlier: Report, report: Report) -> Change:
    now = _lesser_counterpart(old, report)
    detail = _why_unseen(old, report, "this run") or _why_less_work(old, earlier, report)
    if now and now.cause is Cause.UNKNOWN and now.evidence and not detail:
        detail = "it still grows, ever more slowly, and declares no limit"
    status = ChangeStatus.UNKNOWN if detail else ChangeStatus.FIXED
    detail = detail or ("it now has a limit" if now else None)
    return Change(status, old.fingerprint, old.holder, _rate(old), _rate(now), detail)


def _why_less_work(old: Finding, earlier: Report, report: Report) -> str | None:
    """Say why this run may lack the leak only because it did not do what the earlier one did."""
    had_units, has_units = earlier.unit_name != "second", report.unit_name != "second"
    if had_units and not has_units:
        return f"this run had too few {earlier.unit_name}s to show it"
    before, now = earlier.allocated_bytes_per_second, report.allocated_bytes_per_second
    if not has_units and before and now is not None:
        # What the leak itself allocated may be gone with it.
        other_work = max(before - (old.bytes_per_second or 0), _IDLE_SHARE * before)
        if now < _IDLE_SHARE * other_work:
            return (
                "this run allocated far less, so it may have been idle; mark its units to be sure"
            )
    if (
        had_units != has_units
        or not old.history_at
        or _extent(report) >= _AS_LONG * old.history_at[-1]
    ):
        return None
    if not _had_shown_by(old, _extent(report)):
        return "this run ended before the leak had shown in the earlier one"
    # A shorter run may take the first steps of the same leak for a warm-up.
    growth = report.growth or {}
    gain = sum(growth[part].value for part in ("python_heap", "native") if part in growth)
    if 2 * (gain - sum(each.own.value for each in report.findings)) >= _per_process(old) > 0:
        return "this run was shorter, and its memory still grew at over half of that rate"
    return None


def _per_process(leak: Finding) -> float:
    return leak.own.value / (leak.processes if leak.bytes_per_unit is None else 1)


def _extent(report: Report) -> float:
    """Return how far the longest-lived process or replica got along the axis of the findings."""
    parts: list[Replica | Process | Report] = [*report.replicas, *report.processes] or [report]
    if report.unit_name == "second":
        return max(each.seconds or 0 for each in parts) - report.start_up_seconds
    return max(each.units or 0 for each in parts)


def _had_shown_by(leak: Finding, extent: float) -> bool:
    """Whether the leak's own history, cut off at `extent`, has a fair part of its growth."""
    xs, sizes = leak.history_at, leak.history_bytes
    if len(xs) != len(sizes) or len(xs) < 2:
        return True
    rises = [
        x for x, (before, after) in zip(xs[1:], pairwise(sizes), strict=True) if after > before
    ]
    flat = [x for x in xs[1:] if x not in rises]
    pauses = (
        after - before for before, after in pairwise(rises) if any(before < x < after for x in flat)
    )
    if extent < _PAUSES_OUTLASTED * max(pauses, default=0):
        return False
    end = max(bisect_right(xs, extent) - 1, 1)
    gain, even_share = sizes[end] - sizes[0], (xs[end] - xs[0]) / (xs[-1] - xs[0] or 1)
    is_on_course = gain >= even_share**2 / 2 * (sizes[-1] - sizes[0])
    return is_on_course and (gain >= _LEAST_GAIN_BYTES or bool(leak.resources))


def _doubt(report: Report, earlier: Report) -> str | None:
    before, now = program_names(earlier), program_names(report)
    if before != now:
        return f"the earlier recording is of {' and '.join(before)}, and this one is of {' and '.join(now)}"
    if report.error:
        return "this run was cut short"
    if unjudged := [each.recording for each in report.replicas if each.rate is None]:
        return f"{unjudged[0]} has no verdict"
    rates = report.allocated_bytes_per_second, earlier.allocated_bytes_per_second
    if report.unit_name == "second" and None in rates:
        return "this run counted no units, so nothing shows that it did the work that leaked"
    return None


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
    # A rate per second is the total of all processes, and each must show its own share.
    share = leak.processes if leak.bytes_per_unit is None else 1
    native, cost = leak.native.value / share, leak.cost.value / share
    is_visible = cost - native >= (other.smallest_visible_bytes or 0)
    if not is_visible and not 0 < native >= (other.smallest_visible_native_bytes or 0):
        return f"{name} was too short or too noisy to show it"
    if cost <= (other.tolerance_bytes or 0):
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
