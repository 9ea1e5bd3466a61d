"""One process that has the probe, as its launcher sees it."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from ..._model.census import Census
from ..._model.journal import Member
from ..._model.recording import checkpoint_path
from ..._system.status import Life
from ..capture.captures import Captures
from ..capture.control_page import Control
from ..capture.failures import FOR_WANT_OF_MEMORY
from .schedule import KEPT_CHECKPOINTS, Schedule


class ProbedProcess:
    """Times are seconds since the run began. Raises ProcessLookupError if the process is gone already."""

    def __init__(self, member: Member, control: Control, recording: Path) -> None:
        self.member = member
        self.pid = member.pid
        self.control = control
        self.schedule = Schedule()
        self.captures = Captures(control, recording / member.folder, member.pid, is_live=True)
        self.is_wanted = False
        """A checkpoint was asked for, whatever the schedule says."""
        self.requested_at = 0.0
        self.failures = 0
        """In a row. Those for want of memory do not count, since that may pass."""
        self._missed = 0
        self._life = Life(member.pid)
        self._seen = 0
        self._clone = 0, 0.0
        self._sizes: dict[int, int] = {}
        self._spool: Path | None = None
        self._spool_user = -1

    @property
    def is_alive(self) -> bool:
        return self._life.goes_on

    @property
    def has_lost_probe(self) -> bool:
        """As after an exec()."""
        try:
            mappings = Path(f"/proc/{self.pid}/maps").read_bytes()
        except OSError:
            return False
        return bool(mappings) and b"/memfd:stanch-" not in mappings  # empty while it exits

    @property
    def disk_bytes(self) -> int:
        return sum(self._sizes.values())

    @property
    def checkpoints(self) -> int:
        return len(self._sizes)

    def is_cloned(self, now: float) -> bool:
        """A capture that is killed while its host is stopped never reports, so its watchdog is the limit."""
        number, since = self._clone
        if number != self.control.started:
            self._clone = number, since = self.control.started, now
        return self.control.finished < number and now < since + self.control.watchdog_seconds

    def read_counters(self) -> None:
        control = self.control
        kinds = {"request": control.requests, "task": control.tasks, "run": control.runs}
        self.member.units, self.member.imports = control.units, control.imports
        if control.units:
            self.member.unit_name = (
                "unit" if control.marked_units else max(kinds, key=kinds.__getitem__)
            )

    def request(self, now: float, census: Census | None, *, can_wait: bool) -> None:
        with suppress(OSError, psutil.Error):  # the capture then fails, and says why
            self.captures.folder.mkdir(mode=0o700, exist_ok=True)
            self._spool_if_foreign()
        self.requested_at = now
        self.captures.request(census, can_wait=can_wait)

    def _spool_if_foreign(self) -> None:
        """A worker that has changed its user cannot write into our folder, so it gets its own."""
        user = psutil.Process(self.pid).uids().effective
        if user != os.geteuid() and self._spool is None:
            self._spool_user = user
            self._spool = Path(tempfile.mkdtemp(prefix="stanch-", dir="/tmp"))
            os.chown(self._spool, user, -1)
            self.control.folder = os.fsencode(self._spool)

    def collect(self) -> float | None:
        """File a capture that has ended. Returns the CPU seconds it cost, or None if there is none."""
        number = min(self.control.finished, self.control.requested)
        if number <= self._seen:
            return None
        self._seen = number
        try:
            self._unspool(number)
            files = self.captures.files(number)
            self._sizes[number] = files[0].stat().st_size + files[1].exists() * 4096
        except OSError as error:
            self.failures += self.control.outcome not in FOR_WANT_OF_MEMORY
            self.miss(self.captures.failure() or f"A checkpoint went missing: {error.strerror}.")
            self._delete(number)
        else:
            self.failures = 0
            if self.checkpoints > 2 * self._missed:
                self.member.obstacle = None
            self.schedule.note_taken(number, self.control.reached_bytes)
        if self.checkpoints > KEPT_CHECKPOINTS:
            self.thin()
        if self.control.was_in_place:
            return self.control.capture_cpu_ns / 1e9
        # Taking the copy down and the page faults that follow cost about what making it does.
        return (self.control.capture_cpu_ns + 2 * self.control.pause_ns) / 1e9

    def miss(self, cause: str) -> None:
        """A checkpoint could not be taken. If the process ends with too few, its report says why."""
        self._missed += 1
        self.member.obstacle = cause

    def _unspool(self, number: int) -> None:
        if self._spool is None or self.control.outcome:
            return
        source, target = checkpoint_path(self._spool, number), self.captures.files(number)[0]
        partial = target.with_suffix(".partial")
        # The folder is another user's, who must not be able to make us read some other file.
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as theirs:
            source.unlink()
            status = os.fstat(theirs.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_uid == self._spool_user:
                with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as ours:
                    shutil.copyfileobj(theirs, ours)
                partial.rename(target)

    def thin(self) -> None:
        self._delete(self.schedule.give_up_one())

    def _delete(self, number: int) -> None:
        self._sizes.pop(number, None)
        checkpoint, census = self.captures.files(number)
        for path in (checkpoint, census, checkpoint.with_suffix(".partial")):
            with suppress(OSError):
                path.unlink()

    def forget(self) -> None:
        """Delete its checkpoints."""
        for number in [*self._sizes, self.control.requested]:
            self._delete(number)
        if self.member.folder:
            shutil.rmtree(self.captures.folder, ignore_errors=True)

    def close(self) -> None:
        """Tell the probe to stand down."""
        self.control.goal = -1
        self.captures.call_off()  # Nobody would watch its memory.
        if self._spool is not None:
            shutil.rmtree(self._spool, ignore_errors=True)
