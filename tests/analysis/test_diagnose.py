"""The verdict on one process: its tolerance, its forecasts, its reasons and its notes."""

import struct

import pytest

from stanch._model.checkpoint import Source
from support.recordings import MIB, STARTING_BYTES, per_unit, recording


def test_leak_is_named_with_its_site_and_rate():
    report = recording(units=400).holder("agent.history", each=10_000, site="agent.py:7").report()

    [finding] = report.findings
    assert (report.verdict, report.warm_up_units) == ("leak", 100)
    assert (finding.holder, finding.kind, finding.holds) == ("agent.history", "container", "bytes")
    assert (finding.site.file, finding.site.line) == ("agent.py", 7)
    assert (finding.bytes_per_unit, finding.bytes_per_second) == (10_000, 100_000)
    assert report.notes == []


def test_program_that_keeps_nothing_is_steady():
    report = recording(units=400).holder("agent.history", entries=20).report()

    assert (report.verdict, report.findings, report.notes) == ("steady", [], [])


@pytest.mark.parametrize("units", [1, 5, 19])
@pytest.mark.parametrize("kept_bytes", [1000, 0])
def test_too_short_a_run_is_inconclusive(units, kept_bytes):
    report = recording(units=units).holder("agent.history", each=kept_bytes).report()

    assert (report.verdict, report.units, report.findings) == ("inconclusive", units, [])
    assert "at least 20 calls" in report.reason


@pytest.mark.parametrize(
    ("seconds", "checkpoints", "words"), [(2, 24, "too short"), (60, 4, "raise --cpu-budget")]
)
def test_reason_tells_a_short_run_from_one_with_few_checkpoints(seconds, checkpoints, words):
    report = recording(seconds=seconds, checkpoints=checkpoints).report()

    assert report.verdict == "inconclusive"
    assert words in report.reason


@pytest.mark.parametrize(("tolerance", "verdict"), [(2048, "steady"), (900, "leak")])
def test_tolerance_decides_and_the_holder_is_named_either_way(tolerance, verdict):
    run = recording(units=400, tolerance_bytes=tolerance).holder("agent.history", each=1000)

    report = run.report()

    assert report.verdict == verdict
    if verdict == "leak":
        assert report.findings[0].holder == "agent.history"
    else:
        assert report.notes == ["Within the tolerance: agent.history keeps 1.0 KiB per call."]


@pytest.mark.parametrize(("holders", "verdict"), [(1, "steady"), (2, "leak")])
def test_small_leaks_add_up_against_the_tolerance(holders, verdict):
    run = recording(units=400)
    for number in range(holders):
        run.holder(f"agent.log{number}", each=60)

    assert run.report().verdict == verdict


def test_findings_are_sorted_by_verdict_and_then_by_cost():
    run = recording(units=400)
    run.holder("agent.recent", each=90_000, cap=5000)
    run.holder("agent.small", each=2000).holder("agent.large", each=30_000)

    holders = [finding.holder for finding in run.report().findings]

    assert holders == ["agent.large", "agent.small", "agent.recent"]


def test_leak_forecasts_the_memory_limit():
    run = recording(units=400, memory_limit_bytes=STARTING_BYTES + 10_000_000)

    forecast = run.holder("agent.history", each=10_000).report().memory_forecast

    assert (forecast.units, forecast.seconds) == (600, 60)


def test_descriptors_are_a_leak_with_a_forecast_whatever_the_tolerance():
    run = recording(units=400, tolerance_bytes=MIB).census(descriptor_limit=1000)

    report = run.descriptors(per_unit(1)).report()

    assert (report.verdict, report.descriptor_forecast.units) == ("leak", 597)


def test_steady_report_says_where_the_heap_gained():
    run = recording(units=400).holder("agent.cache", "dict", entries=lambda unit: min(unit, 250))

    [note] = run.report().notes

    assert note == "Grew for a while, but not steadily to the end: agent.cache (1.4 MiB)."


def test_rate_that_rose_late_comes_with_its_average():
    run = recording(units=400)
    run.holder("agent.history", entries=lambda unit: unit + 9 * max(unit - 300, 0), each=1000)

    report = run.report()

    assert report.findings[0].bytes_per_unit == pytest.approx(10_000, rel=0.01)
    assert report.notes[0].startswith("The rate of agent.history is its latest.")


@pytest.mark.parametrize(
    ("vitals", "words"),
    [
        ({"faults": 1}, "could not be read"),
        ({"truncated": 1}, "over a million paths"),
        ({"lost_stacks": 1}, "call stacks filled up"),
        ({"sampler_repairs": 1}, "removed the allocation hook"),
        ({"sample_interval": 0}, "switched off"),
        ({"native_interval": 0}, "Another allocator"),
    ],
)
def test_what_the_probe_could_not_see_is_noted(vitals, words):
    [note] = recording(units=400).vitals(**vitals).report().notes

    assert words in note


def test_descriptors_are_not_judged_without_a_census():
    report = recording(units=400).descriptors(per_unit(1)).census(is_missing=True).report()

    assert report.verdict == "steady"
    assert "were not judged" in report.notes[0]


@pytest.mark.parametrize(
    ("units", "was_interrupted", "verdict"),
    [(5, False, "error"), (5, True, "inconclusive"), (400, False, "leak")],
)
def test_check_that_was_cut_short_keeps_the_verdict_that_it_reached(
    units, was_interrupted, verdict
):
    run = recording(units=units, failure="It raised.", was_interrupted=was_interrupted)

    report = run.holder("agent.history").report()

    assert (report.verdict, report.error) == (verdict, "It raised.")


def half_from_outside(process):
    """The probe takes the checkpoints of the first 200 units, and the rest are read from outside."""

    def mark(tables):
        if tables._at > 200:
            tables._sections["outside"] = [struct.pack("<2Q", Source.PROCESS, 0)]

    process.extras.append(mark)
    return process


def test_a_step_where_the_source_changes_is_no_growth():
    process = recording(units=400, checkpoints=48, command="run")
    process.holder("agent.table", entries=lambda at: 9000 if at > 200 else 1000)

    report = half_from_outside(process).report()

    assert (report.verdict, report.findings) == ("steady", [])
    assert not any("agent.table" in each for each in report.notes)


def test_a_leak_seen_from_both_sources_keeps_the_probes_line():
    process = recording(units=400, checkpoints=48, command="run")
    process.holder("agent.history", each=10_000, site="agent.py:7")

    report = half_from_outside(process).report()

    assert (report.verdict, report.findings[0].site.line) == ("leak", 7)
    assert not any("read from outside" in each for each in report.notes)


def test_a_leak_that_began_after_the_probe_failed():
    process = recording(units=400, checkpoints=48, command="run")
    process.holder("agent.history", each=10_000, entries=lambda at: max(at - 200, 0))

    report = half_from_outside(process).report()

    assert (report.verdict, report.findings[0].holder) == ("leak", "agent.history")
    assert any("read from outside" in each for each in report.notes)
