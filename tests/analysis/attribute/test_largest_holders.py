"""Which paths are named as the largest holders, and with what sizes."""

import pytest

from stanch._model.report import MOST_LARGEST, Verdict
from support.recordings import ARRAY, LRU_CACHE, MIB, Service, recording
from support.snapshots import retaining, snapshot


def sizes(heap):
    return [(each.holder, round(each.retained_bytes / MIB)) for each in heap.report().largest]


def with_list(heap, path, mebibytes, type="list", **options):
    return heap.holder(path, type, entries=mebibytes, each=MIB, **options)


def test_the_container_is_named_rather_than_its_owner_or_its_items():
    [holder] = with_list(snapshot(), "agent.index.chunks", 300).report().largest

    assert (holder.holder, holder.holds) == ("agent.index.chunks", "bytes (in an Index)")
    assert (holder.retained_bytes, holder.objects) == (300 * MIB + 56, 301)
    assert holder.shared_by == []


def test_an_object_with_several_large_parts_is_split():
    heap = with_list(with_list(snapshot(), "agent.bot.replies", 5), "agent.bot.history", 90)

    assert sizes(heap) == [("agent.bot.history", 90), ("agent.bot.replies", 5)]


def test_an_object_with_many_small_parts_stays_whole():
    heap = snapshot()
    for number in range(40):
        with_list(heap, f"agent.bot.part{number}", 1)

    assert sizes(heap) == [("agent.bot", 40)]


def test_the_search_stops_at_a_container_of_many_but_passes_through_one_of_one():
    heap = snapshot().holder("agent.sessions", "dict", holds="Session", entries=50, each=56)
    heap.objects("agent.sessions[*].blob", "bytes", count=50, each=MIB)
    heap.holder("agent.tenants", "dict", holds="Tenant", entries=1, each=56)

    with_list(heap, "agent.tenants[*].documents", 20)

    assert sizes(heap) == [("agent.sessions", 50), ("agent.tenants[*].documents", 20)]
    assert heap.report().largest[0].holds == "Session, bytes"


def test_a_librarys_private_parts_are_named_after_the_users_variable():
    heap = snapshot().objects("agent.frame", "pandas:DataFrame")
    heap.objects("agent.frame._mgr", "pandas:BlockManager").objects("agent.queue", "queue:Queue")
    with_list(with_list(heap, "agent.frame._mgr.blocks", 30), "agent.queue.queue", 20)
    with_list(heap, "agent.bot._private", 10)

    assert sizes(heap) == [
        ("agent.frame", 30),
        ("agent.queue.queue", 20),
        ("agent.bot._private", 10),
    ]


def test_a_linked_list_is_named_after_its_head():
    heap = snapshot().objects("agent.head", "Link").objects("agent.head.next", "Link")
    heap.objects("agent.head.next.next", "Link", count=9000, each=1024, folded=8999)

    assert sizes(heap) == [("agent.head", 9)]


def test_classes_frames_caches_and_garbage_are_holders_too():
    heap = with_list(snapshot().objects("agent.Model", "class Model"), "agent.Model.seen", 40)
    with_list(heap, "frames: serve.<locals>.rows", 30)
    with_list(heap, "agent.embed", 20, LRU_CACHE)
    heap.objects("garbage young: Agent", count=10, each=MIB)

    assert sizes(heap) == [
        ("agent.Model.seen", 40),
        ("agent.serve.<locals>.rows", 30),
        ("agent.embed", 20),
        ("garbage awaiting collection", 10),
    ]


def test_native_memory_counts_towards_its_owner():
    heap = snapshot().objects("agent.index.vectors", ARRAY)

    [holder] = heap.native(80 * MIB, owner="agent.index.vectors").report().largest

    assert (holder.holder, holder.native_bytes) == ("agent.index.vectors", 80 * MIB)
    assert holder.retained_bytes == 80 * MIB + 56


def test_items_of_two_lists_are_shown_once_under_both_names():
    heap = with_list(snapshot(), "agent.a", 300).objects("agent.b", "list", entries=300)

    [holder] = heap.shared("agent.a[*]", by="agent.b", count=300).report().largest

    assert (holder.holder, holder.shared_by) == (
        "shared by agent.a and agent.b",
        ["agent.a", "agent.b"],
    )
    assert (holder.retained_bytes, holder.objects) == (300 * MIB, 300)


