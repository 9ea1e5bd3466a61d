"""The checked-in tables agree with CPython's headers, so a release that moves a field is noticed."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import require
from support.pythons import OURS, other_versions, python_of

pytestmark = pytest.mark.slow

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/make_layouts.py"))
PRINT_INCLUDE = "import sysconfig; print(sysconfig.get_path('include'))"


def checked_in_table(version):
    """The table that target_choose_layout() takes for a release."""
    _, *parts = re.split(r"\.version = (0x\w+),", SCRIPT["TABLES"].read_text())
    tables = {int(first, 16): text for first, text in zip(parts[::2], parts[1::2], strict=True)}
    same_minor = [first for first in tables if first >> 16 == version >> 16]
    chosen = max((first for first in same_minor if first <= version), default=min(same_minor))
    return {
        f"{group}.{name}": int(value)
        for group, members in re.findall(r"\.(\w+) = \{(.*?)\}", tables[chosen], re.S)
        for name, value in re.findall(r"\.(\w+) = (-?\d+)", members)
    }


def stable_fields(layout):
    """The interpreter's own fields move between patch releases, and are verified at run time."""
    return {name: value for name, value in layout.items() if not name.startswith("interpreter.")}


@pytest.mark.parametrize("version", [OURS, *other_versions()])
def test_table_matches_the_headers(version):
    require(shutil.which("cc"), "the cc compiler")
    python = sys.executable if version == OURS else python_of(version)
    include = subprocess.check_output([python, "-c", PRINT_INCLUDE], text=True).strip()
    require(Path(include, "Python.h").exists(), f"Python.h of {version}")

    layout = SCRIPT["read_layout"](include)
    table = checked_in_table(layout.pop("version"))

    assert stable_fields(layout) == stable_fields(table), "run scripts/make_layouts.py"
