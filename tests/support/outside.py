"""Start a small program, read its heap from outside, and look paths up by name."""

import subprocess
import sys
import textwrap
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from stanch._analysis.series.path_names import name_step
from stanch._model.checkpoint import Checkpoint, Edge
from stanch._runner.outside.process_source import ProcessSource
from stanch._runner.outside.reader import HeapReader

# After its own source, a program runs each line that it is sent, and answers with an empty line.
OBEYS = """
import sys as _sys
print(flush=True)
for _line in _sys.stdin:
    exec(_line)
    print(flush=True)
"""


def require_the_right_to_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and int(scope.read_text()) > 1:
        pytest.skip("no right to trace")


class Program(subprocess.Popen):
    def do(self, line):
        """Run a line in the program, and return what it printed."""
        self.stdin.write(line + "\n")
        self.stdin.flush()
        return "".join(iter(self._answer, "\n")).strip()

    def _answer(self):
        line = self.stdout.readline()
        assert line, "the program ended"
        return line


@contextmanager
def running(folder, source, command=(sys.executable,), **options):
    require_the_right_to_trace()
    (folder / "app.py").write_text(textwrap.dedent(source) + OBEYS, encoding="utf-8")
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with Program([*command, "app.py"], cwd=folder, text=True, **pipes, **options) as program:
        try:
            assert program.stdout.readline() == "\n"
            yield program
        finally:
            program.kill()


def read(source, folder):
    """Return a checkpoint of a source, or of the process with that pid."""
    path = folder / "00000001.checkpoint"
    with closing(
        HeapReader(ProcessSource(source) if isinstance(source, int) else source)
    ) as reader:
        reader.read(path)
    return Checkpoint(path.read_bytes())


def names_by_row(checkpoint):
    """Name each row, as in `__main__.index.chunks[*]`. A root has its own name, but lends it to no path."""
    names = {0: ""}
    for row in checkpoint.subtree(0)[1:]:
        node = checkpoint.node(row)
        step = checkpoint.step(node)
        if step.edge is Edge.ROOT:
            names[row] = step.name
        elif step.edge is Edge.MEMBER_OF_ROOT:
            names[row] = ".".join(filter(None, step.shape[:2]))
        else:
            is_under_root = checkpoint.node(node.parent).edge == Edge.ROOT
            names[row] = ("" if is_under_root else names[node.parent]) + name_step(step)
    return names


def rows_by_name(checkpoint):
    """Of several rows with one name, the largest wins."""
    names = names_by_row(checkpoint)
    by_size = sorted(names, key=lambda row: checkpoint.node(row).total_bytes)
    return {names[row]: row for row in by_size}


def retention_of(checkpoint, name):
    return checkpoint.retention(rows_by_name(checkpoint)[name])
