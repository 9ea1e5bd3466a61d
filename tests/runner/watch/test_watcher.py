"""What the watcher decides: who is captured when, what stays on the disk, and what is noted.

These tests start no process and never wait. See conftest.py.
"""

import errno
import signal
from itertools import pairwise

import pytest

from stanch._analysis.series.trend import FEWEST_POINTS
from stanch._model.journal import read_journal
from stanch._model.recording import read_run
from stanch._recording.disk_quota import ENDED_PROCESSES_KEPT
from stanch._runner.watch.schedule import KEPT_CHECKPOINTS
from stanch._runner.watch.watcher import MOST_PROCESSES

LEAK = 1 << 20


def test_two_oldest_of_many_workers_get_a_verdict_and_captures_never_overlap(simulate):
    world = simulate()
    master = world.start(units_per_second=0)
    workers = [world.start("worker", capture_seconds=0.3) for _ in range(16)]

    world.run(40)

    assert min(len(each.stored) for each in workers[:2]) > FEWEST_POINTS
    assert max(len(each.stored) for each in [master, *workers[2:]]) < FEWEST_POINTS
    starts = sorted(time for each in workers for time in each.attempts)
    assert min(b - a for a, b in pairwise(starts)) >= 0.3


def test_younger_worker_is_captured_once_its_memory_jumps(simulate):
    world = simulate()
    *_, calm, jumper = [world.start("worker", capture_seconds=0.3) for _ in range(4)]
    world.run(30)

    jumper.resident += 2 << 20
    world.run(2)

    assert (calm.attempts_after(30), jumper.attempts_after(30)) == (0, 1)


