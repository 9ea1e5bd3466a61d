"""Whether rates are per unit or per second, and which part of a run is judged."""

import math

import pytest

from stanch._model.recording import positions, thin_out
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


@pytest.mark.parametrize(("age_share", "causes"), [(0.25, ["backlog"]), (0.5, [])])
def test_growth_that_is_slowly_worked_off_counts_only_as_a_backlog(age_share, causes):
    """Entries that are only loaded have a mean age of half the time so far. Those of a backlog are younger."""

    def waiting(second):
        return 10 * min(second, 100) - 5 * max(second - 100, 0)

    run = recording(seconds=240, checkpoints=30).with_clock()
    run.holder("agent.jobs", entries=waiting, site="agent.py:9")

    report = run.aged("agent.jobs[*]", per_unit(age_share)).report()

    assert [each.cause for each in report.leaks] == causes
    assert any("shrank for the rest of the run" in note for note in report.notes) == bool(causes)


@pytest.mark.parametrize(("works_until", "verdict"), [(140, "leak"), (240, "steady")])
def test_growth_that_stops_is_a_leak_only_if_the_work_stops_too(works_until, verdict):
    run = recording(seconds=240).holder("agent.history", entries=lambda second: min(second, 140))

    report = run.vitals(allocated_bytes=lambda second: MIB * min(second, works_until)).report()

    assert report.verdict == verdict
    assert any("fell idle" in note for note in report.notes) == (verdict == "leak")


@pytest.mark.parametrize(("pauses_at", "verdict"), [(100, "steady"), (0, "steady"), (15, "leak")])
def test_growth_before_a_longer_idle_time_is_loading_unless_it_came_in_bursts(pauses_at, verdict):
    def done(second):
        return min(second, 100) - min(max(min(second, 100) - pauses_at, 0), 20)

    run = recording(seconds=240, checkpoints=36).holder("agent.corpus", entries=done)

    report = run.vitals(allocated_bytes=lambda second: MIB * done(second)).report()

    assert report.verdict == verdict


def test_shutdown_that_has_only_begun_does_not_hide_a_leak():
    run = recording(seconds=240)

    run.holder("agent.history", entries=lambda second: second if second < 240 else 160)

    assert run.report().verdict == "leak"


def in_import(run, module, since, until):
    stack = [f"{module}.py:2 in <module>", "<frozen importlib._bootstrap>:241", "agent.py:1"]
    run.objects("threads: main", "frame main")
    return run.tally("parked", lambda second: since < second <= until, "threads: main", stack)


def test_slow_imports_are_not_judged_however_few_modules_they_load():
    run = recording(seconds=60).holder("library.registry")
    for number in range(4):
        in_import(run, f"part{number}", 15 * number, 15 * (number + 1))

    report = run.report()

    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert "on imports" in report.reason


def test_work_after_a_slow_import_has_its_own_rate_and_forecast():
    run = in_import(recording(seconds=60, memory_limit_bytes=1000 * MIB), "tables", 0, 30)
    run.holder("library.tables", entries=lambda second: min(second, 30), each=MIB)

    report = run.holder("agent.history", each=1000).report()

    assert [each.holder for each in report.findings] == ["agent.history"]
    room = report.memory_limit_bytes - report.resident_bytes
    assert report.memory_forecast.seconds == pytest.approx(room / 1000, rel=0.05)


def test_program_that_does_its_work_inside_an_import_is_judged():
    run = in_import(recording(seconds=60), "worker", 0, 60)

    assert run.holder("agent.history").report().verdict == "leak"


@pytest.mark.parametrize(("first_unit_at", "verdict"), [(180, "steady"), (220, "inconclusive")])
def test_start_up_is_never_judged_once_units_flow(first_unit_at, verdict):
    run = recording(seconds=240).vitals(units=lambda second: 10 * max(second - first_unit_at, 0))

    report = run.holder("library.routes", entries=lambda at: min(at, first_unit_at)).report()

    assert (report.verdict, report.findings) == (verdict, [])


def test_a_long_wait_for_traffic_does_not_crowd_out_the_checkpoints_of_the_work():
    moments = [(60 * minute, 0) for minute in range(44)]
    moments += [(2640 + second, 50 * second) for second in range(1, 21)]

    kept = thin_out(moments, positions(moments))

    assert sum(units > 0 for _, units in kept) >= 18


@pytest.mark.parametrize(("kept_bytes", "verdict"), [(0, "steady"), (1000, "inconclusive")])
def test_five_checkpoints_can_clear_a_program_but_not_convict_it(kept_bytes, verdict):
    run = recording(seconds=16, checkpoints=5).holder("agent.history", each=kept_bytes)

    assert run.report().verdict == verdict


def test_a_slow_spike_that_is_given_back_is_no_leak():
    run = recording(seconds=240, checkpoints=36)

    run.holder(
        "agent.output", entries=lambda second: (second - 130) * (130 < second < 220), each=MIB
    )

    run.vitals(allocated_bytes=lambda second: 1000 * second + MIB * min(max(second - 130, 0), 85))

    assert run.report().verdict == "steady"


@pytest.mark.parametrize(("is_starved", "verdict"), [(True, "leak"), (False, "bounded")])
def test_growth_that_slows_only_because_the_machine_gets_busy_is_a_leak(is_starved, verdict):
    def worked(second):
        return 100 * (1 - math.exp(-second / 100))

    run = recording(seconds=240).holder("agent.history", entries=lambda at: 100 * worked(at))

    run.census(waited=lambda second: (second - worked(second)) * is_starved)

    assert run.report().verdict == verdict
