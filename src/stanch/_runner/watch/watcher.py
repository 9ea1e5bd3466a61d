"""Record a live program: every process of it that announces its probe.

The owner starts the program and calls `tend` often. One capture runs at a time, under one budget.
"""

import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..._analysis.series.trend import FEWEST_POINTS
from ..._model.journal import Member, member_folder
from ..._model.quantities import format_size
from ..._probe.environment import LauncherAddress
from ..._recording.disk_quota import DEFAULT_DISK_BYTES, make_room
from ..._recording.folders import Folder, describe
from ..._recording.journal_writer import JournalWriter
from ..._system.processes import take_census
from ..capture.control_page import Control
from ..capture.failures import (
    FOR_WANT_OF_DISK,
    FOR_WANT_OF_MEMORY,
    UNDER_UNKNOWN_FILTER,
    UNKNOWN_FILTER,
    describe_thread_failure,
)
from ..capture.permits import Permits
from ..launch.shim import shim_path
from .capture_queue import next_in_line
from .control_socket import Call, ControlSocket
from .probed_process import ProbedProcess
from .schedule import DEFAULT_CPU_SHARE, Budget

MOST_PROCESSES = 64

_FAILURES_ALLOWED = 3
_FAULTS_ALLOWED = 20
_LONGEST_REST_SECONDS = 1
_LAST_CAPTURE_SECONDS = 3
_ANSWER_SECONDS = 1
_TURN_SECONDS = 0.2
_NEWBORN_SECONDS = 2
_LONGEST_HURRY_SECONDS = 3600
_HURRIED_CHECKPOINTS = 16


@dataclass(frozen=True)
class Limits:
    cpu_share: float = DEFAULT_CPU_SHARE
    disk_bytes: int = DEFAULT_DISK_BYTES
    earlier: int | None = None
    """How many earlier recordings to keep in `out`. With None, one that is there is refused."""


