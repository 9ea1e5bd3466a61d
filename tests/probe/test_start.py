"""`stanch.start()` in a program that Python itself runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import stanch
from support.serving import wait_until

PROGRAM = """
    import os, select, sys, stanch
    assert stanch.start({arguments}) and stanch.start()
    try:
        print("has a child", os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        print(sorted(os.listdir("/proc/self/fd")), flush=True)
    kept = []
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        with stanch.unit():
            kept.append(bytes(10_000))
"""


def launch(shop, arguments):
    shop.write("agent.py", PROGRAM.format(arguments=arguments))
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "agent.py"], cwd=shop.folder, text=True, **pipes)
    assert process.stdout.readline() == "['0', '1', '2', '3']\n"
    return process


def test_report_is_printed_before_the_program_has_ended(shop):
    process = launch(shop, "'recording'")
    shop.wait_for("recording/*.checkpoint", 20)

    process.stdin.close()

    assert process.wait() == 0
    os.set_blocking(process.stderr.fileno(), False)
    with process:
        report = process.stderr.read()
    assert "Leak: agent.py keeps 9.8 KiB per unit" in report
    assert "1. agent.kept" in report


def test_processes_share_a_folder_and_a_restart_keeps_the_evidence(shop):
    first, second = launch(shop, "'recording'"), launch(shop, "out='./recording/'")
    shop.wait_for("recording/*.checkpoint", 16)
    shop.wait_for("recording/process-*/*.checkpoint", 16)
    for process in (first, second):
        process.send_signal(signal.SIGKILL)
    journal = shop.folder / "recording/journal.json"
    wait_until(
        lambda: json.loads(journal.read_text())["is_closed"], "the sidecar to begin its report"
    )

    for process in (launch(shop, "'recording'"), first, second):
        process.communicate("\n")

    result = shop.stanch("report", "recording/earlier-1", "--format=json", "--output=report.json")
    assert (result.first["holder"], result.first["processes"]) == ("agent.kept", 2)


def test_folder_that_cannot_be_made_costs_only_the_probe(shop):
    process = launch(shop, "'/dev/null/recording'")

    assert "The probe is off, and the program goes on" in process.stderr.readline()
    assert (process.communicate("\n"), process.returncode) == (("", ""), 0)


def test_under_stanch_run_it_leaves_the_launcher_in_charge(shop):
    result = shop.run("import stanch; print(stanch.start('unused'))")

    assert (result.stdout, result.stderr.count("Inconclusive")) == ("True\n", 1)
    assert not (shop.folder / "unused").exists()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("stanch.start()", "Inconclusive"),
        ("assert_no_leak(lambda: kept.append(bytes(5_000)), units=20)", "1. agent.kept"),
    ],
)
def test_helpers_find_a_stanch_that_only_the_programs_own_path_has(shop, call, expected):
    vendored = shop.write("vendored/json.py", "raise SystemExit('this hid the real json')").parent
    libraries = shop.folder / "libraries"
    libraries.mkdir()
    (vendored / "stanch").symlink_to(Path(stanch.__file__).parent)
    for library in Path(psutil.__file__).parents[1].iterdir():
        if "stanch" not in library.name:
            (libraries / library.name).symlink_to(library)
    source = f"""
        import sys
        sys.path.append({str(vendored)!r})
        import stanch
        from stanch.testing import assert_no_leak
        kept = []
        {call}
    """

    result = subprocess.run(
        [sys._base_executable, shop.write("agent.py", source)],
        env={**os.environ, "PYTHONPATH": str(libraries)},
        capture_output=True,
        text=True,
    )

    assert expected in result.stderr


@pytest.mark.parametrize("arguments", [{"cpu_budget": 0.5}, {"max_disk": "plenty"}])
def test_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        stanch.start(**arguments)
