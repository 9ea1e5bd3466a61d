"""Choose the Python that runs the user's script, module or function.

That is the one that --python names, or else stanch's own. If stanch is an isolated tool, its own Python
lacks the project's packages, so the project's is chosen.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..._model.errors import UsageError
from .python_requirements import require_supported
from .tool_install import is_isolated_tool


@dataclass(frozen=True)
class ChosenPython:
    path: str
    origin: str | None = None
    """Where stanch found it, unless it is the one that the user named or installed stanch into."""

    def announce(self, say: Callable[[str], None]) -> None:
        if self.origin:
            say(f"Using {self.path}, {self.origin}.")

    def require_supported(self) -> None:
        require_supported(self.path, f"{self.path}, {self.origin}," if self.origin else self.path)


def choose_python(given: str | None) -> ChosenPython:
    """`given` is --python: an executable, a name on PATH or a virtual environment's folder.

    Only a Python that was given is checked here, since a command may need none.
    """
    if given is None:
        return next(_project_pythons()) if is_isolated_tool() else ChosenPython(sys.executable)
    path = os.path.expanduser(given)
    python = shutil.which(_python_in(path) if os.path.isdir(path) else path)
    if python is None:
        raise UsageError(f"--python {given}: no such program. Give a path like .venv/bin/python.")
    python = os.path.abspath(python)
    require_supported(python, f"--python {given}")
    return ChosenPython(python)


def _project_pythons() -> Iterator[ChosenPython]:
    """Yield the candidates, best first."""
    if active := os.environ.get("VIRTUAL_ENV"):
        yield ChosenPython(_python_in(active), "from the active virtual environment")
    # Conda activates its base environment in every shell, so that one says nothing of the project.
    conda = os.environ.get("CONDA_PREFIX")
    if conda and os.environ.get("CONDA_DEFAULT_ENV") != "base" and shutil.which(_python_in(conda)):
        yield ChosenPython(_python_in(conda), "from the active conda environment")
    if nearest := _nearest_venv():
        yield ChosenPython(_python_in(nearest), "from the project's .venv")
    if on_path := shutil.which("python3") or shutil.which("python"):
        yield ChosenPython(os.path.abspath(on_path), "from PATH")
    yield ChosenPython(sys.executable, "which is stanch's own, as no other Python was found")


def _nearest_venv() -> Path | None:
    """Look in the working folder and above. Pass over a stranger's .venv, such as one in /tmp."""
    with suppress(OSError):
        here = Path.cwd()
        trusted_users = (0, os.geteuid(), here.stat().st_uid)
        for venv in (folder / ".venv" for folder in (here, *here.parents)):
            if (venv / "pyvenv.cfg").exists() and venv.lstat().st_uid in trusted_users:
                return venv
    return None


def _python_in(environment: str | Path) -> str:
    return os.path.abspath(os.path.join(environment, "bin", "python"))
