"""Growth that will stop at a limit is bounded, if that limit fits in memory."""

import pytest

from support.recordings import DEQUE, EACH_UNIT, LRU_CACHE, MIB, per_unit, recording


def test_filling_cache_is_bounded_at_its_projected_cap():
    finding = recording(units=400).holder("agent.recent", DEQUE, cap=5000).finding()

    assert (finding.verdict, finding.kind) == ("bounded", "cache")
    assert finding.cap_bytes == pytest.approx(5000 * 10_000, rel=0.01)
    assert finding.advice.startswith("It stops at 5,000 entries")


@pytest.mark.parametrize("cap", [50, 200, 330, 385])
@pytest.mark.parametrize("type", [DEQUE, LRU_CACHE], ids=["deque", "lru_cache"])
def test_cache_that_filled_during_the_run_passes(type, cap):
    run = recording(units=400).holder(
        "agent.recent", type, entries=lambda unit: min(unit, cap), cap=cap
    )

    verdict = run.report().verdict

    assert verdict == "steady" or (verdict == "bounded" and cap > 330)


def test_cap_that_would_not_fit_in_memory_is_a_leak():
    run = recording(units=400, memory_limit_bytes=1024 * MIB)

    finding = run.holder("agent.recent", DEQUE, cap=10**10).finding()

    assert finding.verdict == "leak"
    assert "does not fit" in finding.advice


@pytest.mark.parametrize(("owner", "verdict"), [("queue:Queue", "bounded"), (LRU_CACHE, "leak")])
def test_limit_of_a_queue_covers_its_storage_but_that_of_an_lru_cache_does_not(owner, verdict):
    run = recording(units=400).objects("agent.events", owner, cap=5000)

    assert run.holder("agent.events.items", DEQUE).finding().verdict == verdict


def test_cap_that_has_been_passed_is_no_cap():
    assert recording(units=400).holder("agent.recent", cap=100).finding().verdict == "leak"


def test_growth_that_slows_is_bounded_with_no_declared_cap():
    run = recording(units=400)
    run.holder("agent.memo", "dict", entries=lambda unit: 2000 * (1 - 0.995**unit))

    finding = run.finding()

    assert finding.verdict == "bounded"
    assert finding.cap_bytes == pytest.approx(2000 * 10_000, rel=0.05)
    assert "slowing" in finding.advice


def test_capped_holder_does_not_excuse_an_uncapped_one_of_the_same_objects():
    run = recording(units=400).holder("agent.recent", DEQUE, cap=5000)
    run.objects("agent.archive", "list", each=per_unit(8), entries=EACH_UNIT)

    finding = run.link("agent.archive", "agent.recent[*]").finding()

    assert (finding.verdict, finding.also_held_by) == ("leak", ["agent.archive"])


def test_native_memory_counts_towards_a_cap():
    run = recording(units=400).holder("agent.streams", DEQUE, each=100, cap=1000)

    finding = run.native(per_unit(50_000), owner="agent.streams[*]").finding()

    assert finding.verdict == "bounded"
    assert finding.cap_bytes == pytest.approx(1000 * 50_000, rel=0.01)
