"""Garbage is a finding only when the collector is off, or will come too late."""

import pytest

from support.recordings import EACH_UNIT, MIB, per_unit, recording


def cycles(generation="young", count=EACH_UNIT, each=20_000):
    """Agents that are garbage, each with a tool that refers back to it."""
    run, agent = recording(units=400), f"garbage {generation}: Agent"
    run.objects(agent, count=count, each=each, site="agent.py:9")
    run.objects(f"{agent}.tools", "list", count=count)
    run.objects(f"{agent}.tools[*]", "Tool", count=count)
    return run.link(f"{agent}.tools[*]", agent, through=".agent", count=count)


@pytest.mark.parametrize("vitals", [{"gc_enabled": 0}, {"gc_young_threshold": 0}])
def test_cycles_leak_while_the_collector_is_off(vitals):
    finding = cycles().vitals(**vitals).finding()

    assert (finding.verdict, finding.kind, finding.site.line) == ("leak", "cycle", 9)
    assert finding.holder == "reference cycle Tool.agent -> Agent.tools[*]"
    assert "collector is off" in finding.holds
    assert finding.advice.startswith("Break the cycle at Tool.agent")


def test_program_that_runs_the_collector_by_hand_is_steady():
    assert cycles(count=lambda unit: unit % 70).vitals(gc_enabled=0).report().verdict == "steady"


def test_frozen_cycles_leak():
    finding = cycles("frozen").finding()

    assert finding.verdict == "leak"
    assert "gc.freeze()" in finding.holds


@pytest.mark.parametrize(
    ("threshold", "verdict"), [(2000, "steady"), (9000, "bounded"), (1_000_000, "leak")]
)
def test_verdict_depends_on_the_size_of_the_pile_when_the_collector_next_runs(threshold, verdict):
    run = cycles().vitals(gc_young_threshold=threshold, gc_young_count=per_unit(3))

    report = run.report()

    assert report.verdict == verdict
    for finding in report.findings:
        assert finding.cap_bytes == pytest.approx(threshold / 3 * 20_000, rel=0.01)


@pytest.mark.parametrize(("old_objects", "verdict"), [(1000, "steady"), (10**6, "leak")])
@pytest.mark.parametrize("pending", [per_unit(3), -1], ids=["generational", "incremental"])
def test_old_cycles_wait_longer_in_a_larger_heap(pending, old_objects, verdict):
    run = cycles("old").vitals(gc_young_runs=per_unit(0.2))

    run.vitals(gc_long_lived=old_objects, gc_long_lived_pending=pending)

    assert run.report().verdict == verdict


def test_increment_that_counts_as_no_run_does_not_make_the_wait_endless():
    run = cycles("old").vitals(gc_young_count=lambda unit: 300 + unit if unit < 300 else 0)

    run.vitals(gc_long_lived=lambda unit: 1000 + unit, gc_long_lived_pending=-1)

    assert run.report().verdict == "steady"


def test_large_pile_that_was_seen_to_be_collected_is_bounded_at_its_peak():
    run = cycles(count=lambda unit: unit % 100, each=MIB // 2).vitals(gc_young_runs=per_unit(0.01))

    finding = run.finding()

    assert (finding.verdict, finding.cap_bytes) == ("bounded", max(finding.history_bytes))
    assert finding.bytes_per_unit == pytest.approx(MIB // 2, rel=0.01)


def test_native_memory_of_garbage_is_counted_with_the_cycle_alone():
    run = cycles().vitals(gc_enabled=0).native(per_unit(80_000), owner="garbage young: Agent")

    assert run.finding().bytes_per_unit == pytest.approx(100_000, rel=0.01)
