"""When a job is tried again or stopped, and which folders stay, on a fake clock."""

import json
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from stanch._supervise.policy import RecycleLimits
from support.simulated_supervisor import MB, Behaviour, simulate

FAILS = Behaviour(exits_at=1, status=1)


def names(root):
    return sorted(each.name for each in root.iterdir())


def test_tries_come_further_apart_until_they_are_used_up(tmp_path):
    run = simulate(tmp_path, FAILS, FAILS, FAILS, Behaviour(exits_at=1, status=42), retries=3)

    assert [each.started_at for each in run.processes] == pytest.approx([0, 1.5, 3.5, 6.5], abs=0.7)
    assert "Try 4 of 4 exited with status 42" in run.log
    assert (run.status, run.failures) == (42, {"exit": 4})


def test_a_success_ends_the_tries(tmp_path):
    killed = Behaviour(exits_at=1, status=-SIGKILL, is_oom_killed=True)

    run = simulate(tmp_path, killed, Behaviour(exits_at=1), retries=5)

    assert "Try 1 of 6 was OOM-killed" in run.log
    assert (run.status, len(run.processes), run.failures) == (0, 2, {"oom": 1})


def test_a_stop_between_tries_exits_as_the_last_try_did(tmp_path):
    run = simulate(tmp_path, FAILS, retries=9, signals={10: SIGINT})

    assert (run.status, len(run.processes)) == (1, 4)
    assert run.now == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("on_stop", "status", "ends_at"),
    [(-SIGTERM, -SIGTERM, 10), (0, 124, 10), (None, -SIGKILL, 35)],
    ids=["ends", "claims success", "ignores it"],
)
def test_a_try_that_outstays_max_age_fails(tmp_path, on_stop, status, ends_at):
    limits, job = RecycleLimits(age_seconds=10), Behaviour(status_on_stop=on_stop)

    run = simulate(tmp_path, job, retries=0, limits=limits, drain_seconds=20)

    assert "Try 1 is being stopped: it has run for" in run.log
    assert (run.status, run.failures) == (status, {"limit": 1})
    assert run.processes[0].ended_at == pytest.approx(ends_at, abs=0.4)


def test_a_crash_loop_does_not_push_out_the_instance_that_reached_a_limit(tmp_path):
    simulate(tmp_path, Behaviour(), FAILS, retries=2, limits=RecycleLimits(age_seconds=2), keep=2)

    assert names(tmp_path) == ["0001", "0003"]


def test_only_the_newest_folders_are_kept_and_others_files_are_safe(tmp_path):
    (tmp_path / "0007").mkdir()
    (tmp_path / "0007/notes.txt").write_text("mine")

    simulate(tmp_path, FAILS, retries=2, keep=2)

    assert names(tmp_path) == ["0007", "0009", "0010"]
    assert json.loads((tmp_path / "0010/ending.json").read_text()) == {
        "format_version": 1,
        "status": 1,
        "oom_killed": False,
        "trigger": None,
        "seconds": pytest.approx(1, abs=0.3),
        "units": None,
        "peak_resident_bytes": 10 * MB,
        "max_memory_bytes": None,
    }
