import random

import pytest

from stanch._metrics.growth_rate import MemoryHistory
from stanch._supervise import policy
from stanch._supervise.policy import InstanceVitals, Reason, RecycleLimits
from stanch._system.memory import Allowance

MB = 1_000_000
ROOMY = Allowance(10_000 * MB, 9_000 * MB, is_cgroup=True)


def vitals(size, rate=0, **others):
    others = {"age_seconds": 60, "start_bytes": 100 * MB, "start_seconds": 6, **others}
    return InstanceVitals(resident_bytes=size * MB, bytes_per_second=rate * MB, **others)


def cgroup(free):
    return Allowance(1000 * MB, free * MB, is_cgroup=True)


@pytest.mark.parametrize(
    ("limits", "instance", "memory", "reason"),
    [
        (RecycleLimits(), vitals(900, 50), ROOMY, None),
        (RecycleLimits(500 * MB), vitals(499), ROOMY, None),
        (RecycleLimits(500 * MB), vitals(500), None, Reason.MEMORY),
        (RecycleLimits(500 * MB), vitals(410, 10), ROOMY, None),
        (RecycleLimits(500 * MB), vitals(430, 10), ROOMY, Reason.FORECAST),
        (RecycleLimits(500 * MB), vitals(430, 10, start_seconds=1), ROOMY, None),
        # A second of warm-up says little about the next eight.
        (RecycleLimits(500 * MB), vitals(200, 90, age_seconds=1), ROOMY, None),
        # With no room for a replacement, going early would only shorten its life.
        (RecycleLimits(500 * MB), vitals(430, 10), cgroup(free=250), None),
        (RecycleLimits(), vitals(800), cgroup(free=99), Reason.CGROUP),
        (RecycleLimits(), vitals(800, 50), cgroup(free=120), Reason.CGROUP),
        (
            RecycleLimits(),
            vitals(600, burst_bytes_per_second=500 * MB),
            cgroup(free=300),
            Reason.CGROUP,
        ),
        (RecycleLimits(), vitals(110), cgroup(free=50), None),
        (RecycleLimits(), vitals(800), Allowance(1000 * MB, 50 * MB, is_cgroup=False), None),
        (RecycleLimits(leaked_bytes=MB), vitals(200, leaked_bytes=MB), ROOMY, Reason.LEAKED),
        (RecycleLimits(units=10), vitals(200, units=9), ROOMY, None),
        (RecycleLimits(units=10), vitals(200, units=10), ROOMY, Reason.UNITS),
        (RecycleLimits(age_seconds=60), vitals(200), ROOMY, Reason.AGE),
    ],
)
def test_triggers(limits, instance, memory, reason):
    trigger = policy.recycle_trigger(limits, instance, memory)

    assert (trigger and trigger.reason) == reason


def test_a_replacement_needs_room_for_itself_and_for_the_growth_meanwhile():
    assert policy.fits_beside(vitals(500), cgroup(free=200))
    assert not policy.fits_beside(vitals(500), cgroup(free=199))
    assert not policy.fits_beside(vitals(500, 10), cgroup(free=270))
    assert policy.fits_beside(vitals(500, 10), cgroup(free=280))


def test_harsher_measures_come_later_as_memory_runs_out():
    assert not policy.must_make_room(vitals(500), cgroup(free=60))
    assert policy.must_make_room(vitals(500, 40), cgroup(free=60))
    assert policy.must_make_room(vitals(500), cgroup(free=40))
    assert not policy.is_exhausted(cgroup(free=40))
    assert policy.is_exhausted(cgroup(free=10))


def test_the_nearest_limit_says_how_far_an_instance_has_come():
    assert policy.share_used(RecycleLimits(), vitals(300)) == 0
    assert policy.share_used(RecycleLimits(500 * MB), vitals(300)) == 0.5
    assert policy.share_used(RecycleLimits(500 * MB, age_seconds=80), vitals(300)) == 0.75
    assert policy.share_used(RecycleLimits(units=10), vitals(300, units=99)) == 1


def test_delays_double_up_to_half_a_minute():
    assert [policy.delay_after(n) for n in (1, 2, 3, 7, 100_000)] == [0.5, 1, 2, 30, 30]


@pytest.mark.parametrize("seed", range(20))
def test_a_steady_leak_is_handed_over_just_short_of_the_limit(seed):
    chance = random.Random(seed)
    start, rate = chance.uniform(1, 30), chance.uniform(0.5, 20)
    limit = 100 + rate * start * chance.uniform(2.5, 10) + rate * 3
    history, now = MemoryHistory(), 0.0
    while True:
        now += 0.1
        size = 100 + rate * now
        history.add(now, round(size * MB))
        seen = history.bytes_per_second(max(policy.lead_seconds(start) / 2, 2)) / MB
        instance = vitals(size, seen, age_seconds=now, start_seconds=start)
        if policy.recycle_trigger(RecycleLimits(round(limit * MB)), instance, None):
            break

    assert limit - rate * (start / 4 + 1) < size + rate * start < limit


@pytest.mark.parametrize(
    ("shape", "rate"),
    [
        (lambda t: 1000 * t, 1000),
        (lambda t: 5000, 0),
        (lambda t: 90_000 - 1000 * t, 0),
        (lambda t: 50_000 * (t > 25), 0),
        (lambda t: 1000 * (t % 10), 0),
    ],
    ids=["leak", "flat", "falling", "one jump", "sawtooth"],
)
def test_only_sustained_growth_counts(shape, rate):
    history = MemoryHistory()
    for step in range(121):
        history.add(step / 4, round(shape(step / 4)))

    assert history.bytes_per_second(10) == pytest.approx(rate)
