"""Add the probe's variables to a new command, if it is sure to load the probe and remove them again.

System calls go through `posix`, since tests mock `os` and some servers forbid its blocking calls.
"""

import os
import posix

from ..._native import _core
from ..environment import BOOT_SCRIPT, LauncherAddress
from ..hooks import pass_on_interruption
from ..python_flags import PythonCommand
from .executables import first_line, is_python

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A child with one of these variables is left alone. STANCH_IGNORE is the user's opt-out, and the
# rest mark processes that stanch itself has set up.
_KEEP_OUT = {"STANCH_IGNORE", "STANCH_WATCH", "STANCH_CONTROL", "STANCH_HELPER"}
# Linux's limit on the size of one argument or variable.
_LONGEST_ENTRY_BYTES = 128 * 1024
_POINTER_BYTES = 8
_SPARE_BYTES = 8192  # for the paths and the #! line that the kernel adds


def text_of(value: "Any") -> str | None:
    """Convert an argument to text. Return None if exec would refuse it, or if that would run user code."""
    if type(value) not in (str, bytes) and type(value).__module__.partition(".")[0] != "pathlib":
        return None
    try:
        encoded = os.fsencode(value)
    except (TypeError, ValueError) as error:
        pass_on_interruption(error)
        return None
    return None if 0 in encoded else os.fsdecode(encoded)


class Child:
    """A command that is about to start. The first executable among `paths` will run, in `folder`."""

    def __init__(self, paths: list[str], arguments: list[str], folder: str) -> None:
        self.paths, self.arguments, self.folder = paths, arguments, folder

    @classmethod
    def read(cls, paths: "Any", arguments: "Any", folder: "Any") -> "Child | None":
        """Make a Child from the arguments of an exec, or return None if any is unusual."""
        if type(paths) not in (list, tuple) or type(arguments) not in (list, tuple):
            return None
        given = ["" if folder is None else folder, *paths, *arguments]
        texts = [text for text in map(text_of, given) if text is not None]
        if len(texts) != len(given) or not arguments:
            return None
        return cls(texts[1 : 1 + len(paths)], texts[1 + len(paths) :], texts[0])

    def probed_environment(
        self, launcher: LauncherAddress, entries: list[bytes], *, changes_user: bool = False
    ) -> list[bytes] | None:
        """Return `entries` with the probe's variables added, or None to leave this child alone."""
        try:
            words = self._python_arguments(entries)
            if words is None or _core.has_new_filter() or not _can_load(launcher, changes_user):
                return None
        except OSError as error:
            pass_on_interruption(error)
            return None
        command = PythonCommand(words)
        # Under -I, -E or -S the probe would not load, so nothing would remove the variables again.
        if not set("IES").isdisjoint(command.flags):
            return None
        if "multiprocessing.resource_tracker" in command.code:
            return None
        # A multiprocessing worker imports its parent's main module, so it gets its parent's name.
        program = launcher.program if "from multiprocessing." in command.code else ""
        probed = _with_variables(entries, launcher, program)
        return probed if probed and self._fits(probed) else None

    def _python_arguments(self, entries: list[bytes]) -> list[str] | None:
        """Return the interpreter's arguments if the command runs Python, also through #!."""
        path = self._first_executable(self.paths)
        if path is None:
            return None
        if is_python(path):
            return self.arguments[1:]
        line = first_line(path)
        words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
        candidates = words[:1]
        if len(words) == 2 and os.path.basename(words[0]) == "env":
            search = next((os.fsdecode(e[5:]) for e in entries if e[:5] == b"PATH="), os.defpath)
            candidates = [os.path.join(folder, words[1]) for folder in search.split(os.pathsep)]
            del words[1]
        interpreter = self._first_executable(candidates)
        if interpreter is None or not is_python(interpreter):
            return None
        return [*words[1:], path, *self.arguments[1:]]

    def _first_executable(self, paths: list[str]) -> str | None:
        found = (os.path.join(self.folder, each) for each in paths)
        return next((each for each in found if posix.access(each, posix.X_OK)), None)

    def _fits(self, entries: list[bytes]) -> bool:
        sizes = [len(each) + 1 for each in (*entries, *map(os.fsencode, self.arguments))]
        total = sum(sizes) + _POINTER_BYTES * len(sizes) + _SPARE_BYTES
        return max(sizes) <= _LONGEST_ENTRY_BYTES and total <= posix.sysconf("SC_ARG_MAX")


def _with_variables(
    entries: list[bytes], launcher: LauncherAddress, program: str
) -> list[bytes] | None:
    """Add the variables. Other entries keep their places, even those without a value or repeated."""
    pairs = [os.fsdecode(each).partition("=") for each in entries]
    names = [name for name, _, _ in pairs]
    environment = {name: value for name, equals, value in pairs if equals}
    if not _KEEP_OUT.isdisjoint(environment):
        return None
    probed = list(entries)
    for name, value in launcher.added_to(environment, "spawned", program).items():
        if value == environment.get(name):
            continue
        if names.count(name) != (name in environment):
            return None
        position = names.index(name) if name in environment else len(probed)
        probed[position : position + 1] = [os.fsencode(f"{name}={value}")]
    return probed


def _can_load(launcher: LauncherAddress, changes_user: bool) -> bool:
    """Whether the child can read the probe's files. If not, ld.so would warn on its stderr."""
    files = filter(None, [BOOT_SCRIPT, launcher.shim])
    return all(
        _is_public(each) if changes_user else posix.access(each, posix.R_OK) for each in files
    )


def _is_public(path: str, permission: int = 0o004) -> bool:
    parent = os.path.dirname(path)
    return bool(posix.stat(path).st_mode & permission) and (
        parent == path or _is_public(parent, 0o001)
    )
