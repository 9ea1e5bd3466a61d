"""Have the Python subprocesses of a watched program load the probe too.

The program's own environment is left as it was, since its shell tools and sandboxes must not see a
preloaded library. The variables are added only to a call that starts a Python, which removes
them again. A call that is invalid, or that may start something else, goes through unchanged.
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
_launcher: LauncherAddress


def follow(launcher: LauncherAddress) -> None:
    global _launcher
    _launcher = launcher
    if "_posixsubprocess" not in HOOKS:
        wrap_builtin("_posixsubprocess:fork_exec", _fork_exec)
        wrap_builtin("posix:execv", _execv)
        wrap_builtin("posix:execve", _pass_environment)
        wrap_builtin("posix:posix_spawn", _posix_spawn)


def _fork_exec(call: "Arguments") -> "Arguments | None":
    if len(call) <= _PREEXEC or not _core.is_watched():
        return None
    given, preexec = call[_ENVIRONMENT], call[_PREEXEC]
    child = Child.read(call[_EXECUTABLES], call[_ARGUMENTS], call[_FOLDER])
    if child is None or not (given is None or _are_entries(given)):
        return None
    entries = _core.environment() if given is None else list(given)
    probed = child.probed_environment(_launcher, entries, changes_user=call[_USER] is not None)
    if probed is None:
        return None
    changed = list(call)
    if preexec is None:
        changed[_ENVIRONMENT] = probed
    elif callable(preexec):
        child = Child(child.paths, child.arguments, "")  # preexec_fn runs after the chdir
        changed[_ENVIRONMENT] = None
        changed[_PREEXEC] = _then_add_variables(preexec, child, None if given is None else entries)
    return tuple(changed)


def _then_add_variables(
    preexec: "Callable[[], object]", child: Child, given: list[bytes] | None
) -> "Callable[[], None]":
    """Add the variables after `preexec_fn`, which may change the environment, user or root."""
    [hook] = HOOKS["_posixsubprocess"]

    def add_variables(_: object) -> None:
        if probed := child.probed_environment(_launcher, _core.environment()):
            _core.set_environment(probed)

    def prepare() -> None:
        preexec()
        if given is not None:
            _core.set_environment(given)
        hook.guard(add_variables, None)

    return prepare


def _execv(call: "Arguments") -> None:
    """Exec with the variables added. If that fails, the program's own call runs and raises its error."""
    if len(call) == 2 and (changed := _pass_environment((*call, _core.environment()), True)):
        try:
            _execve(*changed)
        except (OSError, ValueError) as error:
            pass_on_interruption(error)


def _posix_spawn(call: "Arguments") -> "Arguments | None":
    """Also handle an environment of None, which from Python 3.13 stands for this process's own."""
    if sys.version_info >= (3, 13) and len(call) == 3 and call[2] is None:
        return _pass_environment((*call[:2], _core.environment()), True)
    return _pass_environment(call)


def _pass_environment(call: "Arguments", is_listed: bool = False) -> "Arguments | None":
    child = Child.read([call[0]], call[1], None) if len(call) == 3 and _core.is_watched() else None
    if child is None:
        return None
    entries = call[2] if is_listed else _entries_of(call[2])
    probed = None if entries is None else child.probed_environment(_launcher, entries)
    if probed is None:
        return None
    mapping = dict(each.partition(b"=")[::2] for each in probed)
    # A mapping cannot hold a name twice, or one without a value.
    is_whole = [b"=".join(pair) for pair in mapping.items()] == probed
    return (*call[:2], mapping) if is_whole else None


def _entries_of(environment: "Any") -> list[bytes] | None:
    """List an environment as NAME=value. Skip custom mappings, whose code would then run twice."""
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
