"""React to a capture that failed or had to pause the program, and tell the user what follows."""

import errno

from ..._recording.journal_writer import JournalWriter
from ..capture.failures import FOR_WANT_OF_DISK, FOR_WANT_OF_MEMORY, UNKNOWN_FILTER, why_in_place
from ..outside.source import UnreadableError
from .probed_process import ProbedProcess

_FAILURES_ALLOWED = 3


def handle_outcome(process: ProbedProcess, journal: JournalWriter, now: float) -> None:
    """Call this when a capture has ended."""
    control, cause = process.control, process.member.obstacle or ""
    if control.was_in_place and control.capture_cpu_ns:
        process.schedule.note_pause(now - process.member.began, control.pause_ns / 1e9)
        journal.record_pause(control.pause_ns / 1e9, why_in_place())
    has_paused_too_long = control.was_in_place and control.outcome == errno.ETIMEDOUT
    if process.is_looking or (has_paused_too_long and _go_outside(process, cause, journal, now)):
        return
    if control.outcome == errno.ESRCH and process.is_read_from_outside:
        process.turn_probe_off()  # it has ended, or has become another program
    elif control.outcome in FOR_WANT_OF_MEMORY:
        journal.note("shortage", cause)
    elif control.outcome in FOR_WANT_OF_DISK:
        journal.note("disk full", f"{cause} Stanch will try again.", aloud=True)
    elif process.failures_in_a_row >= _FAILURES_ALLOWED or control.outcome == UNKNOWN_FILTER:
        replace_probe(process, cause, journal, now)


def replace_probe(process: ProbedProcess, cause: str, journal: JournalWriter, now: float) -> None:
    if not _go_outside(process, cause, journal, now):
        give_up_on(process, cause, journal)


def give_up_on(process: ProbedProcess, cause: str, journal: JournalWriter) -> None:
    if not process.is_probe_on:
        return
    process.turn_probe_off()
    process.record_miss(cause)
    message = f"{cause} The probe is now off, and {_name(process)} goes on without it."
    if process.is_read_from_outside:
        # An earlier note may have the same cause, and say that the reading goes on.
        cause = message = f"{cause} Stanch no longer reads {_name(process)}."
    journal.note(cause, message, aloud=True)


def _go_outside(process: ProbedProcess, cause: str, journal: JournalWriter, now: float) -> bool:
    """Read a process whose probe cannot capture. Returns False if that is not possible either."""
    if process.is_read_from_outside or not process.is_probe_on:
        return False
    try:
        process.read_from_outside(now)
    except UnreadableError:
        return False
    message = f"{cause} The probe is now off, and stanch reads {_name(process)} from outside."
    journal.note(cause, message, aloud=True)
    return True


def _name(process: ProbedProcess) -> str:
    return "the program" if process.member.role == "main" else f"process {process.pid}"
