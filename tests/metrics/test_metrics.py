"""The exposition, and what Debian's promtool makes of it."""

import shutil
import subprocess
import time

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stanch._metrics.analysis_client import Analysis, Leak
from stanch._metrics.exporter import Exporter
from stanch._metrics.prometheus import registry_of
from stanch._metrics.recent_peaks import RecentPeaks
from stanch._metrics.settings import Telemetry, parse_gateway_url, parse_label
from stanch._metrics.status import Status
from stanch._model.errors import UsageError
from stanch._model.peak import PeakOutcome
from stanch._model.report import Site, Verdict
from stanch._report.json import render_json
from stanch._system.addresses import parse_address
from support.needs import require
from support.reports import MIB, leak, peak, report_of, unjudged, with_peaks


def exposition(*leaks, **figures):
    analysis = Analysis(Verdict.LEAK, 5, list(leaks), "", "") if leaks else None
    return generate_latest(registry_of(lambda: Status(analysis=analysis, **figures))).decode()


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [each for family in families for each in family.samples if each.name == name]


def test_what_was_not_measured_is_left_out():
    names = [line for line in exposition(threads=3).splitlines() if not line.startswith("#")]

    assert names == ["agent_mem_threads 3.0", "agent_mem_ready 0.0"]


@pytest.mark.slow
def test_holders_stay_text_and_their_labels_are_bounded():
    odd = 'bot["a\\b"]} 1\nfake_metric 1\udc80 é'
    leaks = [Leak("0", odd, "cache", 1, 1), Leak("1", "x" * 9999, "cache", 1, None)]
    leaks += [Leak("2", "twin", "cache", 4, 1)] * 2
    leaks += [Leak(str(n), "many", "cache", 1, 1) for n in range(3, 500)]
    figures = {"seconds_to_limit": 1.5, "gpu_bytes": 1, "descriptors": 1, "recycles": {"age": 1}}

    text = exposition(*leaks, **figures)

    held = samples(text, "agent_mem_holder_bytes")
    assert [(each.labels["holder"], each.value) for each in held[:3]] == [
        ('bot["a\\b"]} 1?fake_metric 1? é', 1),
        ("x" * 120, 1),
        ("twin", 8),
    ]
    assert (len(held), len(samples(text, "agent_mem_holder_growth_bytes_per_second"))) == (9, 8)
    promtool = require(shutil.which("promtool"), "promtool")
    subprocess.run([promtool, "check", "metrics"], input=text.encode(), check=True)


@pytest.mark.parametrize(
    ("earlier", "later", "is_superseded"),
    [
        pytest.param(report_of(leak()), report_of(units=None, seconds=900), False, id="idle"),
        pytest.param(report_of(leak()), report_of(units=49), False, id="young"),
        pytest.param(report_of(leak()), report_of(units=50), True, id="fixed"),
        pytest.param(
            report_of(leak(), units=10**6), report_of(units=1000), True, id="fixed after a week"
        ),
        pytest.param(
            report_of(leak(), units=None), report_of(seconds=4), False, id="young by time"
        ),
        pytest.param(report_of(leak(), units=None), report_of(seconds=5), True, id="fixed by time"),
        pytest.param(report_of(leak()), report_of(leak(), units=20), True, id="leaks too"),
        pytest.param(report_of(), unjudged(), False, id="no verdict yet"),
        pytest.param(unjudged(), unjudged(), True, id="still no verdict"),
    ],
)
def test_a_leak_stands_until_a_later_instance_has_done_enough_to_show_it(
    earlier, later, is_superseded
):
    earlier, later = (Analysis.of(render_json(each)) for each in (earlier, later))
    exporter = Exporter(Telemetry(), "bot", print)

    exporter.note(earlier)
    exporter.note(later)
    exporter.close()

    assert exporter.status.analysis is (later if is_superseded else earlier)


