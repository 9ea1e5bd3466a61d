"""Threads that stay out of the launcher's way."""

import signal
import threading
from collections.abc import Callable


def in_background(work: Callable[[], object]) -> threading.Thread:
    """The thread never holds up our exit, and takes no signal that the main loop waits for."""
    thread = threading.Thread(target=work, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread
