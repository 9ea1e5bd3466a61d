"""Memory outside the Python heap: who allocates it, who holds it, and that it adds up."""

import pytest

pytestmark = pytest.mark.slow

SIZE = 40_960
WAYS = "by_malloc by_calloc by_realloc by_aligned_alloc by_posix_memalign by_mmap from_own_thread"

EXTENSION = """
    def step():
        import leaky  # loaded after the hooks
        leaky.{way}({size}, {leak})  # site
"""


@pytest.mark.parametrize("way", WAYS.split())
def test_extension_that_leaks(shop, built, way):
    result = shop.check(EXTENSION.format(way=way, size=SIZE, leak=True), env=built)

    [finding] = result.report["findings"]
    assert (finding["verdict"], finding["kind"], finding["library"]) == ("leak", "native", "leaky")
    assert finding["site"]["line"] == shop.line_of("# site")
    assert finding["bytes_per_unit"] == pytest.approx(SIZE, rel=0.1)
    result.assert_explained()


@pytest.mark.parametrize("way", [*WAYS.split(), "by_refcount", "a_thread", "a_descriptor"])
def test_extension_that_does_not(shop, built, way):
    assert (
        shop.check(EXTENSION.format(way=way, size=SIZE, leak=False), env=built).verdict == "steady"
    )


