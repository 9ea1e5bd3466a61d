"""Keep a recording's journal up to date, so that it tells the story however suddenly the run ends."""

import signal
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._model.errors import StanchError
from .._model.journal import JOURNAL_FILE, Journal, Member
from .._model.quantities import format_duration
from .._runner.capture.failures import signal_name, why_in_place
from .._runner.watch.probed_process import ProbedProcess
from .cgroup_sampler import CgroupSampler
from .private_files import write_private

_NOTES_KEPT = 20
_ASKED_TO_STOP = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_AFTERMATH_SECONDS = 5
_SAMPLE_SECONDS = (0.25, 60)


class JournalWriter:
    """Times are seconds since the run began."""

    def __init__(
        self, folder: Path, warn: Callable[[str], None], cpu_share: float, guest: int | None
    ) -> None:
        self.surroundings = CgroupSampler(folder, guest)
        self.next_sample = 0.0
        self.units_of_ended = 0
        self.latest: Journal | None = None
        """The last entry, which a full disk may have kept from being written."""
        self._path = folder / JOURNAL_FILE
        self._warn = warn
        self._cpu_share = cpu_share
        self._journal = Journal(usage=self.surroundings.samples)
        self._notes: dict[str, str] = {}
        self._pauses, self._longest_pause = 0, 0.0
        self._workers_lost = 0
        self._last_loss: float | None = None

    def note(self, topic: str, text: str, *, aloud: bool = False) -> None:
        """For the report and, `aloud`, for stderr too. Only the first on a topic counts."""
        if topic not in self._notes and len(self._notes) < _NOTES_KEPT:
            self._notes[topic] = text
            if aloud:
                self._warn(text)

    def paused(self, seconds: float) -> None:
        """A capture has worked in place."""
        self._pauses += 1
        self._longest_pause = max(self._longest_pause, seconds)
        count = "a capture" if self._pauses == 1 else f"{self._pauses:,} captures"
        self._notes["pauses"] = (
            f"{why_in_place()}, so {count} paused it instead, for "
            f"{self._longest_pause * 1000:,.0f} ms at most."
        )

    def died(self, member: Member, now: float) -> None:
        if self.surroundings.claim_oom_kill(now):
            member.was_oom_killed, self._last_loss = True, now
            self._workers_lost += member.role != "main"

    def retired(self, member: Member, now: float, *, is_kept: bool) -> None:
        member.ended = round(now, 3)
        self.units_of_ended += member.units
        self._journal.fleeting_units += 0 if is_kept else member.units
        if not is_kept and member.role == "worker" and member.obstacle:
            self._journal.fleeting_obstacle = member.obstacle

    def close(self, status: int | None, now: float, *, is_gone: bool) -> None:
        """Without a `status`, `is_gone` says whether the program has ended at all."""
        self._journal.is_closed = True
        age = format_duration(now)
        has_just_lost = self._last_loss is not None and now < self._last_loss + _AFTERMATH_SECONDS
        may_be_oom = status in _KILLED or (status is None and is_gone)
        if may_be_oom and (has_just_lost or self.surroundings.claim_oom_kill(now)):
            self._journal.ending = f"The program was killed for memory (OOM) after {age}."
        elif status is not None and status < 0:
            sentence = f"The program was ended by {signal_name(-status)} after {age}."
            if -status in _ASKED_TO_STOP:
                self.note("ending", sentence)
            else:
                self._journal.ending = sentence

    def sample(self, now: float, roots: Collection[int], recorded_bytes: int) -> None:
        """The kernel walks page tables for this, so in time it gets a quarter of the budget at most."""
        cpu = time.thread_time()
        self.surroundings.sample(now, roots, recorded_bytes)
        affordable = (time.thread_time() - cpu) / self._cpu_share * min(now / 60, 4)
        shortest, longest = _SAMPLE_SECONDS
        self.next_sample = now + max(shortest, min(now / 25, longest), affordable)

    def write(self, now: float, processes: Sequence[ProbedProcess], units: int) -> None:
        self.latest = entry = replace(
            self._journal,
            members=sorted((each.member for each in processes), key=lambda each: each.began),
            notes=list(self._notes.values()),
            units=units,
            seconds=round(now, 3),
            ending=self._journal.ending or self._losses(),
        )
        with suppress(StanchError):  # captures meet the same full disk, and report it
            write_private(self._path, entry.to_json())

    def _losses(self) -> str | None:
        count = (
            "A worker was" if self._workers_lost == 1 else f"{self._workers_lost:,} workers were"
        )
        return f"{count} killed for memory (OOM)." if self._workers_lost else None
