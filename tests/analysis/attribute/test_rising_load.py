"""Work in flight grows with the traffic as a leak does, but its objects do not age."""

import pytest

from support.recordings import per_unit, recording


def tasks(age):
    run = recording(seconds=240).tasks("handle", per_unit(10), each=2000)
    return run if age is None else run.aged("frames: handle", age)


def test_tasks_that_multiply_and_stay_young_are_traffic():
    report = tasks(age=0.25).report()

    assert (report.verdict, report.findings) == ("steady", [])
    [note] = report.notes
    assert note.startswith("Grew with the traffic, which is no leak: tasks running handle")
    assert note.endswith("about 0.2 s old.")


@pytest.mark.parametrize(
    "age",
    [per_unit(1 / 2), per_unit(1 / 50), None],
    ids=["never end", "backlog", "recorded without ages"],
)
def test_tasks_that_age_are_a_finding(age):
    assert tasks(age).report().verdict == "leak"


def test_a_leak_beside_rising_traffic_is_still_named():
    run = tasks(age=0.25).holder("agent.history", site="agent.py:9")

    finding = run.aged("agent.history[*]", per_unit(1 / 2)).finding()

    assert (finding.verdict, finding.holder) == ("leak", "agent.history")


@pytest.mark.parametrize(("power", "verdict"), [(1, "leak"), (2, "steady")])
def test_young_entries_are_traffic_only_if_the_throughput_rose(power, verdict):
    """At an even throughput, they are a transcript that is copied whole at each step."""
    run = recording(seconds=240).vitals(units=lambda second: second**power)

    run.holder("agent.entries", site="agent.py:9", entries=lambda second: second**power)

    assert run.aged("agent.entries[*]", 0.1).report().verdict == verdict
