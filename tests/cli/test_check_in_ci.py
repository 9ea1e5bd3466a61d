"""What `check` hands to a pipeline."""

import pytest
from junitparser import JUnitXml

pytestmark = pytest.mark.slow

LEAKY = "history = []\ndef step():\n    history.append(bytes(10_000))\n"


def outputs(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def test_github_gets_outputs_and_a_summary_after_what_was_there(shop):
    output, summary = shop.write("output", "EARLIER=1"), shop.write("summary", "Earlier\n")
    env = {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}

    result = shop.check(LEAKY, units=100, env=env)

    assert result.status == 1
    assert result.report["leaked_bytes"] == pytest.approx(1_000_000, rel=0.02)
    peak = result.report["peak"] or {}
    assert outputs(output) == {
        "EARLIER": "1",
        "VERDICT": "leak",
        "GATE": "fail",
        "LEAKED_BYTES": str(result.report["leaked_bytes"]),
        "BYTES_PER_UNIT": str(result.first["bytes_per_unit"]),
        "FINGERPRINTS": result.first["fingerprint"],
        "PEAK_BYTES": str(peak.get("needed_bytes", "")),
        "PEAK_OUTCOME": peak.get("outcome", ""),
    }
    assert summary.read_text().startswith(
        "Earlier\n### Leak: agent.py:step keeps 9.8 KiB per call."
    )


def test_a_target_that_fails_still_leaves_every_file_and_writes_outputs_once(shop):
    env = dict.fromkeys(["DRONE_OUTPUT", "HARNESS_OUTPUT_FILE"], "outputs")
    files = ["--junit", "a.xml", "--html", "a.html", "--markdown", "a.md"]

    result = shop.check("def step():\n    raise KeyError", *files, env=env)

    assert result.status == 4
    assert (shop.folder / "outputs").read_text() == (
        "VERDICT=error\nGATE=undecided\nLEAKED_BYTES=\nBYTES_PER_UNIT=\nFINGERPRINTS=\n"
        "PEAK_BYTES=\nPEAK_OUTCOME=\n"
    )
    assert JUnitXml.fromfile(str(shop.folder / "a.xml")).errors == 1
    for name in ("a.html", "a.md"):
        assert "KeyError" in (shop.folder / name).read_text()


def test_output_file_that_cannot_be_written_costs_only_a_warning(shop):
    result = shop.check("def step(): pass", units=40, env={"GITHUB_OUTPUT": "no/such/file"})

    result.assert_one_clear_message(0, "no/such/file", "$GITHUB_OUTPUT")
    assert result.verdict == "steady"


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--max-leaked", "2MiB"], 0),
        (["--max-leaked", "0.5 mb"], 1),
        (["--max-leaked", "0.5 mb", "--max-growth-per-unit", "1MiB"], 1),
    ],
)
def test_max_leaked_decides_by_the_total(shop, flags, status):
    result = shop.check(LEAKY, *flags, "--junit", "a.xml", units=100)

    assert result.status == status
    assert JUnitXml.fromfile(str(shop.folder / "a.xml")).failures == status
    assert "allowed" in result.stdout


def test_page_without_out_has_its_flame_graph_and_leaves_nothing_behind(shop):
    (shop.folder / "tmp").mkdir()

    result = shop.check(LEAKY, "--html", "-", units=40, env={"TMPDIR": str(shop.folder / "tmp")})

    assert result.stdout.startswith("<!doctype html>")
    assert 'id="flame-data"' in result.stdout
    assert result.stderr.startswith("Leak:")
    assert list((shop.folder / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--junit", "no/a.xml"], "--junit no/a.xml"),
        (["--html", "report.json"], "--json and --html both go to"),
        (["--max-leaked", "lots"], "--max-leaked: 'lots' is not a size"),
        (["--config", "missing.toml"], "missing.toml"),
    ],
)
def test_bad_flags_are_refused_before_the_run(shop, flags, words):
    shop.check(LEAKY, *flags).assert_one_clear_message(2, words)
