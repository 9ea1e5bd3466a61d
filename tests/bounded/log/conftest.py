"""The `python` fixture starts a script in a new process, and kills it when the test ends."""

import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python():
    started = []

    def start(source, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
