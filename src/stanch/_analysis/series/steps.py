"""Read a series that rises in steps and keeps what it gains.

Noise cannot explain such a series, so a fit says little about it. The question is whether the steps
will come again, or were loads that happen once. Their number, their sizes and their spacing answer it.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from .series import JUMP_OVER_NEXT_LARGEST, Series

# A smaller rise than this share of the typical one is no step.
_LEAST_STEP_SHARE = 0.08
_STEP_OVER_FALL = 8
_LEAST_WIDENING = 1.4
# However even growth is, it counts as this many separate events at most. That makes a calm of a
# twelfth of the run the shortest that can show growth to have stopped.
_MOST_EVENTS = 60


@dataclass(frozen=True)
class Steps:
    series: Series
    start: int
    """The index at which the judged window begins."""
    everywhere: list[int]
    """The intervals that have a step, those before the window too."""

    @property
    def within(self) -> list[int]:
        return [index for index in self.everywhere if index >= self.start]

    @property
    def sizes(self) -> list[float]:
        return [self.series.changes[index] for index in self.within]

    @property
    def bursts(self) -> int:
        """How many unbroken runs of steps the window has."""
        return sum(index - 1 not in self.within for index in self.within)

    @property
    def events(self) -> float:
        """How many equal events, coming at random, would make growth as uneven as this."""
        active = self.series[self.start : self.within[-1] + 2]
        pace = sum(self.sizes) / active.span
        spread = sum(
            (change - pace * gap) ** 2
            for change, gap in zip(active.changes, active.gaps, strict=True)
        )
        # Where calms came before, the checkpoints show the steps one by one, or nearly so.
        most = min(len(self.sizes) ** 3 if self.bursts == 1 else 2 * len(self.sizes), _MOST_EVENTS)
        return min(sum(self.sizes) ** 2 / spread, most) if spread else most

    @property
    def chance_of_calm(self) -> float:
        """The chance of so long a calm at the end, if the steps go on as they came."""
        xs = self.series.xs
        return float((xs[self.within[-1] + 1] / xs[-1]) ** self.events)

    def without_jump(self) -> "Steps":
        """Leave out a step that dwarfs all the others."""
        *others, largest = sorted(self.sizes)
        if others and largest <= JUMP_OVER_NEXT_LARGEST * others[-1]:
            return self
        jump = self.within[self.sizes.index(largest)]
        ys = [y - largest * (index > jump) for index, y in enumerate(self.series.ys)]
        rest = [index for index in self.everywhere if index != jump]
        return Steps(Series(self.series.xs, ys), self.start, rest)


def find_steps(series: Series, start: int) -> Steps | None:
    """Return the steps, or None if no rise from `start` on stands clear of the falls."""
    window = series[start:]
    rises = sorted((change for change in window.changes if change > 0), reverse=True)
    # Add the rises up, largest first. The typical one takes the sum past half of the total.
    totals = zip(rises, accumulate(rises), strict=True)
    typical = next((rise for rise, total in totals if 2 * total >= sum(rises)), 0)
    if (
        typical <= _STEP_OVER_FALL * window.deepest_fall
        or typical <= series[start // 2 :].deepest_fall
    ):
        return None
    least = max(_LEAST_STEP_SHARE * typical, 2 * window.deepest_fall)
    return Steps(series, start, [i for i, change in enumerate(series.changes) if change > least])


def find_widening_steps(series: Series) -> list[int]:
    """Return the latest intervals whose steps each outgrew the one before, as a table's do.

    The result is empty if the next such step is long overdue.
    """
    xs, changes = series.xs, series.changes
    found = [max(range(len(changes)), key=changes.__getitem__)]
    while earlier := range(found[0]):
        largest = max(earlier, key=changes.__getitem__)
        is_smaller = changes[largest] * _LEAST_WIDENING <= changes[found[0]]
        is_akin = changes[largest] > max(changes[found[0]] * _LEAST_STEP_SHARE, series.deepest_fall)
        if not (is_smaller and is_akin):
            break
        found.insert(0, largest)
    # The gaps must widen too. Loads that happen once come at any time.
    gaps = [xs[later + 1] - xs[each] for each, later in pairwise(found)]
    while len(gaps) > 1 and any(after < before * 0.75 for before, after in pairwise(gaps)):
        del found[0], gaps[0]
    is_due = (
        gaps and xs[-1] - xs[found[-1] + 1] <= gaps[-1] * changes[found[-1]] / changes[found[-2]]
    )
    return found if is_due else []
