"""What version 1 wrote is still read, and what its readers expect is still written."""

import json
import lzma
import re
import shutil

import pytest

from stanch._model.accepted import AcceptedLeak, read_accepted
from stanch._supervise.archive.ending import read_ending
from support.formats import FIXTURES, fields_of, lost_since, unpack
from support.recipes import DOCS

MANUAL = (DOCS / "formats.md").read_text() + (DOCS / "heap.md").read_text()


@pytest.mark.parametrize(
    ("recording", "fixture"),
    [("recording-v1", "report-check-v1.json"), ("journal-v1", "report-service-v1.json")],
)
def test_the_json_report_keeps_every_field_and_documents_it(shop, recording, fixture):
    unpack(recording, shop.folder / "kept")
    flags = "--against", "kept", "--config", FIXTURES / "settings-v1.toml"

    report = shop.stanch("report", "kept", *flags, "-o", "report.json").report

    assert (report["schema_version"], report["gate"]["result"]) == (1, "pass")
    assert lost_since(fixture, report) == set()
    names = {name for path, _ in fields_of(report) for name in re.findall(r"\w+", path)}
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_a_renamed_or_retyped_field_would_be_noticed():
    ending = json.loads((FIXTURES / "ending-v1.json").read_text())
    ending.update(cause=ending.pop("trigger"), units="600")

    assert {path for path, _ in lost_since("ending-v1.json", ending)} == {".trigger", ".units"}


def test_settings():
    counts = {"threads": 0.5, "tasks": 2, "processes": 0.1}

    assert read_accepted(FIXTURES / "settings-v1.toml") == [
        AcceptedLeak(
            "agent.history", None, "Workers are recycled every hour", 12_288, False, {"fds": 1}
        ),
        AcceptedLeak(
            None, "c1e75f0c", "Fixed in the next release of the SDK", 100_000, True, counts
        ),
    ]


def test_a_supervisors_archive(shop):
    recycled = unpack("journal-v1", shop.folder / "kept/0001")
    shutil.copy(FIXTURES / "ending-v1.json", recycled / "ending.json")
    unpack("recording-v1", shop.folder / "kept/0002")

    result = shop.stanch("report", "kept")

    assert "This is kept/0001." in result.stderr
    assert "it reaches its 64.0 MiB limit" in " ".join(result.stdout.split())
    assert ">Limit, 64.0 MiB<" in shop.stanch("report", "kept", "--format", "html").stdout
    ending = json.loads(read_ending(recycled).to_json())
    assert lost_since("ending-v1.json", ending) == set()
    assert [name for name in ending if f"`{name}`" not in MANUAL] == []


@pytest.mark.parametrize(
    "text", ["", "[]", "5", '{"max_memory_bytes": "a", "peak_resident_bytes": 1}']
)
def test_a_damaged_ending_gives_no_limit(tmp_path, text):
    (tmp_path / "ending.json").write_text(text)

    ending = read_ending(tmp_path)

    assert ending is None or (ending.ceiling, ending.reached_a_limit) == (None, False)


def test_an_export_of_the_log(shop):
    store, export = (
        lzma.decompress((FIXTURES / name).read_bytes())
        for name in ("store-v1.db.xz", "log-export-v1.jsonl.xz")
    )
    (shop.folder / "agent.db").write_bytes(store)

    today = shop.stanch("log", "agent.db", "export").stdout

    for old, new in zip(export.splitlines(), today.splitlines(), strict=True):
        assert json.loads(old).items() <= json.loads(new).items()


def test_the_manual_lists_every_fixture():
    named = set(re.findall(r"`([\w-]+-v\d+\.[\w.]+)`", MANUAL))

    assert named == {path.name for path in FIXTURES.glob("*-v[0-9]*")}
