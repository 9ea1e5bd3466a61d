"""Keep a recording within its share of the disk, however long it runs and however many workers end."""

from collections.abc import Sequence

from .._analysis.series.trend import FEWEST_POINTS
from .._runner.watch.probed_process import ProbedProcess

DEFAULT_DISK_BYTES = 256 << 20
ENDED_PROCESSES_KEPT = 8

_GOOD_CHECKPOINTS = 20
_FEWEST_CHECKPOINTS = FEWEST_POINTS + 3


def make_room(live: Sequence[ProbedProcess], ended: list[ProbedProcess], most_bytes: int) -> bool:
    """Thin checkpoints and drop entries of `ended`. False if a verdict needs more than the cap."""
    while len(ended) > ENDED_PROCESSES_KEPT:
        _drop_one(ended)
    while sum(each.disk_bytes for each in (*live, *ended)) > most_bytes:
        if _thin_one([*live, *ended], _GOOD_CHECKPOINTS):
            continue
        if len(ended) > 1:
            _drop_one(ended)
        elif not _thin_one([*live, *ended], _FEWEST_CHECKPOINTS):
            return False
    return True


def _thin_one(processes: Sequence[ProbedProcess], down_to: int) -> bool:
    spare = [each for each in processes if each.checkpoints > down_to]
    if spare:
        max(spare, key=lambda each: each.disk_bytes).thin()
    return bool(spare)


def _drop_one(ended: list[ProbedProcess]) -> None:
    """The oldest of those that tell least."""
    least = min(
        ended, key=lambda each: (each.member.was_oom_killed, each.checkpoints > FEWEST_POINTS)
    )
    ended.remove(least)
    least.forget()