class Watcher:
    """`guest` is the program's process where we did not start it."""

    def __init__(
        self,
        command: str,
        program: str,
        out: Path | None,
        tolerance: int | None,
        warn: Callable[[str], None],
        *,
        limits: Limits | None = None,
        guest: int | None = None,
        listener: socket.socket | None = None,
    ) -> None:
        self._limits = limits or Limits()
        self._folder = Folder(
            describe(command, program, tolerance, guest), out, self._limits.earlier
        )
        self.folder = self._folder.path
        self.processes: list[ProbedProcess] = []
        """Those alive, oldest first."""
        self.announced = 0
        self.unfit: str | None = None
        """Why a Python of the program's could not take the probe."""
        self.helpers: list[int] | None = None
        """Given these, every other descendant of ours counts as the program's orphan."""
        self.switchboard = ControlSocket(listener, guest)
        self.on_other_call: Callable[[Call], None] = lambda call: None
        self.chronicle = JournalWriter(self.folder, warn, self._limits.cpu_share, guest)
        self._roots = [guest] if guest else []
        self._ended: list[ProbedProcess] = []
        self._budget = Budget(self._limits.cpu_share)
        self._permits = Permits()
        self._began = time.monotonic()
        self._hurry_until = self._hurry_gap = self._tending_seconds = 0.0
        self._faults = 0

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.switchboard.close()
        for process in self.processes:
            process.close()
        self._permits.close()
        self._folder.close()

    def environment(self) -> dict[str, str]:
        """For a program that we start. Its probe undoes all of this."""
        invitation = LauncherAddress(self.switchboard.address, shim_path())
        return invitation.added_to(dict(os.environ))

    def started(self, pid: int) -> None:
        self._roots.append(pid)

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @property
    def rest_seconds(self) -> float:
        """How long the owner may sleep between calls of `tend`."""
        usual = min(max(self.age / 100, 0.005), 0.02 if self._is_cloned() else 0.2)
        # Looking at many processes is work too, which may take a third of the budget.
        affordable = self._tending_seconds / (self._limits.cpu_share / 3) * min(self.age / 120, 1)
        return min(max(usual, min(affordable, _LONGEST_REST_SECONDS)), self._permits.rest_seconds)

    @property
    def units(self) -> int:
        return self.chronicle.units_of_ended + sum(each.control.units for each in self.processes)

    @property
    def is_capturing(self) -> bool:
        return any(each.is_wanted or each.captures.is_capturing for each in self._probed)

    @property
    def _probed(self) -> list[ProbedProcess]:
        return [each for each in self.processes if each.control.goal >= 0]

    def request_checkpoints(self) -> None:
        """Of every process, whatever the budget says, as far as memory allows."""
        for process in self._probed:
            process.is_wanted = True

    def hurry(self, seconds: float) -> None:
        """Take enough checkpoints for a verdict within this time, whatever the budget says."""
        seconds = min(seconds, _LONGEST_HURRY_SECONDS)
        self._hurry_until, self._hurry_gap = self.age + seconds, seconds / _HURRIED_CHECKPOINTS

    def tend(self) -> None:
        """Never raises, since the end of the launcher would be the program's too."""
        cpu = time.thread_time()
        try:
            self._answer_calls()
            self.chronicle.surroundings.poll(self.age)
            for process in self.processes[::-1]:
                self._look_after(process)
            self._tending_seconds += (time.thread_time() - cpu - self._tending_seconds) / 16
            if self.age >= self.chronicle.next_sample and not self._is_cloned():
                self._sample()
            self._request_next()
            self._renew_permits()
            self._faults = 0
        except Exception as error:
            self._faults += 1
            for process in self._probed if self._faults >= _FAULTS_ALLOWED else ():
                self._stand_down(process, f"Stanch failed with {error!r}.")
        self._budget.charge(time.thread_time() - cpu, self.age)

    def ended(self, status: int | None = None) -> None:
        """Finish the recording. `status` is the program's exit code, or minus its signal."""
        self._answer_calls()
        deadline = time.monotonic() + _LAST_CAPTURE_SECONDS
        for process in self.processes:
            process.control.goal = -1
        while self._is_cloned() and time.monotonic() < deadline:
            self._renew_permits()
            time.sleep(0.005)
        for process in self.processes[::-1]:
            self._look_after(process)
        self.chronicle.close(status, self.age, is_gone=not self.processes)
        self._write_journal()

    def _answer_calls(self) -> None:
        for call in self.switchboard.calls():
            match call:
                case Call(control=Control() as control):
                    self._admit(call.pid, control)
                case Call(words=["unfit", version]):
                    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
                    self.unfit = (
                        f"Process {call.pid} runs a Python {version[:12]} that this stanch, built for "
                        f"Python {ours}, cannot probe. Install stanch under that Python."
                    )
                    self.chronicle.note("unfit", self.unfit)
                case Call(words=["hurry", seconds]) if seconds.isascii() and seconds.isdigit():
                    if int(seconds):
                        self.hurry(int(seconds))
                    self._write_journal()
                    call.reply(os.fsencode(self.folder))
                case _:
                    self.on_other_call(call)

    def _admit(self, pid: int, control: Control) -> None:
        for earlier in [each for each in self.processes if each.pid == pid]:  # before an exec()
            self._retire(earlier)
        if len(self.processes) >= MOST_PROCESSES:
            control.goal = -1
            self.chronicle.note("crowd", f"Only {MOST_PROCESSES} processes at a time were watched.")
            return
        self.announced += 1
        kind, program, working_folder = [*control.fields, "", ""][:3]
        is_main = pid in self._roots or (self.announced == 1 and self._folder.run.is_preloaded)
        role = kind or ("main" if is_main else os.path.basename(program))
        folder = member_folder(self.announced)
        member = Member(folder, pid, role, program, working_folder, round(self.age, 3))
        try:
            self.processes.append(ProbedProcess(member, control, self.folder))
        except ProcessLookupError:
            self.chronicle.units_of_ended += control.units

    def _look_after(self, process: ProbedProcess) -> None:
        """Workers come before their parent, which may have ended because one was OOM-killed."""
        process.control.beats += 1
        is_alive = process.is_alive
        if (cost := process.collect()) is not None:
            self._budget.spend(process.requested_at, cost)
            self._make_room()
            self._take_note_of_capture(process)
            self._write_journal()
        if process.member.folder and self.age < process.member.began + _NEWBORN_SECONDS:
            # A sandboxed child adds its filter at once, and its probe starts a thread a little later.
            process.captures.look_for_filters()
        if process.control.thread_error and not process.member.obstacle:
            process.miss(describe_thread_failure(process.control.thread_error))
        if not is_alive:
            self.chronicle.died(process.member, self.age)
            self._retire(process)
        elif self._is_overdue(process) and process.control.goal >= 0 and process.has_lost_probe:
            if process.pid in self._roots:
                self._stand_down(process, "The program replaced itself with exec().")
            self._retire(process)

    def _take_note_of_capture(self, process: ProbedProcess) -> None:
        control, cause = process.control, process.member.obstacle or ""
        if control.was_in_place and control.capture_cpu_ns:
            process.schedule.note_pause(self.age - process.member.began, control.pause_ns / 1e9)
            self.chronicle.paused(control.pause_ns / 1e9)
        if control.outcome in FOR_WANT_OF_MEMORY:
            self.chronicle.note("shortage", cause)
        elif control.outcome in FOR_WANT_OF_DISK:
            self.chronicle.note("disk full", f"{cause} Stanch will try again.", aloud=True)
        elif process.failures >= _FAILURES_ALLOWED or control.outcome == UNKNOWN_FILTER:
            self._stand_down(process, cause)

    def _renew_permits(self) -> None:
        waiting = sorted(self.processes, key=lambda each: each.requested_at)
        self._permits.renew(
            e.captures for e in waiting if e.control.goal >= 0 or e.captures.has_begun
        )
        for process in self._probed:
            if process.captures.shortage and process.captures.is_capturing:
                process.member.obstacle = process.captures.shortage
                self.chronicle.note("shortage", process.captures.shortage)

    def _is_overdue(self, process: ProbedProcess) -> bool:
        """Reading a process's map is dear, so this holds only on every tenth look."""
        is_late = (
            process.captures.is_capturing and self.age > process.requested_at + _ANSWER_SECONDS
        )
        return is_late and process.control.beats % 10 == 0

    def _retire(self, process: ProbedProcess) -> None:
        process.collect()
        process.read_counters()
        process.close()
        self.processes.remove(process)
        member = process.member
        is_evidence = process.checkpoints > (0 if member.was_oom_killed else FEWEST_POINTS)
        is_kept = is_evidence or not member.folder
        self.chronicle.retired(member, self.age, is_kept=is_kept)
        if is_kept:
            self._ended.append(process)
            self._make_room()
        else:
            process.forget()

    def _make_room(self) -> None:
        if not make_room(self.processes, self._ended, self._limits.disk_bytes):
            self.chronicle.note(
                "disk",
                f"The recording is over its cap of {format_size(self._limits.disk_bytes)}: it keeps the "
                "fewest checkpoints that a verdict needs.",
            )

    def _stand_down(self, process: ProbedProcess, cause: str) -> None:
        if process.control.goal < 0:
            return
        process.control.goal = -1
        process.miss(cause)
        whose = "the program" if process.member.role == "main" else f"process {process.pid}"
        message = f"{cause} The probe is now off, and {whose} goes on without it."
        self.chronicle.note(cause, message, aloud=True)

    def _is_cloned(self) -> bool:
        return any(each.is_cloned(self.age) for each in self.processes)

    def _request_next(self) -> None:
        now, probed = self.age, self._probed
        # A process takes its checkpoint as a unit ends. The others wait their turn only briefly.
        if self._is_cloned() or any(
            each.captures.is_capturing and now < each.requested_at + _TURN_SECONDS
            for each in probed
        ):
            return
        hurry_gap = self._hurry_gap if now < self._hurry_until else None
        turn = next_in_line(probed, now, self._budget, self._folder.run, hurry_gap)
        if turn is None:
            return
        process = turn.process
        process.is_wanted = False
        age = now - process.member.began
        process.schedule.note_attempt(age, process.control.units, turn.resident)
        if process.captures.look_for_filters():
            self._stand_down(process, UNDER_UNKNOWN_FILTER)
            return
        if not process.captures.has_room() and (shortage := process.captures.shortage):
            process.miss(shortage)
            self.chronicle.note("shortage", shortage)
            return
        with_orphans = self.helpers is not None and process is self.processes[0]
        helpers = [os.getpid(), *(self.helpers or ())]
        census = take_census(process.pid, helpers, with_orphans=with_orphans)
        process.request(now, census, can_wait=turn.can_wait)

    def _sample(self) -> None:
        roots = [*self._roots, *(each.pid for each in self.processes)]
        recorded = sum(each.disk_bytes for each in (*self._ended, *self.processes))
        self.chronicle.sample(self.age, roots, recorded)
        self._write_journal()

    def _write_journal(self) -> None:
        for process in self.processes:
            process.read_counters()
        self.chronicle.write(self.age, [*self._ended, *self.processes], self.units)
