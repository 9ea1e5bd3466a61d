"""Say what a Python process runs, as its probe would. No argument of the program is kept."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..._probe.python_flags import PythonCommand

_LONGEST_NAME = 1024
_FORK_SERVER = "from multiprocessing.forkserver"


class Identity(NamedTuple):
    script: str | None
    """The script or module, if the command line plainly is Python's and names one."""
    working_folder: str
    is_worker: bool


def identify(pid: int) -> Identity:
    """A worker is a fork of its parent, or a child of multiprocessing, and has its parent's script."""
    script, folder, is_worker = None, "", False
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        command, parent = process.cmdline(), process.parent()
        script, folder = script_of(command), process.cwd()
        if parent and parent.exe() == process.exe():
            # A server may overwrite its workers' command lines with a title.
            is_titled = not _is_pythons(command)
            is_spawned = "--multiprocessing-fork" in command
            is_worker = is_titled or is_spawned or parent.cmdline() == command
            is_fork_server = _FORK_SERVER in PythonCommand(command[1:]).code
            script = identify(parent.pid).script if is_worker or is_fork_server else script
    return Identity(script, folder, is_worker)


def script_of(command: list[str]) -> str | None:
    """Any word of a command that is not plainly Python's may be a secret, so that gives None."""
    program = PythonCommand(command[1:]).program if _is_pythons(command) else ""
    return program[:_LONGEST_NAME] or None


def _is_pythons(command: list[str]) -> bool:
    return bool(command and re.fullmatch(r"python[\d.]*", os.path.basename(command[0])))
