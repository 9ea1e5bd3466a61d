"""Keep a recording's journal up to date, so that it is of use however suddenly the run ends."""

import math
import signal
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._model.errors import StanchError
from .._model.journal import JOURNAL_FILE, Journal, ProcessEntry
from .._model.quantities import format_duration
from .._system.signals import signal_name
from .cgroup_sampler import CgroupSampler
from .private_files import write_private

_NOTES_KEPT = 20
_FLEETING_WORKERS_KEPT = 64
_STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
_SIGKILL_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)
# A program that is killed within this time of an OOM kill of one of its processes is a victim too.
_OOM_AFTERMATH_SECONDS = 5
_SAMPLE_GAP_SECONDS = (0.25, 60)
_ALWAYS_ON_GAP_FACTOR = 25
_WRITE_DELAY_SECONDS = 1


class JournalWriter:
    """Times are seconds since the run began. `pid` is the program's, if we did not start it."""

    def __init__(
        self,
        folder: Path,
        warn: Callable[[str], None],
        cpu_share: float,
        pid: int | None,
        *,
        is_always_on: bool,
    ) -> None:
        self.cgroup_sampler = CgroupSampler(folder, pid)
        self.next_sample_at, self.next_write_at = 0.0, math.inf
        self.units_of_ended = 0
        self.latest: Journal | None = None
        """The journal as of the last `write`, even if a full disk kept it from being stored."""
        self._path = folder / JOURNAL_FILE
        self._warn = warn
        self._cpu_share, self._is_always_on = cpu_share, is_always_on
        self._journal = Journal(usage=self.cgroup_sampler.samples)
        self._notes: dict[str, str] = {}
        self._pauses, self._longest_pause_seconds = 0, 0.0
        self._workers_killed = 0
        self._last_oom_kill_at = -float("inf")

    def note(self, topic: str, text: str, *, aloud: bool = False) -> None:
        """Add a note to the report and, if `aloud`, warn now. Only a topic's first note is kept."""
        if topic not in self._notes and len(self._notes) < _NOTES_KEPT:
            self._notes[topic] = text
            if aloud:
                self._warn(text)

    def record_pause(self, seconds: float, reason: str) -> None:
        """Count a capture that paused the program. `reason` says why it was not cloned."""
        self._pauses += 1
        self._longest_pause_seconds = max(self._longest_pause_seconds, seconds)
        count = "a capture" if self._pauses == 1 else f"{self._pauses:,} captures"
        self._notes["pauses"] = (
            f"{reason}, so {count} paused it instead, for "
            f"{self._longest_pause_seconds * 1000:,.0f} ms at most."
        )

    def record_death(self, member: ProcessEntry, now: float) -> None:
        if self.cgroup_sampler.claim_oom_kill(now):
            member.was_oom_killed, self._last_oom_kill_at = True, now
            self._workers_killed += member.role != "main"

    def record_removal(self, member: ProcessEntry, now: float, *, is_kept: bool) -> None:
        """Record that a process is no longer watched. `is_kept` says if its checkpoints stay."""
        member.ended = round(now, 3)
        self.units_of_ended += member.units
        self._journal.fleeting_units += 0 if is_kept else member.units
        if not is_kept and member.role == "worker":
            self._journal.fleeting_obstacle = member.obstacle or self._journal.fleeting_obstacle
            self._journal.fleeting_workers.append(member)
            del self._journal.fleeting_workers[:-_FLEETING_WORKERS_KEPT]

    def close(self, status: int | None, now: float, *, is_gone: bool) -> None:
        """Record how the run ended. If `status` is unknown, `is_gone` says if the program ended."""
        self._journal.is_closed = True
        age = format_duration(now)
        follows_oom_kill = now < self._last_oom_kill_at + _OOM_AFTERMATH_SECONDS
        may_be_oom = status in _SIGKILL_STATUSES or (status is None and is_gone)
        if may_be_oom and (follows_oom_kill or self.cgroup_sampler.claim_oom_kill(now)):
            self._journal.ending = f"The program was killed for memory (OOM) after {age}."
        elif status is not None and status < 0:
            sentence = f"The program was ended by {signal_name(-status)} after {age}."
            if -status in _STOP_SIGNALS:
                self.note("ending", sentence)
            else:
                self._journal.ending = sentence

    def sample_cgroup(self, now: float, roots: Collection[int], recorded_bytes: int) -> None:
        """Take a sample of the cgroup, and set `next_sample_at`.

        The kernel walks page tables for a sample. Samples are therefore spaced to take at most the
        CPU budget, and after four minutes a quarter of it.
        """
        cpu = time.thread_time()
        self.cgroup_sampler.sample(now, roots, recorded_bytes)
        factor = _ALWAYS_ON_GAP_FACTOR if self._is_always_on else min(max(now / 60, 1), 4)
        affordable = (time.thread_time() - cpu) / self._cpu_share * factor
        shortest, longest = _SAMPLE_GAP_SECONDS
        self.next_sample_at = now + max(shortest, min(now / 25, longest), affordable)

    def write_soon(self, now: float) -> None:
        """Set `next_write_at`. The delay lets one write serve many processes that come and go."""
        self.next_write_at = min(self.next_write_at, now + _WRITE_DELAY_SECONDS)

    def write(
        self, now: float, members: Iterable[ProcessEntry], units: int, title: str | None = None
    ) -> None:
        self.next_write_at = math.inf
        ending, killed = self._journal.ending, self._workers_killed
        if killed and not ending:
            count = "A worker was" if killed == 1 else f"{killed:,} workers were"
            ending = f"{count} killed for memory (OOM)."
        self.latest = replace(
            self._journal,
            members=sorted(members, key=lambda each: each.began),
            notes=list(self._notes.values()),
            units=units,
            seconds=round(now, 3),
            ending=ending,
            title=title,
        )
        with suppress(StanchError):  # If the disk is full, the next capture fails and reports it.
            write_private(self._path, self.latest.to_json())
