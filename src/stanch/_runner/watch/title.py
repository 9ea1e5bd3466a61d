"""Name a program after what its Python runs, when its command is `uv`, `poetry`, `sh` or a server.

The evidence is what each probe says of its own process: the script or module, and the app that a
server has loaded. No argument of the command is read, since any may be a secret.
"""

import os
from dataclasses import dataclass

import psutil

from ..._model.journal import ProcessEntry
from ..capture.control_page import Control

# Tools that are written in Python, and so have a probe, but only start the real program.
_RUNNERS = frozenset(
    ["conda", "dotenv", "hatch", "nox", "pdm", "pipenv", "pipx", "poe", "poetry", "tox", "uv"]
)
_APP_FIELD = 3
_MOST_PROGRAMS = 16
# A step such as a migration that ends with no more checkpoints than this gets no verdict.
_CHECKPOINTS_OF_A_PRELUDE = 6


@dataclass(eq=False)
class _Program:
    """The processes that run one script or module, with their workers and subprocesses."""

    name: str
    app: str = ""
    can_be_judged: bool = False


class Title:
    def __init__(self, command: str) -> None:
        self._command = command
        self._programs: dict[str, _Program] = {}
        """By name, in the order of their latest start."""
        self._live: list[tuple[ProcessEntry, Control, _Program]] = []

    def add(self, member: ProcessEntry, control: Control, *, is_worker: bool) -> None:
        """Note a process whose probe has just connected."""
        self._update()
        name = os.path.basename(member.program.rstrip("/"))
        program = self._programs.get(name) if is_worker else None
        program = program or self._program_above(member.pid)
        if program is None:
            if name in _RUNNERS or is_worker:
                return
            program = self._programs[name] = self._programs.pop(name, _Program(name))
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[min(self._programs.values(), key=_can_be_judged).name]
        self._live = [each for each in self._live if each[0].pid != member.pid]
        self._live.append((member, control, program))

    def text(self) -> str | None:
        """Return the title, or None if the command's own name is the best there is.

        If a command runs several programs for long enough, a finding may be of any of them.
        """
        self._update()
        programs = list(self._programs.values())
        chosen = list(filter(_can_be_judged, programs)) or programs[-1:]
        if len(chosen) != 1:
            return None
        command = os.path.basename(self._command.rstrip("/"))
        # A probe calls any Python without a script "python", whatever its version.
        is_the_command = chosen[0].name in (command, command.rstrip("0123456789."))
        return chosen[0].app or (None if is_the_command else chosen[0].name)

    def _update(self) -> None:
        for member, control, program in self._live:
            program.can_be_judged |= control.finished > _CHECKPOINTS_OF_A_PRELUDE
            if os.path.basename(member.program) == program.name and not program.app:
                program.app = "".join(control.fields[_APP_FIELD : _APP_FIELD + 1])
        self._live = [each for each in self._live if each[0].ended is None]

    def _program_above(self, pid: int) -> _Program | None:
        """Return the program that started this process, if it is one that we know."""
        programs = {member.pid: program for member, _, program in self._live}
        try:
            above = [each.pid for each in psutil.Process(pid).parents()] if programs else []
        except psutil.Error:  # It has ended already, like most tools that a program starts.
            return next(reversed(programs.values()))
        return next((programs[each] for each in above if each in programs), None)


def _can_be_judged(program: _Program) -> bool:
    return program.can_be_judged
