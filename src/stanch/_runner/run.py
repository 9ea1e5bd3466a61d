"""`stanch run`: start a program as Python would, and take checkpoints while it runs."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from .._model.errors import UsageError
from .._model.report import Report, Verdict
from .._system.memory import resident_bytes
from .recorder import BOOT_FOLDER, Recorder, signal_name
from .schedule import Schedule
from .signals import Forwarder
from .target import suggest_file

_FAILURES_ALLOWED = 3
_LAST_CAPTURE_SECONDS = 3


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
) -> RunOutcome:
    with Recorder("run", program.name, out, tolerance) as recorder:
        forwarder = Forwarder()
        try:
            pid = _spawn(program, python, recorder, forwarder.original_mask)
            status = _Watch(pid, recorder, warn).until_exit(forwarder)
        finally:
            forwarder.close()
        if status < 0:
            recorder.notes.append(f"The program was ended by {signal_name(-status)}.")
        report = recorder.report()
        if not recorder.control.attached:
            error = "The probe did not start, so nothing was recorded."
            report = replace(report, verdict=Verdict.ERROR, reason=None, error=error)
        return RunOutcome(report, status)


def _spawn(program: Program, python: str, recorder: Recorder, mask: Iterable[int]) -> int:
    environment = recorder.environment()
    paths = [str(BOOT_FOLDER)]
    if (original := environment.get("PYTHONPATH")) is not None:
        environment["STANCH_PYTHONPATH"] = original
        paths += [original] * bool(original)
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    os.set_inheritable(recorder.descriptor, True)
    form = ["-m"] if program.is_module else ["--"] * program.name.startswith("-")
    command = [python, *form, program.name, *program.arguments]
    pid = os.posix_spawn(
        python, command, environment, setsigmask=mask, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ]
    )
    _let_go_of_input_and_output()
    return pid


def _let_go_of_input_and_output() -> None:
    """A pipe's other end must see the program close it, so the launcher keeps no copy."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(null, descriptor)
    if null > 1:
        os.close(null)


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
            if (
                self._control.attached
                and self._control.goal >= 0
                and not self._recorder.is_capturing
            ):
                self._note_result()
                self._request_if_due()

    def _note_result(self) -> None:
        if self._control.finished == self._seen:
            return
        self._seen = self._control.finished
        failure = self._recorder.failure()
        self._failures = self._failures + 1 if failure else 0
        surplus = self._schedule.note_taken(self._seen, self._control.capture_ns / 1e9)
        if surplus is not None:
            self._recorder.discard(surplus)
        if self._failures == _FAILURES_ALLOWED:
            self._control.goal = -1
            message = f"{failure} The probe is now off, and the program goes on without it."
            self._recorder.notes.append(message)
            self._warn(message)

    def _request_if_due(self) -> None:
        state = time.monotonic() - self._began, self._control.units, resident_bytes(self._pid) or 0
        if self._control.goal >= 0 and self._schedule.is_due(*state):
            self._schedule.note_attempt(*state)
            self._recorder.request(self._pid)

    def _wait_for_last_capture(self) -> None:
        deadline = time.monotonic() + _LAST_CAPTURE_SECONDS
        while self._control.finished < self._control.started and time.monotonic() < deadline:
            time.sleep(0.005)
