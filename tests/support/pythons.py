"""Find the other Pythons that this machine has.

They are looked for in TEST_PYTHONS, which lists executables as PATH lists folders, then on PATH, and
then among those that pyenv and uv have installed.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from support.needs import require

SUPPORTED = ("3.11", "3.12", "3.13", "3.14", "3.15")
OURS = f"{sys.version_info.major}.{sys.version_info.minor}"

_DESCRIBE = """
import platform, sys
if platform.python_implementation() == "CPython":
    print("%d.%d%s %s" % (sys.version_info[:2] + ("t" * ("t" in getattr(sys, "abiflags", "")), sys.executable)))
"""


@cache
def installed():
    """Map each version of CPython, such as "3.12" or the free-threaded "3.14t", to an executable."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    on_path = (shutil.which(f"python3.{minor}") for minor in range(8, 17))
    candidates = [
        *os.environ.get("TEST_PYTHONS", "").split(os.pathsep),
        # pyenv's shims are slow, and most of them only say that their version is not selected.
        *(each for each in on_path if each and not Path(each).is_relative_to(pyenv)),
        *sorted(pyenv.glob("versions/*/bin/python")),
        *sorted(Path.home().glob(".local/share/uv/python/*/bin/python")),
    ]
    found = {}
    for candidate in filter(None, candidates):
        answer = subprocess.run([candidate, "-ESc", _DESCRIBE], capture_output=True, text=True)
        if answer.returncode == 0 and answer.stdout:
            found.setdefault(*answer.stdout.strip().split(" ", 1))
    return found


def other_versions():
    """The supported versions besides ours, for `parametrize`. With none, `python_of` says what is missing."""
    others = [each for each in SUPPORTED if each != OURS]
    return [each for each in others if each in installed()] or others[-1:]


def unsupported_versions():
    return [each for each in installed() if each not in SUPPORTED] or ["3.10"]


def python_of(version):
    return require(installed().get(version), f"Python {version}")


def another_python():
    return python_of(other_versions()[-1])


def make_venv(python, folder, *flags):
    """Make an empty virtual environment, and return its Python."""
    subprocess.run([python, "-m", "venv", "--without-pip", *flags, folder], check=True)
    return folder / "bin" / "python"
