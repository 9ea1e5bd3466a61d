"""Decide whether a report should stop a pipeline. These functions read no files.

Exceeding the allowed total or peak always stops it. Otherwise a leak may be excused by its accepted
budget, by being no worse than in an earlier recording, or by that total. The verdict is never changed.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from .._model.accepted import AcceptedLeak
from .._model.quantities import format_size
from .._model.report import (
    Acceptance,
    ChangeStatus,
    Finding,
    GateDecision,
    Report,
    Verdict,
    format_count,
)

_COUNT_SLACK = 1.1
"""A count may exceed its budget by this ratio, since a true 1 per call may be measured as 1.02."""


def _entry_for(leak: Finding, accepted: Sequence[AcceptedLeak]) -> int | None:
    """Find the entry that accepts a leak. It may name any holder, since their order varies."""
    marks = (leak.fingerprint, *leak.former_fingerprints)
    by_fingerprint = (
        i for it in marks for i, each in enumerate(accepted) if each.fingerprint == it
    )
    names = (leak.holder, *leak.also_held_by, *leak.former_holders)
    by_holder = (i for name in names for i, each in enumerate(accepted) if each.holder == name)
    return next(by_fingerprint, next(by_holder, None))


def mark_accepted(report: Report, accepted: Sequence[AcceptedLeak]) -> Report:
    entries = [
        _entry_for(each, accepted) if each.verdict is not Verdict.BOUNDED else None
        for each in report.findings
    ]
    findings = []
    for finding, entry in zip(report.findings, entries, strict=True):
        if entry is not None:
            sharing = [
                each for each, its in zip(report.findings, entries, strict=True) if its == entry
            ]
            acceptance = _check_budget(sharing, accepted[entry], report.unit_name)
            finding = replace(finding, accepted=acceptance)
        findings.append(finding)
    unaccepted = [
        each.holder for each in findings if each.verdict is Verdict.LEAK and not each.accepted
    ]
    near_misses = [
        f"[tool.stanch] accepts {each.holder}, which matches no leak. Did you mean {meant}?"
        for i, each in enumerate(accepted)
        if each.holder and i not in entries
        for meant in get_close_matches(each.holder, unaccepted, 1, cutoff=0.85)
    ]
    return replace(report, findings=findings, notes=[*report.notes, *near_misses])


def _check_budget(leaks: list[Finding], entry: AcceptedLeak, unit: str) -> Acceptance:
    """Compare the leaks that one entry matches with the entry's budget, which they share."""
    per = "second" if entry.is_per_second else unit
    rates = [each.cost_per_second if entry.is_per_second else each.cost.value for each in leaks]
    rate = sum(each or 0 for each in rates)
    excesses = []
    if None in rates:
        excesses.append("its rate per second is not known, so give the budget per unit")
    elif rate > entry.budget_bytes:
        excesses.append(f"it keeps {format_size(rate)} per {per}")
    for kind in dict.fromkeys(kind for each in leaks for kind in each.counts):
        count = sum(each.counts.get(kind, 0) for each in leaks)
        if count > entry.counts.get(kind, 0) * _COUNT_SLACK:
            hint = "" if kind in entry.counts else f" ({kind} = {count:.2g} would accept that)"
            excesses.append(f"it keeps {format_count(kind, count)} per {unit}{hint}")
    budget = [f"{format_size(entry.budget_bytes)} per {per}"]
    budget += [f"{format_count(kind, count)} per {unit}" for kind, count in entry.counts.items()]
    return Acceptance(entry.reason, " and ".join(budget), " and ".join(excesses) or None)


def decide(report: Report, max_leaked: int | None) -> GateDecision:
    decision, peak = _decide_on_leaks(report, max_leaked), report.peak
    if peak is None or not peak.is_over_allowance:
        return decision
    needed, allowed = format_size(peak.needed_bytes or 0), format_size(peak.allowed_bytes or 0)
    summary = f"Fails: one call needs {needed}, over the {allowed} allowed."
    others = decision.summary if decision.result == "fail" else None
    return GateDecision("fail", decision.failing, " ".join(filter(None, [summary, others])))


