"""A C file's folder says where its code runs. `heap/` and `summary/` run only in a capture."""

import re
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "src/stanch/_native"
CAPTURE_FOLDERS = ("heap", "summary")
PROGRAM_FOLDERS = ("common", "probe", "sampling", "shim")


def sources(folders, pattern):
    """Map each matching file's name to its code, without comments."""
    return {
        path.name: re.sub(r" */\*.*?\*/", "", path.read_text(), flags=re.S)
        for folder in folders
        for path in (NATIVE / folder).rglob(pattern)
    }


def test_the_program_uses_only_the_entry_point_of_the_captures_code():
    headers = "".join(sources(CAPTURE_FOLDERS, "*.h").values())
    functions = set(re.findall(r"^(?!typedef)\w[\w *]*?(\w+)\(", headers, re.M))
    words = set(re.findall(r"\w+", "".join(sources(PROGRAM_FOLDERS, "*.[ch]").values())))

    assert functions & words == {"clone_main"}


def test_every_variable_of_the_capture_is_wiped():
    """After a capture in place, a variable that is not SCRATCH could point into freed pages."""
    variable = re.compile(
        r"^(?: *static |(?=[A-Za-z]))(?!SCRATCH|const|typedef|extern|enum)([^(\n]*)(;| \{)$", re.M
    )
    unmarked = {
        (name, found[1])
        for name, code in sources(CAPTURE_FOLDERS, "*.c").items()
        for found in variable.finditer(code)
        if "SCRATCH" not in found[1] and "const " not in found[1]
    }

    # This buffer is filled anew before each use.
    assert unmarked == {("glibc_heap.c", "unsigned char present[16384]")}
