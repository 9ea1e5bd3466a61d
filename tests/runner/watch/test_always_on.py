"""What a watcher that is always on spends, and when. These tests use the fake clock of conftest.py."""

import random
from itertools import pairwise

import pytest

from stanch._analysis.series.trend import FEWEST_POINTS
from stanch._model.journal import read_journal
from stanch._runner.watch.always_on import ARMED_SAMPLE_RATE, SPARSE_SAMPLE_RATE, AlwaysOnQueue
from stanch._runner.watch.budget import AlwaysOnBudget, Priority
from stanch._runner.watch.growth_alarm import PATIENCE_SECONDS, GrowthAlarm
from stanch._system.memory import Allowance

MIB = 1 << 20
COST = 0.25


def start(world, role="", resident=80 * MIB, **behaviour):
    return world.start(role, capture_seconds=COST, resident=resident, **behaviour)


def sampler(process):
    control = process.control
    rates = {ARMED_SAMPLE_RATE: "armed", SPARSE_SAMPLE_RATE: "sparse"}
    return "resting" if control.is_calm else rates[control.sample_rate]


def test_a_calm_program_rests_and_earns_each_checkpoint_before_it_is_taken(simulate):
    world = simulate(is_always_on=True)
    program = start(world)

    world.run(280)

    assert sampler(program) == "resting"
    assert len(program.attempts) == 2
    assert min(b - a for a, b in pairwise([0, *program.attempts])) >= COST / 0.002
    assert world.watcher.rest_seconds >= 1


def test_an_idle_program_gets_one_checkpoint_and_no_more(simulate):
    world = simulate(is_always_on=True, cpu_share=0.1)
    program = start(world, units_per_second=0)

    world.run(80)

    assert len(program.attempts) == 1


