"""Follow all the memory of a live program, and save what stood high when a process was killed."""

import signal
from collections.abc import Collection

from ..._model.journal import ProcessEntry
from ..._recording.cgroup_sampler import CgroupSampler
from ..._recording.peak_files import PeakFiles
from ..._system.memory import Allowance
from ..capture.control_page import Control
from .process_peaks import ProcessPeaks
from .rise_tracker import RiseTracker, is_near_limit
from .surroundings import Surroundings

_SHORTEST_REST_SECONDS = 0.01
# At the speed of the last poll, the free memory should last for this many more.
_POLLS_TO_THE_LIMIT = 6
# A watched process that was killed shows as ended within this time.
_DYING_SECONDS = 1


class FlightRecorder:
    """`pid` is the program's, if we did not start it. Times are seconds since `began`, by `time.monotonic`."""

    def __init__(
        self,
        files: PeakFiles,
        kills: CgroupSampler,
        pid: int | None,
        began: float,
        *,
        is_durable: bool,
    ) -> None:
        self.files = files
        self.rest_seconds = float("inf")
        """How soon `poll` should be called again."""
        self._kills = kills
        self._began_ns = round(began * 1e9)
        self._is_durable = is_durable
        self._surroundings = Surroundings(files, pid)
        self._processes: list[ProcessPeaks] = []
        self._last_removed: ProcessPeaks | None = None
        self._polled_at, self._all_alive_at, self._free_bytes = 0.0, 0.0, 0

    @property
    def memory(self) -> Allowance | None:
        return self._surroundings.memory

    @property
    def is_tmpfs_filling_up(self) -> bool:
        """Whether tmpfs is taking the last of the memory.

        Its files belong to no process, so the kernel then kills the largest, which may be the launcher.
        """
        tmpfs = self._surroundings.tmpfs
        if tmpfs is None or self.memory is None or not is_near_limit(self.memory):
            return False
        return 2 * (tmpfs.level.resident_bytes - tmpfs.low.resident_bytes) > self.memory.limit_bytes

    def new(self, member: ProcessEntry, control: Control) -> ProcessPeaks:
        return ProcessPeaks(
            member, control, self.files, self._began_ns, is_durable=self._is_durable
        )

    def add(self, process: ProcessPeaks) -> None:
        self._processes.append(process)

    def poll(self, now: float, resident_bytes: dict[int, int], roots: Collection[int]) -> None:
        """`resident_bytes` has the size of each watched process, by its pid."""
        if all(resident_bytes.values()):
            self._all_alive_at = now
        elif now < self._all_alive_at + _DYING_SECONDS:
            return  # A process is ending, and the figures from before its end explain a kill.
        self._surroundings.measure(now, sum(resident_bytes.values()))
        for process in self._processes:
            process.poll(now, resident_bytes.get(process.member.pid, 0), self.memory)
        controls = {each.member.pid: each.control for each in self._processes}
        for child in self._surroundings.follow(now, controls, roots):
            self._end_child(now, child)
        if self._kills.has_unclaimed_kill(before=now - _DYING_SECONDS):
            self._blame_unseen_child(now)
        self._choose_rest(now)

    def remove(self, now: float, process: ProcessPeaks) -> None:
        """Call this once `process.member` says whether it was killed."""
        if process.member.was_oom_killed:
            self._save_kill(now, process)
        self._processes.remove(process)
        process.close(now)
        self._last_removed = process

    def close(self, now: float, status: int | None) -> None:
        """`status` is the program's exit code, or minus its signal."""
        if status != -signal.SIGKILL:  # Otherwise a kill that no one has claimed is the program's.
            for child in self._surroundings.follow_children(now, ()):
                self._end_child(now, child)
            self._blame_unseen_child(now)
        for process in self._processes:
            process.close(now)
        if status and self._last_removed:
            self._last_removed.note_failure(now)
        for tracker in self._others():
            tracker.close()

    def _others(self) -> list[RiseTracker]:
        around = self._surroundings
        return [*around.children.values(), *filter(None, [around.tmpfs])]

    def _end_child(self, now: float, child: RiseTracker) -> None:
        if self._kills.claim_oom_kill(now):
            self._save_kill(now, child)
        child.close()

    def _blame_unseen_child(self, now: float) -> None:
        everyone = filter(None, [*self._processes, self._last_removed])
        child = self._surroundings.unseen_child(now, [each.control for each in everyone])
        if child and self._kills.claim_oom_kill(now):
            self._save_kill(now, child)

    def _save_kill(self, now: float, victim: ProcessPeaks | RiseTracker) -> None:
        for process in self._processes:
            process.at_kill(now, self.memory, is_victim=process is victim)
        if isinstance(victim, RiseTracker):
            victim.at_kill(now, 0, None, is_victim=True)
        for tracker in self._others():
            tracker.at_kill(now, 0, None, is_victim=False)

    def _choose_rest(self, now: float) -> None:
        free = self.memory.free_bytes if self.memory else 0
        taken, self._free_bytes = self._free_bytes - free, free
        seconds, self._polled_at = now - self._polled_at, now
        rest = seconds * free / taken / _POLLS_TO_THE_LIMIT if taken > 0 else float("inf")
        if any(now < each.eager_until for each in self._processes):
            rest = 0
        self.rest_seconds = max(rest, _SHORTEST_REST_SECONDS)
