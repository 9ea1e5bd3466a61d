import pytest

from stanch._analysis.verdict.combine import ProcessReport
from stanch._analysis.verdict.merge_processes import merge
from stanch._model.journal import Journal, ProcessEntry
from stanch._model.recording import Run
from stanch._model.report import Finding, Forecast, Kind, Rate, Report, Verdict

RUN = Run("run", "server", "/app", "/probe", memory_limit_bytes=1_000_000)


def process(
    *, leak=None, units=0, began=0, ended=None, role="worker", judged=True, holder="app.seen"
):
    """It lives for 100 s. `leak` is in bytes per second."""
    rate = Rate(round((leak or 0) * 100 / units) if units else None, leak or 0)
    finding = Finding(
        verdict=Verdict.LEAK,
        kind=Kind.CONTAINER,
        holder=holder,
        holds="bytes",
        bytes_per_unit=rate.bytes_per_unit,
        bytes_per_second=leak,
        held_bytes=5000,
        fingerprint=holder,
        advice="",
    )
    report = Report(
        verdict=Verdict.INCONCLUSIVE if not judged else Verdict.LEAK if leak else Verdict.STEADY,
        program="worker.py",
        unit_name="request" if units else "second",
        units=units or None,
        seconds=100,
        checkpoints=20,
        units_per_second=units / 100 or None,
        resident_bytes=100_000,
        memory_limit_bytes=RUN.memory_limit_bytes,
        memory_forecast=Forecast(1_000_000, None, 900_000 / leak) if leak else None,
        growth=dict.fromkeys(["resident", "children", "unexplained"], rate) if judged else None,
        findings=[finding] if leak else [],
    )
    return ProcessReport(ProcessEntry("", 1, role, "", "", began, ended, units), report)


def merged(*shares):
    journal = Journal(
        [each.member for each in shares], units=sum(each.member.units for each in shares)
    )
    journal.seconds = max(each.member.began for each in shares) + 100
    return merge(RUN, journal, shares, is_cut_off=False)


def test_workers_add_up_per_second_and_average_per_unit():
    report = merged(
        process(role="main"), process(leak=100, units=100), process(leak=900, units=300)
    )

    [finding] = report.findings
    assert (finding.bytes_per_unit, finding.bytes_per_second, finding.held_bytes) == (
        250,
        1000,
        10_000,
    )
    assert (report.program, report.units, finding.processes, len(report.processes)) == (
        "server",
        400,
        2,
        3,
    )
    assert report.memory_forecast == Forecast(1_000_000, units=2800, seconds=700)


def test_worker_and_its_replacement_do_not_count_twice():
    report = merged(
        process(leak=100, units=100, ended=101), process(leak=100, units=100, began=100)
    )

    assert (report.findings[0].bytes_per_second, report.resident_bytes) == (100, 100_000)


def test_helper_that_counts_no_units_is_charged_per_unit_of_the_others():
    report = merged(
        process(leak=10, units=200), process(leak=500, role="tool.py", holder="tool.log")
    )

    assert report.unit_name == "request"
    assert [(each.holder, each.bytes_per_unit) for each in report.findings] == [
        ("tool.log", 250),
        ("app.seen", 5),
    ]


def test_idle_master_does_not_vouch_for_workers_that_were_not_judged():
    master, worker = process(role="main"), process(units=500, judged=False)

    assert merged(master, worker).verdict is Verdict.INCONCLUSIVE
    assert merged(master, worker, process(units=500)).verdict is Verdict.STEADY


def test_helper_that_has_long_ended_is_no_leak_of_the_programs():
    report = merged(process(role="main", began=500), process(leak=900, role="tool.py", ended=100))

    assert (report.verdict, report.memory_forecast) == (Verdict.BOUNDED, None)
    assert report.findings[0].cap_bytes == 5000


def test_ended_workers_leak_stands_until_a_successor_speaks_for_it():
    old = process(leak=100, units=1000, ended=100)

    assert merged(old, process(units=100, began=500)).verdict is Verdict.LEAK
    assert merged(old, process(units=900, began=500)).verdict is Verdict.STEADY


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        ([], Verdict.INCONCLUSIVE),
        ([process(role="main")], Verdict.INCONCLUSIVE),
        ([process(units=100)], Verdict.STEADY),
        ([process(units=100, leak=500)], Verdict.LEAK),
    ],
    ids=["alone", "idle master", "healthy peer", "leaking peer"],
)
def test_what_kept_a_worker_from_a_verdict_is_the_reason_unless_a_peer_has_one(others, verdict):
    hindered = process(units=100, judged=False)
    hindered.member.obstacle = "The disk is full."

    report = merged(*others, hindered)

    assert report.verdict is verdict
    assert ("The disk is full." in (report.reason or "")) == (verdict is Verdict.INCONCLUSIVE)
