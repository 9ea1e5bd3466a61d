"""Have the Python subprocesses of a watched program load the probe too.

The program's own environment is left as it was, since its shell tools and sandboxes must not see a
preloaded library. The variables are added only at the moment of starting this same interpreter, which
takes them out again. Where that is in doubt, or the call is wrong, the call goes through unchanged.
"""

import os
import sys

from ..._native import _core
from ..environment import LauncherAddress
from ..hooks import HOOKS, pass_on_interruption, wrap_builtin
from .child_commands import Child, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..hooks import Arguments

# The positions of fork_exec's arguments.
_ARGUMENTS, _EXECUTABLES, _FOLDER, _ENVIRONMENT, _USER, _PREEXEC = 0, 1, 4, 5, 19, 21

_execve, _Environ = os.execve, type(os.environ)
_invitation: LauncherAddress


def follow(invitation: LauncherAddress) -> None:
    global _invitation
    _invitation = invitation
    if "_posixsubprocess" not in HOOKS:
        wrap_builtin("_posixsubprocess:fork_exec", _fork_exec)
        wrap_builtin("posix:execv", _execv)
        wrap_builtin("posix:execve", _pass_environment)
        wrap_builtin("posix:posix_spawn", _posix_spawn)


def _fork_exec(call: "Arguments") -> "Arguments | None":
    if len(call) <= _PREEXEC or not _core.is_watched():
        return None
    given, theirs = call[_ENVIRONMENT], call[_PREEXEC]
    child = Child.read(call[_EXECUTABLES], call[_ARGUMENTS], call[_FOLDER])
    if child is None or not (given is None or _are_entries(given)):
        return None
    entries = _core.environment() if given is None else list(given)
    invited = child.invite(_invitation, entries, changes_user=call[_USER] is not None)
    if invited is None:
        return None
    changed = list(call)
    if theirs is None:
        changed[_ENVIRONMENT] = invited
    elif callable(theirs):
        child = Child(child.paths, child.arguments, "")  # it is in its folder by then
        changed[_ENVIRONMENT] = None
        changed[_PREEXEC] = _then_invite(theirs, child, None if given is None else entries)
    return tuple(changed)


def _then_invite(
    preexec: "Callable[[], object]", child: Child, given: list[bytes] | None
) -> "Callable[[], None]":
    """`preexec_fn` may change the environment, the user or the root, so the child decides after it."""
    [hook] = HOOKS["_posixsubprocess"]

    def invite(_: object) -> None:
        if invited := child.invite(_invitation, _core.environment()):
            _core.set_environment(invited)

    def prepare() -> None:
        preexec()
        if given is not None:
            _core.set_environment(given)
        hook.guard(invite, None)

    return prepare


def _execv(call: "Arguments") -> None:
    """If this exec fails, the program's own call follows and raises the error that is due."""
    if len(call) == 2 and (changed := _pass_environment((*call, _core.environment()), True)):
        try:
            _execve(*changed)
        except (OSError, ValueError) as error:
            pass_on_interruption(error)


def _posix_spawn(call: "Arguments") -> "Arguments | None":
    """From Python 3.13, None stands for this process's environment, and `subprocess` passes it."""
    if sys.version_info >= (3, 13) and len(call) == 3 and call[2] is None:
        return _pass_environment((*call[:2], _core.environment()), True)
    return _pass_environment(call)


def _pass_environment(call: "Arguments", is_listed: bool = False) -> "Arguments | None":
    child = Child.read([call[0]], call[1], None) if len(call) == 3 and _core.is_watched() else None
    if child is None:
        return None
    entries = call[2] if is_listed else _entries_of(call[2])
    invited = None if entries is None else child.invite(_invitation, entries)
    if invited is None:
        return None
    mapping = dict(each.partition(b"=")[::2] for each in invited)
    # A mapping cannot hold a name twice, or one without a value.
    is_whole = [b"=".join(pair) for pair in mapping.items()] == invited
    return (*call[:2], mapping) if is_whole else None


def _entries_of(environment: "Any") -> list[bytes] | None:
    """Other kinds of mapping would run the program's code, which must run only once."""
    if type(environment) not in (dict, _Environ):
        return None
    entries = []
    for pair in list(environment.items()):
        name, value = map(text_of, pair)
        if not name or value is None or "=" in name:
            return None
        entries.append(os.fsencode(f"{name}={value}"))
    return entries


def _are_entries(entries: "Any") -> bool:
    return type(entries) is list and all(type(each) is bytes and 0 not in each for each in entries)
