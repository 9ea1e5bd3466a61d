"""The probe in a live program: take checkpoints when asked, and otherwise stay out of the way."""

import atexit
import os
import sys

from .._native import _core
from .core_setup import GENTLE_SAMPLING, prepare
from .environment import LauncherAddress
from .hooks import wrap
from .live import frameworks, introduction, server_drain, spawning
from .python_flags import PythonCommand

# `stanch.unit` calls these by name, even from another version of stanch.
enter_unit, end_unit = _core.enter_unit, _core.end_unit

_launcher: LauncherAddress | None = None
_was_watched = False


def start(launcher: LauncherAddress) -> None:
    """Connect to `launcher` and start the probe. A later call moves the probe to a new launcher."""
    global _launcher
    is_first = _launcher is None
    prepare()
    _core.announce(launcher.address, _introduction(launcher, is_worker=bool(launcher.program)))
    _launcher = launcher
    # A subprocess may be a sandbox, which must have one thread until it has called unshare().
    if launcher.origin == "spawned":
        _core.start_ticker_soon()
    else:
        _core.start_ticker()
    _core.sample(GENTLE_SAMPLING)
    spawning.follow(launcher)
    if is_first:
        os.register_at_fork(before=_core.suspend_ticker)
        os.register_at_fork(before=_note_fork, after_in_child=_connect_child)
        # Exit handlers run in reverse, so this one runs after all that the program registers later.
        atexit.register(_core.stop_ticker)
        wrap("multiprocessing.process:BaseProcess.start", lambda call: _resume_ticker)
        introduction.install()
        frameworks.install()
        server_drain.install()


def _introduction(launcher: LauncherAddress, *, is_worker: bool) -> bytes:
    launcher.program = launcher.program or PythonCommand(sys.orig_argv[1:]).program or "python"
    return introduction.introduce(launcher.program, is_worker=is_worker)


def _resume_ticker(error: object) -> None:
    """Restart the thread that a fork stopped. A parent that only waits would never start it."""
    _core.resume_ticker()


def _note_fork() -> None:
    global _was_watched
    _was_watched = _core.is_watched() and not _core.has_new_filter()


def _connect_child() -> None:
    """Connect a forked child to the launcher. If that is gone or too busy, the child goes unwatched."""
    if _launcher is None or not _was_watched:
        return
    try:
        _core.announce(_launcher.address, _introduction(_launcher, is_worker=True))
    except OSError:
        return
    _core.start_ticker_soon()
    _core.sample(GENTLE_SAMPLING)