def decide_on_fix(report: Report) -> GateDecision:
    """Pass only on evidence that each earlier leak is gone, and that no other has come.

    A leak that is accepted may stay, within its budget. But at least one must have been fixed.
    """
    comparison = report.comparison
    assert comparison is not None
    accepted = {
        each.fingerprint for each in report.leaks if each.accepted and not each.accepted.excess
    }
    changes = [each for each in comparison.changes if each.fingerprint not in accepted]
    if remaining := [each for each in report.leaks if each.fingerprint not in accepted]:
        old = {each.fingerprint for each in changes if each.before}
        first = next((each for each in remaining if each.fingerprint in old), remaining[0])
        state = "still leaks" if first.fingerprint in old else "leaks, and was not reported before"
        summary = f"Not fixed: {first.holder} {state}."
        return GateDecision("fail", [each.fingerprint for each in remaining], summary)
    if report.peak and report.peak.was_fatal:
        return GateDecision("fail", [], "Not fixed: this run ran out of memory.")
    unknown = [each for each in changes if each.status is not ChangeStatus.FIXED]
    doubts = (f"{each.holder} may still leak, since {each.detail}" for each in unknown)
    doubt = comparison.doubt or next(doubts, None)
    if not changes:
        doubt = "the earlier recording has no leak" + " that is not accepted" * bool(accepted)
    elif not doubt and _is_undecided(report):
        doubt = "something else grows in this run, but not clearly"
    if doubt:
        return GateDecision("undecided", [], f"Cannot tell whether it is fixed: {doubt}.")
    gone = "the earlier leak is" if len(changes) == 1 else f"all {len(changes)} earlier leaks are"
    return GateDecision("pass", [], f"Fixed: {gone} gone, and this run would have shown otherwise.")


def without_doubtful_fixes(report: Report) -> Report:
    """Call no leak fixed in a comparison that is no proof."""
    if report.comparison is None or not report.comparison.doubt:
        return report
    changes = [
        replace(each, status=ChangeStatus.UNKNOWN) if each.status is ChangeStatus.FIXED else each
        for each in report.comparison.changes
    ]
    return replace(report, comparison=replace(report.comparison, changes=changes))


def _decide_on_leaks(report: Report, max_leaked: int | None) -> GateDecision:
    leaked = report.leaked_bytes or 0
    if max_leaked is not None and leaked > max_leaked:
        summary = f"Fails: {format_size(leaked)} leaked in all, over the {format_size(max_leaked)} allowed."
        return GateDecision("fail", [each.fingerprint for each in report.leaks], summary)

    changes = report.comparison.changes if report.comparison else []
    shifts = {each.fingerprint: each.status for each in changes}
    failing: list[str] = []
    reasons: dict[tuple[bool, str], int] = {}
    for leak in report.leaks:
        fails, reason = _judge_leak(leak, shifts.get(leak.fingerprint), max_leaked)
        failing += [leak.fingerprint] * fails
        reasons[fails, reason] = reasons.get((fails, reason), 0) + 1
    counted = "; ".join(
        f"{count} {'leak is' if count == 1 else 'leaks are'} {reason}"
        for (_, reason), count in sorted(reasons.items(), key=lambda each: not each[0][0])
    )
    if failing:
        is_plain = list(reasons) == [(True, "not accepted")]
        return GateDecision("fail", failing, None if is_plain else f"Fails: {counted}.")
    if _is_undecided(report):
        summary = f"Undecided: {counted}, but not all could be judged."
        return GateDecision("undecided", [], summary if counted else None)
    return GateDecision("pass", [], f"Passes: {counted}." if counted else None)


def _judge_leak(
    leak: Finding, status: ChangeStatus | None, max_leaked: int | None
) -> tuple[bool, str]:
    """Return whether the leak fails the gate, and the reason, worded to follow "it is"."""
    if leak.accepted:
        return (True, "over budget") if leak.accepted.excess else (False, "accepted")
    if status in (ChangeStatus.SAME, ChangeStatus.BETTER):
        return False, "no worse than before"
    if status in (ChangeStatus.NEW, ChangeStatus.WORSE):
        return True, status.value
    if max_leaked is None:
        return True, "not accepted"
    if leak.resources:
        return True, "of descriptors, threads, tasks or processes, which no total of bytes excuses"
    return False, f"within the {format_size(max_leaked)} allowed in all"


def _is_undecided(report: Report) -> bool:
    unclear = [each for each in report.findings if each.verdict is Verdict.INCONCLUSIVE]
    if report.error or report.verdict is Verdict.ERROR:
        return True
    if report.verdict is Verdict.INCONCLUSIVE and not unclear:
        return True
    return any(not each.accepted or each.accepted.excess for each in unclear)
