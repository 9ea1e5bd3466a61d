"""Choose which of a program's processes takes the next checkpoint, and how soon to look again.

A verdict needs about a dozen checkpoints of one process. Sharing the CPU budget evenly among sixteen
workers could give each two checkpoints, and no verdict. So the two oldest working processes of each
role have priority, along with any process whose memory has jumped.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._system.memory import Allowance
from .budget import Budget, Priority
from .probed_process import ProbedProcess

_PREFERRED_PER_ROLE = 2
# A child process younger than this may be a short-lived tool, which is not worth a checkpoint.
_SHORT_LIVED_SECONDS = 1
_LONGEST_HURRY_SECONDS = 3600
_HURRIED_CHECKPOINTS = 16
_LONGEST_REST_SECONDS = 1


class NextCapture(NamedTuple):
    process: ProbedProcess
    priority: Priority
    can_wait: bool
    """Whether the capture may give way to other processes for the CPU."""


class CaptureQueue:
    """Aims at a verdict within seconds. Times are seconds since the run began.

    Each method takes the processes whose probes are on, oldest first.
    """

    def __init__(self, budget: Budget, limit_bytes: int | None) -> None:
        self.budget = budget
        self.diagnoses = 0
        """How many series of checkpoints have been taken to explain an alarm."""
        self._limit_bytes = limit_bytes
        self._hurry_until = self._hurry_gap = 0.0

    def hurry(self, now: float, seconds: float) -> None:
        seconds = min(seconds, _LONGEST_HURRY_SECONDS)
        self._hurry_until, self._hurry_gap = now + seconds, seconds / _HURRIED_CHECKPOINTS

    def is_hurried(self, now: float) -> bool:
        return now < self._hurry_until

    def follow(
        self, processes: Sequence[ProbedProcess], now: float, memory: Allowance | None
    ) -> None:
        """Take in the sizes that have just been measured."""
        if any(each.control.units for each in processes):
            self.budget.note_work()

    def note_step_to_limit(
        self, processes: Sequence[ProbedProcess], now: float, share: float
    ) -> None:
        """Note that the program has used `share` of a limit at which it will be replaced."""
        for process in processes:
            process.is_checkpoint_forced = True

    def rest_seconds(
        self, processes: Sequence[ProbedProcess], now: float, poll_cpu_seconds: float
    ) -> float:
        """Return how long the launcher may sleep, if no capture runs and memory is not rising."""
        # Polling many processes costs CPU too. After two minutes, aim at a third of the budget.
        affordable = poll_cpu_seconds / (self.budget.share / 3) * min(now / 120, 1)
        return max(min(max(now / 50, 0.005), 0.2), min(affordable, _LONGEST_REST_SECONDS))

    def choose_look(
        self, processes: Sequence[ProbedProcess], memory: Allowance | None
    ) -> ProbedProcess | None:
        """Return a process whose memory is rising, so that a checkpoint now would show the holder."""
        if not self.budget.allows_look(memory):
            return None
        wanting = (each for each in processes if each.peaks.wants_look(memory))
        return next((each for each in wanting if not each.is_read_from_outside), None)

    def choose(self, processes: Sequence[ProbedProcess], now: float) -> NextCapture | None:
        """Return the most pressing capture that the budget allows. A tie goes to the longest wait."""
        has_peers = len(processes) > 1
        working: Counter[str] = Counter()
        candidates = []
        for process in processes:
            is_idle, role = process.is_idle(now), process.member.role
            working[role] += not is_idle or process.control.units > 0
            if process.captures.is_capturing:
                continue
            priority = self._priority(process, now, has_peers)
            if not priority or not self.budget.allows(now, priority, process.capture_cost_seconds):
                continue
            can_wait = priority is Priority.CALM
            is_preferred = working[role] <= _PREFERRED_PER_ROLE and not (is_idle and has_peers)
            if priority < Priority.URGENT and not (is_preferred or self._stands_out(process)):
                priority = Priority.SPARE
            if self.budget.allows(now, priority, process.capture_cost_seconds):
                candidates.append(NextCapture(process, priority, can_wait))
        return max(candidates, key=lambda it: (it.priority, -it.process.requested_at), default=None)

    def charge(self, process: ProbedProcess, now: float) -> None:
        """Charge the capture that has just ended.

        While a user waits, a read from outside costs half if it had a core to itself. It takes nothing
        else from the program. Under a CPU quota or on a busy machine it lasts longer than its CPU time,
        and then costs in full.
        """
        seconds = process.capture_cost_seconds
        if process.is_read_from_outside and self.is_hurried(now):
            seconds = min(seconds, now - process.requested_at - seconds / 2)
        self.budget.charge_capture(process.requested_at, seconds)

    def _priority(self, process: ProbedProcess, now: float, has_peers: bool) -> Priority:
        schedule, control, age = process.schedule, process.control, now - process.member.began
        is_importing = schedule.is_importing(age, control.imports)
        is_young_child = process.member.folder and age < _SHORT_LIVED_SECONDS
        if process.is_checkpoint_forced:
            return Priority.URGENT
        if self._is_urgent(process) and (process.checkpoint_bytes or not is_young_child):
            return Priority.URGENT
        if age < schedule.rests_until or (not control.units and (is_importing or is_young_child)):
            return Priority.NONE
        if self.is_hurried(now) and age - schedule.last_time >= self._hurry_gap:
            return Priority.HURRIED
        may_idle = bool(control.requests + control.tasks) or (
            has_peers and not process.is_computing(now)
        )
        is_due = schedule.is_due(
            age, control.units, process.resident_bytes, may_idle=may_idle, has_peers=has_peers
        )
        return self._rank(process, age, is_due=is_due)

    def _rank(self, process: ProbedProcess, age: float, *, is_due: bool) -> Priority:
        if not is_due:
            return Priority.NONE
        return process.schedule.priority(age, process.control.units, process.resident_bytes)

    def _is_urgent(self, process: ProbedProcess) -> bool:
        return process.schedule.is_urgent(process.resident_bytes, self._limit_bytes)

    def _stands_out(self, process: ProbedProcess) -> bool:
        """Whether a process deserves the budget even if it is not among the oldest of its role."""
        has_jumped = process.schedule.has_jumped(process.resident_bytes)
        return bool(process.checkpoint_bytes) and has_jumped
