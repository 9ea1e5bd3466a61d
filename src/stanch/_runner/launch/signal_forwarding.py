"""Pass signals on to the program exactly once.

A terminal, `timeout` and `kill -PGID` signal the whole process group, so the program has the signal
already. `docker stop` and a plain `kill` signal only the launcher, which must forward it. Nothing
in a signal says which way it was sent, so an idle process in the same group serves as a witness.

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
    """Blocks the signals until closed. Create it before any thread, since it forks."""

    def __init__(self) -> None:
        excluded = {getattr(signal, f"SIG{name}") for name in _NOT_FORWARDED.split()}
        self._awaited = {*(signal.valid_signals() - excluded), signal.SIGCHLD}
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
        self._asked_to_stop: int | None = None
        questions, self._ask = os.pipe()
        self._hear, answers = os.pipe()
        self.witness = os.fork()
        if not self.witness:
            _bear_witness(questions, answers)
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
            # Each of these cancels its opposite, in the witness too.
            opposites = {signal.SIGCONT} if number in _STOPPING else _STOPPING
            has_it |= not opposites.isdisjoint(signal.sigpending())
            self._asked_to_stop = number if number in _STOPPING else None
        # One that the program sent was meant for its parent, and must not bounce back.
        if not has_it and received.sender != pid:
            os.kill(pid, number)

    def _went_to_group(self, number: int) -> bool:
        time.sleep(_SETTLE_SECONDS)
        try:
            os.write(self._ask, bytes([number]))
            witnessed = os.read(self._hear, 1) == b"\1"
        except OSError:
            return False
        if witnessed:  # a second one in the meantime has merged with the first in the witness
            signal.sigtimedwait([number], 0)
        return witnessed

    def close(self) -> None:
        """Signals that came after the program ended were meant for it, and are dropped."""
        os.close(self._ask)
        os.close(self._hear)
        with suppress(ChildProcessError):
            os.waitpid(self.witness, 0)
        while signal.sigtimedwait(self._awaited, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self.original_mask)


def _stop_with(pid: int, number: int) -> bool:
    """Stop too, if `number` has stopped the program. A handler of SIGTSTP may end in SIGSTOP."""

    def is_stopped() -> bool:
        state = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        return state is not None and number in (state.si_status, signal.SIGTSTP)

    if not is_stopped() or signal.SIGCONT in signal.sigpending():
        return False
    signal.raise_signal(number)  # From here on, a SIGCONT cancels this.
    if is_stopped():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    else:
        signal.sigtimedwait([number], 0)
    return True


def _bear_witness(questions: int, answers: int) -> None:
    try:
        low, high = sorted((questions, answers))
        for begin, end in ((0, low), (low + 1, high), (high + 1, 1 << 20)):
            os.closerange(begin, end)
        while question := os.read(questions, 1):
            os.write(answers, bytes([signal.sigtimedwait([question[0]], 0) is not None]))
    finally:
        os._exit(0)
