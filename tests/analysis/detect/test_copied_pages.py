"""Copy-on-write in forked workers, on built recordings."""

import pytest

from stanch._model.report import Kind, Verdict
from support.recordings import MIB, Service, recording
from support.unseen_memory import forked

TABLE, REST = 200 * MIB, 300 * MIB


def worker(copied=lambda second: 2 * MIB * second, *, lists_pages=True, **run):
    """It inherits a table, of which it copies `copied`, and other memory that it leaves alone."""
    process = recording(seconds=40, **run).unexplained(REST)
    process.holder("agent.table", holds="dict", entries=TABLE // 512, each=512, site="agent.py:4")
    process.holder("agent.idle", entries=1000)
    heads = {"agent.table[*]": lambda at: TABLE - copied(at), "agent.idle[*]": 10_000_000}
    return forked(
        process,
        shared=lambda at: TABLE + REST - copied(at),
        private=copied,
        heads=heads if lists_pages else None,
    )


def test_copies_are_named_after_their_data_and_bounded_by_its_size():
    finding = worker().finding()

    assert (finding.verdict, finding.kind) == (Verdict.BOUNDED, Kind.COPY)
    assert finding.holder == "copy-on-write of agent.table"
    assert finding.site.line == 4
    assert finding.holds.startswith("dict")
    assert finding.bytes_per_second == pytest.approx(2 * MIB, rel=0.01)
    assert finding.cap_bytes == pytest.approx(TABLE, rel=0.05)
    assert "reference count" in finding.advice


def test_without_a_list_of_pages_it_says_that_the_data_is_unknown():
    finding = worker(lists_pages=False).finding()

    assert finding.holder == "copy-on-write of inherited memory"
    assert "cannot say which data" in finding.holds
    assert finding.site is None
    assert finding.cap_bytes == pytest.approx(TABLE + REST, rel=0.05)


def falling(size, rate=2 * MIB):
    return lambda second: size - rate * second


def rising(second):
    return 2 * MIB * second


def test_writes_to_a_buffer_are_not_blamed_on_reference_counts():
    process = recording(seconds=40).objects("agent.pixels", "bytes", each=TABLE)
    forked(process, shared=falling(TABLE), private=rising, bodies={"agent.pixels": falling(TABLE)})

    finding = process.finding()

    assert finding.holder == "copy-on-write of agent.pixels"
    assert "no reference counts" in finding.advice


def test_pages_outside_python_objects_get_no_name():
    process = recording(seconds=40).holder("agent.idle", entries=1000)
    forked(process, shared=falling(REST), private=rising, heads={"agent.idle[*]": 10_000_000})

    finding = process.finding()

    assert "no Python object" in finding.holds
    assert "agent.idle" not in finding.holder


@pytest.mark.parametrize(
    "copied",
    [
        pytest.param(lambda second: min(second, 2) * 20 * MIB, id="at the start"),
        pytest.param(lambda second: (second > 25) * TABLE, id="when the parent ends"),
        pytest.param(lambda second: second * 100_000, id="a trickle"),
    ],
)
def test_copies_that_do_not_keep_coming_are_steady(copied):
    assert worker(copied).report().verdict is Verdict.STEADY


@pytest.mark.parametrize("lists_pages", [True, False])
def test_a_few_checkpoints_are_enough(lists_pages):
    assert worker(checkpoints=5, lists_pages=lists_pages).finding().verdict is Verdict.BOUNDED


@pytest.mark.parametrize("checkpoints", [5, 6, 7, 8])
def test_one_late_step_is_steady_even_among_few_checkpoints(checkpoints):
    report = worker(lambda second: (second > 35) * TABLE, checkpoints=checkpoints).report()

    assert report.verdict is Verdict.STEADY


def test_copies_that_are_spread_over_the_libraries_are_warm_up():
    process, paths = recording(seconds=40), [f"library{number}.code" for number in range(80)]
    for path in paths:
        process.objects(path, "dict", each=2 * MIB)
    heads = dict.fromkeys(paths, falling(2 * MIB, 2 * MIB / 80))

    forked(process, shared=falling(160 * MIB), private=rising, heads=heads)

    assert process.report().verdict is Verdict.STEADY


@pytest.mark.parametrize(
    ("shared", "private"),
    [pytest.param(falling(REST), MIB, id="freed"), pytest.param(REST, rising, id="allocated")],
)
def test_memory_that_is_freed_or_newly_allocated_is_no_copy(shared, private):
    process = forked(recording(seconds=40), shared=shared, private=private)

    assert process.report().verdict is Verdict.STEADY


def test_a_leak_that_fills_inherited_gaps_is_not_counted_twice():
    process = recording(seconds=40).holder("agent.history", each=2 * MIB).gaps(falling(TABLE))

    forked(process, shared=falling(REST), private=rising)

    assert process.finding().holder == "agent.history"


@pytest.mark.parametrize(("workers", "verdict"), [(2, Verdict.BOUNDED), (4, Verdict.LEAK)])
def test_it_is_a_leak_if_the_copies_of_all_workers_do_not_fit(workers, verdict):
    service = Service()
    for _ in range(workers):
        service.process("worker", worker(memory_limit_bytes=1100 * MIB, limit_is_cgroup=True))
    service.cgroup(application=lambda second: 530 * MIB + workers * rising(second))

    report = service.report()

    assert report.verdict is report.findings[0].verdict is verdict
    assert report.findings[0].cap_bytes == pytest.approx(workers * TABLE, rel=0.05)
    if verdict is Verdict.LEAK:
        assert report.memory_forecast.seconds == pytest.approx(250 / 8, rel=0.05)
