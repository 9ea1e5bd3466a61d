"""One report on several processes, from their checkpoints and the journal."""

import pytest

from stanch._model.journal import ProcessEntry
from stanch._recording.analyse_recording import analyse_recording
from stanch._report.wording import process_rows
from support.recordings import MIB, Service, per_unit, recording


def idle(seconds=40, **run):
    return recording(seconds=seconds, **run)


def worker(bytes_per_unit, units=400):
    return recording(units=units, command="run").holder("agent.history", each=bytes_per_unit)


def test_leak_in_two_workers_is_one_finding():
    service = Service().process("main", idle())
    service.process("worker", worker(10_000)).process("worker", worker(20_000))

    report = service.report()

    [finding] = report.findings
    assert (report.unit_name, report.units, finding.processes) == ("request", 800, 2)
    assert (finding.bytes_per_unit, finding.bytes_per_second) == (15_000, 300_000)
    assert [each.verdict for each in report.processes] == ["steady", "leak", "leak"]


@pytest.mark.parametrize(("replaced_at", "processes"), [(40, 1), (160, 2)], ids=["early", "late"])
def test_worker_and_its_replacement_do_not_count_twice(replaced_at, processes):
    service = Service().process("main", idle(replaced_at + 40))
    service.process("worker", worker(10_000, units=10 * replaced_at), ended=replaced_at)

    finding = service.process("worker", worker(10_000), began=replaced_at).finding()

    assert (finding.bytes_per_second, finding.processes) == (100_000, processes)


def test_leak_of_a_helper_that_has_long_ended_is_bounded():
    helper = recording(seconds=24).holder("agent.pages")

    finding = Service().process("main", idle(240)).process("child", helper, ended=24).finding()

    assert finding.verdict == "bounded"
    assert finding.advice.startswith("This process ended, which freed it.")


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [(None, "did not live long enough"), ("No room.", "could be taken for a verdict. No room.")],
)
def test_idle_main_process_does_not_vouch_for_a_worker_that_was_not_judged(obstacle, reason):
    service = Service().process("main", idle())

    report = service.process("worker", worker(10_000, units=5), obstacle=obstacle).report()

    assert report.verdict == "inconclusive"
    assert reason in report.reason


def test_forecast_counts_everything_that_grows_in_the_cgroup():
    main = idle(memory_limit_bytes=1000 * MIB, limit_is_cgroup=True)
    service = Service().process("main", main).process("worker", worker(MIB // 10))

    report = service.cgroup(application=per_unit(MIB), tmpfs=per_unit(4 * MIB)).report()

    assert report.platform.growing == "both"
    assert report.memory_forecast.seconds == pytest.approx((1000 - 200) / 5, rel=0.01)


def test_growth_of_the_platform_is_no_leak_of_the_programs():
    service = Service().process("main", idle(memory_limit_bytes=1000 * MIB))

    report = service.cgroup(application=50 * MIB, tmpfs=per_unit(4 * MIB)).report()

    assert (report.verdict, report.platform.growing) == ("steady", "platform")
    assert "files in tmpfs" in report.platform.summary


@pytest.mark.parametrize(("used_bytes", "blames_memory"), [(95 * MIB, True), (30 * MIB, False)])
def test_journal_that_was_never_closed_says_that_stanch_was_killed(used_bytes, blames_memory):
    service = Service(is_closed=False).process("main", idle(memory_limit_bytes=100 * MIB))

    ending = service.cgroup(application=used_bytes).report().ending

    assert "stanch was killed" in ending
    assert ("probably for memory" in ending) == blames_memory


def test_workers_are_still_judged_without_the_journal(tmp_path):
    Service().process("main", idle()).process("worker", worker(10_000)).write(tmp_path)
    (tmp_path / "journal.json").unlink()

    report = analyse_recording(tmp_path).report

    assert (report.verdict, report.notes) == ("leak", ["Skipped journal.json: it is missing."])


def test_one_leaking_worker_of_two_gives_the_rate_of_the_whole_server():
    service = Service().process("main", idle(memory_limit_bytes=1000 * MIB))

    report = service.process("worker", worker(10_000)).process("worker", worker(0)).report()

    [finding] = report.findings
    assert (finding.bytes_per_unit, finding.bytes_per_second) == (5000, 100_000)
    assert [row[1:3] for row in process_rows(report)] == [
        ("steady", "0 B/second"),
        ("leak", "9.8 KiB/request"),
        ("steady", "0 B/request"),
    ]
    room = report.memory_limit_bytes - report.resident_bytes
    assert report.memory_forecast.seconds == pytest.approx(room / 100_000, rel=0.01)


def test_workers_without_a_verdict_have_a_row_and_count_towards_the_forecast():
    gone = ProcessEntry(
        "process-0009", 9, "worker", "agent.py", "/", 0, 40, 1200, resident_bytes=MIB
    )
    service = Service(fleeting_workers=[gone], fleeting_units=1200, units=1200)
    service.process("main", idle(memory_limit_bytes=1000 * MIB)).process("worker", worker(10_000))

    report = service.report()

    assert process_rows(report)[-1] == (
        "worker 9",
        "not judged",
        "",
        "1,200 requests in 40 s",
        "1.0 MiB",
    )
    room = report.memory_limit_bytes - report.resident_bytes
    assert report.memory_forecast.seconds == pytest.approx(room / 400_000, rel=0.01)
    assert "75% of the work. The rates assume" in report.notes[-1]


def test_start_up_is_not_shown_as_growth_of_the_cgroup():
    main = recording(seconds=240, memory_limit_bytes=1000 * MIB)
    service = Service().process("main", main.vitals(units=lambda at: 10 * max(at - 180, 0)))

    report = service.cgroup(application=lambda second: MIB * min(second, 185)).report()

    assert report.platform.bytes_per_second["application"] == 0


def test_a_worker_that_leaks_is_not_also_a_leak_of_its_parents():
    main = idle().children(1, "python", each=per_unit(MIB))

    finding = Service().process("main", main).process("worker", worker(MIB // 10)).finding()

    assert finding.holder == "agent.history"


@pytest.mark.parametrize(("growth", "verdict"), [(MIB, "inconclusive"), (0, "steady")])
def test_healthy_workers_do_not_vouch_for_others_while_the_cgroup_grows(growth, verdict):
    other = ProcessEntry("process-0009", 9, "worker", "agent.py", "/", 0, 40, 400)
    service = Service(fleeting_workers=[other]).process("main", idle()).process("worker", worker(0))

    report = service.cgroup(application=lambda second: 50 * MIB + growth * second).report()

    assert report.verdict == verdict


@pytest.mark.parametrize(("units", "is_noted"), [(450, False), (1000, True)])
def test_report_says_so_if_much_of_the_work_came_after_the_last_checkpoint(units, is_noted):
    service = Service().process("main", worker(0))
    service._journal.members[0].units = units

    notes = service.report().notes

    assert ("The checkpoints that were judged end after 400 requests." in notes) == is_noted
