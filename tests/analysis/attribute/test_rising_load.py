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


def ramping():
    """The requests per second rise evenly, to 480."""
    return recording(seconds=240).vitals(units=lambda second: second**2)


@pytest.mark.parametrize(
    ("entries", "age", "verdict"),
    [
        pytest.param(per_unit(2), 0.5, "steady", id="one for each request in flight"),
        pytest.param(lambda at: at**2, 0.5, "leak", id="copied now and then"),
        pytest.param(lambda at: 10**5 + at**2, 0.001, "leak", id="copied by each request"),
    ],
)
def test_young_entries_are_traffic_only_in_proportion_to_it(entries, age, verdict):
    run = ramping().holder("agent.entries", site="agent.py:9", entries=entries)

    assert run.aged("agent.entries[*]", age).report().verdict == verdict


def test_young_entries_at_an_even_throughput_are_a_transcript_that_is_copied():
    run = recording(units=400, command="run").holder("agent.entries", site="agent.py:9")

    assert run.aged("agent.entries[*]", 0.5).report().verdict == "leak"


@pytest.mark.parametrize(("sockets", "verdict"), [(10, "steady"), (50, "leak")])
def test_sockets_and_small_tables_follow_the_tasks_in_flight(sockets, verdict):
    run = tasks(age=0.25).holder("agent.connections", entries=per_unit(10), each=100)

    run.descriptors(per_unit(sockets), "socket on port 8000").census(descriptor_limit=10**6)

    assert run.report().verdict == verdict


def test_blocks_that_python_reuses_do_not_make_young_tasks_look_old():
    run, path = tasks(age=0.25), "frames: handle.<locals>.context"
    run.objects(path, "_contextvars:Context", count=per_unit(10), each=400, site="agent.py:3")

    assert run.aged(path, per_unit(1 / 2)).report().verdict == "steady"


def test_tasks_that_never_end_are_a_leak_however_fresh_their_data():
    run, path = tasks(age=per_unit(1 / 2)), "frames: handle.<locals>.reply"
    run.objects(path, "bytes", count=per_unit(10), each=20_000, site="agent.py:4")

    assert run.aged(path, 0.5).report().verdict == "leak"
