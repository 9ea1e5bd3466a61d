"""How the commands end."""

import os
import signal
import sys
from typing import NoReturn

from .._model.report import Verdict

EXIT_USAGE, EXIT_FAILED, EXIT_INTERRUPTED = 2, 4, 130
EXIT_CODES = {
    Verdict.STEADY: 0,
    Verdict.BOUNDED: 0,
    Verdict.LEAK: 1,
    Verdict.INCONCLUSIVE: 3,
    Verdict.ERROR: EXIT_FAILED,
}


def die_by(number: int) -> NoReturn:
    """So that the caller sees what it would have seen without stanch."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # as process 1, which no signal of its own can kill
