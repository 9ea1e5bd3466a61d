"""Files that pile up in a tmpfs, on built recordings."""

import math

import pytest

from stanch._model.report import Kind, Verdict
from support.recordings import EACH_UNIT, MIB, Service, per_unit, recording
from support.unseen_memory import with_tmpfs_files


def test_files_that_pile_up_are_blamed_on_the_line_that_made_them():
    site = ["/usr/lib/python3.11/tempfile.py:256 in _mkstemp_inner", "agent.py:7 in fetch"]

    finding = with_tmpfs_files(recording(units=400), EACH_UNIT, each=MIB, site=site).finding()

    assert (finding.verdict, finding.kind) == (Verdict.LEAK, Kind.FILE)
    assert finding.holder == "files in /dev/shm made in fetch"
    assert (finding.site.file, finding.site.line) == ("agent.py", 7)
    assert finding.bytes_per_unit == MIB
    assert "400 MiB in 400 files" in finding.holds
    assert "Delete each" in finding.advice


@pytest.mark.parametrize("count", [lambda unit: unit % 3, lambda unit: min(unit, 20)])
def test_files_in_use_and_a_full_cache_of_them_are_steady(count):
    report = with_tmpfs_files(recording(units=400), count, each=MIB).report()

    assert report.verdict is Verdict.STEADY


def test_one_file_that_grows_is_to_be_truncated():
    finding = with_tmpfs_files(recording(units=400), 1, each=per_unit(4096)).finding()

    assert "in 1 file " in finding.holds
    assert "Truncate" in finding.advice


def test_shared_memory_is_to_be_unlinked():
    site = ["/usr/lib/python3.11/shared_memory.py:93 in SharedMemory.__init__", "agent.py:7"]

    finding = with_tmpfs_files(recording(units=400), EACH_UNIT, each=MIB, site=site).finding()

    assert "unlink()" in finding.advice


@pytest.mark.parametrize(("free", "is_said"), [(24 * MIB, True), (8000 * MIB, False), (-1, False)])
def test_a_tmpfs_that_fills_before_memory_does_is_mentioned(free, is_said):
    process = recording(units=400, memory_limit_bytes=1000 * MIB)

    finding = with_tmpfs_files(process, EACH_UNIT, each=100_000, free=free).finding()

    assert ("has only 24.0 MiB left" in finding.holds) is is_said


@pytest.mark.parametrize(("free", "verdict"), [(500 * MIB, Verdict.BOUNDED), (MIB, Verdict.LEAK)])
def test_files_that_level_off_are_a_leak_only_if_the_tmpfs_fills_first(free, verdict):
    def count(unit):
        return 1000 * (1 - math.exp(-unit / 200))

    finding = with_tmpfs_files(recording(units=400), count, each=100_000, free=free).finding()

    assert finding.verdict is verdict
    assert finding.cap_bytes == pytest.approx(1000 * 100_000, rel=0.1)


def test_nameless_files_join_the_finding_on_their_descriptors():
    process = recording(units=400).descriptors(EACH_UNIT, site="agent.py:7")
    alone = process.finding()

    finding = with_tmpfs_files(process, EACH_UNIT, each=MIB, site="agent.py:7", mount="").finding()

    assert (finding.holder, finding.fingerprint) == (alone.holder, alone.fingerprint)
    assert finding.bytes_per_unit == MIB
    assert "memfd" in finding.holds


def test_named_files_stay_apart_from_their_descriptors_since_closing_frees_nothing():
    process = recording(units=400).descriptors(EACH_UNIT, site="agent.py:7")

    report = with_tmpfs_files(process, EACH_UNIT, each=MIB, site="agent.py:7").report()

    assert [each.kind for each in report.findings] == [Kind.FILE, Kind.CONNECTION]


def test_the_forecast_counts_the_files_once_although_the_cgroup_shows_them_too():
    process = recording(seconds=100, memory_limit_bytes=1100 * MIB, limit_is_cgroup=True)
    with_tmpfs_files(process, EACH_UNIT, each=MIB)

    report = Service().process("main", process).cgroup(tmpfs=per_unit(MIB)).report()

    assert report.memory_forecast.seconds == pytest.approx(1000, rel=0.05)
