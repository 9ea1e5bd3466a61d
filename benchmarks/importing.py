"""Time `import stanch` against a bare interpreter's start, in a clean environment with bytecode."""

import argparse
import compileall
import shutil
import statistics
import subprocess
import tempfile
import time
import venv
from pathlib import Path

from figures import Figure, print_table

import stanch

BARE = "pass"
IMPORT = "import stanch"


def clean_python(folder):
    """An editable install or a large environment would slow the bare start, and flatter us."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(stanch.__file__).parent, packages / "stanch", ignore=bytecode)
    assert compileall.compile_dir(packages, quiet=1)
    return folder / "bin" / "python"


def seconds_to_run(python, code):
    start = time.perf_counter()
    subprocess.run([python, "-I", "-c", code], check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=200, help="of each kind, taking turns")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        python = clean_python(Path(folder))
        rounds = [
            [seconds_to_run(python, code) for code in (BARE, IMPORT)] for _ in range(options.starts)
        ]
    bare, ours = map(statistics.median, zip(*rounds, strict=True))
    figure = Figure(
        f"Start, `{IMPORT}` and exit",
        f"{ours * 1000:.1f} ms",
        f"A bare interpreter {bare * 1000:.1f} ms",
        ours / bare,
        at_most=2,
    )
    print_table([figure])


if __name__ == "__main__":
    main()
