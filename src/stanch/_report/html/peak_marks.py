"""Lay out the marks of a run's peaks on a chart. Positions are percentages of the plot."""

from collections.abc import Callable
from typing import NamedTuple

from ..._model.peak import PeakMark, PeakOutcome
from ..._model.quantities import format_duration, format_size
from ..._model.report import Report

_NAMES_AND_TONES = {
    PeakOutcome.KILLED: ("Killed", "failure"),
    PeakOutcome.PROBABLY_KILLED: ("Probably killed", "failure"),
    PeakOutcome.REFUSED: ("Out of memory", "warning"),
    PeakOutcome.NEAR_LIMIT: ("Near the limit", "warning"),
    PeakOutcome.SURVIVED: ("Peak", "notice"),
}
_LINE_OF_TEXT = 7
"""The height of a label, as a percentage of the plot's."""
_LABEL_FLIPS_AT = 35
"""On a phone, a label has more room to the left of its mark from here on, thanks to the axis."""


class Spike(NamedTuple):
    """A stem from the memory before a peak up to the peak."""

    x: float
    top: float
    base: float
    name: str
    tone: str
    reading: str
    label: str | None
    """Only the peak that the report explains has a label, so that labels never overlap."""
    label_y: float

    @property
    def is_label_left(self) -> bool:
        return self.x > _LABEL_FLIPS_AT


def lay_out_spikes(
    report: Report,
    across: Callable[[float], float],
    down: Callable[[float], float],
    limit: int | None,
) -> list[Spike]:
    labelled = _explained(report)
    has_several = len({each.pid for each in report.peaks}) > 1 or len(report.processes) > 1

    def spike(mark: PeakMark) -> Spike:
        name, tone = _NAMES_AND_TONES[mark.outcome]
        size, top = format_size(mark.resident_bytes), down(mark.resident_bytes)
        whose = f", in process {mark.pid}" if has_several and mark.pid else ""
        reading = (
            f"{name}: {size} at {format_duration(mark.at_seconds)}, "
            f"up from {format_size(mark.baseline_bytes)}{whose}"
        )
        label_y = min(top, 100 - _LINE_OF_TEXT)
        if limit and -2 * _LINE_OF_TEXT < top - down(limit) < _LINE_OF_TEXT:
            label_y = down(limit) + _LINE_OF_TEXT  # The limit's line and label are in the way.
        label = f"{name}, {size}" if mark is labelled else None
        x, base = across(max(mark.at_seconds, 0)), down(mark.baseline_bytes)
        return Spike(x, top, base, name, tone, reading, label, round(label_y, 2))

    return [spike(each) for each in sorted(report.peaks, key=lambda each: each.at_seconds)]


def _explained(report: Report) -> PeakMark | None:
    if (peak := report.peak) is None:
        return None
    return min(
        report.peaks,
        key=lambda each: (each.pid != peak.pid, abs(each.at_seconds - peak.at_seconds)),
        default=None,
    )
