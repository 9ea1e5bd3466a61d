"""Stored recordings stay readable, and damage costs no more than it must."""

import json
import random

import pytest

from stanch._recording.analyse_recording import analyse_recording
from support.formats import unpack


@pytest.fixture
def recording(tmp_path):
    """Version 1: 48 calls that each keep 10,000 bytes and an open file in `agent.history`."""
    return unpack("recording-v1", tmp_path / "recording")


def test_version_1_gives_the_version_1_report(shop, recording):
    report = json.loads(shop.stanch("report", recording, "--format", "json").stdout)

    assert (report["schema_version"], report["verdict"], report["units"]) == (1, "leak", 48)
    [finding] = report["findings"]
    assert finding["holder"] == "agent.history"
    assert finding["site"] == {"file": "agent.py", "line": 4, "function": "step", "code": None}
    assert finding["bytes_per_unit"] == pytest.approx(10_000, rel=0.1)
    assert finding["resources_per_unit"] == {"fds": 1, "threads": 0, "tasks": 0, "processes": 0}
    assert finding["fingerprint"] == "e419921d"


def test_version_1_of_a_journal_with_two_workers(shop, tmp_path):
    """Each worker kept 10,000 bytes a unit in `agent.history`, and then the parent was killed."""
    report = analyse_recording(unpack("journal-v1", tmp_path / "recording")).report

    [finding] = report.findings
    assert (finding.holder, finding.processes) == ("agent.history", 2)
    assert finding.bytes_per_unit == pytest.approx(10_000, rel=0.05)
    assert (report.units, report.ending[:33]) == (600, "The program was ended by SIGKILL ")
    assert report.platform.growing == "application"

    for damage in ("{", '{"format_version": 2}', "[]"):
        (tmp_path / "recording/journal.json").write_text(damage)
        damaged = analyse_recording(tmp_path / "recording").report
        assert (damaged.findings[0].holder, damaged.findings[0].processes) == ("agent.history", 2)
        assert damaged.notes[0].startswith("Skipped journal.json")


def test_damaged_checkpoint_costs_only_itself(recording):
    rng, paths = random.Random(1), sorted(recording.glob("*.checkpoint"))
    for trial in range(40):
        path = rng.choice(paths)
        whole = path.read_bytes()
        at = rng.randrange(len(whole) if trial % 4 else 300)
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(rng.choice([whole[:at], flipped]))

        report = analyse_recording(recording).report

        assert report.findings[0].holder == "agent.history"
        assert [note.partition(":")[0] for note in report.notes] == [f"Skipped {path.name}"]
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("description", "words"),
    [
        (None, "not a recording"),
        ("{", "damaged"),
        ('{"format_version": 1, "command": 5}', "damaged"),
        ('{"format_version": 2}', "newer stanch"),
    ],
)
def test_unreadable_recording(shop, recording, description, words):
    path = recording / "recording.json"
    path.unlink() if description is None else path.write_text(description)

    shop.stanch("report", recording).assert_one_clear_message(2, words)


def test_version_1_of_a_snapshot(shop, tmp_path):
    """`stanch heap` on 100 texts of 10,000 bytes in `agent.kept`, and 50 more that two lists share."""
    folder = unpack("snapshot-v1", tmp_path / "recording")

    report = analyse_recording(folder).report

    sizes = {each.holder: each.retained_bytes for each in report.largest}
    assert sizes["agent.kept"] == pytest.approx(1_000_000, rel=0.02)
    assert "491 KiB   shared by agent.left and agent.right" in shop.stanch("report", folder).stdout
