"""Peaks on the page, in a real browser."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stanch._model.peak import PeakOutcome, PeakPart
from stanch._recording.analyse_recording import AnalysedRecording
from support.pages import box, percent, share
from support.recordings import Service, recording
from support.reports import (
    HOSTILE,
    MIB,
    peak,
    peak_named,
    unjudged,
    with_peaks,
)

pytestmark = pytest.mark.slow

LIMITED = {"memory_limit_bytes": 400 * MIB, "limit_is_cgroup": True}


def leaking_process():
    process = recording(units=400, seconds=60, **LIMITED)
    return process.holder("agent.history", each=10_000, site="agent.py:7")


def peaked(service, *peaks):
    judged = service.analyse()
    return replace(judged, report=with_peaks(judged.report, *peaks))


def test_a_kill_before_any_checkpoint_has_a_whole_page(visit):
    site, stack = peak().site, peak().stack
    parts = [
        PeakPart(size_bytes=300 * MIB, site=site, stack=stack, native_stack=["grow", "parse"]),
        PeakPart(size_bytes=100 * MIB, site=None, stack=[], library="/lib/libssl.so.3"),
    ]
    page = visit(AnalysedRecording(with_peaks(unjudged(**LIMITED), peak(parts=parts)), []))

    assert page.title().startswith("Killed for memory: agent.py:step")
    expect(page.locator("h2")).to_contain_text(
        ["Inconclusive:", "Memory over time", "What made the peak"]
    )
    expect(page.locator(".chart output")).to_have_text("Killed: 365 MiB at 12 s, up from 21.0 MiB")
    expect(page.locator(".chart")).to_contain_text("Limit, 400 MiB")
    names = ["app", "parse_upload", "parse", "grow"]
    assert [box(page, name).get_attribute("aria-level") for name in names] == ["2", "3", "4", "5"]
    assert share(page, "grow") == pytest.approx(0.75, abs=0.01)
    assert share(page, "libssl.so.3") == pytest.approx(0.25, abs=0.01)
    expect(page.locator("#flames .named")).to_contain_text("parse_upload")
    expect(page.locator(".choice:visible")).to_have_count(0)


def test_peaks_are_marked_to_scale_even_after_the_last_checkpoint(visit):
    smaller = peak(PeakOutcome.SURVIVED, at_seconds=31, resident_bytes=100 * MIB)
    service = Service().process("main", leaking_process())
    chart = visit(peaked(service, peak(at_seconds=120), smaller)).locator(".chart:visible")

    first, kill = chart.locator(".spikes circle").all()
    limit = 100 - percent(chart.locator("line.limit"), "y1")
    at_60_seconds = percent(chart.locator(".resident circle").last, "cx")
    assert 100 - percent(kill, "cy") == pytest.approx(limit * 365 / 400, rel=0.01)
    assert percent(kill, "cx") == pytest.approx(2 * at_60_seconds, rel=0.01)
    assert percent(kill, "cx") < 100
    assert percent(chart.locator(".warm-up"), "width") == pytest.approx(at_60_seconds / 4, rel=0.01)
    expect(chart.locator(".spikes text")).to_have_text(["Killed, 365 MiB"])
    first.hover()
    expect(chart.locator("output")).to_have_text("Peak: 100 MiB at 31 s, up from 21.0 MiB")


def test_peaks_are_not_drawn_against_the_clocks_of_several_workers(visit):
    service = Service().process("worker", leaking_process())
    service.process("worker", leaking_process(), began=20)
    page = visit(peaked(service, peak()))

    expect(page.locator(".chart:visible")).to_have_attribute("data-name", "Peaks")
    expect(page.locator(".spikes")).to_have_count(1)
    expect(page.locator(".chart:visible output")).to_contain_text("in process 4100")


def test_the_flame_graph_goes_from_a_leak_to_the_peak_and_back(visit):
    service = Service().process("main", leaking_process())
    page = visit(peaked(service, peak(PeakOutcome.NEAR_LIMIT)))
    expect(box(page, "agent.history")).to_be_visible()

    page.locator("#peak").get_by_text("Show in the flame graph").click()
    assert share(page, "parse_upload") == pytest.approx(1, abs=0.01)
    expect(page.get_by_text("All memory", exact=True)).to_be_hidden()

    page.locator("#finding-1").get_by_text("Show in the flame graph").click()
    expect(box(page, "agent.history")).to_be_focused()
    expect(page.get_by_text("All memory", exact=True)).to_be_visible()


@pytest.mark.parametrize("at_seconds", [1, 21, 22, 60])
def test_a_peak_named_like_markup_stays_text_and_fits_a_phone(visit, at_seconds):
    name = f"{HOSTILE}<img src=x>{'long' * 30}"
    kill = replace(peak_named(name), outcome=PeakOutcome.PROBABLY_KILLED, at_seconds=at_seconds)
    service = Service().process("main", leaking_process())
    page = visit(peaked(service, kill), viewport={"width": 360, "height": 700})

    for selector in ("h1", "#peak .lead", "#peak pre", "#peak dd.fix", "#flames"):
        expect(page.locator(selector)).to_contain_text(name)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    label = page.locator(".chart:visible .spikes text").bounding_box()
    assert 0 < label["x"] < 360 - label["width"]