@pytest.mark.parametrize(
    ("parse", "text", "meaning"),
    [
        (parse_address, " 8000 ", "127.0.0.1:8000"),
        (parse_address, ":8000", "0.0.0.0:8000"),
        (parse_address, "localhost:0", "localhost:0"),
        (parse_address, "[::1]:80", "[::1]:80"),
        (parse_gateway_url, "gateway:9091", "http://gateway:9091"),
        (parse_gateway_url, "https://gateway/base/metrics/", "https://gateway/base"),
        (parse_label, "branch=a=b/c", "('branch', 'a=b/c')"),
    ],
)
def test_ordinary_spellings(parse, text, meaning):
    assert str(parse(text)) == meaning


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (parse_address, ["", "localhost", ":65536", "::1:80", "a b:1", ":-1", ":٣"]),
        (parse_gateway_url, ["", "file:///tmp/x", "http://", "host:port", "http://[", "a b"]),
        (parse_label, ["branch", "=x", "a-b=x", "__name__=x", "holder=x"]),
    ],
)
def test_refusals(parse, texts):
    for text in texts:
        with pytest.raises(UsageError):
            parse(text)


def exported_after(*reports):
    exporter = Exporter(Telemetry(), "bot", print)
    for report in reports:
        exporter.note(Analysis.of(render_json(report)))
    exporter.close()
    return generate_latest(registry_of(lambda: exporter.status)).decode()


def test_a_kill_without_a_verdict_is_exported_and_outlasts_the_next_instance():
    began = time.time()
    harmless = peak(PeakOutcome.SURVIVED, resident_bytes=90 * MIB, site=None, pid=4101)

    text = exported_after(
        report_of(), with_peaks(unjudged(), peak()), report_of(), with_peaks(report_of(), harmless)
    )

    kill, later = samples(text, "agent_mem_peak_bytes")
    assert (kill.labels, kill.value) == (
        {
            "kind": "allocation",
            "peak_outcome": "killed",
            "peak_site": "service.py:5 in parse_upload",
        },
        365 * MIB,
    )
    assert (later.labels["peak_outcome"], later.labels["peak_site"], later.value) == (
        "survived",
        "",
        90 * MIB,
    )
    assert samples(text, "agent_mem_peak_baseline_bytes")[0].value == 21 * MIB
    assert began <= samples(text, "agent_mem_peak_timestamp_seconds")[0].value <= time.time()


def test_only_a_new_peak_moves_the_time():
    peaks = RecentPeaks(iter(range(1, 9)).__next__)

    def note(*its_peaks):
        peaks.note(Analysis.of(render_json(with_peaks(report_of(), *its_peaks))).peak)
        [held] = peaks.current()
        return held.figures.resident_bytes, held.seen_at

    def near(size, **changes):
        return peak(PeakOutcome.NEAR_LIMIT, resident_bytes=size, **changes)

    assert note(near(50)) == (50, 1)
    assert note(near(51)) == (51, 1)
    assert note(near(51), peak(PeakOutcome.SURVIVED, at_seconds=60)) == (51, 1)
    assert note(near(51), near(49, at_seconds=90)) == (51, 2)
    assert note(near(48, pid=4101)) == (48, 3)
    # The last report of a drained instance comes after the first ones of its replacement.
    assert note(near(51), near(49, at_seconds=90)) == (48, 3)


@pytest.mark.slow
def test_sites_of_peaks_stay_text_and_their_series_are_bounded():
    site = Site("x" * 999 + 'a"\\} 1\nfake_metric 1\udc80.py', 5, "read")
    kills = [peak(pid=pid, site=Site("a.py", pid, "f")) for pid in range(100)] + [peak(site=site)]

    text = exported_after(*(with_peaks(unjudged(), each) for each in kills))

    [sample] = samples(text, "agent_mem_peak_bytes")
    assert sample.labels["peak_site"] == 'a"\\} 1?fake_metric 1?.py:5 in read'.rjust(120, "x")
    promtool = require(shutil.which("promtool"), "promtool")
    subprocess.run([promtool, "check", "metrics"], input=text.encode(), check=True)
