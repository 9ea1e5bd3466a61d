"""`stanch run`: start a program as Python would, and take checkpoints while it runs."""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from .._model.errors import UsageError
from .._model.report import Report, Verdict
from .._system.memory import resident_bytes
from .._system.processes import reap_orphans
from .recorder import Recorder, signal_name
from .schedule import Schedule
from .signals import Forwarder
from .target import suggest_file

_FAILURES_ALLOWED = 3
_LAST_CAPTURE_SECONDS = 3
_ANSWER_SECONDS = 1


@dataclass(frozen=True)
class Program:
    name: str
    arguments: tuple[str, ...]
    is_module: bool

    def __post_init__(self) -> None:
        if self.is_module:
            return
        if not os.path.exists(self.name):
            hint = suggest_file(self.name) or " Give a Python script, or -m and a module."
            if os.path.exists(self.name.rpartition(":")[0]):
                hint = f" To call a function, use stanch check {self.name}."
            elif self.name.isidentifier() and find_spec(self.name):
                hint = f" Did you mean -m {self.name}?"
            raise UsageError(f"There is no script {self.name}.{hint}")


@dataclass(frozen=True)
class RunOutcome:
    report: Report
    status: int
    """The program's exit code, or minus the signal that killed it."""


def run(
    program: Program,
    python: str,
    out: Path | None,
    tolerance: int | None,
    warn: Callable[[str], None],
    keep: Collection[int] = (),
) -> RunOutcome:
    """`keep` lists inherited descriptors that the caller still needs."""
    _reserve_standard_descriptors()
    inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    with Recorder("run", program.name, out, tolerance) as recorder:
        forwarder = Forwarder()
        recorder.helpers.append(forwarder.witness)
        try:
            pid = _spawn(program, python, recorder, forwarder.original_mask)
            _let_go_of([each for each in inherited if each != 2 and each not in keep])
            status = _Watch(pid, recorder, warn).until_exit(forwarder)
        finally:
            forwarder.close()
        if status < 0:
            recorder.notes.append(f"The program was ended by {signal_name(-status)}.")
        report = recorder.report()
        if not recorder.control.attached:
            error = "The probe did not start, so nothing was recorded."
            report = replace(report, verdict=Verdict.ERROR, reason=None, error=error)
        elif status > 0 and report.verdict is Verdict.INCONCLUSIVE and not report.findings:
            report = replace(
                report, reason=f"It failed with status {status} before it could be judged."
            )
        return RunOutcome(report, status)


def _reserve_standard_descriptors() -> None:
    """If one is closed, a file of ours would take its number and become the program's output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _spawn(program: Program, python: str, recorder: Recorder, mask: Iterable[int]) -> int:
    environment = recorder.environment(boot_on_path=True)
    for descriptor in recorder.descriptors:
        os.set_inheritable(descriptor, True)
    form = ["-m"] if program.is_module else ["--"] * program.name.startswith("-")
    command = [python, *form, program.name, *program.arguments]
    pid = os.posix_spawn(
        python, command, environment, setsigmask=mask, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ]
    )
    # If we inherited it as ignored, so has the program, but we need its exit status.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return pid


def _let_go_of(descriptors: list[int]) -> None:
    """A pipe's other end must see the program close it, so the launcher keeps no copy."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                os.dup2(null, descriptor)
    os.close(null)


def _has_probe(pid: int) -> bool:
    try:
        mappings = Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return True
    return not mappings or b"/_native/_core." in mappings  # empty while it exits


class _Watch:
    def __init__(self, pid: int, recorder: Recorder, warn: Callable[[str], None]) -> None:
        self._pid = pid
        self._recorder = recorder
        self._control = recorder.control
        self._warn = warn
        self._schedule = Schedule()
        self._began = time.monotonic()
        self._seen = 0
        self._failures = 0

    def until_exit(self, forwarder: Forwarder) -> int:
        while True:
            age = time.monotonic() - self._began
            forwarder.wait(min(max(age / 200, 0.005), 0.25), self._pid)
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                self._wait_for_last_capture()
                return os.waitstatus_to_exitcode(status)
            try:
                self._tend()
            except Exception as error:  # our end would be the program's too
                self._stand_down(f"Stanch failed with {error!r}.")

    def _tend(self) -> None:
        reap_orphans(but=[self._pid, *self._recorder.helpers])
        if not self._control.attached or self._control.goal < 0:
            return
        if not self._recorder.is_capturing:
            self._note_result()
            self._request_if_due()
        elif (
            time.monotonic() - self._began > self._schedule.last_time + _ANSWER_SECONDS
            and not _has_probe(self._pid)
        ):
            self._stand_down("The program replaced itself with exec().")

    def _stand_down(self, cause: str) -> None:
        if self._control.goal >= 0:
            self._control.goal = -1
            message = f"{cause} The probe is now off, and the program goes on without it."
            self._recorder.notes.append(message)
            self._warn(message)

    def _note_result(self) -> None:
        if self._control.finished == self._seen:
            return
        self._seen = self._control.finished
        failure = self._recorder.failure()
        self._failures = self._failures + 1 if failure else 0
        surplus = self._schedule.note_taken(self._seen, self._control.capture_ns / 1e9)
        if surplus is not None:
            self._recorder.discard(surplus)
        if failure and self._failures == _FAILURES_ALLOWED:
            self._stand_down(failure)

    def _request_if_due(self) -> None:
        state = time.monotonic() - self._began, self._control.units, resident_bytes(self._pid) or 0
        if self._control.goal >= 0 and self._schedule.is_due(*state):
            self._schedule.note_attempt(*state)
            self._recorder.request(self._pid)

    def _wait_for_last_capture(self) -> None:
        deadline = time.monotonic() + _LAST_CAPTURE_SECONDS
        while self._control.finished < self._control.started and time.monotonic() < deadline:
            time.sleep(0.005)
