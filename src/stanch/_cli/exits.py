"""The commands' exit codes, and the signals that end them."""

import os
import signal
import sys
from typing import NoReturn

EXIT_PASSED = 0
EXIT_LEAK = 1
EXIT_USAGE = 2
EXIT_INCONCLUSIVE = 3
EXIT_FAILED = 4
EXIT_INTERRUPTED = 130
EXIT_OF_GATE = {"pass": EXIT_PASSED, "fail": EXIT_LEAK, "undecided": EXIT_INCONCLUSIVE}


def take_stop_signals_as_interrupts() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so a timeout or a closed terminal leaves a report."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def die_by(number: int) -> NoReturn:
    """Die of the signal that killed the program, so that the caller sees the program's status."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # Only process 1 gets here, since it cannot kill itself with a signal.
