"""Peaks of version 1 are still read, and a damaged one costs only itself."""

import json
import random
import re

import pytest

from stanch._model.peak_record import RECORD_BYTES
from stanch._model.stored_peak import read_peaks
from stanch._recording.analyse_recording import analyse_recording
from stanch._report.formats import FORMATS, render
from support.formats import fields_of, unpack
from support.peaks import part, record
from support.recipes import DOCS

ODD_VALUES = [None, True, -1, 0, 0.5, 2**61, 10**400, float("nan"), "", "\ud800", [], {}]


@pytest.fixture
def recording(tmp_path):
    """A server that one request killed together with its launcher, after a peak that it survived."""
    return unpack("peaks-v1", tmp_path / "recording")


def test_version_1_is_explained_and_every_field_is_documented(recording):
    report = json.loads(render(analyse_recording(recording), "json"))

    peak = report["peak"]
    assert (peak["outcome"], peak["kind"]) == ("probably_killed", "pile_up")
    assert (peak["site"]["function"], peak["holder"]) == ("export", "agent.export.<locals>.rows")
    assert [each["outcome"] for each in report["peaks"]] == ["survived", "probably_killed"]
    names = {name for path, _ in fields_of(peak) for name in re.findall(r"\w+", path)}
    manual = (DOCS / "formats.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_record_that_a_kill_cut_off_gives_way_to_the_one_before(tmp_path):
    older, whole, newer = (record(part("a.py:5:read", 100), serial=e) for e in (3, 4, 5))
    torn = newer[:100] + older[100:]
    (tmp_path / "7.rise").write_bytes(torn.encode().ljust(RECORD_BYTES, b"\0") + whole.encode())

    assert read_peaks(tmp_path).rises == [whole]


def test_a_newer_format_is_skipped_with_advice(recording):
    path = min(recording.glob("*.peak"))
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 2}))

    notes = analyse_recording(recording).report.notes

    assert f"Skipped {path.name}: it has a newer format; upgrade stanch to read it." in notes


def mutated(value, rng):
    if isinstance(value, str) and "\n" in value:
        rows = [json.loads(each) for each in value.splitlines()]
        index = rng.choice([0, rng.randrange(len(rows))])
        rows[index] = mutated(rows[index], rng)
        return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in rows)
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    keys = [*value, *["record"] * 20] if isinstance(value, dict) else [0, *range(len(value))]
    key = rng.choice(keys)
    value[key] = mutated(value.get(key) if isinstance(value, dict) else value[key], rng)
    return value


def test_a_mutated_peak_never_costs_the_report(recording):
    rng = random.Random(1)
    for path in [*recording.glob("*.checkpoint"), *recording.glob("*.rise")]:
        path.unlink()
    originals = {path: path.read_text() for path in sorted(recording.glob("*.peak"))}
    skipped = 0

    for _ in range(80):
        path = rng.choice(list(originals))
        path.write_text(json.dumps(mutated(json.loads(originals[path]), rng)))
        analysed = analyse_recording(recording)
        assert render(analysed, rng.choice(FORMATS))
        skipped += any(path.name in each for each in analysed.report.notes)
        path.write_text(originals[path])

    assert 8 < skipped < 72
