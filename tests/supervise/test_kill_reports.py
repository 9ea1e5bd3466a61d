"""What the supervisor reports on a copy that was killed for memory."""

import json
import signal
from dataclasses import replace

import pytest

from stanch._metrics.analysis_client import Analysis
from stanch._report.json import render_json
from stanch._report.text import TextStyle, render_text
from stanch._supervise.archive import writer
from support.reports import peak, unjudged
from support.simulated_supervisor import Behaviour, simulate

KILLED = Behaviour(exits_at=0.5, status=-signal.SIGKILL, is_oom_killed=True, has_probe=True)


@pytest.fixture
def run_with(tmp_path, monkeypatch):
    """Supervise a first copy whose recording gives `report`."""

    def run(report, behaviour, **options):
        analysis = Analysis.of(render_json(report), render_text(report, TextStyle()))
        monkeypatch.setattr(writer, "analyse", lambda *arguments, **named: analysis)
        return simulate(tmp_path, behaviour, Behaviour(), stop_at=10, **options)

    return run


@pytest.mark.parametrize(
    ("behaviour", "options"),
    [
        pytest.param(KILLED, {}, id="never ready"),
        pytest.param(replace(KILLED, exits_at=3), {}, id="no verdict"),
        pytest.param(KILLED, {"retries": 0}, id="job"),
    ],
)
def test_the_report_leads_with_the_kill_and_its_line(tmp_path, run_with, behaviour, options):
    [analysis] = run_with(unjudged(peak=peak()), behaviour, **options).reports.values()

    assert analysis.text.startswith("Killed for memory: service.py went from 21 MiB")
    assert analysis.text.index("service.py:5 in parse_upload") < analysis.text.index("Inconclusive")
    assert (tmp_path / "0001/report.txt").read_text() == analysis.text
    assert json.loads((tmp_path / "0001/report.json").read_text())["peak"]["outcome"] == "killed"


@pytest.mark.parametrize(
    ("report", "behaviour"),
    [
        pytest.param(unjudged(), KILLED, id="no peak was recorded"),
        pytest.param(unjudged(peak=peak()), replace(KILLED, is_oom_killed=False), id="a crash"),
    ],
)
def test_otherwise_a_copy_that_was_never_ready_has_no_report(tmp_path, run_with, report, behaviour):
    assert run_with(report, behaviour).reports == {}
    assert not (tmp_path / "0001/report.txt").exists()
