"""The values that one quantity took at checkpoints: bytes, entries, descriptors or anything else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from statistics import linear_regression, median

_WIDEST_SPIKE = 3
_SPIKE_OVER_USUAL_CHANGE = 4
_MOST_JUMPS = 3
JUMP_OVER_NEXT_LARGEST = 3
"""A rise is a jump, such as a lazy load, if it is this many times larger than the other changes."""


def slope(xs: Sequence[float], ys: Sequence[float]) -> float:
    """Return the slope of a least-squares line. It describes the values and proves no growth."""
    return linear_regression(xs, ys).slope if xs[-1] > xs[0] else 0.0


def _differences(values: Sequence[float]) -> list[float]:
    return [after - before for before, after in pairwise(values)]


@dataclass(frozen=True)
class Series:
    xs: Sequence[float]
    """The units done or the seconds passed at each checkpoint, strictly rising."""
    ys: Sequence[float]

    def __len__(self) -> int:
        return len(self.xs)

    def __getitem__(self, part: slice) -> "Series":
        return Series(self.xs[part], self.ys[part])

    @cached_property
    def gaps(self) -> list[float]:
        return _differences(self.xs)

    @cached_property
    def changes(self) -> list[float]:
        return _differences(self.ys)

    @cached_property
    def rates(self) -> list[float]:
        return [change / gap for change, gap in zip(self.changes, self.gaps, strict=True)]

    @property
    def span(self) -> float:
        return self.xs[-1] - self.xs[0]

    @property
    def gain(self) -> float:
        return self.ys[-1] - self.ys[0]

    @cached_property
    def deepest_fall(self) -> float:
        """The most that the quantity ever gave back from an earlier height."""
        return max(top - y for top, y in zip(accumulate(self.ys, max), self.ys, strict=True))

    def without_spikes(self) -> "Series":
        """Draw a straight line through each brief peak, and through each lone zero.

        A lone zero occurs when the walk counts a holder's objects under a temporary variable.
        """
        xs, ys = self.xs, list(self.ys)

        def bridge(before: int, after: int) -> None:
            rate = (ys[after] - ys[before]) / (xs[after] - xs[before])
            for index in range(before + 1, after):
                ys[index] = ys[before] + rate * (xs[index] - xs[before])

        zeros = [i for i in range(1, len(ys) - 1) if ys[i] == 0 and 0 < ys[i - 1] < ys[i + 1]]
        for index in zeros if len(zeros) <= len(ys) // 6 else ():
            bridge(index - 1, index + 1)
        # Checkpoints lie further apart late in a run, so the usual change is larger there.
        least = _SPIKE_OVER_USUAL_CHANGE * median(map(abs, _differences(ys[len(ys) // 2 - 1 :])))
        for before in range(len(ys) - 2):
            for after in range(before + 2, min(before + 2 + _WIDEST_SPIKE, len(ys))):
                if min(ys[before + 1 : after]) > max(ys[before], ys[after]) + least:
                    bridge(before, after)
        return Series(xs, ys)

    def split_jumps(self) -> tuple["Series", dict[int, float]]:
        """Return the series without its few outstanding rises, and their sizes by interval."""
        usual = median(self.rates)
        excess = [change - usual * gap for change, gap in zip(self.changes, self.gaps, strict=True)]
        order = sorted(range(len(excess)), key=lambda index: -abs(excess[index]))
        jumps: list[int] = []
        for count in range(1, min(_MOST_JUMPS, len(excess) // 4) + 1):
            last, next_largest = excess[order[count - 1]], abs(excess[order[count]])
            if last <= 0:
                break
            if last > JUMP_OVER_NEXT_LARGEST * next_largest:
                jumps = order[:count]
        kept = (change - excess[i] * (i in jumps) for i, change in enumerate(self.changes))
        smooth = Series(self.xs, list(accumulate(kept, initial=self.ys[0])))
        return smooth, {index: excess[index] for index in jumps}
