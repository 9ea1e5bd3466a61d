"""Fixtures that run the real command on small programs written into a temporary folder."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ.update(LANGSMITH_TRACING="false", ANONYMIZED_TELEMETRY="False", DO_NOT_TRACK="1")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None

    @property
    def verdict(self):
        return self.report["verdict"]

    @property
    def first(self):
        assert self.report["findings"], self.stdout + self.stderr
        return self.report["findings"][0]

    def assert_one_clear_message(self, status, *words):
        assert self.status == status, self.stderr
        assert "Traceback" not in self.stderr
        assert self.stderr.count("stanch: ") == 1, self.stderr
        for word in words:
            assert word in self.stderr


class Workshop:
    command = (sys.executable, "-m", "stanch")

    def __init__(self, folder: Path):
        self.folder = folder

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, *arguments, env=None, prefix=(), **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [*prefix, *self.command, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            encoding="utf-8",
            **{**pipes, **options},
        )

    def finish(self, process, stdin=None):
        try:
            stdout, stderr = process.communicate(stdin, timeout=300)
        finally:
            process.kill()
        path = self.folder / "report.json"
        report = json.loads(path.read_text()) if path.exists() else None
        path.unlink(missing_ok=True)
        return Result(process.returncode, stdout, stderr, report)

    def stanch(self, *arguments, stdin=None, **options):
        return self.finish(self.start(*arguments, **options), stdin)

    def check(self, source, *flags, units=400, **options):
        self.write("agent.py", source)
        limit = ["--units", units] if units else []
        return self.stanch(
            "check", "agent.py:step", "--json", "report.json", *limit, *flags, **options
        )

    def run(self, source, *arguments, flags=(), **options):
        self.write("agent.py", source)
        return self.stanch(
            "run", "--json", "report.json", *flags, "agent.py", *arguments, **options
        )

    def line_of(self, marker):
        lines = (self.folder / "agent.py").read_text().splitlines()
        [number] = [number for number, line in enumerate(lines, 1) if marker in line]
        return number

    def wait_for(self, pattern, count=1):
        deadline = time.monotonic() + 120
        while len(list(self.folder.glob(pattern))) < count:
            assert time.monotonic() < deadline, f"{pattern} never appeared"
            time.sleep(0.02)


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)
