"""A C file's folder says where its code runs. `heap/` and `summary/` run only in a capture."""

import graphlib
import re
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "src/stanch/_native"
CAPTURE_FOLDERS = ("heap", "summary")
PROGRAM_FOLDERS = ("common", "target", "probe", "sampling", "peaks", "shim")


def sources(folders, pattern):
    """Map each matching file's path to its code, without comments."""
    return {
        str(path.relative_to(NATIVE)): re.sub(r" */\*.*?\*/", "", path.read_text(), flags=re.S)
        for folder in folders
        for path in (NATIVE / folder).rglob(pattern)
    }


def test_the_program_uses_only_the_entry_point_of_the_captures_code():
    headers = "".join(sources(CAPTURE_FOLDERS, "*.h").values())
    functions = set(re.findall(r"^(?!typedef)\w[\w *]*?(\w+)\(", headers, re.M))
    words = set(re.findall(r"\w+", "".join(sources(PROGRAM_FOLDERS, "*.[ch]").values())))

    assert functions & words == {"clone_main"}


def test_only_the_runtime_has_static_variables_and_they_are_wiped():
    """After a capture in place, a variable that is not SCRATCH could point into freed pages."""
    variable = re.compile(
        r"^(?: *static |(?=[A-Za-z]))(?!const|typedef|extern|enum|struct)([^(\n]*)(;| \{)$", re.M
    )
    variables = [
        (name, found[1])
        for name, code in sources(CAPTURE_FOLDERS, "*.c").items()
        for found in variable.finditer(code)
        if not found[1].startswith("static const ")
    ]

    assert {name for name, _ in variables} == {"heap/runtime/guard.c", "heap/runtime/scratch.c"}
    assert all("SCRATCH" in declaration for _, declaration in variables)


def test_the_captures_files_form_no_cycle_beyond_the_walk_and_its_readers():
    def module(path):
        is_walk = path.startswith(("heap/readers/", "heap/walk/walk."))
        return "the walk and its readers" if is_walk else path[:-2]

    includes = {}
    for path, code in sources(("common", "target", "reader", *CAPTURE_FOLDERS), "*.[ch]").items():
        used = set(map(module, re.findall(r'#include "(.*)"', code))) - {module(path)}
        includes.setdefault(module(path), set()).update(used)

    order = list(graphlib.TopologicalSorter(includes).static_order())

    assert order.index("summary/paths") < order.index("the walk and its readers")


def test_one_file_includes_pythons_headers():
    code = sources((*PROGRAM_FOLDERS, *CAPTURE_FOLDERS), "*.[ch]")

    assert [path for path in code if "<Python.h>" in code[path]] == ["common/python_api.h"]
