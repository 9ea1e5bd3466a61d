"""Tell entries that stay for good from entries that leave more slowly than they come.

An object that stays gets one second older each second. So if nothing leaves a holder, the sum of its
objects' ages rises by at least its size times the time that has passed. What leaves takes its age
with it, and the sum falls short. This needs the sampler, so it says nothing of a look from outside.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..._model.checkpoint import Checkpoint, Edge, Family, Tally
from ..attribute.groups import GrowthGroup
from ..detect.in_flight import RECYCLED_TYPES
from ..series.timeline import Path

_FEWEST_SAMPLES = 8
_FEWEST_MOMENTS = 4
_DEEPEST_LEVEL = 8
_SHORTFALL = 0.9


class Turnover(NamedTuple):
    kept_share: float
    """The ageing that was seen, as a share of the least that it is if nothing leaves."""
    losses: int
    """In how many of the intervals between checkpoints something left."""
    paths: list[Path]
    """The objects that were judged."""


class _Moment(NamedTuple):
    checkpoint: Checkpoint
    size: int
    aged: int


def find_turnover(group: GrowthGroup) -> Turnover | None:
    """Judge the outermost objects that have enough samples, since their parts may be replaced."""
    start, checkpoints = group.main.trend.start, group.main.path.timeline.checkpoints
    if any(each.clock_seconds is None for each in checkpoints[start:]):
        return None
    paths: list[Path] = []
    keys = [each for each in group.members if each.step.edge is Edge.KEY]
    for level in [keys, *_levels(group.members)]:
        paths += (each for each in level if _tells_age(each, start) and each not in paths)
        moments = _since_last_rest(
            [_read(paths, checkpoints, i) for i in range(start, len(checkpoints))]
        )
        if len(moments) < _FEWEST_MOMENTS:
            continue
        middle = moments[len(moments) // 2]
        objects = sum(each.objects[-1] for each in paths)
        if (
            min(middle.size / middle.checkpoint.vitals.sample_interval, objects / 2)
            >= _FEWEST_SAMPLES
        ):
            return _compare(moments, paths)
    return None


def _since_last_rest(moments: list[_Moment]) -> list[_Moment]:
    """Always on, a sampler that rests drops its samples. That may also happen between two checkpoints."""
    first = 0
    for index, moment in enumerate(moments):
        if not moment.checkpoint.vitals.sample_interval:
            first = index + 1
        elif index and 2 * moment.size < moments[index - 1].size:
            first = index
    return moments[first:]


def _levels(paths: list[Path]) -> Iterator[list[Path]]:
    for _ in range(_DEEPEST_LEVEL):
        if paths:
            yield paths
        paths = [child for each in paths for child in each.children.values()]


def _tells_age(path: Path, start: int) -> bool:
    """CPython gives the block of a freed container or float to the next one, which then looks old."""
    shape = path.shape
    is_recycled = shape.family is Family.CONTAINER or shape.name in ("float", *RECYCLED_TYPES)
    return path.objects[-1] > path.objects[start] and not is_recycled


def _read(paths: list[Path], checkpoints: Sequence[Checkpoint], index: int) -> _Moment:
    checkpoint, rows = checkpoints[index], {each.rows[index] for each in paths}
    size, aged = (
        sum(amount for row, _, amount in checkpoint.tallies(section) if row in rows) if rows else 0
        for section in (Tally.SITES, Tally.AGES)
    )
    return _Moment(checkpoint, size, aged)


def _compare(moments: list[_Moment], paths: list[Path]) -> Turnover | None:
    steps = [
        (after.aged - before.aged, before.size * _milliseconds_between(before, after))
        for before, after in pairwise(moments)
    ]
    least = sum(each for _, each in steps)
    if least <= 0 or moments[-1].size <= moments[0].size:
        return None
    losses = sum(seen < _SHORTFALL * each for seen, each in steps)
    return Turnover(sum(seen for seen, _ in steps) / least, losses, paths)


def _milliseconds_between(before: _Moment, after: _Moment) -> float:
    return 1000 * ((after.checkpoint.clock_seconds or 0) - (before.checkpoint.clock_seconds or 0))
