"""Pass signals on to the program exactly once.

A terminal, `timeout` and `kill -PGID` signal the whole process group, so the program has the signal
already. `docker stop` and a plain `kill` signal only the launcher, which must forward it. Nothing
in a signal says which way it was sent. So an idle process in the same group, the witness, blocks every
such signal, and tells the launcher whether it got one too.

A signal of job control may stop the program or, as in gunicorn, mean something else to it. So the
launcher stops only once the program has, and the shell sees what it would without stanch.
"""

import os
import signal
import time
from contextlib import suppress

from ..._system.signals import Received, await_signal

_SETTLE_SECONDS = 0.01
_NOT_FORWARDED = "KILL STOP CHLD SEGV BUS FPE ILL TRAP SYS PIPE XFSZ XCPU"
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


class Forwarder:
    """Blocks and forwards signals until closed. Create it before any thread, since it forks."""

    def __init__(self) -> None:
        excluded = {getattr(signal, f"SIG{name}") for name in _NOT_FORWARDED.split()}
        self._awaited = {*(signal.valid_signals() - excluded), signal.SIGCHLD}
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
        self._asked_to_stop: int | None = None
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        self.witness = os.fork()
        if not self.witness:
            _run_witness(questions, answers)
        os.close(questions)
        os.close(answers)

    def wait(self, seconds: float, pid: int) -> None:
        """Sleep until a signal comes, or for `seconds`, and pass that signal on if need be."""
        received = await_signal(self._awaited, seconds)
        with suppress(ProcessLookupError, ChildProcessError):
            if received and received.number != signal.SIGCHLD:
                self._pass_on(received, pid)
            if self._asked_to_stop and _stop_with(pid, self._asked_to_stop):
                self._asked_to_stop = None

    def _pass_on(self, received: Received, pid: int) -> None:
        number = received.number
        has_it = self._went_to_group(number) and os.getpgid(pid) == os.getpgrp()
        if number in _STOPPING or number == signal.SIGCONT:
            # SIGCONT and a stop signal cancel each other, in the witness too. Forward only the later one.
            opposites = {signal.SIGCONT} if number in _STOPPING else _STOPPING
            has_it |= not opposites.isdisjoint(signal.sigpending())
            self._asked_to_stop = number if number in _STOPPING else None
        # A signal that the program sent was meant for its parent, so it is not sent back.
        if not has_it and received.sender != pid:
            os.kill(pid, number)

    def _went_to_group(self, number: int) -> bool:
        time.sleep(_SETTLE_SECONDS)
        try:
            os.write(self._questions, bytes([number]))
            witnessed = os.read(self._answers, 1) == b"\1"
        except OSError:
            return False
        if witnessed:  # The witness merged any quick repeat with the first, so drop it here too.
            signal.sigtimedwait([number], 0)
        return witnessed

    def close(self) -> None:
        """End the witness and unblock the signals. Drop pending ones, which were for the program."""
        os.close(self._questions)
        os.close(self._answers)
        with suppress(ChildProcessError):
            os.waitpid(self.witness, 0)
        while signal.sigtimedwait(self._awaited, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self.original_mask)


def _stop_with(pid: int, number: int) -> bool:
    """Stop the launcher if `number` has stopped the program, and return whether it had.

    For SIGTSTP any stop counts, because a handler of SIGTSTP may stop the program with SIGSTOP.
    """

    def is_stopped() -> bool:
        state = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        return state is not None and number in (state.si_status, signal.SIGTSTP)

    if not is_stopped() or signal.SIGCONT in signal.sigpending():
        return False
    signal.raise_signal(number)  # It stays pending while blocked, and a SIGCONT now cancels it.
    if is_stopped():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    else:
        signal.sigtimedwait([number], 0)
    return True


def _run_witness(questions: int, answers: int) -> None:
    """For each signal number that is read, answer whether that signal is pending here."""
    try:
        low, high = sorted((questions, answers))
        for begin, end in ((0, low), (low + 1, high), (high + 1, 1 << 20)):
            os.closerange(begin, end)
        while question := os.read(questions, 1):
            os.write(answers, bytes([signal.sigtimedwait([question[0]], 0) is not None]))
    finally:
        os._exit(0)
