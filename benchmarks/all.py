"""Run the benchmarks beside their peers, one at a time, and print the tables of docs/performance.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from figures import progress

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"

# On the page, each benchmark's table follows a comment that names it.
TABLE = re.compile(r"^<!-- benchmarks/(\w+)\.py -->\n(?:\|.*\n)*", re.MULTILINE)


def write(name, table):
    table = re.sub(r"[^|\n]*\|$", "", table, flags=re.MULTILINE)  # The page has no Target column.

    def replace(found):
        return f"<!-- benchmarks/{name}.py -->\n{table}" if found[1] == name else found[0]

    PAGE.write_text(TABLE.sub(replace, PAGE.read_text()))


def main():
    known = TABLE.findall(PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(known)}")
    parser.add_argument("--write", action="store_true", help="also put the tables on the page")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(known)}")
    failed = []
    for name in options.names or known:
        progress(f"Running {name}")
        run = subprocess.run(
            [sys.executable, HERE / f"{name}.py"], stdout=subprocess.PIPE, text=True
        )
        if run.returncode:
            failed.append(name)
            continue
        print(f"## {name}\n\n{run.stdout}", flush=True)
        if options.write:
            write(name, run.stdout)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
