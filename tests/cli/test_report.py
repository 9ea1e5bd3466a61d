"""How `stanch report` reads its arguments."""

import gzip
import json
import shutil

import pytest

from support.reports import record


@pytest.fixture
def recording(tmp_path_factory):
    return record(tmp_path_factory, "before")


def test_the_usual_name_of_a_profile_chooses_pprof(shop, recording):
    assert shop.stanch("report", recording, "-o", "heap.PB.gz").status == 0

    assert b"inuse_space" in gzip.decompress((shop.folder / "heap.PB.gz").read_bytes())


def test_a_report_never_replaces_part_of_a_recording(shop, recording):
    description = shutil.copytree(recording, shop.folder / "kept") / "recording.json"
    before = description.read_bytes()

    result = shop.stanch("report", "kept", "-o", "kept/recording.json")

    result.assert_one_clear_message(2, "part of a recording")
    assert description.read_bytes() == before


def test_of_a_supervisors_copies_the_last_that_reached_a_limit_is_taken(shop, recording):
    for name, trigger in [("9999", "memory"), ("10000", "forecast"), ("10001", None)]:
        shutil.copytree(recording, shop.folder / "kept" / name)
        shop.write(f"kept/{name}/ending.json", json.dumps({"trigger": trigger}))

    result = shop.stanch("report", "kept")

    assert "agent.history" in result.stdout
    assert "This is kept/10000." in result.stderr


@pytest.mark.parametrize(("calls", "verdict"), [(3, "error"), (90, "steady")])
def test_the_recording_of_a_crashed_check_keeps_the_cause_and_passes_no_gate(shop, calls, verdict):
    source = f"left = iter(range({calls}))\ndef step():\n    next(left)"
    checked = shop.check(source, "--out", "kept", units=100)

    result = shop.stanch("report", "kept", "--fail-on-leak", "-o", "report.json")

    result.assert_one_clear_message(4, "cut short", "StopIteration")
    assert (result.verdict, result.report["gate"]["result"]) == (verdict, "undecided")
    assert (checked.verdict, checked.report["error"]) == (verdict, result.report["error"])