def test_captures_stay_within_the_cpu_budget_and_its_credit(simulate):
    world = simulate(cpu_share=0.001)
    program = world.start(leak_per_second=LEAK // 16, capture_seconds=0.2)

    world.run(120)

    assert 1.0 < 0.2 * len(program.attempts) <= 0.001 * (1200 + 120) + 0.2


@pytest.mark.parametrize("reason", ["request", "near the limit"])
def test_urgent_checkpoint_ignores_a_spent_budget(simulate, reason):
    world = simulate(cpu_share=0.0001)
    program = world.start(capture_seconds=0.5)
    world.run(10)
    assert len(program.attempts) == 1

    if reason == "request":
        world.watcher.request_checkpoints()
    else:
        program.resident += read_run(world.watcher.folder).memory_limit_bytes // 20
    world.run(10)

    assert (len(program.attempts), world.watcher.is_capturing) == (2, False)


def test_hurry_gets_a_verdicts_worth_of_an_old_calm_program_and_then_ends(simulate):
    world = simulate()
    program = world.start()
    world.run(100)

    world.watcher.hurry(8)
    world.run(18)

    assert program.attempts_after(100) > FEWEST_POINTS
    assert program.attempts_after(108.2) == 0


@pytest.mark.parametrize(
    ("seconds", "leak", "is_forced", "gives_way"),
    [(20, 0, False, True), (0.2, 0, False, False), (20, LEAK, False, False), (20, 0, True, False)],
)
def test_only_a_calm_process_with_a_verdict_gives_way_for_the_cpu(
    simulate, seconds, leak, is_forced, gives_way
):
    world = simulate()
    program = world.start(leak_per_second=leak)
    world.run(seconds)

    if is_forced:
        world.watcher.request_checkpoints()
        world.run(0.1)

    assert program.attempts
    assert (program.control.niceness > 0) is gives_way


def test_no_checkpoint_is_taken_during_the_imports(simulate):
    world = simulate()
    program = world.start(units_per_second=0)
    for _ in range(25):
        program.control.imports += 10
        world.run(0.2)
    assert program.attempts == []

    world.run(1)

    assert program.attempts


def test_paused_program_runs_four_times_as_long_before_the_next_pause(simulate):
    world = simulate(cpu_share=1)
    program = world.start(capture_seconds=0.5)
    program.pauses = True

    world.run(10)

    assert min(b - a for a, b in pairwise(program.attempts)) >= 2.5
    [note] = world.end().notes
    assert f"{len(program.attempts)} captures paused it instead, for 500 ms at most" in note


def test_recording_is_thinned_to_its_disk_cap_but_keeps_enough_for_a_verdict(simulate):
    world = simulate(disk_bytes=1)
    program = world.start(leak_per_second=LEAK)

    world.run(20)

    [note] = world.end().notes
    assert "over its cap of 1 B" in note
    assert len(program.attempts) > 18
    assert len(program.stored) == 10 > FEWEST_POINTS
    assert (program.stored[0], program.stored[-1]) == (1, len(program.attempts))


def test_long_run_keeps_a_bounded_number_of_checkpoints(simulate):
    world = simulate()
    program = world.start()

    for _ in range(KEPT_CHECKPOINTS + 10):
        world.watcher.request_checkpoints()
        world.run(0.1)

    assert len(program.attempts) > len(program.stored) == KEPT_CHECKPOINTS


def test_disk_cap_costs_ended_workers_before_it_cuts_into_a_live_series(simulate):
    world = simulate(disk_bytes=35_000)
    program = world.start()
    first, second = workers = [world.start("worker") for _ in range(2)]
    world.run(2)
    for each in workers:
        each.is_running = False
        world.run(0.1)
    assert first.stored

    world.run(20)

    assert (bool(first.stored), bool(second.stored)) == (False, True)
    assert len(program.stored) >= 20
    assert world.end().notes == []


def test_short_lived_workers_leave_only_their_units_behind(simulate):
    world = simulate()
    world.start(units_per_second=0)

    for _ in range(20):
        worker = world.start("worker")
        world.run(0.25)
        assert worker.stored
        worker.is_running = False

    journal = world.end()
    assert not list(world.watcher.folder.glob("process-*"))
    assert (len(journal.members), journal.units, journal.fleeting_units) == (1, 100, 100)


def test_latest_ended_workers_are_kept_and_so_is_one_killed_for_memory(simulate):
    world = simulate()
    program, victim = world.start(units_per_second=0), world.start("worker")
    world.run(0.25)
    world.oom_kill(victim)
    world.run(0.1)

    workers = []
    for _ in range(ENDED_PROCESSES_KEPT + 2):
        workers.append(world.start("worker"))
        world.run(3)
        workers[-1].is_running = False
    world.run(0.1)

    journal = read_journal(world.watcher.folder)
    kept = [each for each in [victim, *workers] if each.stored]
    assert kept == [victim, *workers[-(ENDED_PROCESSES_KEPT - 1) :]]
    assert {each.pid for each in journal.members} == {each.pid for each in [program, *kept]}
    assert journal.ending == "A worker was killed for memory (OOM)."


def test_oom_kill_is_attributed_to_the_worker_and_not_to_the_parent_that_follows(simulate):
    world = simulate()
    world.start()
    worker = world.start("worker")
    world.run(1)

    world.oom_kill(worker)

    assert [each.pid for each in world.end(1).members if each.was_oom_killed] == [worker.pid]


@pytest.mark.parametrize(
    ("status", "is_oom", "ending", "notes"),
    [
        (0, False, None, []),
        (-signal.SIGTERM, False, None, ["The program was ended by SIGTERM after 10 s."]),
        (-signal.SIGKILL, False, "The program was ended by SIGKILL after 10 s.", []),
        (-signal.SIGKILL, True, "The program was killed for memory (OOM) after 10 s.", []),
        (137, True, "The program was killed for memory (OOM) after 10 s.", []),
    ],
)
def test_journal_says_how_the_run_ended(simulate, status, is_oom, ending, notes):
    world = simulate()
    program = world.start()
    world.run(10)
    if is_oom:
        world.oom_kill(program)

    journal = world.end(status)

    assert (journal.ending, journal.notes, journal.is_closed) == (ending, notes, True)
    assert (journal.seconds, journal.units) == (10, 200)


@pytest.mark.parametrize(
    ("outcome", "stays_on", "warnings"),
    [
        (errno.EIO, False, ["The probe is now off, and the program goes on without it."]),
        (errno.ENOSPC, True, ["Stanch will try again."]),
        (errno.ENOMEM, True, []),
    ],
)
def test_third_failure_turns_the_probe_off_unless_disk_or_memory_was_short(
    simulate, outcome, stays_on, warnings
):
    world = simulate()
    program = world.start()
    program.outcome = outcome

    world.run(5)

    assert len(program.attempts) > 3 if stays_on else len(program.attempts) == 3
    assert world.watcher.processes[0].is_probe_on is stays_on
    assert [each.rpartition(". ")[2] for each in world.warnings] == warnings
    assert world.end().members[0].obstacle


def test_worker_that_does_not_answer_holds_up_nobody(simulate):
    world = simulate()
    program, stuck = world.start(), world.start("worker")
    stuck.tick = lambda now: None

    world.run(10)

    assert stuck.control.requested == 1
    assert len(program.stored) > FEWEST_POINTS


def test_exec_is_noticed_when_a_checkpoint_is_overdue(simulate):
    world = simulate()
    program = world.start()
    world.run(1)

    program.has_probe = False
    world.run(3)

    [warning] = world.warnings
    assert warning.startswith("The program replaced itself with exec().")
    assert world.watcher.processes == []


def test_error_of_the_watchers_own_never_escapes_and_ends_the_probing(simulate):
    world = simulate()
    program = world.start()
    program.resident_bytes = lambda: 1 / 0

    world.run(0.5)
    assert world.warnings == []
    world.run(1)

    [warning] = world.warnings
    assert warning.startswith("Stanch failed with ZeroDivisionError")
    assert not world.watcher.processes[0].is_probe_on


def test_processes_beyond_the_most_are_not_watched(simulate):
    world = simulate()

    for _ in range(MOST_PROCESSES + 1):
        world.start("worker")

    assert len(world.watcher.processes) == MOST_PROCESSES
    assert world.end().notes == [f"Only {MOST_PROCESSES} processes at a time were watched."]


def test_control_page_of_another_release_is_refused(simulate):
    world = simulate()

    world.start(extra_page_bytes=8)

    assert not world.watcher.processes
