"""Which holder is charged for native memory, descriptors, processes and gaps."""

import pytest

from support.recordings import ARRAY, EACH_UNIT, MIB, PACKAGES, per_unit, recording


def rates(run):
    return {finding.holder: finding.bytes_per_unit for finding in run.report().findings}


def test_native_memory_goes_with_the_objects_that_point_to_it_and_ranks_the_findings():
    run = recording(units=400).holder("agent.notes", each=5000)
    run.holder("agent.streams", holds=ARRAY, each=100)

    first, second = run.native(per_unit(50_000), owner="agent.streams[*]").report().findings

    assert (first.holder, first.kind, second.holder) == ("agent.streams", "tensor", "agent.notes")
    assert (first.bytes_per_unit, first.native.bytes_per_unit) == (50_100, 50_000)


def test_one_object_that_grows_inside_its_library_is_named_rather_than_its_private_part():
    run = recording(units=400).objects("agent.index", "faiss:Index")

    finding = run.native(per_unit(40_960), owner="agent.index.<part>").finding()

    assert (finding.holder, finding.kind) == ("agent.index", "native")
    assert finding.cause == "library_growth"


@pytest.mark.parametrize(
    ("module", "holder"),
    [
        ("engine/registry", "engine._keep_alive"),
        ("engine/layers", "memory allocated by leaky in step"),
    ],
)
def test_librarys_global_is_named_only_if_its_own_code_allocates_the_memory(module, holder):
    run = recording(units=400).objects("engine._keep_alive", "engine.registry:Handle")
    site = [f"{PACKAGES}/{module}.py:9", "agent.py:3"]

    finding = run.native(per_unit(40_960), owner="engine._keep_alive", site=site).finding()

    assert finding.holder == holder
    assert "engine._keep_alive" in [finding.holder, *finding.former_holders]


def test_native_leak_is_not_blamed_on_a_list_that_grows_on_the_same_line():
    run = recording(units=400).holder("agent.kept", each=900, site="agent.py:3")

    findings = run.native(per_unit(40_960), site="agent.py:3").report().findings

    assert [each.kind for each in findings] == ["native", "container"]


def test_little_native_memory_goes_with_the_holder_that_grows_on_its_line():
    run = recording(units=400).holder("agent.kept", each=60_000, site="agent.py:3")

    finding = run.native(per_unit(2000), site="agent.py:3").finding()

    assert (finding.holder, finding.native.bytes_per_unit) == ("agent.kept", 2000)


@pytest.mark.parametrize(("library", "findings"), [("libssl.so", 1), ("libz.so", 2)])
def test_unowned_memory_goes_with_a_holder_of_memory_from_the_same_library(library, findings):
    run = recording(units=400).holder("agent.clients")
    run.native(per_unit(20_000), owner="agent.clients[*]", site="agent.py:3", library="libssl.so")

    run.native(per_unit(40_000), site="agent.py:4", library=library)

    assert len(run.report().findings) == findings


def test_small_table_of_a_library_is_no_finding():
    assert recording(units=400).native(per_unit(500)).report().verdict == "steady"


def test_native_memory_of_an_object_that_its_library_lists_goes_with_that_table():
    run = recording(units=400).holder("agent.agents", holds="vectors:Client", each=20_000)
    run.objects("agent.agents[*].index", "vectors:Index", count=EACH_UNIT, each=100)
    run.native(per_unit(100_000), owner="agent.agents[*].index")
    assert rates(run) == {"agent.agents": 120_100}

    run.holder("vectors.systems", "dict", holds="vectors:System", each=1000)
    run.link("vectors.systems[*]", "agent.agents[*].index")

    assert rates(run) == {"vectors.systems": 101_000, "agent.agents": 20_100}


def test_children_go_with_the_holder_that_grows_on_the_line_that_starts_them():
    run = recording(units=60).holder("agent.servers", each=900, site="agent.py:5")

    finding = run.children(EACH_UNIT, each=MIB, site="agent.py:5").finding()

    assert (finding.holder, finding.kind) == ("agent.servers", "process")
    assert (finding.bytes_per_unit, finding.children.bytes_per_unit) == (900, MIB)


def test_event_loops_table_of_descriptors_is_no_finding_beside_what_keeps_them_open():
    run = recording(units=200).objects("loops: Loop._selector", "selectors:EpollSelector")
    run.holder("loops: Loop._selector._fd_to_key", "dict", each=500)
    run.holder("agent.connections", each=20_000)

    finding = run.descriptors(per_unit(2), "socket", owner="agent.connections[*]").finding()

    assert (finding.holder, finding.kind) == ("agent.connections", "connection")
    assert (finding.bytes_per_unit, finding.counts) == (20_500, {"fds": 2})


@pytest.mark.parametrize(
    ("heap", "pinned_by", "advice"),
    [("malloc", "agent.kept[*]", "MALLOC_MMAP_THRESHOLD_"), ("pymalloc", None, "arenas")],
)
def test_gaps_go_with_the_objects_that_pin_them(heap, pinned_by, advice):
    run = recording(units=400).holder("agent.kept", each=2000)

    finding = run.gaps(per_unit(100_000), heap=heap, pinned_by=pinned_by).finding()

    assert (finding.holder, finding.kind) == ("agent.kept", "fragmentation")
    assert advice in finding.advice


def test_gaps_that_a_larger_leak_leaves_are_not_counted_with_it():
    run = recording(units=400).holder("agent.kept", each=500_000)

    finding = run.gaps(per_unit(100_000), pinned_by="agent.kept[*]").finding()

    assert (finding.kind, finding.bytes_per_unit) == ("container", 500_000)


@pytest.mark.parametrize(
    ("path", "holder"),
    [("agent.outputs[*]", "agent.outputs"), ("c: Tensor", "GPU tensors held from C")],
)
def test_gpu_memory_goes_with_the_holder_of_its_tensors(path, holder):
    run = recording(units=400).objects(path, "tensor torch:Tensor", count=EACH_UNIT, each=8)

    finding = run.tally("device", per_unit(MIB), path).finding()

    assert (finding.holder, finding.gpu.bytes_per_unit) == (holder, MIB)
