"""Start threads that do not interfere with the launcher's main loop."""

import signal
import threading
from collections.abc import Callable


def in_background(work: Callable[[], object]) -> threading.Thread:
    """Run `work` in a daemon thread that blocks all signals, so the main loop receives them."""
    thread = threading.Thread(target=work, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread
