"""A finding about native memory names the functions that allocated it, and names no others."""

import ctypes
import os
import platform
import re

import pytest

from stanch._model.recording import read_recording, read_run
from support.libraries import compile_library

pytestmark = pytest.mark.slow

if platform.machine() != "x86_64" or not hasattr(ctypes.CDLL(None), "_dl_find_object"):
    pytest.skip("native frames need x86-64 and glibc 2.35", allow_module_level=True)
if "ASAN_OPTIONS" in os.environ:
    pytest.skip("AddressSanitizer hides malloc", allow_module_level=True)

SIZE = 40_960
TABLE = ["checked_malloc", "make_row", "fill_table", "open_table"]
CALLER = f"""
    from ctypes import CDLL, c_long
    library = CDLL("./libcalls.so")
    def step():
        library.{{}}(c_long({SIZE}))
"""


def check(shop, function, *flags, source="calls.c"):
    compile_library(shop.folder / "libcalls.so", *flags, source=source)
    return shop.check(CALLER.format(function), "--out", "recording", units=200)


def own_calls(finding, library="libcalls.so"):
    """The finding's frames in the library. One without a name is "?"."""
    calls = [each for each in finding["native_stack"] if library in each]
    return ["?" if "+0x" in each else each.removesuffix(f" in {library}") for each in calls]


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer", "-O0"])
def test_static_functions_are_named(shop, flag):
    result = check(shop, "open_table", flag)

    assert own_calls(result.first) == TABLE
    assert result.first["native_function"] == "make_row"
    assert result.first["bytes_per_unit"] == pytest.approx(SIZE, rel=0.1)
    assert re.search(r"\n   native +make_row in libcalls.so\n", result.stdout)


def test_stripped_library_has_names_only_for_what_it_exports(shop):
    finding = check(shop, "open_table", "-s").first

    assert own_calls(finding) == ["?", "?", "?", "open_table"]
    assert finding["native_function"] == "open_table"


def test_library_without_unwind_tables_is_still_blamed(shop):
    finding = check(shop, "open_table", "-fno-asynchronous-unwind-tables").first

    assert (finding["library"], finding["native_stack"]) == ("libcalls", [])


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        ("map_table", ["map_table"]),
        ("copy_text", ["copy_text"]),
        ("in_threads", [*TABLE[:3], "work"]),
        ("in_handler", ["map_table", "on_signal"]),
        ("from_the_deep", [*TABLE[:2], *["descend"] * 10]),
        ("with_a_wrong_table", [*TABLE, "with_a_wrong_table"]),
    ],
)
def test_stack_ends_where_it_can_no_longer_be_known(shop, function, calls):
    finding = check(shop, function).first

    assert (finding["library"], own_calls(finding)) == ("libcalls", calls)


@pytest.mark.parametrize("flag", ["-O2", "-O0"])
def test_method_is_named_rather_than_the_container_that_it_fills(shop, flag):
    finding = check(shop, "by_method", flag, source="plus.cpp").first

    assert finding["native_function"] == "shop::Basket::operator<<"
    assert own_calls(finding)[-1] == "by_method"


def test_library_that_changed_after_the_recording_gets_no_names(shop):
    before = check(shop, "open_table").first
    compile_library(shop.folder / "libcalls.so", "-O1", "-fno-omit-frame-pointer")

    after = shop.stanch("report", "recording", "-o", "report.json").first

    assert (after["native_function"], own_calls(after)) == (None, ["?"] * 4)
    assert after["fingerprint"] == before["fingerprint"]


@pytest.mark.parametrize("second", ["libother.so", "libcalls.so"], ids=["another", "rebuilt"])
def test_library_that_is_loaded_where_another_was_is_not_taken_for_it(shop, second):
    compile_library(shop.folder / "libcalls.so")
    compile_library(shop.folder / "next.so", "-DMAKE_ROW=make_new", "-DROW_SCRATCH=264")
    source = f"""
        import _ctypes, os
        from ctypes import CDLL, c_long, c_void_p, cast
        library = None
        def load():
            first = CDLL(os.path.abspath("libcalls.so"))
            first.open_table(c_long(1 << 20))
            address = cast(first.open_table, c_void_p).value
            _ctypes.dlclose(first._handle)
            os.rename("next.so", {second!r})
            second = CDLL(os.path.abspath({second!r}))
            assert cast(second.open_table, c_void_p).value == address
            return second
        def step():
            global library
            library = library or load()
            library.open_table(c_long({SIZE}))
    """

    finding = shop.check(source, units=200).first

    assert own_calls(finding, second) == ["checked_malloc", "make_new", "fill_table", "open_table"]


def test_interpreters_own_memory_is_not_blamed_on_a_library_that_called_python(shop):
    source = """
        import sqlite3, threading
        locks, database = [], sqlite3.connect(":memory:")
        database.create_function("lock", 0, lambda: locks.extend([threading.Lock() for _ in range(500)]))
        def step():
            database.execute("select lock()")
    """

    finding = shop.check(source).first

    assert (finding["holder"], finding["native_stack"]) == ("agent.locks", [])


def test_countless_native_stacks_leave_room_for_lines_of_python(shop):
    compile_library(shop.folder / "libcalls.so")
    source = """
        from ctypes import CDLL, c_long
        library = CDLL("./libcalls.so")
        def step():
            library.by_many_ways(c_long(600))
    """

    result = shop.check(source, "--out", "recording", units=200)

    folder = shop.folder / "recording"
    last = read_recording(folder, read_run(folder)).checkpoints[-1]
    [finding] = result.report["findings"]
    assert (finding["site"]["line"], last.vitals.lost_stacks) == (5, 0)
    assert finding["bytes_per_unit"] == pytest.approx(600 * 2000, rel=0.1)
    assert last.vitals.probe_bytes < 24 << 20


def test_run_names_a_function_of_a_real_library(shop):
    source = """
        import time, zlib
        kept = []
        for _ in range(700):
            kept.append(zlib.compressobj())
            time.sleep(0.01)
    """
    if not hasattr(pytest.importorskip("zlib"), "__file__"):
        pytest.skip("zlib is linked into this interpreter")

    assert shop.run(source).first["native_function"].startswith("deflateInit")
