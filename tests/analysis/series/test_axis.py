"""Whether rates are per unit or per second, and which part of a run is judged."""

import pytest

from support.recordings import MIB, per_unit, recording


def test_run_that_counts_units_has_both_rates():
    report = recording(units=400, seconds=20).holder("agent.history", each=1000).report()

    [finding] = report.findings
    assert report.unit_name == "unit"
    assert (finding.bytes_per_unit, finding.bytes_per_second) == (1000, 20_000)


def test_run_without_units_is_judged_per_second():
    report = recording(seconds=240).holder("agent.history", each=1000).report()

    [finding] = report.findings
    assert (report.unit_name, report.units, report.warm_up_units) == ("second", None, None)
    assert (finding.bytes_per_unit, finding.bytes_per_second) == (None, 1000)


@pytest.mark.parametrize(("limit", "verdict"), [(1000 * MIB, "leak"), (10**12, "inconclusive")])
def test_short_run_is_judged_only_if_memory_raced_to_its_limit(limit, verdict):
    run = recording(seconds=2, memory_limit_bytes=limit)

    assert run.holder("agent.pages", entries=per_unit(300), each=MIB).report().verdict == verdict


def importing_until(last_second):
    """A minute's run, in which a library's registry grows for as long as modules are imported."""
    run = recording(seconds=60, imports=3000)
    run.objects("modules:", entries=lambda second: 50 * min(second, last_second))
    return run.holder("library.registry", entries=lambda second: 50 * min(second, last_second))


def test_time_spent_on_imports_is_left_out():
    report = importing_until(30).report()

    assert (report.verdict, report.checkpoints) == ("steady", 13)


def test_run_that_never_finished_its_imports_is_inconclusive():
    assert importing_until(60).report().verdict == "inconclusive"


def test_leak_after_the_last_unit_is_judged_per_second():
    run = recording(seconds=240).vitals(units=lambda second: 10 * min(second, 90))
    run.holder("agent.history", entries=lambda second: max(second - 90, 0))

    report = run.report()

    assert (report.verdict, report.unit_name) == ("leak", "second")
    assert "Its units ended early in the run, so rates are per second." in report.notes


@pytest.mark.parametrize(("command", "verdict"), [("run", "leak"), ("check", "steady")])
def test_script_that_lets_go_just_before_it_ends_still_leaked(command, verdict):
    run = recording(units=400, command=command)

    report = run.holder("agent.history", entries=lambda unit: unit * (unit < 380)).report()

    assert report.verdict == verdict
    assert any("let go of this memory" in note for note in report.notes) == (verdict == "leak")


@pytest.mark.parametrize(("works_until", "verdict"), [(140, "leak"), (240, "steady")])
def test_growth_that_stops_is_a_leak_only_if_the_work_stops_too(works_until, verdict):
    run = recording(seconds=240).holder("agent.history", entries=lambda second: min(second, 140))

    report = run.vitals(allocated_bytes=lambda second: MIB * min(second, works_until)).report()

    assert report.verdict == verdict
    assert any("fell idle" in note for note in report.notes) == (verdict == "leak")
