"""Work out what `stanch run` was asked to start."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec

from ..._model.errors import UsageError
from ..._probe.python_flags import PythonCommand
from .suggestions import suggest_file


@dataclass(frozen=True)
class Program:
    name: str
    """The script, module or command. The arguments are left out, since they may be secrets."""
    executable: str
    arguments: tuple[str, ...]
    """The whole command line."""


def module(python: str, name: str, arguments: tuple[str, ...]) -> Program:
    return Program(name, python, (python, "-m", name, *arguments))


def script_or_command(
    python: str, name: str, arguments: tuple[str, ...], *, prefer_command: bool
) -> Program:
    executable = None if name.lower().endswith(".py") else shutil.which(name)
    if executable and (prefer_command or not _is_script(name)):
        return Program(_name_of(name, arguments), executable, (name, *arguments))
    if os.path.isfile(name) and not name.lower().endswith(".py") and not _is_script(name):
        raise UsageError(
            f"{name} is no Python script, and cannot be run as given. Make it executable and give its path."
        )
    if os.path.exists(name):
        return Program(name, python, (python, *["--"] * name.startswith("-"), name, *arguments))
    if prefer_command and not name.lower().endswith(".py"):
        folders = map(os.path.dirname, (python, sys.executable))
        beside = shutil.which(name, path=os.pathsep.join(folders))
        hint = f"Did you mean {beside}?" if beside else "Check its spelling, or give its path."
        if len(name.split()) > 1:
            hint = "Give its words without quotes, or run it with sh -c."
        raise UsageError(f"There is no command {name} on PATH. {hint}")
    hint = suggest_file(name) or " Give a Python script, -m and a module, or -- and a command."
    if os.path.exists(name.rpartition(":")[0]):
        hint = f" To call a function, use stanch check {name}."
    elif name.isidentifier() and find_spec(name):
        hint = f" Did you mean -m {name}?"
    raise UsageError(f"There is no script {name}.{hint}")


def _name_of(command: str, arguments: tuple[str, ...]) -> str:
    """Name `python` after its script or module. No other argument is used, as it may be a secret."""
    is_python = os.path.basename(command).startswith("python")
    program = PythonCommand(list(arguments)).program if is_python else ""
    return os.path.basename(program) or os.path.basename(command)


def _is_script(path: str) -> bool:
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "__main__.py"))
    try:
        with open(path, "rb") as file:
            first_line = file.readline(256)
    except OSError:
        return False
    is_other = first_line.startswith(b"#!") and b"python" not in first_line
    return not is_other and not first_line.startswith(b"\x7fELF")
