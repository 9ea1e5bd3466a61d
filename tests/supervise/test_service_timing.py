"""When a service's instances start, are replaced and are stopped, on a fake clock."""

import re
from itertools import pairwise
from math import inf
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1

import pytest

from stanch._model.errors import UsageError
from stanch._supervise.policy import RecycleLimits
from support.simulated_supervisor import MB, Behaviour, simulate

HEALTHY = Behaviour()
HANGS = Behaviour(accepts_at=inf)
PASSES = Behaviour(exits_at=0)


def about(seconds):
    """The supervisor sleeps for up to 0.2 s at a time."""
    return pytest.approx(seconds, abs=0.35)


def leaking(start_mb, mb_per_second, **others):
    return Behaviour(size=lambda age: (start_mb + mb_per_second * age) * MB, **others)


def pauses_between(processes):
    return [later.started_at - earlier.ended_at for earlier, later in pairwise(processes)]


def test_a_healthy_instance_is_left_alone_until_the_service_is_stopped(tmp_path):
    run = simulate(
        tmp_path, HEALTHY, signals={5: SIGUSR1}, stop_at=300, limits=RecycleLimits(100 * MB)
    )

    [only] = run.processes
    assert only.signals == {SIGUSR1: about(5), SIGTERM: about(300)}
    assert (run.status, run.recycles, run.failures) == (0, {}, {})


def test_the_old_instance_is_stopped_only_once_its_replacement_is_ready(tmp_path):
    run = simulate(tmp_path, HEALTHY, Behaviour(accepts_at=7), signals={10: SIGHUP})

    old, new = run.processes
    assert (new.started_at, old.signals) == (about(10), {SIGTERM: about(17)})
    assert "Draining copy 1" in run.log
    assert run.recycles == {"signal": 1}


@pytest.mark.parametrize(
    ("limits", "reason", "cause", "seconds"),
    [
        (RecycleLimits(units=40), "units", r"it has done 4\d units", 4),
        (RecycleLimits(age_seconds=20), "age", "it has run for 20", 21),
    ],
)
def test_a_limit_starts_a_replacement(tmp_path, limits, reason, cause, seconds):
    run = simulate(tmp_path, Behaviour(units_per_second=10), limits=limits, stop_at=seconds + 3)

    assert re.search(f"Copy 1 is being replaced: {cause}", run.log)
    assert run.processes[1].started_at == about(seconds)
    assert run.recycles == {reason: 1}


def test_a_leak_is_replaced_early_enough_never_to_reach_the_limit(tmp_path):
    run = simulate(tmp_path, leaking(20, 2, accepts_at=4), HEALTHY, limits=RecycleLimits(100 * MB))

    assert run.time_of("will reach its") == about(34.5)  # It would reach the limit at 40 s.
    assert run.recycles == {"forecast": 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stop_first": True}, "as --stop-first asks"),
        ({"cgroup_bytes": 200 * MB}, "since two copies would not fit in memory"),
    ],
)
def test_instances_that_may_not_overlap_run_one_after_the_other(tmp_path, options, cause):
    run = simulate(tmp_path, leaking(100, 0, busy_until=14), signals={10: SIGHUP}, **options)

    old, new = run.processes
    assert run.time_of(f"Copy 1 stops first, {cause}") == about(10)
    assert 14 <= old.ended_at <= new.started_at == about(14)


def test_an_instance_that_fills_the_cgroup_does_not_wait_for_its_replacement(tmp_path):
    greedy = leaking(100, 20, busy_until=inf)

    run = simulate(tmp_path, greedy, HANGS, HEALTHY, signals={5: SIGHUP}, cgroup_bytes=1000 * MB)

    assert run.time_of("Copy 1 cannot wait for its replacement") == about(41.5)
    assert run.time_of("Copy 1 is killed before it has drained") == about(43.5)
    assert run.processes[0].status == -SIGKILL


def test_a_replacement_that_fails_leaves_the_old_instance_serving(tmp_path):
    broken = Behaviour(exits_at=0.5, status=3)
    missing = Behaviour(cannot_start=True)

    run = simulate(tmp_path, HEALTHY, broken, broken, missing, HEALTHY, signals={10: SIGHUP})

    assert "Copy 3 exited with status 3 before it was ready. Copy 1 goes on serving" in run.log
    assert re.findall(r"another in (.+)\.", run.log) == ["0.5 s", "1 s", "2 s"]
    assert run.processes[0].signals == {SIGTERM: about(run.time_of("Draining copy 1"))}
    assert run.failures == {"start": 3}


def test_a_replacement_that_is_not_ready_in_time_is_stopped(tmp_path):
    run = simulate(tmp_path, HEALTHY, HANGS, HEALTHY, signals={10: SIGHUP}, ready_seconds=40)

    old, hung, third = run.processes
    assert run.time_of("Copy 2 is not ready yet. Unlike the last copy") == about(30)
    assert re.search("Copy 2 was not ready within 40.* Copy 1 goes on serving", run.log)
    assert hung.ended_at == about(50)
    assert old.ended_at > third.started_at


