"""The instructions that stanch's C code runs: in its hooks beside the program's own, and in its walk."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from callgrind import CALLGRIND, profile
from figures import Figure, print_table, progress

OURS = re.compile(r"_(core|shim|reader)\.abi3\.so")
OBJECTS = 600_000
HEAP = "import sys; kept = [(str(n), [n]) for n in range(300, 300 + {})]; print(flush=True); sys.stdin.read()"


def count(path):
    """Return the instructions of stanch's libraries and of all others, from callgrind's own format."""
    names, totals, current, is_call = {}, {True: 0, False: 0}, "", False
    for line in path.read_text().splitlines():
        if found := re.match(r"(c?)ob=\((\d+)\) ?(.*)", line):
            names.setdefault(found[2], found[3])
            current = current if found[1] else names[found[2]]
        elif re.match(r"[\d+*-]\S* \d", line) and not is_call:
            totals[bool(OURS.search(current))] += int(line.split()[1])
        is_call = line.startswith("calls=")  # The next line has the cost of all that was called.
    return totals[True], totals[False]


def hooks(workload, title, folder, *, always_on):
    mode = "always on" if always_on else "default"
    progress(f"{title}, {mode}")
    ours, rest = count(profile(workload, folder, 15, always_on=always_on))
    return Figure(
        f"{title}, {mode}: the hooks",
        f"{ours / 1e6:,.1f} million",
        f"the rest {rest / 1e6:,.0f} million",
        1 + ours / rest,
    )


def walk(objects, folder):
    """Valgrind cannot run a clone, so this counts the same walk as it reads from outside."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    folder.mkdir()
    with subprocess.Popen([sys.executable, "-c", HEAP.format(objects // 4)], **pipes) as program:
        program.stdout.readline()
        options = ["--trace-children=yes", f"--callgrind-out-file={folder}/%p.out"]
        command = [*CALLGRIND, *options, sys.executable, "-m", "stanch", "heap", str(program.pid)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(count(path)[0] for path in folder.iterdir())


def main():
    loops = {"langgraph_loop": "LangGraph loop", "malloc_heavy": "Heavy on malloc"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = [
            hooks(workload, title, folder, always_on=always_on)
            for workload, title in loops.items()
            for always_on in (True, False)
        ]
        progress("The walk")
        each = (walk(OBJECTS, folder / "full") - walk(0, folder / "empty")) / OBJECTS
    assert each > 0, "the reader was not counted"
    print_table([*figures, Figure("The walk from outside, for each object", f"{each:,.0f}")])


if __name__ == "__main__":
    main()
