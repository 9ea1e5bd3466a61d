"""`stanch run`: start a program as its shell would, and take checkpoints while it runs."""

import os
import signal
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from .._metrics.exporter import Exporter
from .._metrics.instance_stats import InstanceStats
from .._model.errors import StanchError, UsageError
from .._model.report import Report, Verdict
from .._recording.analyse_recording import analyse_recording
from .._system.processes import adopt_orphans, die_with_parent, reap_orphans
from .._system.this_process import open_descriptors
from .launch.programs import Program
from .launch.signal_forwarding import Forwarder
from .watch.watcher import Watcher


@dataclass(frozen=True)
class RunOutcome:
    report: Report
    status: int
    """The program's exit code, or minus the signal that killed it."""


class Launcher:
    """Create this before opening any file: it takes all open descriptors to be the program's."""

    def __init__(self, keep: Collection[int] = ()) -> None:
        """`keep` lists inherited descriptors that the caller still needs."""
        reserve_standard_descriptors()
        self._program_descriptors = [
            each for each in open_descriptors() if each != 2 and each not in keep
        ]

    def run(self, program: Program, watcher: Watcher, exporter: Exporter) -> RunOutcome:
        adopt_orphans()
        forwarder = Forwarder()
        watcher.helpers = [forwarder.witness]
        try:
            pid = _spawn(program, watcher.environment(), forwarder.original_mask)
            watcher.started(pid)
            _release(self._program_descriptors)
            exporter.start()
            status = _until_exit(pid, watcher, forwarder, exporter)
        finally:
            forwarder.close()
        watcher.ended(status)
        return RunOutcome(_report(program.name, watcher, status), status)


def _until_exit(pid: int, watcher: Watcher, forwarder: Forwarder, exporter: Exporter) -> int:
    stats = InstanceStats(watcher, pid)
    while True:
        forwarder.wait(watcher.rest_seconds, pid)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        reap_orphans(but=[pid, forwarder.witness])
        watcher.tend()
        exporter.tend(stats)


def _report(name: str, watcher: Watcher, status: int) -> Report:
    journal = watcher.journal.latest
    try:
        report = analyse_recording(watcher.folder, journal=journal).report
    except Exception as fault:  # the program's exit status must still be returned
        cause = str(fault) if isinstance(fault, StanchError) else f"It failed with {fault!r}."
        return Report(
            verdict=Verdict.ERROR,
            program=(journal and journal.title) or name,
            unit_name="second",
            units=None,
            seconds=None,
            checkpoints=0,
            error=f"There is no report. {cause}",
        )
    if not watcher.probe_count:
        error = watcher.probe_load_error or (
            "No Python loaded the probe, so nothing was recorded. The command must start Python "
            "without -I, -E or -S, and pass PYTHONPATH on to it."
        )
        return replace(report, verdict=Verdict.ERROR, reason=None, error=error)
    is_unexplained = not report.findings and not (
        journal and any(e.obstacle for e in journal.members)
    )
    if status > 0 and report.verdict is Verdict.INCONCLUSIVE and is_unexplained:
        return replace(report, reason=f"It failed with status {status} before it could be judged.")
    return report


def reserve_standard_descriptors() -> None:
    """Open /dev/null on any of 0 to 2 that is closed, so that no file of stanch's takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _spawn(program: Program, environment: dict[str, str], mask: Iterable[int]) -> int:
    """Start the program and return its pid. The launcher must have no threads yet, as this forks."""

    def prepare() -> None:
        die_with_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        process = subprocess.Popen(
            program.arguments,
            executable=program.executable,
            env=environment,
            close_fds=False,
            preexec_fn=prepare,
        )
    except OSError as error:
        raise UsageError(
            f"Could not start {program.executable}: {error.strerror}. If it is a script, check its #! line."
        ) from None
    process.returncode = 0  # keeps `subprocess` from reaping the program before we do
    # An ignored SIGCHLD would lose the exit status. The program has already inherited the old setting.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return process.pid


def _release(descriptors: list[int]) -> None:
    """Point our copies of `descriptors` at /dev/null, so a pipe ends when the program closes it."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                os.dup2(null, descriptor)
    os.close(null)