def test_a_replacement_that_balloons_is_killed_before_it_crowds_the_old_instance_out(tmp_path):
    greedy = leaking(0, 50, accepts_at=inf)

    run = simulate(
        tmp_path, HEALTHY, greedy, HEALTHY, signals={10: SIGHUP}, limits=RecycleLimits(100 * MB)
    )

    assert re.search(r"Copy 2 took .* before it was ready, .* Copy 1 goes on serving", run.log)
    assert run.processes[1].signals[SIGKILL] == about(13)


def test_a_sighup_while_an_instance_starts_replaces_that_instance_too(tmp_path):
    run = simulate(tmp_path, Behaviour(accepts_at=5), signals={2: SIGHUP})

    assert run.time_of("Copy 1 is being replaced: stanch got SIGHUP") == about(5)
    assert run.time_of("Draining copy 1") == about(10)


def test_a_crash_is_made_good_while_an_earlier_instance_still_drains(tmp_path):
    streaming, crashing = Behaviour(busy_until=35), Behaviour(exits_at=5, status=-SIGKILL)

    run = simulate(tmp_path, streaming, crashing, HEALTHY, signals={10: SIGHUP})

    first, _, third = run.processes
    assert (third.started_at, first.ended_at) == (about(15.6), about(35))


def test_a_crash_loop_backs_off_until_an_instance_has_lasted(tmp_path):
    crash, lasting = (Behaviour(exits_at=seconds, status=7) for seconds in (2, 40))

    run = simulate(tmp_path, *[crash] * 8, lasting, HEALTHY, stop_at=200)

    assert "Copy 3 exited with status 7. Starting another in 2 s." in run.log
    assert pauses_between(run.processes) == [*map(about, [0.5, 1, 2, 4, 8, 16, 30, 30, 0.5])]
    assert (run.status, run.failures) == (0, {"exit": 9})


@pytest.mark.parametrize(
    ("listens", "status", "starts", "hint"),
    [(True, 5, 4, "--fd {fd}"), (False, 5, 4, "See its own output"), (True, 127, 1, "--fd {fd}")],
)
def test_a_service_that_never_comes_up_is_given_up(tmp_path, listens, status, starts, hint):
    run = simulate(tmp_path, Behaviour(exits_at=0.1, status=status), listens=listens)

    assert (run.status, len(run.processes)) == (status, starts)
    assert re.search(f"gives up.*{re.escape(hint)}", run.log)


@pytest.mark.parametrize(
    ("check", "words"),
    [(Behaviour(exits_at=0, status=7), "exited with status 7"), (HANGS, "gave no answer in 10 s")],
)
def test_a_first_instance_that_is_not_ready_in_time_is_an_error(tmp_path, check, words):
    run = simulate(tmp_path, HEALTHY, ready_cmd=check, ready_seconds=15)

    assert re.match(f"Copy 1 was not ready within 15.* --ready-cmd {words}", str(run.error))
    assert [each.ended_at for each in run.processes] == [about(15)]


@pytest.mark.parametrize(("listens", "seconds"), [(True, 5), (False, 1)])
def test_without_any_sign_readiness_is_guessed_from_the_time(tmp_path, listens, seconds):
    run = simulate(tmp_path, HANGS, listens=listens)

    assert run.time_of("is ready after") == about(seconds)


def test_a_ready_cmd_that_always_passes_does_not_hide_the_start_up_size(tmp_path):
    server = leaking(0, 40, accepts_at=0.75)

    run = simulate(tmp_path, server, ready_cmd=PASSES, limits=RecycleLimits(20 * MB))

    assert isinstance(run.error, UsageError)
    assert re.search("as it starts.* Raise --max-memory", str(run.error))


def test_a_worker_that_settles_above_its_limit_after_a_pause_is_not_recycled_for_ever(tmp_path):
    worker = Behaviour(size=lambda age: (40 if age > 2 else 1) * MB)

    run = simulate(tmp_path, worker, listens=False, limits=RecycleLimits(30 * MB))

    assert run.status == 2
    assert "3 copies in a row have settled" in run.log


def test_a_leak_that_comes_in_steps_is_not_taken_for_the_start_up_size(tmp_path):
    worker = Behaviour(size=lambda age: (10 + 16 * (age // 2)) * MB)

    run = simulate(tmp_path, worker, listens=False, limits=RecycleLimits(54 * MB))

    assert (run.status, run.recycles["memory"] > 5) == (0, True)
    assert "settled" not in run.log


def test_a_drain_that_overruns_gets_the_signal_and_then_is_killed(tmp_path):
    stuck = Behaviour(busy_until=inf, status_on_stop=None)

    run = simulate(tmp_path, stuck, HEALTHY, signals={10: SIGHUP}, drain_seconds=20)

    assert run.processes[0].signals == {SIGTERM: about(31), SIGKILL: about(36)}
    assert "Copy 1 has not drained in 20 s, and is being stopped" in run.log
    assert "Copy 1 did not end within 20 s, and was killed" in run.log


@pytest.mark.parametrize(("second", "ends_at"), [(SIGINT, 12), (SIGTERM, 25)])
def test_a_second_stop_signal_cuts_the_drain_short_unless_it_is_sigterm(tmp_path, second, ends_at):
    run = simulate(tmp_path, Behaviour(busy_until=25), stop_at=10, signals={12: second})

    assert [each.ended_at for each in run.processes] == [about(ends_at)]
