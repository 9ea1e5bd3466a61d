"""Accepted leaks, from the text of pyproject.toml to the exit status."""

import re
from pathlib import Path

import pytest

from stanch._analysis.verdict.compare import compare
from stanch._model.errors import UsageError
from stanch._model.report import Rate, Verdict
from stanch._report.gate import Gate, load_gate
from support.reports import leak, record, report_of, unjudged

ENTRY = (
    '[[tool.stanch.accept]]\nholder = "agent.history"\nreason = "Vendor bug"\nbudget = "12KiB"\n'
)
AGENT = "history, other = [], []\ndef step():\n    history.append(bytes({}))\n    {}\n"


@pytest.fixture
def gate_of(tmp_path):
    def load(text):
        (tmp_path / "pyproject.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_gate(tmp_path / "pyproject.toml")

    return load


@pytest.mark.parametrize(
    ("size", "more", "status", "words"),
    [
        (10_000, "", 0, "Passes: 1 leak is accepted."),
        (20_000, "", 1, "up to 12.0 KiB per call, but it keeps 19.6 KiB per call"),
        (10_000, "other.append(bytes(500))", 1, "1 leak is not accepted; 1 leak is accepted."),
    ],
)
def test_check_fails_only_on_a_new_or_worse_leak(shop, size, more, status, words):
    shop.write("pyproject.toml", ENTRY)

    result = shop.check(AGENT.format(size, more), units=100)

    assert (result.status, result.verdict) == (status, "leak")
    assert result.report["gate"]["result"] == ("fail" if status else "pass")
    assert result.first["accepted"]["reason"] == "Vendor bug"
    assert words in result.stdout


def test_mistyped_key_is_refused_before_the_target_runs(shop):
    shop.write("pyproject.toml", ENTRY.replace("budget", "bugdet"))

    result = shop.check("open('ran', 'w')\ndef step(): pass")

    result.assert_one_clear_message(2, "pyproject.toml", "'bugdet'", "Did you mean 'budget'?")
    assert not (shop.folder / "ran").exists()


def test_report_takes_a_config(shop, tmp_path_factory):
    shop.write("leaks.toml", ENTRY)

    result = shop.stanch("report", record(tmp_path_factory, "before"), "--config", "leaks.toml")

    assert "1. agent.history    9.8 KiB/call, accepted" in result.stdout


def test_nearest_settings_count_up_to_the_repository(shop, monkeypatch):
    shop.write("pyproject.toml", ENTRY)
    monkeypatch.chdir(shop.write("repo/service/pyproject.toml", "[tool.ruff]\n").parent)
    assert len(load_gate().accepted) == 1

    (shop.folder / "repo/.git").mkdir()
    assert load_gate().accepted == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_broken_file_that_is_come_across_matters_only_if_it_has_our_table(
    tmp_path, monkeypatch, encoding
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    template = '[project]\nname = {{ name }}\ndependencies = ["stanch"]\n'

    (tmp_path / "pyproject.toml").write_text(template, encoding)
    assert load_gate().accepted == []

    (tmp_path / "pyproject.toml").write_text(template + ENTRY, encoding)
    with pytest.raises(UsageError, match="TOML"):
        load_gate()


@pytest.mark.parametrize(
    ("budget", "result"),
    [
        ("10000", "pass"),
        ("9_999", "fail"),
        ('" 9.8 KiB/call "', "pass"),
        ('"10kb per request"', "pass"),
        ('"100 kB/s"', "pass"),
        ('"99 kB/second"', "fail"),
        ('"6MB/min"', "pass"),
        ('"30MB / 10 min"', "fail"),
    ],
)
def test_budget_reads_as_people_write_it(gate_of, budget, result):
    gate = gate_of(ENTRY.replace('"12KiB"', budget))

    assert gate.apply(report_of(leak())).gate.result == result


def test_a_file_from_windows_reads_the_same(gate_of):
    assert gate_of("\ufeff" + ENTRY.replace("\n", "\r\n")) == gate_of(ENTRY)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY.replace("accept", "accepted"), "Did you mean 'accept'?"),
        (ENTRY.replace("stanch", "staunch"), "Did you mean [tool.stanch]?"),
        (ENTRY.replace("tool.", "tools."), "Did you mean [tool.stanch]?"),
        (ENTRY.replace("holder", "Holder"), "Did you mean 'holder'?"),
        (ENTRY + "expires = 1", "The keys are: holder, fingerprint"),
        ('[tool.stanch]\nbudget = "1KiB"', "Put it under [[tool.stanch.accept]]"),
        (
            '[tool.stanch]\naccept = ["9f2c41d0"]',
            "entry 1 of [[tool.stanch.accept]]: It must be a table",
        ),
        (ENTRY.replace("Vendor bug", " "), "needs a reason"),
        (ENTRY.replace("budget", "#"), "needs a budget"),
        (ENTRY.replace("holder", "#"), "needs a holder or a fingerprint"),
        (ENTRY + "fingerprint = 12345678", "Put it in quotes"),
        (ENTRY + 'fingerprint = "9f2c"', "not a fingerprint"),
        (ENTRY.replace("12KiB", "-1"), "'-1' is not a budget"),
        (ENTRY.replace("12KiB", "1MiB/0s"), "not a budget"),
        (ENTRY + "fds = true", "fds must be a number"),
        (ENTRY + "fds = nan", "fds must be a number"),
        (ENTRY + ENTRY, "entry 2 of [[tool.stanch.accept]]: agent.history is there twice"),
        (ENTRY.replace('"12KiB"', "12KiB"), "line 4, column 12). Put the value in quotes"),
        (ENTRY.replace('"Vendor bug"', "\u201cVendor bug\u201d"), "a left double quotation mark"),
        (ENTRY.replace("budget = ", "budget =\u00a0"), "a no-break space (U+00A0)"),
        (f"```toml\n{ENTRY}```", "Remove the lines of backticks"),
        (ENTRY.replace("\n", "\r"), "Save it with LF or CRLF"),
        (ENTRY + "fds = [", "at end of document"),
        (ENTRY.encode("utf-16"), "Save it as UTF-8"),
        ("[tool.ruff]", "has no [tool.stanch]"),
        pytest.param("#" * (5 << 20), "over 4 MiB", id="huge"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_bad_settings_name_the_cause(gate_of, text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        gate_of(text)


@pytest.mark.parametrize(
    ("more", "findings", "result"),
    [
        ("", [leak("agent.log", also_held_by=["agent.history"])], "pass"),
        ('fingerprint = "9F2C41D0"', [leak("renamed", fingerprint="9f2c41d0")], "pass"),
        ("", [leak("agent.history_of_tools")], "fail"),
        ("", [leak(), leak(fingerprint="0")], "fail"),
        ("", [leak(gpu=Rate(1 << 20, 10 << 20))], "fail"),
        ("", [leak(fds=1)], "fail"),
        ("fds = 1", [leak(fds=1.02)], "pass"),
        ("fds = 1", [leak(fds=2)], "fail"),
        ('fds = "2"', [leak(fds=2)], "pass"),
        ("", [leak(), leak("other", verdict=Verdict.INCONCLUSIVE)], "undecided"),
        ("", [leak(verdict=Verdict.INCONCLUSIVE)], "pass"),
    ],
)
def test_what_an_entry_excuses(gate_of, more, findings, result):
    assert gate_of(ENTRY + more).apply(report_of(*findings)).gate.result == result


def test_mistyped_holder_gets_a_suggestion(gate_of):
    report = gate_of(ENTRY.replace("history", "histroy")).apply(report_of(leak()))

    assert report.fails
    assert report.notes[-1].endswith("Did you mean agent.history?")


def test_no_verdict_and_a_run_cut_short_never_pass():
    for report in (unjudged(), report_of(error="It raised.")):
        assert Gate().apply(report).gate.result == "undecided"


def test_leak_over_its_budget_fails_though_it_is_no_worse(gate_of):
    report = report_of(leak(rate=50_000))

    assert gate_of(ENTRY).apply(compare(report, report, "main")).fails


def test_total_counts_accepted_leaks_and_excuses_no_descriptors(gate_of):
    accepted = gate_of(ENTRY).accepted

    assert not Gate((), 1_000_000).apply(report_of(leak())).fails
    assert Gate(accepted, 999_999).apply(report_of(leak())).fails
    assert Gate((), 1 << 30).apply(report_of(leak(fds=1))).fails


def test_example_in_the_manual_accepts_its_leak(gate_of):
    manual = (Path(__file__).parents[2] / "docs/ci.md").read_text()
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.S)
    leaks = leak("bot.graph.checkpointer.blobs"), leak("files", 500, fds=1, fingerprint="c1e75f0c")

    assert gate_of(example).apply(report_of(*leaks)).gate.summary == "Passes: 2 leaks are accepted."
