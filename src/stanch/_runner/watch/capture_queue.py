"""Choose which of a program's processes takes the next checkpoint.

A verdict needs about a dozen checkpoints of one process. Sharing the CPU budget evenly among sixteen
workers could give each two checkpoints, and no verdict. So the two oldest working processes of each
role have priority, along with any process whose memory has jumped.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._system.memory import Allowance
from .probed_process import ProbedProcess
from .schedule import Budget, Priority

_PREFERRED_PER_ROLE = 2
# A child process younger than this may be a short-lived tool, which is not worth a checkpoint.
_SHORT_LIVED_SECONDS = 1


class NextCapture(NamedTuple):
    process: ProbedProcess
    priority: Priority
    resident_bytes: int
    can_wait: bool
    """Whether the capture may give way to other processes for the CPU."""


def choose_look(
    processes: Sequence[ProbedProcess], budget: Budget, memory: Allowance | None
) -> ProbedProcess | None:
    """Return a process whose memory is rising, so that a checkpoint now would show the holder.

    A look cannot wait, so it needs no rest after the last capture. Under a cgroup's limit it needs no
    credit either, since the process may soon be killed.
    """
    if not (budget.has_credit or (memory and memory.is_cgroup)):
        return None
    wanting = (each for each in processes if each.peaks.wants_look(memory))
    return next((each for each in wanting if not each.is_read_from_outside), None)


def choose_next_capture(
    processes: Sequence[ProbedProcess],
    now: float,
    budget: Budget,
    limit_bytes: int | None,
    hurry_gap: float | None,
) -> NextCapture | None:
    """Return the most pressing capture that the budget allows. A tie goes to the longest wait.

    `processes` are ordered oldest first. `hurry_gap` is given while a user waits for a verdict, and
    is the number of seconds wanted between checkpoints.
    """
    has_peers = len(processes) > 1
    working: Counter[str] = Counter()
    candidates = []
    for process in processes:
        resident, role = process.resident_bytes, process.member.role
        is_quiet = process.schedule.is_quiet(process.control.units, resident)
        is_idle = is_quiet and not process.is_computing(now)
        working[role] += not is_idle or process.control.units > 0
        if process.captures.is_capturing:
            continue
        priority = _priority(process, now, resident, limit_bytes, hurry_gap, has_peers)
        if not priority or not budget.allows(now, priority):
            continue
        can_wait = priority is Priority.CALM
        is_preferred = working[role] <= _PREFERRED_PER_ROLE and not (is_idle and has_peers)
        has_jumped = process.checkpoint_bytes and process.schedule.has_jumped(resident)
        if priority < Priority.URGENT and not (is_preferred or has_jumped):
            priority = Priority.SPARE
        if budget.allows(now, priority):
            candidates.append(NextCapture(process, priority, resident, can_wait))
    return max(candidates, key=lambda it: (it.priority, -it.process.requested_at), default=None)


def _priority(
    process: ProbedProcess,
    now: float,
    resident: int,
    limit_bytes: int | None,
    hurry_gap: float | None,
    has_peers: bool,
) -> Priority:
    schedule, control, age = process.schedule, process.control, now - process.member.began
    is_importing = schedule.is_importing(age, control.imports)
    is_young_child = process.member.folder and age < _SHORT_LIVED_SECONDS
    if process.is_checkpoint_forced:
        return Priority.URGENT
    if schedule.is_urgent(resident, limit_bytes) and (
        process.checkpoint_bytes or not is_young_child
    ):
        return Priority.URGENT
    if age < schedule.rests_until or (not control.units and (is_importing or is_young_child)):
        return Priority.NONE
    if hurry_gap is not None and age - schedule.last_time >= hurry_gap:
        return Priority.HURRIED
    may_idle = bool(control.requests + control.tasks) or (
        has_peers and not process.is_computing(now)
    )
    if not schedule.is_due(age, control.units, resident, may_idle=may_idle, has_peers=has_peers):
        return Priority.NONE
    return schedule.priority(age, control.units, resident)
