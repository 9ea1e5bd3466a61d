"""Write src/stanch/_native/target/layout_tables.c from the headers of the given Pythons.

Usage: make_layouts.py INCLUDE_FOLDER...

Give every minor version, and every patch release that changed a layout. A table serves its own release and
the later ones of its minor version, so a release that changes nothing adds no table.
"""

import itertools
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
TABLES = HERE.parent / "src/stanch/_native/target/layout_tables.c"

HEAD = """\
/* Written by scripts/make_layouts.py from the headers of CPython for x86-64. Do not edit. */
#include "target/layout.h"

const Layout LAYOUTS[] = {
"""


def read_layout(include: str) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/print_layout"
        subprocess.run(["cc", "-I", include, HERE / "print_layout.c", "-o", program], check=True)
        lines = subprocess.check_output([program], text=True).splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def format_table(version: int, fields: dict[str, int]) -> str:
    groups: dict[str, list[str]] = {}
    for path, value in fields.items():
        group, name = path.split(".")
        groups.setdefault(group, []).append(f".{name}={value}")
    lines = ["    {", f"        .version = 0x{version:08X},"]
    for group, members in groups.items():
        line = f".{group}={{{', '.join(members)}}},"
        wrapped = textwrap.wrap(line, 100, initial_indent=" " * 8, subsequent_indent=" " * 12)
        lines += [each.replace("=", " = ") for each in wrapped]
    return "\n".join([*lines, "    },\n"])


def main() -> None:
    layouts = {layout.pop("version"): layout for layout in map(read_layout, sys.argv[1:])}
    distinct = itertools.groupby(sorted(layouts), lambda each: (each >> 16, layouts[each]))
    tables = [format_table(next(versions), fields) for (_, fields), versions in distinct]
    TABLES.write_text(f"{HEAD}{''.join(tables)}    {{0}},\n}};\n")


if __name__ == "__main__":
    main()