def test_a_leak_arms_the_sampler_gets_a_diagnosis_and_stands_down(simulate):
    world = simulate(is_always_on=True)
    program = start(world, leak_per_second=MIB // 8)

    world.run(30)
    assert (sampler(program), world.watcher.news_count) == ("armed", 0)

    world.run(50)
    assert len(program.stored) == FEWEST_POINTS + 1
    assert (sampler(program), world.watcher.news_count) == ("sparse", 1)

    world.run(100)
    assert (sampler(program), program.attempts_after(80)) == ("sparse", 0)


def test_one_of_many_leaking_workers_gets_a_whole_series_and_it_is_the_fastest(simulate):
    world = simulate(is_always_on=True)
    workers = [start(world, "worker", leak_per_second=MIB // share) for share in (8, 8, 8, 4)]

    world.run(90)

    assert [len(each.stored) for each in workers] == [0, 0, 0, FEWEST_POINTS + 1]
    assert [sampler(each) for each in workers] == ["resting"] * 3 + ["sparse"]


def test_a_leak_too_small_for_the_alarm_is_found_by_the_calm_checkpoints(simulate):
    world = simulate(is_always_on=True, cpu_share=0.1)
    program, states = start(world, leak_per_second=1000), []

    for _ in range(30):
        world.run(5)
        states.append(sampler(program))

    assert list(dict.fromkeys(states)) == ["resting", "armed", "sparse"]


@pytest.mark.parametrize(("share", "is_taken"), [(0.4, False), (0.6, True)])
def test_only_growth_in_the_second_half_of_the_way_to_a_limit_overrides_the_budget(
    simulate, share, is_taken
):
    world = simulate(is_always_on=True)
    calm, growing = start(world, "worker"), start(world, "worker")
    world.run(1)
    growing.resident += 5 * MIB
    world.run(1)

    world.watcher.note_step_to_limit(share)
    world.run(1)

    assert (len(calm.attempts), len(growing.attempts)) == (0, is_taken)


def test_a_user_who_attaches_gets_a_verdict_in_seconds(simulate):
    world = simulate(is_always_on=True)
    program = start(world)
    world.run(5)

    world.watcher.hurry(10)
    world.run(9)
    assert len(program.attempts) > FEWEST_POINTS
    assert sampler(program) == "armed"

    world.run(2)
    assert sampler(program) == "resting"


def test_the_journal_lists_a_new_process_at_once_and_keeps_few_floors(simulate):
    world = simulate(is_always_on=True)
    start(world)
    world.run(150)

    start(world, "worker")
    world.run(1.1)

    old, new = read_journal(world.watcher.folder).members
    assert (len(old.floors), new.role) == (24, "worker")
    assert old.floors[0].seconds < 5 < 145 < old.floors[-1].seconds


def first_ring(resident_at, seconds=900, alarm=None, since=0):
    alarm = alarm or GrowthAlarm(0)
    for now in range(since, seconds):
        alarm.follow(now, round(resident_at(now)))
        if alarm.is_ringing:
            return now
    return None


@pytest.mark.parametrize("seed", range(5))
def test_work_in_flight_loads_and_spikes_do_not_ring_the_alarm(seed):
    dice = random.Random(seed)
    loads = [dice.randrange(10), dice.randrange(10, 20), dice.randrange(200, 800)]

    def resident(now):
        spike = 300 * MIB * (dice.random() < 0.05)
        return 80 * MIB + 40 * MIB * sum(now >= at for at in loads) + dice.randrange(MIB) + spike

    assert first_ring(resident) is None


@pytest.mark.parametrize(("per_second", "within"), [(MIB, 21), (50_000, 45), (10_000, 150)])
def test_steady_growth_rings_the_alarm(per_second, within):
    assert first_ring(lambda now: 80 * MIB + per_second * now) <= within


def test_a_long_peak_does_not_hide_a_later_leak_below_its_height():
    def resident(now):
        return 900 * MIB if now < 30 else 80 * MIB + max(now - 200, 0) * MIB

    assert 200 < first_ring(resident) < 225


@pytest.mark.parametrize(("later_pace", "rings"), [(1, False), (0.2, False), (10, True)])
def test_a_diagnosed_leak_rings_again_only_if_it_speeds_up(later_pace, rings):
    def resident(now):
        return 80 * MIB + (min(now, 600) + max(now - 600, 0) * later_pace) * MIB / 8

    alarm = GrowthAlarm(0)
    rang_at = first_ring(resident, alarm=alarm)
    alarm.note_diagnosis()

    again = first_ring(resident, alarm=alarm, since=rang_at + 1)
    assert (again is not None and 600 < again < 600 + PATIENCE_SECONDS) is rings
    assert rings or again is None


def test_diagnoses_without_end_cost_no_more_than_the_budget_and_its_overdraft():
    budget, spent = AlwaysOnBudget(0.01), 0
    for now in range(86400):
        if budget.allows(now, Priority.FIRST_VERDICT, 2):
            budget.charge_capture(now, 2)
            spent += 2

    assert 800 < spent <= 0.01 * (86400 + 1200) + 2


@pytest.mark.parametrize(("free_share", "looks"), [(0.9, 1), (0.3, 7)])
def test_looks_at_rises_are_limited_even_near_the_limit(free_share, looks):
    budget, taken = AlwaysOnBudget(0.01), 0
    budget.charge_launcher(1, 0)
    while budget.allows_look(Allowance(1000, round(1000 * free_share), is_cgroup=True)):
        budget.charge_capture(1, 1)
        taken += 1

    assert taken == looks


def test_the_steps_to_the_limit_count_again_after_a_spike(monkeypatch):
    queue, steps = AlwaysOnQueue(AlwaysOnBudget(0.01), 1000), []
    monkeypatch.setattr(queue, "note_step_to_limit", lambda _, now, share: steps.append(now))

    for now, used in enumerate([950, 900, 940, 200, 600], 1):
        queue.follow([], now, Allowance(1000, 1000 - used, is_cgroup=True))

    assert steps == [1, 5]