@pytest.mark.parametrize("size", [200, SIZE, 400_000])
@pytest.mark.parametrize("way", ["by_refcount", "by_raw_domain"])
@pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])
def test_nothing_is_counted_by_both_samplers(shop, built, way, size, allocator):
    source = f"import leaky\ndef step(): [leaky.{way}({size}, True) for _ in range({1 + 20_000 // size})]"

    result = shop.check(source, env={**built, "PYTHONMALLOC": allocator}, units=200)

    [finding] = result.report["findings"]
    header = 33 * (way == "by_refcount")
    assert finding["bytes_per_unit"] == pytest.approx(
        (size + header) * (1 + 20_000 // size), rel=0.1
    )
    result.assert_explained()


def test_operator_new_is_charged_to_its_caller(shop, built):
    source = "from ctypes import *\nplus = CDLL('libplus.so')\ndef step(): plus.by_new(c_long(40_960), {})"

    result = shop.check(source.format(1), env=built, units=2000)

    assert (result.first["library"], result.first["site"]["line"]) == ("libplus", 3)
    assert result.first["bytes_per_unit"] == pytest.approx(SIZE, rel=0.1)
    assert shop.check(source.format(0), env=built).verdict == "steady"


def test_leak_spread_over_many_small_sites(shop, built):
    source = "import leaky\ndef step():\n" + "    leaky.by_malloc(64, {0})\n" * 100

    result = shop.check(source.format(True), env=built)

    [finding] = result.report["findings"]
    assert (finding["verdict"], finding["holder"]) == ("leak", "memory allocated by leaky")
    assert "spread over" in finding["holds"]
    assert finding["bytes_per_unit"] == pytest.approx(100 * 64, rel=0.3)
    assert shop.check(source.format(False), env=built).verdict == "steady"


def test_run_finds_a_native_leak_too(shop, built):
    source = "import leaky, time\nfor _ in range(700):\n    leaky.by_malloc(40_960, True)\n    time.sleep(0.01)"

    result = shop.run(source, env=built)

    assert (result.first["library"], result.first["site"]["line"]) == ("leaky", 3)


def test_under_another_allocator_native_growth_is_unexplained(shop, built, jemalloc):
    source = "import leaky\nkept = []\ndef step(): leaky.by_malloc(100_000, True), kept.append(bytes(2000))"

    result = shop.check(source, env={**built, "LD_PRELOAD": jemalloc})

    holders = [each["holder"] for each in result.report["findings"]]
    assert holders == ["unexplained resident memory", "agent.kept"]
    assert result.report["unexplained_bytes_per_unit"] == pytest.approx(100_000, rel=0.25)
    assert "Another allocator" in result.stdout


def test_one_object_that_grows_inside_its_library_is_named(shop):
    result = shop.check("""
        import sqlite3
        other, notes = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
        notes.execute("create table notes (text)")
        def step():
            notes.execute("insert into notes values (?)", [bytes(40_960)])
    """)

    assert (result.first["holder"], result.first["kind"]) == ("agent.notes", "native")
    assert result.first["bytes_per_unit"] == pytest.approx(SIZE, rel=0.15)


@pytest.mark.parametrize(
    ("module", "connect"),
    [
        ("sqlite3", "sqlite3.connect({!r}, isolation_level=None)"),
        ("apsw", "apsw.Connection({!r})"),  # SQLite is linked into a file of another name
    ],
)
def test_filling_page_cache_of_sqlite_is_bounded_but_a_database_in_memory_is_not(
    shop, module, connect
):
    source = f"""
        import {module}
        other = {connect.format("other.db")}
        notes = {connect}
        notes.execute("pragma synchronous = off")
        notes.execute("create table notes (text)")
        def step():
            notes.execute("insert into notes values (?)", [bytes(3500)])
    """

    on_disk, in_memory = (shop.check(source.format(name)) for name in ("notes.db", ":memory:"))

    assert (on_disk.verdict, on_disk.first["holder"]) == ("bounded", "agent.notes"), on_disk.stdout
    assert on_disk.first["cap_bytes"] == pytest.approx(2 << 20, rel=0.2)
    assert "page cache" in on_disk.first["advice"]
    assert in_memory.verdict == "leak"


def test_each_of_many_sqlite_connections_is_known_to_be_to_a_file_or_not(shop):
    """Sampling alone would miss some of the calls that connect."""
    kinds = {f"{kind}_{n}": kind for n in range(6) for kind in ("file", "memory")}
    source = "import sqlite3\n"
    for name, kind in kinds.items():
        path = f"{name}.db" if kind == "file" else ":memory:"
        source += f"{name} = sqlite3.connect({path!r}, isolation_level=None)\n"
        source += f"{name}.executescript('pragma synchronous = off; create table notes (text)')\n"
    source += "def step():\n"
    for name in kinds:
        source += f"    {name}.execute('insert into notes values (?)', [bytes(3500)])\n"

    findings = shop.check(source).report["findings"]

    verdicts = {each["holder"].removeprefix("agent."): each["verdict"] for each in findings}
    # The samples of one small page cache may by chance show no growth.
    assert [kinds[name] for name in kinds.keys() - verdicts] in ([], ["file"])
    assert verdicts == {name: "bounded" if kinds[name] == "file" else "leak" for name in verdicts}


def test_owner_is_found_in_a_threads_heap_that_is_split_over_several_mappings(shop):
    """glibc 2.43 splits a heap by asking for huge pages. Any advice for a part of it does the same."""
    result = shop.check("""
        import ctypes, mmap, sqlite3
        from concurrent.futures import ThreadPoolExecutor
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        def open_notes():
            heap = libc.malloc(2000) & -(64 << 20)
            assert libc.madvise(ctypes.c_void_p(heap), mmap.PAGESIZE, mmap.MADV_DONTDUMP) == 0
            connection = sqlite3.connect(":memory:")
            connection.execute("create table notes (text)")
            return connection
        def add_note():
            notes.execute("insert into notes values (?)", [bytes(40_960)])
        thread = ThreadPoolExecutor(1)
        notes = thread.submit(open_notes).result()
        def step():
            thread.submit(add_note).result()
    """)

    assert (result.first["holder"], result.first["kind"]) == ("agent.notes", "native")


def test_numpy_views_count_their_whole_base_once(shop):
    source = """
        import numpy
        rows = []
        def step():
            table = numpy.ones((100, 1000), "u1")
            rows.extend([table[1]{0}, table[2]{0}])
            del rows[:{1}]
    """

    result = shop.check(source.format("", 0))

    [finding] = result.report["findings"]
    assert (finding["holder"], finding["kind"]) == ("agent.rows", "tensor")
    assert finding["bytes_per_unit"] == pytest.approx(100_000, rel=0.1)
    result.assert_explained()
    assert shop.check(source.format(".copy()", -10)).verdict == "steady"


def test_objects_that_only_native_memory_refers_to_have_a_holder(shop):
    result = shop.check("""
        import itertools, numpy
        slots, turns = numpy.empty(400, object), itertools.count()
        def step():
            slots[next(turns)] = [bytes(10_000)]
    """)

    assert result.first["holder"] == "agent.slots"
    assert result.first["bytes_per_unit"] == pytest.approx(10_000, rel=0.1)


def test_string_cache_of_a_json_parser_is_no_leak(shop):
    source = """
        import json, uuid, pydantic_core
        def step():
            pydantic_core.from_json(json.dumps([uuid.uuid4().hex for _ in range(8)]))
    """

    assert shop.check(source).status == 0


def test_fragmentation_is_told_from_retention_and_its_pin_is_named(shop):
    # The kept arrays are shrunk in place, and no later array fits the gap that this leaves.
    source = """
        import numpy
        kept = []
        def step():
            summary = numpy.ones(100_000, "u1")
            kept.append(summary)
            if len(kept) > 1:
                kept[-2].resize(2000, refcheck=False)
            if not {leak}:
                kept.clear()
    """

    result = shop.check(source.format(leak=True), units=1000)

    assert (result.first["kind"], result.first["holder"]) == ("fragmentation", "agent.kept")
    assert "MALLOC_MMAP_THRESHOLD_" in result.first["advice"]
    growth = result.report["growth"]
    assert growth["fragmentation"]["bytes_per_unit"] > 3 * growth["native"]["bytes_per_unit"]
    result.assert_explained()
    assert shop.check(source.format(leak=False)).verdict == "steady"


def test_objects_that_pin_pythons_arenas_are_named(shop):
    # Each call fills pools of another size, so the gaps that the kept objects pin are never reused.
    source = """
        import itertools
        kept, turns = [], itertools.count()
        def step():
            size = 16 * (next(turns) // 2)
            scratch = [bytes(1 + size) for _ in range(1_000_000 // (48 + size))]
            if {leak}:
                kept.extend(scratch[::16])
    """

    result = shop.check(source.format(leak=True), units=58)

    assert (result.first["kind"], result.first["holder"]) == ("fragmentation", "agent.kept")
    assert "arenas" in result.first["advice"]
    assert shop.check(source.format(leak=False), units=58).verdict == "steady"


def test_gaps_that_no_holder_pins_are_seen(shop):
    result = shop.check("""
        from ctypes import CDLL, c_void_p, memset
        libc = CDLL(None)
        libc.malloc.restype = libc.realloc.restype = c_void_p
        last = [c_void_p()]
        def step():
            block = c_void_p(libc.malloc(100_000))
            memset(block, 1, 100_000)
            libc.realloc(last[0], 64)
            last[0] = block
    """)

    [finding] = result.report["findings"]
    assert (finding["verdict"], finding["kind"]) == ("leak", "fragmentation")
