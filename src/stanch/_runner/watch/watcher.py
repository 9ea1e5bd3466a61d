"""Record a live program: every process of it that announces its probe, or that the caller adds.

The caller starts the program, calls `Watcher.tend` in a loop, and calls `Watcher.ended` at the end.
All the processes share one CPU budget, and take their checkpoints one at a time.
"""

import os
import shlex
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..._analysis.series.trend import FEWEST_CHECKPOINTS
from ..._model.journal import ProcessEntry, member_folder
from ..._model.quantities import format_size
from ..._probe.environment import LauncherAddress
from ..._recording.disk_quota import DEFAULT_DISK_BYTES, disk_bytes, enforce_quota
from ..._recording.folders import Folder, describe
from ..._recording.journal_writer import JournalWriter
from ..._recording.peak_files import PeakFiles
from ..._system.processes import take_census
from ..._system.status import ProcessHandle
from ..capture.control_page import Control
from ..capture.failures import UNDER_UNKNOWN_FILTER, describe_thread_failure
from ..capture.permits import Permits
from ..launch.python_requirements import explain_unsupported
from ..launch.shim import shim_path
from ..outside.identity import identify
from ..outside.source import UnreadableError
from ..peaks.flight_recorder import FlightRecorder
from ..peaks.process_peaks import ProcessPeaks
from .always_on import AlwaysOnQueue
from .budget import DEFAULT_CPU_SHARE, AlwaysOnBudget, Budget
from .capture_queue import CaptureQueue
from .control_socket import ControlSocket, Message
from .probed_process import ProbedProcess
from .setbacks import give_up_on, handle_outcome, replace_probe
from .title import Title

MOST_PROCESSES = 64

_OWN_ERRORS_ALLOWED = 20
_CAPTURE_POLL_SECONDS = 0.04
_LAST_CAPTURE_SECONDS = 3
_OVERDUE_SECONDS = 1
_WAIT_FOR_START_SECONDS = 0.2
_SHARE_OF_DISK_FOR_PEAKS = 1 / 4


@dataclass(frozen=True)
class RecordingLimits:
    cpu_share: float = DEFAULT_CPU_SHARE
    disk_bytes: int = DEFAULT_DISK_BYTES
    earlier_kept: int | None = None
    """How many earlier recordings to keep in `out`. With None, finding one is an error."""
    is_always_on: bool = False


