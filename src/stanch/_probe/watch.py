"""The probe under `stanch run`: take checkpoints when asked, and otherwise stay out of the way."""

import atexit
import os

from .._native import _core
from .attach import attach

end_unit = _core.end_unit


def start() -> None:
    attach()
    os.register_at_fork(before=_core.suspend_ticker)
    # Registered before any of the program's, so it runs after them all.
    atexit.register(_core.stop_ticker)
    _core.start_ticker()
