"""Tell work in flight from a leak, by whether its objects age.

Under rising traffic, what requests hold while they run grows just as a leak does. By Little's law the
amount is the rate of arrival times the time that each stays. So if the amount grew and the age did not,
more work is arriving and each piece still ends. The objects of a leak or of a backlog get older.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Tally

# CPython reuses the block of such an object for the next one, so its sample looks ever older. The
# walk already gives little weight to the built-in containers that are reused in this way.
RECYCLED_TYPES = ("Context", "FutureIter", "async_generator_asend")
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


@dataclass(frozen=True)
class Ageing:
    """How a holder's objects changed from the first half of a window to the second."""

    size_ratio: float
    age_ratio: float
    mean_age_seconds: float
    """In the second half. It is 0 if no object was sampled."""
    is_brief: bool
    has_enough_samples: bool

    @property
    def stays_young(self) -> bool:
        """Whether age explains under half of the growth, on a scale of ratios."""
        is_constant = 1 < self.size_ratio >= self.age_ratio**2
        return self.has_enough_samples and self.is_brief and is_constant


def read_ages(
    checkpoints: Sequence[Checkpoint], start: int, rows_at: Callable[[int], set[int]]
) -> list[Ages] | None:
    """Return the ages at each checkpoint from `start` on, or None if they were not recorded."""
    found = []
    for index, checkpoint in enumerate(checkpoints[start:], start):
        if not checkpoint.has_section(Tally.AGES):
            return None
        rows = {row for row in rows_at(index) if _tells_age(checkpoint, row)}
        vitals = checkpoint.vitals
        size, aged = (
            sum(amount for row, _, amount in checkpoint.tallies(section) if row in rows)
            for section in (Tally.SITES, Tally.AGES)
        )
        objects = sum(checkpoint.node(row).objects for row in rows)
        samples = min(size / max(vitals.sample_interval, 1), objects)
        found.append(Ages(vitals.seconds, size, aged / max(size, 1) / 1000, samples))
    return found


def _tells_age(checkpoint: Checkpoint, row: int) -> bool:
    """A lone object, such as the holder itself, says nothing about the age of those that multiply."""
    node = checkpoint.node(row)
    shape = checkpoint.shapes[node.shape]
    return node.objects > 1 and (shape.is_user or shape.name not in RECYCLED_TYPES)


def compare_halves(ages: Sequence[Ages]) -> Ageing:
    half = len(ages) // 2
    early, late = _pooled(ages[:half]), _pooled(ages[-half:])
    return Ageing(
        late.size / max(early.size, 1),
        late.mean_age_seconds / (early.mean_age_seconds or 1e-9),
        late.mean_age_seconds,
        late.mean_age_seconds < _LONGEST_STAY_SHARE * (ages[-1].seconds - ages[0].seconds),
        min(early.samples, late.samples) >= _FEWEST_SAMPLES,
    )


def _pooled(ages: Sequence[Ages]) -> Ages:
    size = sum(each.size for each in ages)
    mean_age = sum(each.size * each.mean_age_seconds for each in ages) / max(size, 1)
    return Ages(ages[-1].seconds, size, mean_age, sum(each.samples for each in ages))