def test_a_holder_retains_only_what_it_does_not_share():
    heap = with_list(snapshot(), "agent.all", 100).objects("agent.recent", "list", entries=30)

    heap.shared("agent.all[*]", by="agent.recent", count=30)

    assert sizes(heap) == [("agent.all", 70), ("shared by agent.all and agent.recent", 30)]
    assert [each.objects for each in heap.report().largest] == [71, 30]


def test_a_sharer_that_the_checkpoint_does_not_name_is_not_made_up():
    heap = with_list(snapshot(), "agent.all", 100).objects("agent.recent", "list")
    heap.shared("agent.all[*]", by="agent.recent", count=100)._links.clear()

    assert sizes(heap) == [("shared by agent.all and something else", 100)]


def test_an_object_with_two_names_is_shared():
    heap = snapshot().objects("agent.model", "bytes", each=25 * MIB)

    [holder] = heap.alias("agent.model", by="agent.service", through=".model").report().largest

    assert (holder.holder, holder.shared_by) == (
        "agent.model",
        ["agent.model", "agent.service.model"],
    )


def test_items_beside_a_named_part_have_their_second_holder_named():
    heap = with_list(snapshot(), "agent.store", 10).objects("agent.copy", "list", entries=10)
    with_list(heap, "agent.store.index", 90).shared("agent.store[*]", by="agent.copy", count=10)

    _, items = heap.report().largest

    assert items.shared_by == ["agent.store[*]", "agent.copy"]


def test_imported_code_is_left_out_but_a_librarys_data_is_not():
    heap = snapshot().objects("lib", "module lib").objects("lib.Schema", "class lib:Schema")
    heap.objects("lib.Schema.__validator__", "lib:Validator", each=2 * MIB)
    heap.holder("lib.operators", "dict", holds="function lib:add", entries=2048, each=10_240)
    heap.holder("lib.callbacks", holds="function lib:wrapper", entries=9, each=MIB)
    heap.holder("lib.models", holds="class lib:Made", entries=10_240, each=10_240)

    with_list(heap, "lib.cache", 1)

    assert sizes(heap) == [("lib.models", 100), ("lib.callbacks", 9), ("lib.cache", 1)]


def test_the_largest_of_many_are_listed_in_order():
    heap = snapshot()
    for number in range(1, 61):
        with_list(heap, f"agent.list{number * 7 % 61}", number * 7 % 61)

    assert sizes(heap) == [(f"agent.list{n}", n) for n in range(60, 60 - MOST_LARGEST, -1)]
    assert MOST_LARGEST >= 20


def test_a_finding_has_what_its_holder_retains():
    alone = retaining(units=400).holder("agent.history")
    shared = retaining(units=400).holder("agent.history").objects("agent.pinned", "list")
    shared.shared("agent.history[*]", by="agent.pinned", count=lambda units: min(units, 100))

    assert alone.finding().retained_bytes == pytest.approx(4_000_000, rel=0.001)
    assert shared.finding().retained_bytes == pytest.approx(3_000_000, rel=0.001)


def test_an_old_recording_has_no_retained_sizes():
    report = recording(units=400).holder("agent.history").report()

    assert (report.largest, report.findings[0].retained_bytes) == ([], None)


def test_a_run_too_short_for_a_verdict_still_has_its_largest_holders():
    heap = with_list(retaining(seconds=1, checkpoints=2), "agent.index", 50)

    assert heap.report().verdict is Verdict.INCONCLUSIVE
    assert sizes(heap) == [("agent.index", 50)]


def test_workers_are_added_up_but_not_one_that_was_replaced():
    def worker(seconds, path="agent.index.chunks"):
        return with_list(retaining(units=10 * seconds, seconds=seconds), path, 50)

    service = Service().process("worker", worker(60)).process("worker", worker(20), ended=20)
    service.process("worker", worker(40, "agent.index"), began=20)

    [holder] = service.report().largest

    assert (holder.holder, holder.processes) == ("agent.index", 2)
    assert round(holder.retained_bytes / MIB) == 100
