"""Growth with one cause makes one finding, and growth with two causes makes two."""

import pytest

from support.recordings import EACH_UNIT, PACKAGES, THREAD_STACK_BYTES, WEAKREF, per_unit, recording

THREAD = "thread threading:Thread"


def holders(run):
    return [finding.holder for finding in run.report().findings]


def test_separate_leaks_in_one_object_are_separate_findings_worst_first():
    run = recording(units=400)
    run.holder("agent.bot.small", "dict", each=2000).holder("agent.bot.large", "dict", each=30_000)

    assert holders(run) == ["agent.bot.large", "agent.bot.small"]


def test_tables_of_one_object_of_a_library_are_one_finding():
    run = recording(units=400).objects("agent.saver", "savers:Saver")
    run.holder("agent.saver.small", each=2000).holder("agent.saver.large", each=30_000)

    finding = run.finding()

    assert (finding.holder, finding.also_held_by) == ("agent.saver.large", ["agent.saver.small"])
    assert (finding.bytes_per_unit, finding.library) == (32_000, "savers")


@pytest.mark.parametrize("slot_bytes", [8, 100], ids=["too small to see", "growing itself"])
def test_joint_holders_are_one_finding_counted_once(slot_bytes):
    run = recording(units=400).holder("agent.in_order", each=10_000)
    run.objects("agent.by_id", "dict", each=per_unit(slot_bytes), entries=EACH_UNIT)

    finding = run.link("agent.by_id", "agent.in_order[*]").finding()

    assert {finding.holder, *finding.also_held_by} == {"agent.by_id", "agent.in_order"}
    assert finding.bytes_per_unit == pytest.approx(10_000, rel=0.02)


def test_leaks_that_share_only_a_requests_id_are_two():
    run = (
        recording(units=400)
        .holder("agent.prompts", "dict")
        .holder("agent.replies", "dict", each=9000)
    )
    run.objects("agent.prompts.keys()[*]", "str", count=EACH_UNIT, each=80)

    run.link("agent.replies", "agent.prompts.keys()[*]", through=".keys()[*]")

    assert holders(run) == ["agent.prompts", "agent.replies"]


def weak_set(**weakrefs):
    run = recording(units=400).objects("agent.alive", "weak_container weakref:WeakSet")
    return run.holder("agent.alive.data", "set", holds=WEAKREF, each=500, **weakrefs)


def test_weak_table_is_counted_with_what_keeps_its_objects():
    finding = weak_set().holder("agent.replies", each=10_000).finding()

    assert (finding.holder, finding.also_held_by) == ("agent.replies", [])
    assert finding.bytes_per_unit == 10_500


def test_weak_table_is_no_leak_if_its_objects_only_wait_for_the_collector():
    assert holders(weak_set(doomed=EACH_UNIT)) == []
    assert holders(weak_set()) == ["agent.alive.data"]


@pytest.mark.parametrize(
    ("site", "others"),
    [("agent.py:7", []), ("agent.py:8", ["Note objects that no variable reaches"])],
)
def test_objects_held_from_c_go_with_a_larger_leak_from_the_same_line(site, others):
    run = recording(units=400).holder("agent.history", site="agent.py:7")

    run.objects("c: Note", count=EACH_UNIT, each=1000, site=site)

    assert holders(run) == ["agent.history", *others]


def with_threads(run, function, line, keeps_bytes):
    """One more thread in each unit. `threading` lists them all, and all wait in `Event.wait`."""
    path = f"threads: {function}"
    run.threads(function, site=f"agent.py:{line}")
    run.objects(f"{path}.<thread>", THREAD, count=EACH_UNIT, each=1000)
    run.objects(f"{path}.<thread>.notes", "bytes", count=EACH_UNIT, each=keeps_bytes)
    run.objects("threading._active", "dict", each=per_unit(100), entries=per_unit(2))
    run.objects("frames: wait", "frame threading:Event.wait", count=per_unit(2), each=500)
    return run.link("threading._active", f"{path}.<thread>").link(path, "frames: wait")


def with_list_of_threads(run, holder, function):
    """The walk reaches the Thread objects through the user's list, and the running threads link to them."""
    run.holder(holder, holds=THREAD, each=1000)
    return run.link(f"threads: {function}", f"{holder}[*]", through=".<thread>")


@pytest.mark.parametrize(
    ("lists", "names"),
    [
        ([], ["threads running poll", "threads running watch"]),
        (["poll"], ["agent.pollers", "threads running watch"]),
        (["poll", "watch"], ["agent.pollers", "agent.watchers"]),
    ],
)
def test_unrelated_thread_leaks_are_separate_findings(lists, names):
    run, kinds = recording(units=60), [("poll", 11, 400_000), ("watch", 12, 200_000)]
    for kind in kinds:
        with_threads(run, *kind)
    for function in lists:
        with_list_of_threads(run, f"agent.{function}ers", function)

    findings = run.report().findings

    assert [finding.holder for finding in findings] == names
    for finding, (function, line, size) in zip(findings, kinds, strict=True):
        assert f"threads running {function}, parked at agent.py:5" in finding.holds
        assert size + THREAD_STACK_BYTES < finding.bytes_per_unit < size + 30_000
        assert (finding.counts, finding.resources[0].site.line) == ({"threads": 1}, line)


def test_two_threads_of_a_client_that_is_kept_are_one_finding():
    run = recording(units=60).holder("agent.kept", holds="Client", each=100_000)
    for function in ("send", "ping"):
        run.objects(f"agent.kept[*].{function}er", THREAD, count=EACH_UNIT, each=1000)
        run.threads(function).link(f"threads: {function}", f"agent.kept[*].{function}er")

    finding = run.finding()

    assert (finding.holder, finding.counts) == ("agent.kept", {"threads": 2})


def test_tasks_and_the_timers_that_wake_them_are_one_finding():
    run = recording(units=400).tasks("heartbeat", each=20_000, parked="agent.py:6")
    run.objects("loops: Loop", "loop asyncio:Loop")
    run.holder("loops: Loop._scheduled", holds="asyncio:TimerHandle", each=800)

    finding = run.link("loops: Loop._scheduled[*]", "frames: heartbeat").finding()

    assert (finding.holder, finding.kind) == ("tasks running heartbeat", "task")
    assert finding.also_held_by == ["<event loop>._scheduled"]
    assert (finding.resources[0].what, finding.counts) == ("parked at agent.py:6", {"tasks": 1})


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        ("lexicon", ["agent.vocabulary.words"]),
        ("codec", ["buffers that no object owns", "agent.vocabulary.words"]),
    ],
)
def test_large_buffers_go_with_the_object_of_the_library_that_allocates_them(library, expected):
    site = [f"{PACKAGES}/{library}/calls.py:4", "agent.py:9"]
    run = recording(units=400).objects("agent.vocabulary", "lexicon.tables:Vocabulary")
    run.holder("agent.vocabulary.words", each=1000, site=site)

    run.objects("buffers:", each=per_unit(10_000), entries=EACH_UNIT, site=site)

    assert holders(run) == expected
