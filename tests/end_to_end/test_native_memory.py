"""Memory outside the Python heap: who allocates it, who holds it, and that it adds up."""

import pytest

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


def test_native_leak_is_not_blamed_on_a_list_that_grows_on_the_same_line(shop, built):
    source = "import leaky\nkept = []\ndef step(): kept.append((leaky.by_malloc(40_960, True), bytes(900)))"

    result = shop.check(source, env=built)

    assert [each["kind"] for each in result.report["findings"]] == ["native", "container"]


def test_leak_spread_over_many_small_sites(shop, built):
    source = "import leaky\ndef step():\n" + "    leaky.by_malloc(64, {0})\n" * 100

    result = shop.check(source.format(True), env=built)

    [finding] = result.report["findings"]
    assert (finding["verdict"], finding["holder"]) == ("leak", "memory allocated by leaky")
    assert "spread over" in finding["holds"]
    assert finding["bytes_per_unit"] == pytest.approx(100 * 64, rel=0.3)
    assert shop.check(source.format(False), env=built).verdict == "steady"


def test_native_cache_that_levels_off_is_steady(shop, built):
    source = "import leaky\nturns = iter(range(400))\ndef step(): leaky.by_malloc(40_960, next(turns) < 250)"

    assert shop.check(source, env=built).verdict == "steady"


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


def test_filling_page_cache_of_sqlite_is_bounded_but_a_database_in_memory_is_not(shop):
    source = """
        import sqlite3
        other = sqlite3.connect("other.db")
        notes = sqlite3.connect("{}", isolation_level=None)
        notes.executescript("pragma synchronous = off; create table notes (text)")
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

    assert {each["holder"]: each["verdict"] for each in findings} == {
        f"agent.{name}": "bounded" if kind == "file" else "leak" for name, kind in kinds.items()
    }


def test_one_line_that_fills_two_sqlite_connections_leaks_only_if_one_is_in_memory(shop):
    source = """
        import sqlite3
        large = sqlite3.connect("large{0}.db", isolation_level=None)
        small = sqlite3.connect("{1}", isolation_level=None)
        for each in large, small:
            each.executescript("pragma synchronous = off; create table notes (text)")
        def step():
            for each, size in (large, 3500), (small, 1900):
                each.execute("insert into notes values (?)", [bytes(size)])
    """

    files, mixed = (shop.check(source.format(*each)) for each in enumerate(["s.db", ":memory:"]))

    assert files.verdict == "bounded", files.stdout
    assert files.first["cap_bytes"] == pytest.approx(4 << 20, rel=0.2)
    assert (mixed.verdict, mixed.first["holder"]) == ("leak", "agent.small"), mixed.stdout


def test_little_native_memory_goes_with_the_holder_that_grows_on_its_line(shop, built):
    source = "import leaky\nkept = []\ndef step(): kept.append((leaky.by_malloc(2000, True), bytes(60_000)))"

    [finding] = shop.check(source, env=built).report["findings"]

    assert finding["holder"] == "agent.kept"
    assert finding["native"]["bytes_per_unit"] == pytest.approx(2000, rel=0.3)


def test_native_memory_of_an_object_that_its_library_lists_goes_with_that_table(shop):
    shop.write(
        "site-packages/vectors.py",
        """
        import numpy
        class Index:
            def __init__(self):
                self.data = numpy.ones(100_000, "u1")
        class System:
            def __init__(self):
                self.settings, self.parts = bytes(500), dict(index=Index())
        class Client:
            systems = {}
            def __init__(self):
                self.systems[id(self)] = system = System()
                self.index = system.parts["index"]
            def close(self):
                del self.systems[id(self)]
        """,
    )
    source = """
        import vectors
        agents = []
        def step():
            client = vectors.Client()
            agents.append((client, bytes(20_000)))
            {}
    """
    env = {"PYTHONPATH": str(shop.folder / "site-packages")}

    listed, closed = (shop.check(source.format(e), env=env) for e in ("pass", "client.close()"))

    assert {each["holder"]: each["bytes_per_unit"] for each in listed.report["findings"]} == {
        "vectors.Client.systems": pytest.approx(100_000, rel=0.1),
        "agent.agents": pytest.approx(20_000, rel=0.1),
    }
    [finding] = closed.report["findings"]
    assert finding["bytes_per_unit"] == pytest.approx(120_000, rel=0.1)


def test_native_memory_ranks_the_findings_and_counts_towards_a_cap(shop):
    source = """
        import collections
        streams, notes = collections.deque(maxlen={}), []
        def step():
            import numpy
            streams.append(numpy.ones(50_000, "u1"))
            notes.append(bytes(5000))
    """

    leaking, capped = (shop.check(source.format(cap)).report["findings"] for cap in (None, 1000))

    assert [each["holder"] for each in leaking] == ["agent.streams", "agent.notes"]
    assert capped[1]["verdict"] == "bounded"
    assert capped[1]["cap_bytes"] == pytest.approx(1000 * 50_000, rel=0.1)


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


@pytest.mark.parametrize(
    ("threads", "ballast", "verdict"), [(8, 0, "leak"), (0, 10**8, "leak"), (8, 10**8, "steady")]
)
def test_gaps_that_no_holder_pins_are_excused_only_as_a_minor_part_of_a_threaded_process(
    shop, threads, ballast, verdict
):
    result = shop.check(f"""
        from ctypes import CDLL, c_void_p, memset
        from threading import Event, Thread
        libc, ballast = CDLL(None), b"x" * {ballast}
        for _ in range({threads}):
            Thread(target=Event().wait, daemon=True).start()
        libc.malloc.restype = libc.realloc.restype = c_void_p
        last = [c_void_p()]
        def step():
            block = c_void_p(libc.malloc(100_000))
            memset(block, 1, 100_000)
            libc.realloc(last[0], 64)
            last[0] = block
    """)

    assert result.verdict == verdict, result.stdout
    assert [each["kind"] for each in result.report["findings"]] == ["fragmentation"] * (
        verdict == "leak"
    )
    assert ("usually levels off" in " ".join(result.report["notes"])) == (verdict == "steady")
