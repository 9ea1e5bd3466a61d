"""Keep a recording within its share of the disk, however long it runs and however many workers end."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from .._analysis.series.trend import FEWEST_POINTS
from .._model.journal import ProcessEntry

DEFAULT_DISK_BYTES = 256 << 20
ENDED_PROCESSES_KEPT = 8

_PREFERRED_CHECKPOINTS = 20
_FEWEST_CHECKPOINTS = FEWEST_POINTS + 3


class RecordedProcess(Protocol):
    member: ProcessEntry
    checkpoint_bytes: dict[int, int]
    """The disk space that each stored checkpoint takes, by the checkpoint's number."""

    def delete_one_checkpoint(self) -> None: ...
    def delete_all_checkpoints(self) -> None: ...


Process = TypeVar("Process", bound=RecordedProcess)


def disk_bytes(*processes: RecordedProcess) -> int:
    return sum(sum(each.checkpoint_bytes.values()) for each in processes)


def enforce_quota(live: Sequence[Process], ended: list[Process], most_bytes: int) -> bool:
    """Delete checkpoints until they fit. Returns False if a verdict needs more than `most_bytes`.

    Long series are thinned first. Next, all but one of the processes in `ended` are deleted and
    removed from that list. Last, every series is thinned to the least that a verdict needs.
    """
    while len(ended) > ENDED_PROCESSES_KEPT:
        _drop_one(ended)
    while disk_bytes(*live, *ended) > most_bytes:
        if _thin_largest([*live, *ended], _PREFERRED_CHECKPOINTS):
            continue
        if len(ended) > 1:
            _drop_one(ended)
        elif not _thin_largest([*live, *ended], _FEWEST_CHECKPOINTS):
            return False
    return True


def _thin_largest(processes: Sequence[RecordedProcess], down_to: int) -> bool:
    candidates = [each for each in processes if len(each.checkpoint_bytes) > down_to]
    if candidates:
        max(candidates, key=disk_bytes).delete_one_checkpoint()
    return bool(candidates)


def _drop_one(ended: list[Process]) -> None:
    """Drop the first process to end. Those with a verdict go later, and OOM victims go last."""
    least = min(
        ended,
        key=lambda each: (each.member.was_oom_killed, len(each.checkpoint_bytes) > FEWEST_POINTS),
    )
    ended.remove(least)
    least.delete_all_checkpoints()
