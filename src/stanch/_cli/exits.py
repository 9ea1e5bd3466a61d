"""How the commands end."""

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


def take_stop_signals_as_interrupts() -> None:
    """So that a pipeline's timeout or a closed terminal still leaves a report, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def die_by(number: int) -> NoReturn:
    """So that the caller sees what it would have seen without stanch."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # as process 1, which no signal of its own can kill
