"""What reports say of the largest holders, of one snapshot, and of two."""

import gzip
import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from stanch._analysis.verdict.compare_heaps import compare_heaps
from stanch._model.checkpoint import Source
from stanch._report.formats import FORMATS, render
from support.recordings import MIB, STARTING_BYTES
from support.snapshots import retaining, snapshot


def holding(heap=None, **mebibytes):
    heap = heap or snapshot()
    for name, count in mebibytes.items():
        heap.holder(f"agent.{name}", entries=count, each=MIB)
    return heap


def shown(analysed, form="text"):
    data = render(analysed, form)
    return gzip.decompress(data).decode("latin-1") if form == "pprof" else data.decode()


def words(heap):
    return " ".join(shown(heap.analyse()).split())


def compared(before, after):
    before, after = before.analyse(), after.analyse()
    report = compare_heaps(
        after.report, after.recordings[0], before.report, before.recordings[0], "before"
    )
    return replace(after, report=report)


def changes(before, after):
    return [
        (each.status, each.holder, round(each.before_bytes / MIB), round(each.after_bytes / MIB))
        for each in compared(before, after).report.comparison.holders
    ]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_steady_report_shows_holders_only_when_they_matter(form):
    large = shown(holding(retaining(units=400), index=300, small=2).analyse(), form)
    small = shown(holding(retaining(units=400), small=2).analyse(), form)

    assert "Largest holders" in large
    assert "301 objects" in large
    assert "3 objects" not in large
    assert "Largest holders" not in small


def test_a_leaks_report_keeps_to_the_leak():
    analysed = holding(retaining(units=400), index=300).holder("agent.history").analyse()

    assert "agent.index" not in shown(analysed)
    assert json.loads(shown(analysed, "json"))["largest"][0]["holder"] == "agent.index"


@pytest.mark.parametrize("form", FORMATS)
def test_a_snapshot_has_every_format(form):
    assert "chunks" in shown(holding(chunks=300).analyse(), form)


def test_a_snapshot_claims_nothing_about_growth():
    analysed = holding(chunks=300).analyse()
    text = " ".join(shown(analysed).split())

    assert text.startswith("Heap: agent.py (process 4182) has 320 MiB resident.")
    assert text.endswith("run stanch attach 4182.")
    assert not {"steady", "leak", "sampler"} & set(text.lower().replace(":", " ").split())
    assert json.loads(shown(analysed, "json"))["verdict"] == "inconclusive"
    assert ElementTree.fromstring(shown(analysed, "junit")).get("failures") == "0"


def test_the_parts_add_up_to_the_total():
    heap = holding(chunks=100).native(40 * MIB).native(10 * MIB, owner="agent.chunks").gaps(7 * MIB)

    parts = heap.report().snapshot

    assert (parts.native_bytes, parts.unowned_native_bytes) == (50 * MIB, 40 * MIB)
    assert (parts.free_bytes, parts.unexplained_bytes) == (7 * MIB, STARTING_BYTES)
    assert parts.total_bytes == parts.python_heap_bytes + 57 * MIB + STARTING_BYTES


def test_a_heap_larger_than_resident_memory_is_explained():
    heap = holding(chunks=100).unexplained(-80 * MIB)

    parts = heap.report().snapshot

    assert (parts.unexplained_bytes, parts.not_resident_bytes) == (0, 60 * MIB)
    assert "60.0 MiB more than the total" in words(heap)


def test_native_memory_under_another_allocator_is_unknown_rather_than_zero():
    heap = holding(chunks=100).vitals(native_interval=0)

    assert heap.report().snapshot.native_bytes is None
    assert "another allocator" in words(heap)


def test_a_cores_size_is_not_called_resident():
    heap = holding(snapshot(source=Source.CORE_FILE), chunks=100)

    assert heap.report().resident_bytes is None
    assert "resident" not in words(heap).lower()


def test_a_partial_answer_says_so_before_its_figures():
    torn, calm = (holding(snapshot(torn=count), chunks=100) for count in (5000, 20))
    short = holding(snapshot(warnings="The core was cut short.", is_partial=True), chunks=100)

    assert words(torn).index("5,000 references") < words(torn).index("Largest")
    assert words(short).index("cut short") < words(short).index("Largest")
    assert [each.report().snapshot.is_partial for each in (torn, short, calm)] == [
        True,
        True,
        False,
    ]


def test_two_snapshots_say_which_holders_changed():
    before = holding(history=10, cache=50, batch=30, model=100)
    after = holding(history=90, cache=45, replies=20, model=100)

    assert changes(before, after) == [
        ("grew", "agent.history", 10, 90),
        ("went", "agent.batch", 30, 0),
        ("came", "agent.replies", 0, 20),
        ("shrank", "agent.cache", 50, 45),
    ]
    for form in ("text", "markdown", "html"):
        text = shown(compared(before, after), form)
        assert "+80.0 MiB" in text
        assert "leak in either" not in text


def test_a_holder_that_leaves_the_list_has_not_gone():
    crowd = {f"list{number}": 5 for number in range(120)}

    found = changes(holding(small=1), holding(small=1, **crowd))

    assert {status for status, *_ in found} == {"came"}


def test_an_object_that_is_split_in_only_one_snapshot_is_compared_once():
    before, after = (holding(**{f"bot.part{n}": 1 for n in range(40)}) for _ in range(2))

    assert changes(before, holding(after, **{"bot.part7": 900})) == [
        ("grew", "agent.bot.part7", 1, 900)
    ]


def test_names_stay_text():
    hostile = "<img/src=x>|\x1b[31m`"
    before, after = (
        snapshot(program=f"{hostile}.py")
        .objects("agent", "module __main__")
        .holder("agent.kept", holds=hostile, entries=count, each=MIB)
        for count in (1, 50)
    )

    analysed = compared(before, after)

    assert "<img" not in shown(analysed, "html")
    assert "objects: \\<img/src=x\\>\\|" in shown(analysed, "markdown")
    assert not any("\x1b" in shown(analysed, form) for form in FORMATS if form != "pprof")


@pytest.mark.parametrize(("size", "expected"), [(20, []), (30, [("grew", "agent.alias", 20, 30)])])
def test_a_holder_that_gained_a_name_is_the_same_holder(size, expected):
    before = snapshot().holder("agent.bot.docs", entries=20, each=MIB)
    after = (
        holding(alias=size)
        .objects("agent.bot")
        .alias("agent.alias", by="agent.bot", through=".docs")
    )

    assert changes(before, after) == expected
