import json
import signal

import pytest

from support.supervised import PYTHON

LEAKY_JOB = """
import os, sys, time, stanch
is_first = not os.path.exists("tried")
open("tried", "w").close()
print(os.getpid())
notes = []
for _ in range(150):
    with stanch.unit():
        notes.append(bytes(50_000))
        time.sleep(0.02)
sys.exit(3 if is_first else 0)
"""
ACCEPTED = (
    '[[tool.stanch.accept]]\nholder = "job.notes"\nreason = "Notes are small"\nbudget = "1MB"'
)


def test_each_try_is_a_fresh_process_with_a_report_of_its_own(shop):
    shop.write("job.py", LEAKY_JOB)
    shop.write("pyproject.toml", ACCEPTED)
    flags = "--retries", "4", "--max-memory", "100MiB", "--out", "tries"

    result = shop.stanch("supervise", *flags, "--", PYTHON, "job.py")

    assert result.status == 0
    assert len(set(result.stdout.split())) == 2
    assert "Try 1 of 5 exited with status 3" in result.stderr
    assert result.stderr.count("Leak: job.py keeps") == 2
    for folder in ("0001", "0002"):
        report = json.loads((shop.folder / "tries" / folder / "report.json").read_text())
        assert report["findings"][0]["holder"].endswith("notes")
        assert (report["gate"]["result"], report["memory_forecast"]["limit"]) == ("pass", 100 << 20)
    assert result.stderr.count("it reaches its 100 MiB limit") == 2
    assert result.stderr.count("Reason: Notes are small") == 2


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("exit 42", 42, "exited with status 42"),
        ("kill -KILL $$", -signal.SIGKILL, "was ended by SIGKILL"),
    ],
)
def test_it_exits_as_the_last_try_did(shop, script, status, words):
    result = shop.stanch("supervise", "--retries", "1", "--", "sh", "-c", f"echo try; {script}")

    assert (result.status, result.stdout) == (status, "try\ntry\n")
    assert f"Try 2 of 2 {words}" in result.stderr


def test_the_job_has_the_standard_streams(shop):
    result = shop.stanch("supervise", "--retries", "0", "--", "cat", stdin="naïve\n")

    assert (result.status, result.stdout) == (0, "naïve\n")


def test_a_signal_reaches_the_job_and_ends_the_retries(shop, launch):
    script = "trap 'exit 9' TERM; echo >> starts; while :; do sleep 0.1; done"
    job = launch("supervise", "--retries", "5", "--", "sh", "-c", script)
    shop.wait_for("starts")

    assert job.stop() == 9
    assert (shop.folder / "starts").read_text() == "\n"
