"""Which path is blamed for growth in the Python heap, and which growth is not a leak."""

import random

import pytest

from support.recordings import EACH_UNIT, noisy, per_unit, recording, wandering


def distinct_draws(choices):
    """How many different keys there are after each unit, when each unit draws one at random."""
    draws = random.Random(1).choices(range(choices), k=1000)
    return lambda unit: len(set(draws[:unit]))


HEALTHY = {
    "late load": lambda unit: 500 * (unit > 300),
    "sawtooth of 17": lambda unit: unit % 17,
    "sawtooth of 50": lambda unit: unit % 50,
    "sawtooth of 101": lambda unit: unit % 101,
    "sawtooth of 210": lambda unit: unit % 210,
    "hand-written cache that has filled": lambda unit: min(unit, 250),
    "backlog that wanders": wandering(200, seed=3),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_use_is_steady(name):
    report = recording(units=400).holder("agent.batch", entries=HEALTHY[name]).report()

    assert report.verdict == "steady"


@pytest.mark.parametrize(("left_behind", "verdict"), [(0, "steady"), (500, "inconclusive")])
def test_objects_that_the_last_checkpoint_reaches_by_a_new_path_are_no_growth(left_behind, verdict):
    run = recording(seconds=50, checkpoints=5)
    run.holder("agent.settings", entries=lambda second: 500 if second < 50 else left_behind)
    run.objects("frames: close.settings", count=lambda second: second >= 50, each=5_000_000)

    assert run.report().verdict == verdict


def test_memo_over_a_fixed_vocabulary_passes():
    run = recording(units=400).holder("agent.memo", "dict", entries=distinct_draws(120))

    assert run.report().verdict in ("steady", "bounded")


@pytest.mark.parametrize("seed", range(3))
def test_leak_is_found_under_the_noise_of_requests_in_flight(seed):
    run = recording(units=400).holder("agent.jobs", entries=noisy(EACH_UNIT, spread=10, seed=seed))

    finding = run.finding()

    assert finding.verdict == "leak"
    assert finding.bytes_per_unit == pytest.approx(10_000, rel=0.1)


def test_growth_that_struck_twice_is_inconclusive_and_named():
    run = recording(units=120).holder("agent.failures", entries=per_unit(1 / 50), each=100_000)

    report = run.report()

    assert (report.verdict, report.findings[0].holder) == ("inconclusive", "agent.failures")
    assert "more --units" in report.reason


def test_leak_that_starts_after_a_long_warm_up_has_its_own_rate():
    run = recording(units=400)
    run.holder("agent.history", entries=lambda unit: unit + 9 * min(unit, 190), each=5000)

    finding = run.finding()

    assert (finding.verdict, finding.bytes_per_unit) == ("leak", 5000)


def test_lists_in_a_fixed_set_of_sessions_are_blamed_rather_than_the_sessions():
    run = recording(units=400).holder("agent.sessions", "dict", holds="Session", entries=30)

    finding = run.holder("agent.sessions[*].messages").finding()

    assert (finding.holder, finding.holds) == ("agent.sessions[*].messages", "bytes (in a Session)")


def arriving_sessions(messages):
    """A hundred sessions that arrive at random, and their lists of messages."""
    run, sessions = recording(units=1000), distinct_draws(100)
    run.objects("agent.sessions", "dict", entries=sessions)
    run.objects("agent.sessions[*]", "list", count=sessions, entries=messages)
    return run.objects(
        "agent.sessions[*][*]", "bytes", count=messages, each=20_000, site="agent.py:7"
    )


def test_lists_in_sessions_that_are_still_arriving_are_blamed():
    report = arriving_sessions(messages=EACH_UNIT).report()

    [finding] = report.findings
    assert (finding.verdict, finding.holder) == ("leak", "agent.sessions[*]")
    assert (finding.kind, finding.site.line, finding.bytes_per_unit) == ("container", 7, 20_000)
    assert report.notes == []
    assert arriving_sessions(messages=0).report().verdict == "steady"


def test_sessions_that_multiply_are_blamed_rather_than_their_lists():
    run = recording(units=400).holder("agent.sessions", "dict", holds="Session", each=100)
    run.objects("agent.sessions[*].messages", "list", count=EACH_UNIT, each=5000)

    finding = run.finding()

    assert (finding.holder, finding.bytes_per_unit) == ("agent.sessions", 5100)


def test_table_that_grows_in_jumps_is_judged_by_its_entries():
    def table_bytes(unit):
        return 1000 * 2 ** unit.bit_length()

    run = recording(units=400).objects("agent.seen", "set", each=table_bytes, entries=EACH_UNIT)

    finding = run.finding()

    assert (finding.verdict, finding.holds) == ("leak", "more references to the same objects")


@pytest.mark.parametrize(("samples", "verdict"), [(EACH_UNIT, "leak"), (per_unit(0.02), "steady")])
def test_objects_known_only_from_samples_need_enough_of_them(samples, verdict):
    run = recording(units=400)
    run.objects("unreached: text", "str", count=EACH_UNIT, each=1000, entries=samples)

    assert run.report().verdict == verdict


@pytest.mark.parametrize(("modules_per_unit", "verdict"), [(1, "leak"), (1 / 30, "steady")])
def test_modules_are_a_leak_only_if_they_arrive_all_the_time(modules_per_unit, verdict):
    modules = per_unit(modules_per_unit)
    run = recording(units=400).objects("modules:", entries=modules)

    report = run.objects("plugin", count=modules, each=20_000).report()

    assert report.verdict == verdict
    assert [each.holder for each in report.findings] == ["sys.modules"] * (verdict == "leak")


def test_chain_is_blamed_on_the_variable_that_holds_its_first_link():
    run = (
        recording(units=400)
        .objects("agent.latest", "Turn")
        .objects("agent.latest.previous", "Turn")
    )
    run.objects(
        "agent.latest.previous.previous", "Turn", count=EACH_UNIT, folded=EACH_UNIT, each=900
    )

    finding = run.finding()

    assert (finding.holder, finding.kind) == ("agent.latest", "chain")
    assert finding.holds == "Turn (a chain through .previous)"
    assert "Cut that link" in finding.advice


@pytest.mark.parametrize(("limit", "verdict"), [(300, "steady"), (1000, "leak")])
def test_table_that_is_resized_after_it_has_filled_is_steady(limit, verdict):
    def table_bytes(unit):
        return 1000 * min(unit, limit) + 20_000 * (unit > 340) + 20_000 * (unit > 390)

    run = recording(units=400)
    run.objects("agent.cache", "dict", each=table_bytes, entries=lambda unit: min(unit, limit))

    assert run.report().verdict == verdict
