"""What a run that was always on says where its checkpoints do not reach."""

import pytest

from stanch._model.journal import Floor
from support.recordings import MIB, Service, recording


def floors(size_at, until=100, units_per_second=10):
    return [Floor(at, at * units_per_second, round(size_at(at))) for at in range(4, until + 1, 4)]


def report_of(checkpoints, measured):
    process = recording(units=400, command="run", checkpoints=checkpoints, is_always_on=True)
    return Service(seconds=100).process("main", process, floors=measured).report()


def test_too_few_checkpoints_leave_the_bound_that_resident_memory_gives():
    report = report_of(2, floors(lambda at: 20 * MIB + min(at, 12) * MIB))

    assert (report.verdict, report.unit_name) == ("inconclusive", "request")
    assert report.smallest_visible_bytes == pytest.approx(256 * 1024 / 720, abs=1)
    assert "grew by less than 365 B per request" in report.reason


def test_the_bound_is_per_second_without_units_and_covers_what_was_gained():
    report = report_of(2, floors(lambda at: 20 * MIB + (at > 60) * 7 * MIB, units_per_second=0))

    assert report.unit_name == "second"
    assert report.smallest_visible_bytes > 7 * MIB / 72


@pytest.mark.parametrize("checkpoints", [2, 24])
def test_growth_that_no_checkpoint_saw_is_never_steady(checkpoints):
    report = report_of(checkpoints, floors(lambda at: 20 * MIB + max(at - 80, 0) * MIB))

    assert report.verdict == "inconclusive"
    assert report.reason.startswith("Its resident memory rose by 12.0 MiB in the last 12 s")


def test_calm_floors_leave_a_steady_verdict_alone():
    assert report_of(24, floors(lambda at: 20 * MIB)).verdict == "steady"


def test_a_run_too_short_even_for_floors_claims_no_bound():
    report = report_of(2, floors(lambda at: 20 * MIB, until=4))

    assert (report.verdict, report.smallest_visible_bytes) == ("inconclusive", None)
    assert "without always-on" in report.reason
