"""Turn trends into the verdict on a finding, and findings into the verdict on a process."""

from collections.abc import Iterable, Sequence

from ..._model.report import Finding, Verdict
from ..series.trend import Trend, TrendKind

DEFAULT_TOLERANCE_BYTES = 100
"""Growth up to this, per unit or second, is no leak. A million requests at it keep 100 MB."""


def verdict_of_growth(trends: Iterable[Trend], cap_fits: bool | None = None) -> Verdict:
    """`cap_fits` says whether the growth ends before memory does, where its end is known."""
    if cap_fits is not None:
        return Verdict.BOUNDED if cap_fits else Verdict.LEAK
    is_sure = any(trend.kind is TrendKind.RISING for trend in trends)
    return Verdict.LEAK if is_sure else Verdict.INCONCLUSIVE


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (list(Verdict).index(each.verdict), -each.cost.value))


def verdict_of_findings(findings: Sequence[Finding]) -> Verdict:
    return worst_first(findings)[0].verdict if findings else Verdict.STEADY


def apply_tolerance(findings: list[Finding], tolerance: int) -> tuple[list[Finding], list[Finding]]:
    """Return the findings to report, and the leaks that the tolerance excuses.

    The tolerance is for the whole program, so small leaks add up. A leak of descriptors, threads,
    tasks or processes is always reported, since those run out however few bytes they take.
    """
    findings = sorted(findings, key=lambda each: each.cost.value, reverse=True)
    leaks = [each for each in findings if each.verdict is Verdict.LEAK]
    total = sum(each.cost.value for each in leaks)
    least = min(tolerance, total / max(len(leaks), 10)) if total > tolerance else tolerance
    kept = [
        each
        for each in findings
        if each.cost.value > (least if each in leaks else tolerance)
        or (each.resources and each in leaks)
    ]
    return worst_first(kept), [each for each in leaks if each not in kept and total <= tolerance]
