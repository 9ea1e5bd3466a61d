"""Choose which of a program's processes takes the next checkpoint.

A verdict needs a dozen checkpoints of one process, and two of each of sixteen workers give none. So
the oldest two at work in each role come first, with any whose memory has jumped.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._model.recording import Run
from ..._system.memory import resident_bytes
from .probed_process import ProbedProcess
from .schedule import Budget, Need

_LEADERS_PER_ROLE = 2
_PASSING_SECONDS = 1


class Turn(NamedTuple):
    process: ProbedProcess
    need: Need
    resident: int
    can_wait: bool


def next_in_line(
    processes: Sequence[ProbedProcess],
    now: float,
    budget: Budget,
    run: Run,
    hurry_gap: float | None,
) -> Turn | None:
    """With `hurry_gap`, someone is waiting for a verdict and wants checkpoints that far apart."""
    at_work: Counter[str] = Counter()
    claims = []
    for process in processes:
        resident = resident_bytes(process.pid) or 0
        is_idle = process.schedule.is_quiet(process.control.units, resident)
        at_work[process.member.role] += not is_idle or process.control.units > 0
        if process.captures.is_capturing:
            continue
        need = _need(process, now, resident, run, hurry_gap, len(processes) > 1)
        is_calm = need is Need.CALM
        is_behind = at_work[process.member.role] > _LEADERS_PER_ROLE or (is_idle and processes[1:])
        is_allowed = need and budget.allows(now, need)
        if Need.NONE < need < Need.URGENT and is_behind and not _has_jumped(process, resident):
            need = Need.SPARE
        if is_allowed and budget.allows(now, need):
            claims.append(Turn(process, need, resident, can_wait=is_calm))
    return max(claims, key=lambda turn: (turn.need, -turn.process.requested_at), default=None)


def _has_jumped(process: ProbedProcess, resident: int) -> bool:
    return process.checkpoints > 0 and process.schedule.has_grown(resident)


def _need(
    process: ProbedProcess,
    now: float,
    resident: int,
    run: Run,
    hurry_gap: float | None,
    has_peers: bool,
) -> Need:
    schedule, control, age = process.schedule, process.control, now - process.member.began
    is_importing = schedule.is_importing(age, control.imports)
    is_passing = process.member.folder and age < _PASSING_SECONDS
    if process.is_wanted:
        return Need.URGENT
    if schedule.is_urgent(resident, run.memory_limit_bytes) and (
        process.checkpoints or not is_passing
    ):
        return Need.URGENT
    if age < schedule.rests_until or (not control.units and (is_importing or is_passing)):
        return Need.NONE
    if hurry_gap is not None and age - schedule.last_time >= hurry_gap:
        return Need.ASKED
    may_idle = has_peers or bool(control.requests + control.tasks)
    if not schedule.is_due(age, control.units, resident, may_idle=may_idle, has_peers=has_peers):
        return Need.NONE
    return schedule.need(age, control.units, resident)
