"""Growth outside the Python heap that no variable holds."""

import pytest

from support.recordings import EACH_UNIT, MIB, PACKAGES, THREAD_STACK_BYTES, per_unit, recording


def test_native_leak_is_named_by_its_library_and_line():
    library = f"{PACKAGES}/faiss/_swigfaiss.cpython-311.so"

    finding = recording(units=400).native(per_unit(40_960), library=library).finding()

    assert (finding.verdict, finding.kind, finding.library) == ("leak", "native", "faiss")
    assert finding.holder == "memory allocated by _swigfaiss in step"
    assert (finding.site.line, finding.bytes_per_unit) == (3, 40_960)


def test_native_cache_that_levels_off_is_steady():
    run = recording(units=400).native(lambda unit: 40_960 * min(unit, 250))

    assert run.report().verdict == "steady"


def test_native_growth_that_slows_is_bounded():
    finding = recording(units=400).native(lambda unit: 20 * MIB * (1 - 0.995**unit)).finding()

    assert finding.verdict == "bounded"
    assert finding.cap_bytes == pytest.approx(20 * MIB, rel=0.05)
    assert "slowing" in finding.advice


def test_sites_that_are_each_too_small_are_judged_together():
    run = recording(units=400)
    for line in range(1, 21):
        run.native(per_unit(64), site=f"agent.py:{line}")

    finding = run.finding()

    assert (finding.holder, finding.bytes_per_unit) == ("memory allocated by leaky", 20 * 64)
    assert "spread over 20 sites" in finding.holds


def test_mappings_that_multiply_are_a_leak_but_one_that_fills_is_an_allocators_arena():
    where = {"site": "agent.py:3", "library": "leaky.so"}
    many = recording(units=60).tally("mappings", 40_960, rows=EACH_UNIT, **where)
    one = recording(units=60).tally("mappings", per_unit(40_960), **where)

    assert many.finding().bytes_per_unit == 40_960
    assert one.report().findings == []


def test_descriptors_are_counted_by_kind_and_site():
    run = recording(units=100).descriptors(per_unit(2), "socket to 127.0.0.1:80", site="agent.py:9")

    finding = run.finding()

    [sockets] = finding.resources
    assert (finding.kind, finding.holder) == ("connection", "socket descriptors opened in step")
    assert (sockets.what, sockets.per_unit, sockets.site.line) == ("socket to 127.0.0.1:80", 2, 9)


def test_pool_of_descriptors_that_has_filled_is_steady():
    assert recording(units=100).descriptors(lambda unit: min(unit, 40)).report().verdict == "steady"


def test_native_threads_cost_their_stacks():
    run = recording(units=100)
    run.tally("threads", THREAD_STACK_BYTES, site="agent.py:3", library="leaky.so", rows=EACH_UNIT)

    finding = run.finding()

    assert (finding.kind, finding.library) == ("thread", "leaky")
    assert (finding.bytes_per_unit, finding.counts) == (THREAD_STACK_BYTES, {"threads": 1})


@pytest.mark.parametrize(
    ("is_orphan", "what", "advice"),
    [(False, "sleep", "wait()"), (True, "orphaned sleep", "killpg")],
)
def test_children_cost_their_memory_once(is_orphan, what, advice):
    run = recording(units=60).children(EACH_UNIT, each=MIB, site="agent.py:4", is_orphan=is_orphan)

    finding = run.finding()

    assert (finding.kind, finding.resources[0].what, finding.site.line) == ("process", what, 4)
    assert finding.cost.bytes_per_unit == MIB
    assert advice in finding.advice


@pytest.mark.parametrize(
    ("threads", "ballast", "verdict"), [(8, 0, "leak"), (0, 10**8, "leak"), (8, 10**8, "steady")]
)
def test_gaps_that_no_holder_pins_are_excused_only_as_a_minor_part_of_a_threaded_process(
    threads, ballast, verdict
):
    run = recording(units=400).threads("wait", threads).objects("agent.ballast", each=ballast)

    report = run.gaps(per_unit(100_000)).report()

    assert report.verdict == verdict
    assert [each.kind for each in report.findings] == ["fragmentation"] * (verdict == "leak")
    assert ("usually levels off" in " ".join(report.notes)) == (verdict == "steady")


def test_memory_that_the_program_frees_is_not_growing_fragmentation():
    run = recording(units=400).holder("agent.jobs", entries=lambda unit: 500 - unit, each=100_000)

    report = run.gaps(per_unit(100_000), pinned_by="agent.jobs").report()

    assert (report.verdict, report.findings) == ("steady", [])


def sqlite_connections(library="libsqlite3.so.0", shape="sqlite3:Connection", **bytes_per_unit):
    """One line fills each named connection. Those whose names say so have a file open."""
    run = recording(units=400)
    for line, (name, rate) in enumerate(bytes_per_unit.items(), 1):
        sqlite = {"owner": f"agent.{name}", "library": library}
        run.objects(f"agent.{name}", shape)
        run.native(1000, site=f"agent.py:{line}", **sqlite)
        run.descriptors("file" in name, site=f"agent.py:{line}", **sqlite)
        run.native(per_unit(rate), site="agent.py:9", **sqlite)
    return run


def test_filling_page_cache_of_sqlite_is_bounded_but_a_database_in_memory_is_not():
    on_disk, in_memory = sqlite_connections(file=4000), sqlite_connections(memory=4000)

    assert on_disk.finding().verdict == "bounded"
    assert "page cache" in on_disk.finding().advice
    assert in_memory.finding().verdict == "leak"
    assert "Delete finished rows" in in_memory.finding().advice


@pytest.mark.parametrize(
    ("library", "shape", "verdict"),
    [
        ("python3.13", "sqlite3:Connection", "bounded"),
        ("__init__.abi3.so", "apsw:Connection", "bounded"),
        ("libsqlite3.so.0", "binding:Database", "bounded"),
        ("python3.13", "archive:Writer", "leak"),
    ],
)
def test_page_cache_is_known_by_its_owner_or_its_library(library, shape, verdict):
    assert sqlite_connections(library, shape, file=4000).finding().verdict == verdict
    assert sqlite_connections(library, shape, memory=4000).finding().verdict == "leak"


def test_one_line_that_fills_two_sqlite_connections_leaks_only_if_one_is_in_memory():
    files = sqlite_connections(large_file=4000, small_file=2000).finding()
    mixed = sqlite_connections(large_file=4000, small_memory=2000).finding()

    assert files.verdict == "bounded"
    assert files.cap_bytes == pytest.approx(4 * MIB, rel=0.2)
    assert (mixed.verdict, mixed.holder) == ("leak", "agent.small_memory")
