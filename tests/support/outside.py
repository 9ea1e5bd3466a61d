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


def rows_by_name(checkpoint):
    """Map names such as `__main__.index.chunks[*]` to rows. Of several with one name, the largest wins."""
    names, rows = {0: ""}, {}
    for row in checkpoint.subtree(0)[1:]:
        node = checkpoint.node(row)
        step = checkpoint.step(node)
        if step.edge is Edge.ROOT:
            names[row] = ""
        elif step.edge is Edge.MEMBER_OF_ROOT:
            names[row] = ".".join(filter(None, step.shape[:2]))
        else:
            names[row] = names[node.parent] + name_step(step)
        rival = rows.setdefault(names[row] or step.name, row)
        if node.total_bytes > checkpoint.node(rival).total_bytes:
            rows[names[row] or step.name] = row
    return rows


def retention_of(checkpoint, name):
    return checkpoint.retention(rows_by_name(checkpoint)[name])