class Watcher:
    """Records a program into `out`, or into a temporary folder.

    `external_pid` is the program's pid, if we did not start it. `listener` is a control socket that is
    bound already. Tests replace `clock` and `open_process` to run a program that does not exist.
    """

    def __init__(
        self,
        command: str,
        program: str,
        out: Path | None,
        tolerance: int | None,
        warn: Callable[[str], None],
        *,
        limits: RecordingLimits | None = None,
        external_pid: int | None = None,
        listener: socket.socket | None = None,
        clock: Callable[[], float] = time.monotonic,
        open_process: Callable[[int], ProcessHandle] = ProcessHandle,
    ) -> None:
        self._limits = limits = limits or RecordingLimits()
        run = describe(command, program, tolerance, external_pid)
        self._folder = Folder(
            replace(run, is_always_on=limits.is_always_on), out, limits.earlier_kept
        )
        self.folder = self._folder.path
        self.processes: list[ProbedProcess] = []
        """The live processes, oldest first."""
        self.probe_count = 0
        """How many processes have been admitted in all, with a probe or without."""
        self.probe_load_error: str | None = None
        self.helpers: list[int] | None = None
        """The pids of stanch's helpers. If set, our other descendants are the program's orphans."""
        self.control_socket = ControlSocket(listener, external_pid, clock)
        self.on_other_message: Callable[[Message], None] = lambda message: None
        self.journal = JournalWriter(
            self.folder, warn, limits.cpu_share, external_pid, is_always_on=limits.is_always_on
        )
        self._clock, self._began = clock, clock()
        peak_files = PeakFiles(self.folder, round(limits.disk_bytes * _SHARE_OF_DISK_FOR_PEAKS))
        self._recorder = FlightRecorder(
            peak_files,
            self.journal.cgroup_sampler,
            external_pid,
            self._began,
            is_durable=out is not None,
        )
        self._roots = [external_pid] if external_pid else []
        self._ended: list[ProbedProcess] = []
        self._queue = (
            AlwaysOnQueue(AlwaysOnBudget(limits.cpu_share), run.memory_limit_bytes)
            if limits.is_always_on
            else CaptureQueue(Budget(limits.cpu_share), run.memory_limit_bytes)
        )
        self.capture_count = 0
        self._permits = Permits()
        self._title = None if external_pid else Title(program)
        self._open_process = open_process
        self._poll_cpu_seconds = 0.0
        self._errors_in_a_row = 0
        self._warn, self._has_warned_of_tmpfs = warn, False

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.control_socket.close()
        for process in self.processes:
            process.close()
        self._permits.close()
        self._folder.close()

    def environment(self) -> dict[str, str]:
        """Return our environment with the variables that make a new Python load the probe."""
        return LauncherAddress(self.control_socket.address, shim_path()).added_to(dict(os.environ))

    def started(self, pid: int) -> None:
        self._roots.append(pid)

    @property
    def age(self) -> float:
        return self._clock() - self._began

    @property
    def rest_seconds(self) -> float:
        """How long the caller may sleep between calls of `tend`."""
        calm = self._queue.rest_seconds(self._probed, self.age, self._poll_cpu_seconds)
        if self._is_capture_running() or self.control_socket.is_awaiting_message:
            calm = min(calm, _CAPTURE_POLL_SECONDS)
        return min(calm, self._permits.rest_seconds, self._recorder.rest_seconds)

    @property
    def always_on_share(self) -> float | None:
        """The CPU budget, if it holds from the first second."""
        return self._limits.cpu_share if self._limits.is_always_on else None

    @property
    def news_count(self) -> int:
        """Rises whenever the recording gains a peak, or the checkpoints for a diagnosis."""
        return self._queue.diagnoses + self._recorder.files.save_count

    @property
    def units(self) -> int:
        return self.journal.units_of_ended + sum(each.control.units for each in self.processes)

    @property
    def is_capturing(self) -> bool:
        return any(each.is_checkpoint_forced or each.captures.is_capturing for each in self._probed)

    @property
    def _probed(self) -> list[ProbedProcess]:
        return [each for each in self.processes if each.is_probe_on]

    def add_without_probe(self, pid: int) -> None:
        """Watch a Python process by reading it from outside. Raises UnreadableError."""
        script, working_folder, is_worker = identify(pid)
        program, name = script or f"process {pid}", os.path.basename(script or "python")
        role = "main" if pid in self._roots else "worker" if is_worker else name
        folder = member_folder(self.probe_count + 1)
        member = ProcessEntry(folder, pid, role, program, working_folder, round(self.age, 3))
        try:
            handle = self._open_process(pid)
        except ProcessLookupError:
            raise UnreadableError(f"Process {pid} has ended.") from None
        process = ProbedProcess(self._recorder.new(member, Control()), handle, self.folder)
        process.read_from_outside(self.age)
        self._recorder.add(process.peaks)
        self.probe_count += 1
        self.processes.append(process)

    def request_checkpoints(self) -> None:
        """Take a checkpoint of every process, whatever the budget says, if memory allows."""
        for process in self._probed:
            process.is_checkpoint_forced = True

    def hurry(self, seconds: float) -> None:
        """Take enough checkpoints for a verdict within this time, even with no CPU credit left."""
        self._queue.hurry(self.age, seconds)

    def note_step_to_limit(self, share: float) -> None:
        """Note that the program has used `share` of a limit at which it will be replaced."""
        self._queue.note_step_to_limit(self._probed, self.age, share)

    def tend(self) -> None:
        """Do the work that is due. This never raises, because the program dies with its launcher."""
        cpu = time.thread_time()
        try:
            self._handle_messages()
            self.journal.cgroup_sampler.poll_oom_kills(self.age)
            self._poll_processes()
            self._follow_memory()
            self._queue.follow(self._probed, self.age, self._recorder.memory)
            self._poll_cpu_seconds += (time.thread_time() - cpu - self._poll_cpu_seconds) / 16
            if self.age >= self.journal.next_sample_at and not self._is_capture_running():
                self._sample_cgroup()
            elif self.age >= self.journal.next_write_at:
                self._write_journal()
            self._request_next()
            self._renew_permits()
            self._errors_in_a_row = 0
        except Exception as error:
            self._errors_in_a_row += 1
            if self._errors_in_a_row >= _OWN_ERRORS_ALLOWED:
                for process in self._probed:
                    give_up_on(process, f"Stanch failed with {error!r}.", self.journal)
        self._queue.budget.charge_launcher(self.age, time.thread_time() - cpu)

    def ended(self, status: int | None = None) -> None:
        """Finish the recording. `status` is the program's exit code, or minus its signal."""
        self._handle_messages()
        # Wait for a capture that is running. This really sleeps, so it uses the real clock.
        deadline = time.monotonic() + _LAST_CAPTURE_SECONDS
        for process in self.processes:
            process.turn_probe_off()
        while self._is_capture_running() and time.monotonic() < deadline:
            self._renew_permits()
            time.sleep(0.005)
            for process in self.processes:
                process.captures.poll()
        self._poll_processes()
        self._recorder.close(self.age, status)
        self.journal.close(status, self.age, is_gone=not self.processes)
        self._write_journal()

    def _handle_messages(self) -> None:
        for message in self.control_socket.receive():
            match message:
                case Message(control=Control() as control):
                    self._admit(message.pid, control)
                case Message(words=["unfit", kind]):
                    self.probe_load_error = explain_unsupported(message.pid, kind)
                    self.journal.note("unfit", self.probe_load_error)
                case Message(words=["no_page"]):
                    self.probe_load_error = (
                        f"Process {message.pid} runs without the probe, because its limit on the "
                        "size of files is too low for the page that they share. Raise ulimit -f."
                    )
                    self.journal.note("unfit", self.probe_load_error)
                case Message(words=["hurry", seconds]) if seconds.isascii() and seconds.isdigit():
                    if int(seconds):
                        self.hurry(int(seconds))
                    self._write_journal()
                    message.reply(os.fsencode(self.folder))
                case _:
                    self.on_other_message(message)

    def _admit(self, pid: int, control: Control) -> None:
        # A process announces itself again after exec(), and is then recorded as a new one.
        for earlier in [each for each in self.processes if each.pid == pid]:
            self._retire(earlier)
        if len(self.processes) >= MOST_PROCESSES:
            control.probe_off = True
            self.journal.note("crowd", f"Only {MOST_PROCESSES} processes at a time were watched.")
            return
        self.probe_count += 1
        self.journal.write_soon(self.age)
        kind, program, working_folder = [*control.fields, "", ""][:3]
        is_main = pid in self._roots or (self.probe_count == 1 and self._folder.run.is_preloaded)
        role = kind or ("main" if is_main else os.path.basename(program))
        folder = member_folder(self.probe_count)
        member = ProcessEntry(folder, pid, role, program, working_folder, round(self.age, 3))
        if self._title:
            self._title.add(member, control, is_worker=bool(kind))
        peaks = self._recorder.new(member, control)
        self._recorder.add(peaks)
        try:
            self.processes.append(ProbedProcess(peaks, self._open_process(pid), self.folder))
        except ProcessLookupError:
            self.journal.units_of_ended += control.units
            self._record_death(peaks)
            self._recorder.remove(self.age, peaks)

    def _record_death(self, process: ProcessPeaks) -> None:
        if not process.control.has_exited:
            self.journal.record_death(process.member, self.age)

    def _poll_processes(self) -> None:
        # Newest first, so that an OOM kill is attributed to the worker rather than to a parent
        # that ended because of it.
        for process in self.processes[::-1]:
            self._poll(process)

    def _follow_memory(self) -> None:
        sizes = {each.pid: each.measure() for each in self.processes}
        self._recorder.poll(self.age, sizes, self._roots)
        if self._recorder.is_tmpfs_filling_up and not self._has_warned_of_tmpfs:
            self._has_warned_of_tmpfs = True
            self._warn(
                "Files in tmpfs have nearly filled the memory limit. If stanch is killed before it can "
                f"report, run stanch report {shlex.quote(str(self.folder))}"
            )

    def _poll(self, process: ProbedProcess) -> None:
        process.control.beats += 1
        is_alive = process.handle.is_alive()
        if process.collect():
            self.capture_count += 1
            self._queue.charge(process, self.age)
            self._enforce_disk_quota()
            handle_outcome(process, self.journal, self.age)
            self._write_journal()
        if process.may_enter_sandbox(self.age):
            process.captures.look_for_filters()
        if process.control.thread_error and not process.member.obstacle:
            process.record_miss(describe_thread_failure(process.control.thread_error))
        if not is_alive:
            self._record_death(process.peaks)
            self._retire(process)
        elif process.is_read_from_outside:
            return
        elif self._is_overdue(process) and process.is_probe_on and process.has_lost_probe():
            if process.pid in self._roots:
                give_up_on(process, "The program replaced itself with exec().", self.journal)
            self._retire(process)
        elif self._is_overdue(process):
            process.note_if_stuck_in_c(self.age)

    def _renew_permits(self) -> None:
        waiting = sorted(self.processes, key=lambda each: each.requested_at)
        self._permits.renew(
            it.captures for it in waiting if it.is_probe_on or it.captures.has_begun
        )
        for process in self._probed:
            if (
                process.captures.shortage
                and process.captures.is_capturing
                and not process.is_looking
            ):
                process.member.obstacle = process.captures.shortage
                self.journal.note("shortage", process.captures.shortage)

    def _is_overdue(self, process: ProbedProcess) -> bool:
        """Whether a checkpoint is late. True only on every tenth poll, as finding out why is slow."""
        is_late = self.age > process.requested_at + _OVERDUE_SECONDS
        return is_late and process.captures.is_capturing and process.control.beats % 10 == 0

    def _retire(self, process: ProbedProcess) -> None:
        """Stop watching a process. Delete a child's checkpoints if they are too few to judge."""
        process.collect()
        process.update_member()
        self._recorder.remove(self.age, process.peaks)
        process.close()
        self.processes.remove(process)
        member = process.member
        fewest = 1 if member.was_oom_killed else FEWEST_CHECKPOINTS
        is_kept = len(process.checkpoint_bytes) >= fewest or not member.folder
        self.journal.write_soon(self.age)
        self.journal.record_removal(member, self.age, is_kept=is_kept)
        if is_kept:
            self._ended.append(process)
            self._enforce_disk_quota()
        else:
            process.delete_all_checkpoints()

    def _enforce_disk_quota(self) -> None:
        most_bytes = self._limits.disk_bytes - self._recorder.files.heap_bytes
        if not enforce_quota(self.processes, self._ended, most_bytes):
            self.journal.note(
                "disk",
                f"The recording is over its cap of {format_size(self._limits.disk_bytes)}: it keeps the "
                "fewest checkpoints that a verdict needs.",
            )

    def _is_capture_running(self) -> bool:
        return any(each.is_capture_running(self.age) for each in self.processes)

    def _request_next(self) -> None:
        now, probed = self.age, self._probed
        rising = self._queue.choose_look(probed, self._recorder.memory)
        if rising and not self._is_capture_running():
            rising.look(now)
        # A requested capture begins when a unit ends, which may take long. So a request that has not
        # begun holds up the other processes only briefly.
        if self._is_capture_running() or any(
            each.captures.is_capturing and now < each.requested_at + _WAIT_FOR_START_SECONDS
            for each in probed
        ):
            return
        if (chosen := self._queue.choose(probed, now)) is None:
            return
        process = chosen.process
        process.is_checkpoint_forced = False
        age = now - process.member.began
        process.schedule.note_attempt(age, process.control.units, process.resident_bytes)
        if process.captures.look_for_filters():
            replace_probe(process, UNDER_UNKNOWN_FILTER, self.journal, now)
            return
        if not process.captures.has_room() and (shortage := process.captures.shortage):
            process.record_miss(shortage)
            self.journal.note("shortage", shortage)
            return
        with_orphans = self.helpers is not None and process is self.processes[0]
        helpers = [os.getpid(), *(self.helpers or ())]
        census = take_census(process.pid, helpers, with_orphans=with_orphans)
        process.request(now, census, can_wait=chosen.can_wait)

    def _sample_cgroup(self) -> None:
        roots = [*self._roots, *(each.pid for each in self.processes)]
        self.journal.sample_cgroup(self.age, roots, disk_bytes(*self._ended, *self.processes))
        self._write_journal()

    def _write_journal(self) -> None:
        for process in self.processes:
            process.update_member()
        members = [each.member for each in (*self._ended, *self.processes)]
        self.journal.write(
            self.age, members, self.units, self._title.text() if self._title else None
        )
