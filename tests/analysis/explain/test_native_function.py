"""Native frames name a function, and change nothing else about a finding."""

from dataclasses import replace

import pytest

from stanch._analysis.series.sites import leading_function
from stanch._recording import analyse_recording
from stanch._report import wording
from stanch._report.profiles import build_profile
from support.recordings import MIB, per_unit, recording

NAMES = {"+0x10:e8": "xmalloc", "+0x20:e8": "add_row", "+0x30:e8": "load", "+0x40:e8": "query"}
XMALLOC, ADD_ROW, LOAD, QUERY = NAMES
STATIC = "+0x50:e8"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setattr(analyse_recording, "name_function", lambda path, frame: NAMES.get(frame))


def leaking(*stacks):
    """One line's native memory, as pairs of an amount and its frames."""
    process = recording(units=400)
    for amount, frames in stacks:
        process.native(amount, frames=frames)
    return process


def test_stacks_of_one_line_make_one_finding_as_they_would_without_frames():
    fine = leaking((per_unit(6000), [XMALLOC, ADD_ROW]), (per_unit(4000), [LOAD])).analyse()
    coarse = leaking((per_unit(10_000), [])).analyse()

    [finding] = fine.report.findings
    assert finding.native_stack == ["xmalloc in leaky.so", "add_row in leaky.so"]
    assert [replace(finding, native_function=None, native_stack=[])] == coarse.report.findings
    profiles = [build_profile(each.report, each.recordings).by_stack for each in (fine, coarse)]
    assert profiles[0] == profiles[1]


def test_function_that_grows_is_named_rather_than_one_that_holds_more():
    finding = leaking((50 * MIB, [LOAD]), (per_unit(5000), [ADD_ROW])).finding()

    assert finding.native_function == "add_row"


def test_stacks_that_reach_one_function_count_together():
    ways = [(per_unit(3000), [ADD_ROW, QUERY]), (per_unit(2500), [ADD_ROW, STATIC])]

    finding = leaking(*ways, (per_unit(4000), [LOAD])).finding()

    assert finding.native_stack == ["add_row in leaky.so", "query in leaky.so"]


def test_function_behind_little_of_the_growth_is_not_named():
    finding = leaking((per_unit(9000), []), (per_unit(1000), [LOAD])).finding()

    assert (finding.native_function, finding.native_stack) == (None, [])


@pytest.mark.parametrize(
    ("frames", "fact"),
    [([XMALLOC, STATIC, QUERY], "query in leaky.so"), ([STATIC], "leaky.so+0x50"), ([], None)],
)
def test_report_shows_one_native_call(frames, fact):
    report = leaking((per_unit(5000), frames)).report()

    assert dict(wording.facts(report.findings[0], report)).get("native") == fact


@pytest.mark.parametrize(
    "wrapper",
    [
        *["sqlite3Malloc", "sqlite3DbMallocRawNN", "CRYPTO_zalloc", "xmlStrdup", "zcalloc"],
        *["operator new[]", "std::vector::reserve", "_ZNSt6vectorIcE7reserveEm", "c10::alloc_cpu"],
        *["c10::DefaultCPUAllocator::allocate", "alloc::raw_vec::finish_grow", "libfoo.so+0x1a2b"],
    ],
)
def test_allocators_and_nameless_frames_are_passed_over(wrapper):
    assert leading_function([wrapper, "allocate_cursor", "main"]) == "allocate_cursor"
    assert leading_function([wrapper]) is None


def test_machinery_of_ctypes_is_not_blamed():
    assert leading_function(["libfoo.so+0x10", "libffi.so.8+0x20", "ffi_call", "_call"]) is None
