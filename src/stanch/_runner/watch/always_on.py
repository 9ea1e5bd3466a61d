"""Choose the checkpoints of a program that is watched all the time, and so must pay little for it.

A calm process keeps only the record of peaks, and gets a checkpoint now and then while it works. When its
alarm rings, it becomes the suspect: its sampler is armed, and it gets the checkpoints that a diagnosis
needs in quick succession. Then it is sampled sparsely for as long as the growth lasts. There is one
suspect at a time, because workers tend to share their leak, and one whole series of checkpoints is worth
more than two halves.
"""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from ..._analysis.series.trend import FEWEST_POINTS
from ..._analysis.verdict.resident_floors import LAST_FLOORS, least_rise_bytes
from ..._model.journal import Floor
from ..._model.recording import most_crowded
from ..._system.memory import Allowance
from .budget import AlwaysOnBudget, Priority
from .capture_queue import CaptureQueue
from .growth_alarm import PATIENCE_SECONDS, GrowthAlarm
from .probed_process import ProbedProcess
from .schedule import STEPS_TO_THE_LIMIT

SPARSE_SAMPLE_RATE = 30
ARMED_SAMPLE_RATE = 300
CHECKPOINTS_OF_DIAGNOSIS = FEWEST_POINTS + 1

# A heap that has grown at this many checkpoints in a row may have a leak too small for the alarm. Every
# first checkpoint counts as one of them.
_RISES_OF_SMALL_LEAK = 3
_AFTER_SHARP_RISE_SECONDS = 3
_FLOORS_KEPT = 24
_STEPS_OF_A_FALL = 4
"""After a deeper fall, as at the end of a spike, the steps to the limit count again."""
_REST_SECONDS = (1, 2)
_SANDBOX_REST_SECONDS = 0.1
_POLL_SHARE_OF_BUDGET = 0.1


