"""One install of stanch probes every supported version, and leaves any other Python as it is."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stanch
from support.pythons import (
    another_python,
    make_venv,
    other_versions,
    python_of,
    unsupported_versions,
)

pytestmark = pytest.mark.slow

LEAK = """
    history = []
    def step():
        history.append(bytes(5000))  # site
"""
WORKER = """
    import time
    kept = []
    while True:
        kept.append(bytes(20_000))
        time.sleep(0.01)
"""
SHOW = (
    "import os, sys; print((sorted(os.environ.items()), sys.path)); "
    "sys.stderr.write('probe %s\\n' % ('_stanch' in sys.modules))"
)


@pytest.fixture(params=other_versions())
def other(request):
    return python_of(request.param)


@pytest.fixture(params=unsupported_versions())
def unsupported(request):
    """The executable, and what stanch calls it."""
    version = request.param
    name = f"free-threaded Python {version[:-1]}" if "t" in version else f"Python {version}"
    return python_of(version), name


def report_on_worker(shop, *arguments, command="run"):
    shop.write("worker.py", WORKER)
    process = shop.start(command, "--out=out", *arguments, start_new_session=True)
    shop.wait_for("out/**/*.checkpoint", 16)
    os.killpg(process.pid, 15)
    return shop.finish(process).stderr


def run_as_subprocess(shop, python):
    """Return what `python` sees as a program's subprocess without stanch, and the result with it."""
    shop.write("agent.py", f"import subprocess; subprocess.run({[str(python), '-c', SHOW]})")
    plain = subprocess.check_output(
        [sys.executable, "agent.py"], cwd=shop.folder, env=os.environ, text=True
    )
    return plain, shop.stanch("run", "agent.py")


def test_check_names_the_holder_and_its_line(shop, other):
    result = shop.check(LEAK, "--python", other, "--show-output", units=60)

    assert (result.first["holder"], result.stderr) == ("agent.history", "")
    assert result.first["site"]["line"] == shop.line_of("# site")
    assert result.first["bytes_per_unit"] == pytest.approx(5000, rel=0.05)


def test_run_names_the_holder(shop, other):
    assert "1. worker.kept" in report_on_worker(shop, "--", other, "worker.py")


def test_supervise_names_the_holder(shop):
    command = ["--", another_python(), "worker.py"]

    assert "1. worker.kept" in report_on_worker(shop, *command, command="supervise")


def test_program_is_diagnosed_behind_a_tool_on_another_version(shop):
    """This is what `poetry run` does."""
    python = another_python()
    shop.write("tool.py", f"import os; os.execv({python!r}, [{python!r}, 'worker.py'])")

    assert "1. worker.kept" in report_on_worker(shop, "tool.py")


@pytest.mark.parametrize("flags", [["--symlinks"], ["--copies"]])
def test_subprocess_is_watched_and_sees_no_trace(shop, other, flags):
    plain, result = run_as_subprocess(shop, make_venv(other, shop.folder / "venv", *flags))

    assert (result.stdout, "probe True" in result.stderr) == (plain, True)


def test_script_with_the_name_of_a_python_is_left_alone(shop):
    impostor = shop.write("python3.12", "#!/bin/sh\nenv | sort")
    impostor.chmod(0o755)

    plain, result = run_as_subprocess(shop, impostor)

    assert result.stdout == plain != ""


def test_unsupported_subprocess_sees_no_trace(shop, unsupported):
    plain, result = run_as_subprocess(shop, unsupported[0])

    assert (result.stdout, "probe False" in result.stderr) == (plain, True)


def test_unsupported_python_runs_and_is_named(shop, unsupported):
    python, name = unsupported

    result = shop.stanch("run", "--", python, "-c", "print(42); exit(5)")

    assert result.stdout == "42\n"
    result.assert_one_clear_message(5, f"runs {name}, so it was not watched", "3.11 to 3.15")


def test_check_refuses_an_unsupported_python(shop, unsupported):
    python, name = unsupported

    shop.check(LEAK, "--python", python).assert_one_clear_message(2, f"is {name}.", "3.11 to 3.15")


def test_program_may_import_a_copy_of_stanch_that_has_no_core(shop):
    without_core = shutil.ignore_patterns("*.so", "__pycache__")
    copy = shop.folder / "project" / "stanch"
    shutil.copytree(Path(stanch.__file__).parent, copy, ignore=without_core)
    source = f"""
        import sys, time, stanch
        assert stanch.__path__ == [{str(copy)!r}]
        assert not {{"click", "msgspec", "psutil", "rich"}} & set(sys.modules)
        assert stanch.start()
        for _ in range(50):
            with stanch.unit():
                time.sleep(0.02)
    """
    shop.write("project/agent.py", source)

    result = shop.stanch(
        "run", "--json=report.json", "--python", another_python(), "project/agent.py"
    )

    assert (result.status, result.report["unit_name"]) == (0, "unit"), result.stderr


def test_doctor_judges_packages_by_the_version_that_it_examines(shop):
    version = other_versions()[-1]
    python = make_venv(python_of(version), shop.folder / "venv")
    shop.write(
        f"venv/lib/python{version}/site-packages/agent-1.dist-info/METADATA",
        "Name: agent\nVersion: 1\n"
        f"Requires-Dist: needed; python_version == '{version}'\n"
        f"Requires-Dist: unneeded; python_version != '{version}'\n",
    )

    result = shop.stanch("doctor", "--json", "--python", python, env={"PYTHONPATH": ""})

    checks = {each["name"]: each for each in json.loads(result.stdout)["checks"]}
    assert checks["packages"]["summary"] == "agent 1 needs needed, which is not installed."
    assert checks["capture"]["status"] == "ok"
    assert checks["attach"]["details"]["routes"]["remote_exec"] is False
