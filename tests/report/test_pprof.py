"""The real `go tool pprof` reads our profiles."""

import gzip
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from click.testing import CliRunner

from stanch._cli.commands import report as report_command
from stanch._model.peak import PeakPart
from stanch._recording.analyse_recording import AnalysedRecording, analyse_recording
from stanch._report.formats import render
from stanch._report.profiles import build_profile
from support.needs import require
from support.reports import MIB, peak, record, unjudged

pytestmark = pytest.mark.slow


def top(path, *flags):
    """The flat and cumulative bytes of each name."""
    go = require(shutil.which("go"), "Go")
    command = [go, "tool", "pprof", "-top", "-unit=B", "-nodefraction=0", *flags, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    rows = re.findall(r"^ *(-?\d+)B? +\S+% +\S+% +(-?\d+)B? +\S+% +(.*)$", done.stdout, re.M)
    return {name: (int(flat), int(whole)) for flat, whole, name in rows}


@pytest.fixture
def profile_of(shop, tmp_path_factory):
    def write(name):
        path = shop.folder / f"{name}.pprof"
        assert shop.stanch("report", record(tmp_path_factory, name), "-o", path).status == 0
        return path

    return write


def test_stacks_and_holders_have_the_planted_bytes(profile_of):
    path = profile_of("before")

    stacks, holders = top(path), top(path, "-sample_index=holder_space")

    assert stacks["remember"][0] == pytest.approx(120 * 10_000, rel=0.1)
    assert stacks["step"][1] == pytest.approx(120 * 20_000, rel=0.1)
    assert top(path, "-lines")["remember agent.py:4"] == stacks["remember"]
    assert holders["agent.history"][1] == pytest.approx(120 * 10_000, rel=0.02)
    assert holders["agent.spans[*]"][0] == pytest.approx(120 * 4_000, rel=0.02)
    assert "remember" not in holders
    assert "agent.history" not in stacks
    assert b"SECRET" not in gzip.decompress(path.read_bytes())


def test_growth_leaves_out_what_was_there_from_the_start(profile_of):
    path = profile_of("before")

    holders = top(path, "-sample_index=holder_growth")

    assert list(holders)[:3] == ["agent.history[*]", "agent.prompts[*]", "agent.spans[*]"]
    assert holders["agent"][1] == pytest.approx(holders["modules"][1], rel=0.01)
    grown = top(path, "-sample_index=inuse_growth")["remember"][0]
    assert grown == pytest.approx(holders["agent.history"][1], rel=0.15)


def test_pprof_compares_two_profiles(profile_of):
    base = f"-diff_base={profile_of('before')}"

    change = top(profile_of("after"), base, "-sample_index=holder_space")

    assert change["agent.history[*]"][0] == pytest.approx(120 * 20_000, rel=0.02)
    assert change["agent.spans[*]"][0] == pytest.approx(-120 * 4_000, rel=0.02)


def test_odd_names_arrive_whole(profile_of):
    names = top(profile_of("<script>"), "-sample_index=holder_space")

    assert "<script>.kept[*]" in names


def test_standard_output_gets_the_same_bytes(shop, tmp_path_factory, profile_of):
    with open(shop.folder / "piped", "wb") as file:
        shop.stanch("report", record(tmp_path_factory, "before"), "--format", "pprof", stdout=file)

    assert (shop.folder / "piped").read_bytes() == profile_of("before").read_bytes()


def test_processes_add_up(tmp_path_factory):
    judged = analyse_recording(record(tmp_path_factory, "before"))

    one, two = (build_profile(judged.report, judged.recordings * n) for n in (1, 2))

    assert two.by_holder.held_bytes == 2 * one.by_holder.held_bytes
    assert two.by_stack.grown_bytes == 2 * one.by_stack.grown_bytes
    assert two.by_holder.children.keys() == one.by_holder.children.keys()


def test_profile_of_no_checkpoints_is_valid(tmp_path):
    (tmp_path / "empty").write_bytes(render(AnalysedRecording(unjudged(), []), "pprof"))

    assert top(tmp_path / "empty") == {}


def test_against_points_to_the_tool_that_compares_profiles(shop):
    result = shop.stanch("report", "a", "--against", "b", "-o", "heap.pprof")

    result.assert_one_clear_message(2, "-diff_base")


def test_script_that_let_go_before_its_exit_is_profiled_at_its_fullest(tmp_path_factory):
    judged = analyse_recording(record(tmp_path_factory, "before"))
    [recording] = judged.recordings
    emptied = replace(recording, checkpoints=[*recording.checkpoints, recording.checkpoints[0]])

    profile = build_profile(judged.report, [emptied])

    assert not profile.is_latest
    assert profile.by_holder == build_profile(judged.report, [recording]).by_holder


def mixed_peak():
    site, stack = peak().site, peak().stack
    return peak(
        parts=[
            PeakPart(size_bytes=200 * MIB, site=site, stack=stack),
            PeakPart(size_bytes=90 * MIB, site=site, stack=stack, native_stack=["grow", "parse"]),
            PeakPart(size_bytes=30 * MIB, site=None, stack=[], library="/lib/libssl.so.3"),
        ]
    )


def test_peak_is_a_further_sample_type_that_changes_no_other(tmp_path, tmp_path_factory):
    judged = analyse_recording(record(tmp_path_factory, "before"))
    plain, peaked = tmp_path / "plain", tmp_path / "peaked"
    for path, its_peak in ((plain, None), (peaked, mixed_peak())):
        report = replace(judged.report, peak=its_peak)
        path.write_bytes(render(replace(judged, report=report), "pprof"))

    assert top(peaked, "-sample_index=peak_space", "-lines") == {
        "app service.py:9": (0, 290 * MIB),
        "parse_upload service.py:5": (200 * MIB, 290 * MIB),
        "parse": (0, 90 * MIB),
        "grow": (90 * MIB, 90 * MIB),
        "(no Python frame)": (0, 30 * MIB),
        "libssl.so.3 /lib/libssl.so.3": (30 * MIB, 30 * MIB),
    }
    assert top(peaked) == top(plain) != {}
    assert top(peaked, f"-diff_base={plain}", "-sample_index=peak_space")["grow"][0] == 90 * MIB


@pytest.mark.parametrize("parts", [mixed_peak().parts, []])
def test_without_checkpoints_the_peak_is_the_default(tmp_path, monkeypatch, parts):
    judged = AnalysedRecording(unjudged(peak=peak(parts=parts)), [])
    monkeypatch.setattr(report_command, "analyse_recording", lambda *arguments: judged)
    path = tmp_path / "peak.pprof"

    result = CliRunner().invoke(report_command.command, [str(tmp_path), "-o", str(path)])

    assert ("The profile is empty" in result.output) == (not parts)
    assert sum(flat for flat, _ in top(path).values()) == sum(each.size_bytes for each in parts)