class AlwaysOnQueue(CaptureQueue):
    budget: AlwaysOnBudget

    def __init__(self, budget: AlwaysOnBudget, limit_bytes: int | None) -> None:
        super().__init__(budget, limit_bytes)
        self._alarms: WeakKeyDictionary[ProbedProcess, GrowthAlarm] = WeakKeyDictionary()
        self._suspect: ProbedProcess | None = None
        self._suspected_at, self._diagnosed_at_count = 0.0, 0
        self._step, self._stepped_at, self._step_seconds = 0, 0.0, math.inf

    def follow(
        self, processes: Sequence[ProbedProcess], now: float, memory: Allowance | None
    ) -> None:
        for process in processes:
            self._follow_alarm(process, now)
        self._choose_suspect(processes, now)
        if memory and memory.is_cgroup:
            self._follow_cgroup(processes, now, 1 - memory.free_bytes / memory.limit_bytes)
        for process in processes:
            self._set_sampler(process, now)

    def note_step_to_limit(
        self, processes: Sequence[ProbedProcess], now: float, share: float
    ) -> None:
        """In the second half of the way, waiting for the budget could mean ending with no diagnosis."""
        growing = [
            each for each in processes if each in self._alarms and self._growth_bytes(each) > 0
        ]
        if share <= 0.5 or not growing:
            return
        fastest = max(growing, key=self._growth_bytes)
        process = self._suspect if self._suspect in growing else fastest
        process.is_checkpoint_forced = True
        self._make_suspect(process, now)

    def rest_seconds(
        self, processes: Sequence[ProbedProcess], now: float, poll_cpu_seconds: float
    ) -> float:
        """A probe wakes the launcher when its memory rises sharply, and so does a new process."""
        if self.is_hurried(now):
            return super().rest_seconds(processes, now, poll_cpu_seconds)
        if any(each.may_enter_sandbox(now) for each in processes):
            return _SANDBOX_REST_SECONDS
        shortest, longest = _REST_SECONDS
        affordable = poll_cpu_seconds / (self.budget.share * _POLL_SHARE_OF_BUDGET)
        rest = min(max(affordable, shortest), longest)
        if 2 * self._step >= STEPS_TO_THE_LIMIT - 2:  # From here on, no step may pass unseen.
            return min(rest, max(self._step_seconds, now - self._stepped_at) / 2)
        return rest

    def choose_look(
        self, processes: Sequence[ProbedProcess], memory: Allowance | None
    ) -> ProbedProcess | None:
        """A rise at the pace of a known growth needs no look, as the suspect's checkpoints show it."""
        surprising = [
            each
            for each in processes
            if each.peaks.rise_bytes_per_second > 2 * self._alarms[each].bytes_per_second
        ]
        return super().choose_look(surprising, memory)

    def _follow_cgroup(self, processes: Sequence[ProbedProcess], now: float, share: float) -> None:
        if (step := int(share * STEPS_TO_THE_LIMIT)) > self._step:
            self._step_seconds = (now - self._stepped_at) / (step - self._step)
            self._step, self._stepped_at = step, now
            self.note_step_to_limit(processes, now, share)
        elif step < self._step - _STEPS_OF_A_FALL:
            self._step, self._stepped_at, self._step_seconds = step, now, math.inf

    def _follow_alarm(self, process: ProbedProcess, now: float) -> None:
        control, member, resident = process.control, process.member, process.resident_bytes
        is_importing = process.schedule.is_importing(now - member.began, control.imports)
        if process not in self._alarms or (is_importing and not control.units):
            self._alarms[process] = GrowthAlarm(now)
            member.floors.clear()
        elif resident and (floor := self._alarms[process].follow(now, resident)):
            member.floors.append(Floor(round(now, 3), control.units, floor))
            if len(member.floors) > _FLOORS_KEPT:
                times = [each.seconds for each in member.floors]
                del member.floors[most_crowded(times, keep_last=LAST_FLOORS)]

    def _set_sampler(self, process: ProbedProcess, now: float) -> None:
        """A calm probe forgets which lines made the small objects, so all growth must have ended first."""
        is_armed = (
            process is self._suspect or self._may_leak_a_little(process) or self.is_hurried(now)
        )
        has_risen_sharply = 0 < process.peaks.eager_until > now - _AFTER_SHARP_RISE_SECONDS
        is_growing = self._alarms[process].is_diagnosed or process.schedule.levelling
        process.control.sample_rate = ARMED_SAMPLE_RATE if is_armed else SPARSE_SAMPLE_RATE
        process.control.is_calm = not (is_armed or has_risen_sharply or is_growing)

    def _choose_suspect(self, processes: Sequence[ProbedProcess], now: float) -> None:
        if suspect := self._suspect:
            alarm = self._alarms[suspect]
            if suspect.checkpoint_count >= self._diagnosed_at_count:
                alarm.note_diagnosis()
                self.diagnoses += 1
            has_stopped = not alarm.rises and now > self._suspected_at + PATIENCE_SECONDS
            if alarm.is_diagnosed or has_stopped or suspect not in processes:
                self._suspect = None
        ringing = [each for each in processes if self._alarms[each].is_ringing]
        if self._suspect is None and ringing and self.budget.can_afford_diagnosis:
            self._make_suspect(max(ringing, key=lambda it: self._alarms[it].bytes_per_second), now)

    def _make_suspect(self, process: ProbedProcess, now: float) -> None:
        if process is not self._suspect:
            self._diagnosed_at_count = process.checkpoint_count + CHECKPOINTS_OF_DIAGNOSIS
        self._suspect, self._suspected_at = process, now

    def _growth_bytes(self, process: ProbedProcess) -> float:
        """Return what a process has gained since its last checkpoint or its imports, unless diagnosed."""
        alarm, resident = self._alarms[process], process.resident_bytes
        before = process.schedule.last_resident or alarm.first_bytes or resident
        return 0 if alarm.is_diagnosed else resident - before - least_rise_bytes(resident)

    def _rank(self, process: ProbedProcess, age: float, *, is_due: bool) -> Priority:
        has_risen = self._alarms[process].rose_at > process.requested_at
        if process is self._suspect and has_risen:
            return Priority.FIRST_VERDICT
        if not is_due or process.is_idle(process.member.began + age):
            return Priority.NONE
        return Priority.USUAL if self._may_leak_a_little(process) else Priority.CALM

    def _is_urgent(self, process: ProbedProcess) -> bool:
        return False  # `note_step_to_limit` sees to that, by the memory of all processes together.

    def _stands_out(self, process: ProbedProcess) -> bool:
        return process is self._suspect

    def _may_leak_a_little(self, process: ProbedProcess) -> bool:
        is_unproven = _RISES_OF_SMALL_LEAK <= process.schedule.rises <= CHECKPOINTS_OF_DIAGNOSIS
        return is_unproven and not self._alarms[process].is_diagnosed
