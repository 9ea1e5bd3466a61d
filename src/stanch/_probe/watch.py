"""The probe in a live program: take checkpoints when asked, and otherwise stay out of the way."""

import atexit
import os
import sys

from .._native import _core
from .core_setup import GENTLE_SAMPLING, pack, prepare
from .environment import LauncherAddress
from .live import frameworks, server_drain, spawning
from .python_flags import PythonCommand

end_unit = _core.end_unit

_invitation: LauncherAddress | None = None
_was_watched = False


def start(invitation: LauncherAddress) -> None:
    """Report to the launcher that `invitation` names. May be called again for a new one."""
    global _invitation
    is_first = _invitation is None
    prepare()
    _core.announce(invitation.address, _introduce(invitation, is_worker=bool(invitation.program)))
    _invitation = invitation
    _core.sample(GENTLE_SAMPLING)
    # A subprocess may be a sandbox, which must have one thread until it has called unshare().
    if invitation.origin == "spawned":
        _core.start_ticker_soon()
    else:
        _core.start_ticker()
    spawning.follow(invitation)
    if is_first:
        os.register_at_fork(before=_core.suspend_ticker)
        os.register_at_fork(before=_note_fork, after_in_child=_rejoin)
        # At start-up this precedes all of the program's, and so runs after them.
        atexit.register(_core.stop_ticker)
        frameworks.install()
        server_drain.install()


def _introduce(invitation: LauncherAddress, *, is_worker: bool) -> bytes:
    invitation.program = invitation.program or PythonCommand(sys.orig_argv[1:]).program or "python"
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    return pack("worker" if is_worker else "", invitation.program, folder)


def _note_fork() -> None:
    global _was_watched
    _was_watched = _core.is_watched() and not _core.has_new_filter()


def _rejoin() -> None:
    """Where the launcher is gone or has too many callers, the child just goes unwatched."""
    if _invitation is None or not _was_watched:
        return
    try:
        _core.announce(_invitation.address, _introduce(_invitation, is_worker=True))
    except OSError:
        return
    _core.sample(GENTLE_SAMPLING)
    _core.start_ticker_soon()
