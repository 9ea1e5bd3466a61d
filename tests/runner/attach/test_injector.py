"""The probe is injected into any supported version, whichever one stanch runs on."""

import shutil
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from stanch._runner.attach.injector import Injector, can_inject_without_gdb, python_version
from stanch._runner.watch.control_socket import ControlSocket
from support.needs import require
from support.pythons import (
    another_python,
    make_venv,
    other_versions,
    python_of,
    unsupported_versions,
)
from support.serving import wait_until

pytestmark = pytest.mark.slow

# The extension modules give away the version of a renamed executable.
PROGRAM = "import ctypes, time\nprint(1)\nwhile True: time.sleep(0.01)"


@contextmanager
def running(python):
    with subprocess.Popen([python, "-uc", PROGRAM], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("version", other_versions())
def test_gdb_loads_the_probe_into_another_version(version):
    require(shutil.which("gdb"), "gdb")
    with (
        running(python_of(version)) as process,
        closing(ControlSocket(None, process.pid, lambda: 0)) as launcher,
        closing(Injector(launcher.address)) as injector,
    ):
        injector.inject(process.pid)
        if "right to trace" in injector.obstacles().get(process.pid, ""):
            pytest.skip("no right to trace")
        wait_until(lambda: not injector.obstacles(), "the probe")

        assert [each.pid for each in launcher.receive() if each.control] == [process.pid]
        assert process.poll() is None


def test_without_gdb_it_says_so(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with (
        running(another_python()) as process,
        closing(Injector("unused")) as injector,
    ):
        injector.inject(process.pid)

        assert "needs gdb" in injector.obstacles()[process.pid]


def test_only_our_own_version_from_3_14_needs_no_gdb():
    with running(sys.executable) as ours, running(another_python()) as other:
        assert can_inject_without_gdb(ours.pid) == (sys.version_info >= (3, 14))
        assert not can_inject_without_gdb(other.pid)


@pytest.mark.parametrize("version", [*other_versions(), *unsupported_versions()])
def test_version_is_read_from_a_running_process(version):
    with running(python_of(version)) as process:
        assert python_version(process.pid) == version


def test_version_of_a_copied_executable_is_read_too(tmp_path):
    with running(make_venv(another_python(), tmp_path / "venv", "--copies")) as process:
        assert python_version(process.pid) == other_versions()[-1]
