"""Have the Python subprocesses of a watched program load the probe too.

The program's own environment is left as it was, since its shell tools and sandboxes must not see a
preloaded library. The variables are added only at the moment of starting this same interpreter.
"""

import os
import sys

from .._native import _core
from .command_line import read_command_line
from .environment import Invitation
from .hooks import disguise, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

# The user's way to opt out, and the marks of stanch's own processes.
_KEEP_OUT = {"STANCH_IGNORE", "STANCH_WATCH", "STANCH_CONTROL", "STANCH_HELPER"}

_invitation: Invitation | None = None


def follow(invitation: Invitation) -> None:
    global _invitation
    is_first, _invitation = _invitation is None, invitation
    if is_first:
        when_imported("_posixsubprocess", _hook_subprocess)
        _hook_os()


def _hook_subprocess(module: "Any") -> None:
    original = module.fork_exec

    def fork_exec(*call: "Any") -> object:
        def invite() -> "Any":
            arguments, executables, _, _, folder, entries = call[:6]
            pairs = (os.fsdecode(each).split("=", 1) for each in entries or ())
            given = None if entries is None else dict(pairs)
            paths = [os.path.join(os.fsdecode(folder or ""), os.fsdecode(e)) for e in executables]
            invited = _invited(paths, arguments, given)
            return invited and [os.fsencode(f"{name}={value}") for name, value in invited.items()]

        entries = _or_none(invite)
        return original(*call[:5], entries, *call[6:]) if entries else original(*call)

    module.fork_exec = disguise(fork_exec, original)
    subprocess: Any = sys.modules.get("subprocess")
    if getattr(subprocess, "_fork_exec", None) is original:
        subprocess._fork_exec = fork_exec


def _hook_os() -> None:
    execv, execve, posix_spawn = os.execv, os.execve, os.posix_spawn

    def invite(call: "Any") -> "Any":
        return _or_none(lambda: _invited([os.fsdecode(call[0])], call[1], (*call, None)[2]))

    def exec_plainly(*call: "Any") -> object:
        invited = len(call) == 2 and invite(call)
        return execve(call[0], call[1], invited) if invited else execv(*call)

    def passing_environment(original: "Any") -> "Any":
        def start(*call: "Any", **options: object) -> object:
            invited = len(call) == 3 and invite(call)
            return original(*((*call[:2], invited) if invited else call), **options)

        return disguise(start, original)

    os.execv = disguise(exec_plainly, execv)
    os.execve, os.posix_spawn = passing_environment(execve), passing_environment(posix_spawn)
    for wrapper in (os.execv, os.execve, os.posix_spawn):
        wrapper.__module__ = "os"  # where pickle will look for it
    if execve in os.supports_fd:
        os.supports_fd.add(os.execve)


def _or_none(invite: "Callable[[], Any]") -> "Any":
    """Arguments that we cannot read are for the real function to complain of."""
    try:
        return invite() if _core.is_watched() else None
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return None


def _invited(paths: list[str], arguments: "Iterable[Any]", given: "Any") -> dict[str, str] | None:
    path = next((each for each in paths if os.access(each, os.X_OK)), None)
    if path is None or _invitation is None or not isinstance(arguments, list | tuple):
        return None
    command = [path, *map(os.fsdecode, arguments[1:])]
    if not _is_this_python(path):
        command = [*_interpreter_of(path, given), *command]
    if not _is_this_python(command[0]) or _ignores_environment(command[1:]):
        return None
    source = _inherited() if given is None else given
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in source.items()}
    code = command[command.index("-c") + 1] if "-c" in command else ""
    if environment.keys() & _KEEP_OUT or "multiprocessing.resource_tracker" in code:
        return None
    # multiprocessing's children import the parent's main module again.
    is_worker = "from multiprocessing." in code
    return _invitation.added_to(environment, "spawned", _invitation.program if is_worker else "")


def _inherited() -> dict[bytes, bytes]:
    """What a child would inherit, which os.putenv() and C code change behind os.environ."""
    return dict(entry.partition(b"=")[::2] for entry in _core.environment())


def _is_this_python(path: str) -> bool:
    return os.path.samefile(path, sys.executable)


def _interpreter_of(script: str, environment: "Any") -> list[str]:
    if not os.path.isfile(script):
        return []
    with open(script, "rb", buffering=0) as file:
        line = file.read(256).partition(b"\n")[0]
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    if len(words) == 2 and os.path.basename(words[0]) == "env":
        found = (os.path.join(folder, words[1]) for folder in os.get_exec_path(environment))
        return [each for each in found if os.access(each, os.X_OK)][:1]
    return words


def _ignores_environment(arguments: list[str]) -> bool:
    """With -I, -E or -S the probe would not load, and nothing would take the variables out again."""
    return not set("IES").isdisjoint(read_command_line(arguments)[0])
