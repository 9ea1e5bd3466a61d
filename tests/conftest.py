"""Fixtures that run the real command on small programs written into a temporary folder."""

import contextlib
import ctypes.util
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from support.limits import ALWAYS_IN_PLACE
from support.needs import require

pytest_plugins = ["support.databases", "support.quick"]
pytest.register_assert_rewrite("support.planted")

os.environ.update(LANGSMITH_TRACING="false", ANONYMIZED_TELEMETRY="False", DO_NOT_TRACK="1")
os.environ.pop("OPENAI_API_KEY", None)  # without one, the Agents SDK exports no traces
for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "DRONE_OUTPUT", "HARNESS_OUTPUT_FILE"):
    os.environ.pop(name, None)
# A shell's `&` and nohup ignore these, and the programs under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        is_interrupt = number is signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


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

    def assert_explained(self):
        """The parts of the growth add up to what the kernel counted, to within 15% either way.

        A positive remainder is memory that stanch missed. A negative one was counted twice.
        """
        growth = {name: rate["bytes_per_unit"] for name, rate in self.report["growth"].items()}
        assert abs(growth["unexplained"]) < 0.15 * (growth["resident"] + growth["children"]), growth

    def assert_one_clear_message(self, status, *words):
        assert self.status == status, self.stderr
        assert "Traceback" not in self.stderr
        assert self.stderr.count("stanch: ") == 1, self.stderr
        for word in words:
            assert word in self.stderr


class Workshop:
    # .ci/full sets the variable, to have the tests of the walk try a capture in place too.
    command = ALWAYS_IN_PLACE if "TEST_IN_PLACE" in os.environ else (sys.executable, "-m", "stanch")

    def __init__(self, folder: Path):
        self.folder = folder
        self.started = []

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, *arguments, env=None, prefix=(), **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [*prefix, *self.command, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            encoding="utf-8",
            **{**pipes, **options},
        )
        self.started.append(process)
        return process

    def close(self):
        """A test that fails leaves no server behind."""
        for process in self.started:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with contextlib.suppress(psutil.Error):
                        each.kill()
                process.wait()

    def finish(self, process, stdin=None):
        try:
            stdout, stderr = process.communicate(stdin, timeout=300)
        finally:
            process.kill()
        path = self.folder / "report.json"
        report = json.loads(path.read_text()) if path.exists() else None
        path.unlink(missing_ok=True)
        if report and "ASAN_OPTIONS" in os.environ:
            # AddressSanitizer replaces malloc and pads every block. Stanch cannot see into that
            # allocator, so it rightly notes that and may report the padding as a leak of its own.
            # The tests expect only the leak that they planted, so drop that note and that finding.
            report["notes"] = [note for note in report["notes"] if "Another allocator" not in note]
            report["findings"] = [
                each
                for each in report["findings"]
                if each["holder"] != "unexplained resident memory"
            ]
        if report and "TEST_IN_PLACE" in os.environ:
            report["notes"] = [note for note in report["notes"] if "paused it" not in note]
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

    def wait_until_gone(self, pid):
        deadline = time.monotonic() + 30
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"process {pid} lives on"
                time.sleep(0.02)

    def wait_for(self, pattern, count=1, seconds=120):
        deadline = time.monotonic() + seconds
        while len(list(self.folder.glob(pattern))) < count:
            assert time.monotonic() < deadline, f"{pattern} never appeared"
            time.sleep(0.02)


@pytest.fixture
def shop(tmp_path):
    with contextlib.closing(Workshop(tmp_path)) as workshop:
        yield workshop


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The environment in which the libraries of tests/fixtures can be imported and loaded."""
    folder, sources = tmp_path_factory.mktemp("built"), Path(__file__).parent / "fixtures"
    (folder / "gpu").mkdir()
    for compiler, source, output in [
        ("cc", "leaky.c", "leaky.so"),
        ("c++", "plus.cpp", "libplus.so"),
        ("cc", "nvml.c", "gpu/libnvidia-ml.so.1"),
    ]:
        require(shutil.which(compiler), f"the {compiler} compiler")
        flags = ["-shared", "-fPIC", "-O1", "-pthread", "-I", sysconfig.get_path("include")]
        subprocess.run([compiler, *flags, sources / source, "-o", folder / output], check=True)
    return {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": f"{folder}:{folder}/gpu"}


@pytest.fixture
def jemalloc():
    return require(ctypes.util.find_library("jemalloc"), "jemalloc")
