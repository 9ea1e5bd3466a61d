"""Say what a Python process runs, as its probe would. No argument of the program is kept."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..._probe.python_flags import PythonCommand


class Identity(NamedTuple):
    program: str
    """The script or module."""
    working_folder: str
    is_worker: bool


def identify(pid: int) -> Identity:
    """A worker is a fork of its parent, or a child of multiprocessing, and has its parent's program."""
    program, folder, is_worker = "python", "", False
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        command, parent = process.cmdline(), process.parent()
        # A server may overwrite its command line with a title, which then says nothing of the script.
        if command and re.fullmatch(r"python[\d.]*", os.path.basename(command[0])):
            program = PythonCommand(command[1:]).program or program
        else:
            program = os.path.basename(process.exe()) or program
        folder = process.cwd()
        if parent and parent.exe() == process.exe():
            is_titled = len([each for each in command if each]) == 1
            is_worker = (
                is_titled or "--multiprocessing-fork" in command or parent.cmdline() == command
            )
            program = identify(parent.pid).program if is_worker else program
    return Identity(program, folder, is_worker)
