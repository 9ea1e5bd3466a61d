"""Tell work in flight from a leak, by whether its objects age.

Under rising traffic, what requests hold while they run grows just as a leak does. By Little's law the
amount is the rate of arrival times the time that each stays. So if the amount grew and the age did not,
more work is arriving and each piece still ends. The objects of a leak or of a backlog get older.
"""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Tally

_FEWEST_SAMPLES = 6
_LONGEST_STAY_SHARE = 0.15
"""A mean age over this share of the window is too long to show that the objects ever leave."""


class Ages(NamedTuple):
    """The sampled objects of a holder at one checkpoint."""

    seconds: float
    """When the checkpoint was taken."""
    size: float
    mean_age_seconds: float
    samples: float


def read_ages(
    checkpoints: Sequence[Checkpoint], start: int, rows_at: Callable[[int], set[int]]
) -> list[Ages] | None:
    """Return the ages at each checkpoint from `start` on, or None if they were not recorded."""
    found = []
    for index, checkpoint in enumerate(checkpoints[start:], start):
        if not checkpoint.has_section(Tally.AGES):
            return None
        rows, vitals = rows_at(index), checkpoint.vitals
        size, aged = (
            sum(amount for row, _, amount in checkpoint.tallies(section) if row in rows)
            for section in (Tally.SITES, Tally.AGES)
        )
        objects = sum(checkpoint.node(row).objects for row in rows)
        samples = min(size / max(vitals.sample_interval, 1), objects)
        found.append(Ages(vitals.seconds, size, aged / max(size, 1) / 1000, samples))
    return found


def constant_age(ages: Sequence[Ages]) -> float | None:
    """Return the objects' mean age in seconds, if their growth in number left it much the same."""
    half = len(ages) // 2
    early, late = _pooled(ages[:half]), _pooled(ages[-half:])
    if min(early.samples, late.samples) < _FEWEST_SAMPLES or late.size <= early.size:
        return None
    is_brief = late.mean_age_seconds < _LONGEST_STAY_SHARE * (ages[-1].seconds - ages[0].seconds)
    # If the age explains under half of the growth, on a scale of ratios, arrivals explain the rest.
    has_aged = late.mean_age_seconds > early.mean_age_seconds * sqrt(late.size / early.size)
    return late.mean_age_seconds if is_brief and not has_aged else None


def _pooled(ages: Sequence[Ages]) -> Ages:
    size = sum(each.size for each in ages)
    mean_age = sum(each.size * each.mean_age_seconds for each in ages) / max(size, 1)
    return Ages(ages[-1].seconds, size, mean_age, sum(each.samples for each in ages))
