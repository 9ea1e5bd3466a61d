"""The split of resident memory, and growth that the other findings leave out."""

import pytest

from support.recordings import EACH_UNIT, MIB, per_unit, recording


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
