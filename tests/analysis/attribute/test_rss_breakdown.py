"""The split of resident memory, and growth that the other findings leave out."""

import pytest

from support.recordings import EACH_UNIT, MIB, noisy, per_unit, recording


@pytest.mark.parametrize("remainder", [700, -700])
def test_growth_of_resident_memory_is_split_into_its_parts(remainder):
    run = recording(units=100).holder("agent.history", each=10_000).native(per_unit(4000))
    run.gaps(per_unit(300)).unexplained(per_unit(remainder)).children(EACH_UNIT, each=9000)

    report = run.report()

    assert {name: rate.bytes_per_unit for name, rate in report.growth.items()} == {
        "resident": 14_300 + remainder,
        "python_heap": 10_000,
        "native": 4000,
        "fragmentation": 300,
        "unexplained": remainder,
        "children": 9000,
        "lasting": 14_300 + remainder,
    }
    assert report.unexplained_bytes_per_unit == remainder


def test_memory_of_the_probe_is_not_the_programs():
    run = recording(units=400).unexplained(per_unit(100_000)).vitals(probe_bytes=per_unit(100_000))

    report = run.report()

    assert (report.verdict, report.growth["resident"].bytes_per_unit) == ("steady", 0)


@pytest.mark.parametrize(
    ("kept_bytes", "holders"),
    [(2000, ["unexplained resident memory", "agent.kept"]), (50_000, ["agent.kept"])],
)
def test_unexplained_growth_is_a_finding_only_if_it_dwarfs_the_others(kept_bytes, holders):
    run = recording(units=400).holder("agent.kept", each=kept_bytes).unexplained(per_unit(100_000))

    assert [finding.holder for finding in run.report().findings] == holders


@pytest.mark.parametrize(("pointers", "is_named"), [(per_unit(1), True), (300, False), (0, False)])
def test_a_holder_with_ever_more_pointers_into_unexplained_memory_is_named(pointers, is_named):
    run = recording(units=400).unexplained(per_unit(100_000))
    run.holder("agent.log", each=4000).holder("agent.frames", each=2000)

    first, *others = run.tally("foreign", pointers, "agent.frames[*]").report().findings

    assert first.holder == "unexplained resident memory"
    assert ("agent.frames" in first.holds, "agent.frames" in first.advice) == (is_named, is_named)
    assert "agent.log" not in first.holds
    assert [each.bytes_per_unit for each in others] == [4000, 2000]


def test_heap_that_grows_with_no_one_holder_is_not_called_steady():
    run = recording(units=400).objects("modules:", entries=lambda unit: unit // 40)
    for number in range(10):
        run.objects(f"plugin{number}", count=lambda unit, n=number: unit > 40 * n, each=2_000_000)

    finding = run.finding()

    assert (finding.verdict, finding.holder) == ("leak", "Python objects in many places")
    assert finding.bytes_per_unit == pytest.approx(50_000, rel=0.2)


@pytest.mark.parametrize(
    ("allocated", "reserved", "holder"),
    [
        (per_unit(MIB), per_unit(MIB), "GPU tensors that no variable holds directly"),
        (MIB, per_unit(MIB), "torch's cache of GPU memory"),
        (MIB, MIB, "GPU memory outside torch's allocator"),
    ],
)
def test_innermost_gpu_counter_that_rises_is_blamed(allocated, reserved, holder):
    run = recording(units=400).census(gpu_bytes=per_unit(MIB))

    report = run.vitals(torch_allocated_bytes=allocated, torch_reserved_bytes=reserved).report()

    [finding] = report.findings
    assert (finding.holder, finding.gpu.bytes_per_unit, finding.bytes_per_unit) == (holder, MIB, 0)
    assert report.gpu["driver"].held_bytes == 400 * MIB


def test_memory_that_grows_in_ever_larger_steps_is_a_leak_at_its_line():
    run = recording(units=400).native(lambda unit: MIB * 2 ** unit.bit_length())

    finding = run.finding()

    assert (finding.verdict, finding.site.line, finding.pace.shape) == ("leak", 3, "staircase")


@pytest.mark.parametrize(("rises_at", "verdict"), [(200, "steady"), (340, "inconclusive")])
def test_a_large_step_is_explained_only_by_a_long_calm_after_it(rises_at, verdict):
    report = recording(units=400).native(lambda unit: 500 * MIB * (unit > rises_at)).report()

    assert report.verdict == verdict
    assert any("native memory changed by 500" in each for each in report.notes) == (
        verdict == "steady"
    )


@pytest.mark.parametrize("spread", [1, 30])
def test_the_stated_bound_follows_the_noise_and_a_leak_of_twice_as_much_shows(spread):
    def run(bytes_per_unit):
        entries = noisy(lambda unit: 200 + bytes_per_unit * unit / 10_000, spread=spread, seed=1)
        return recording(units=400).holder("agent.jobs", entries=entries).report()

    bound = run(0).smallest_visible_bytes

    assert 100 * spread < bound < 1000 * spread
    assert run(2 * bound).verdict != "steady"


@pytest.mark.parametrize(("filled_until", "verdict"), [(400, "leak"), (250, "steady")])
def test_a_few_large_blocks_are_judged_by_how_they_fill(filled_until, verdict):
    def blocks(unit):
        return MIB * (4 * (unit > 120) + (unit > 230))

    run = recording(units=400).native(blocks)

    report = run.unexplained(lambda unit: 12_000 * min(unit, filled_until) - blocks(unit)).report()

    assert report.verdict == verdict
    assert [(it.site.line, it.bytes_per_unit) for it in report.findings] == [(3, 12_000)] * (
        verdict == "leak"
    )


@pytest.mark.parametrize(("grows_until", "verdict"), [(400, "leak"), (200, "steady")])
def test_one_child_process_that_keeps_growing_is_a_finding(grows_until, verdict):
    run = recording(units=400).children(1, "node", each=lambda unit: MIB * min(unit, grows_until))

    report = run.report()

    assert report.verdict == verdict
    assert [each.cost.value for each in report.findings] == [MIB] * (verdict == "leak")
    assert any("child processes changed" in each for each in report.notes) == (verdict == "steady")
