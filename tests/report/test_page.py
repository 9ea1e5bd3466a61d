"""The page, in a real browser. Every test also fails on a console message, a dialog or a request."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from stanch._analysis.verdict.compare import compare
from stanch._model.accepted import read_accepted
from stanch._model.journal import Usage
from stanch._model.peak import PeakOutcome, PeakPart
from stanch._model.report import Forecast, Platform, Process, Verdict
from stanch._recording.analyse_recording import AnalysedRecording, analyse_recording
from stanch._report.formats import render
from stanch._report.gate import Gate
from support.needs import require
from support.recordings import Service, recording
from support.reports import (
    HOSTILE,
    MIB,
    leak,
    peak,
    peak_named,
    record,
    report_of,
    unjudged,
    with_peaks,
)

pytestmark = pytest.mark.slow

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=60_000)


# Playwright runs an event loop for as long as it is open, which other modules' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def recorded(tmp_path_factory):
    return lambda name: analyse_recording(record(tmp_path_factory, name))


@pytest.fixture
def visit(browser, tmp_path):
    path, surprises, contexts = tmp_path / "report.html", [], []

    def visit(judged, **options):
        path.write_bytes(render(judged, "html"))
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: surprises.append(message.text))
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda each: each.url == path.as_uri() or surprises.append(each.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in contexts:
        context.close()
    assert surprises == []


def box(page, name):
    return page.locator(f'[role=treeitem][aria-label^="{name},"]')


def share(page, name):
    return box(page, name).bounding_box()["width"] / page.locator("#flames").bounding_box()["width"]


def test_answer_comes_first_then_memory_findings_and_flame_graph(visit, recorded):
    page = visit(recorded("before"))

    expect(page.locator("h1")).to_contain_text("Leak: agent.py:step keeps 19.")
    expect(page.locator("h2")).to_have_text(
        ["Memory over time", "Findings", "What holds memory", "About this run"]
    )
    first = page.locator("#finding-1")
    expect(first.locator(".path code")).to_have_text(["modules", "agent", ".history", "[*]"])
    expect(first.locator(".path .holder code")).to_have_text(".history")
    expect(first.locator(".path li").last).to_contain_text("120 \N{MULTIPLICATION SIGN} bytes")
    expect(first).to_contain_text("agent.py:4 in remember")
    expect(first.locator("dd.fix code").first).to_have_text("collections.deque(maxlen=...)")
    assert "SECRET-1" not in page.content()


def test_flame_graph_is_to_scale_and_zooms(visit, recorded):
    page = visit(recorded("before"))
    assert share(page, "agent.history") == pytest.approx(0.5, abs=0.02)
    assert share(page, "agent.spans") == pytest.approx(0.2, abs=0.02)

    box(page, "agent.spans").click()
    assert share(page, "agent.spans") == pytest.approx(1, abs=0.01)
    expect(box(page, "agent.history")).to_have_count(0)

    page.get_by_text("By stack").click()
    assert share(page, "remember") == pytest.approx(0.5, abs=0.08)
    page.get_by_text("By holder").click()
    page.get_by_text("All memory", exact=True).click()
    assert share(page, "agent.history") < 0.3

    page.locator("#finding-2").get_by_text("Show in the flame graph").click()
    expect(box(page, "agent.prompts")).to_be_focused()
    expect(box(page, "agent.prompts")).to_be_in_viewport()


def test_keyboard_alone_is_enough(visit, recorded):
    page = visit(recorded("before"))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def tab_to(selector):
        for _ in range(40):
            press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reached {selector}")

    tab_to("[name=chart]")
    press("ArrowRight")
    expect(page.locator(".chart:visible")).to_contain_text("Forecast")
    press("ArrowLeft")
    tab_to(".plot")
    reading = page.locator(".chart:visible output")
    expect(reading).to_contain_text("at 120 calls")
    press("ArrowLeft", "ArrowDown")
    expect(reading).to_contain_text("Python heap")
    expect(reading).not_to_contain_text("at 120 calls")

    tab_to("[role=treeitem]")
    press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight")
    expect(box(page, "agent.prompts")).to_be_focused()
    press("Enter")
    assert share(page, "agent.prompts") == pytest.approx(1, abs=0.01)
    press("Escape")
    expect(box(page, "agent")).to_be_focused()

    press("Home", "Shift+Tab", *"spans")
    expect(page.locator("#box")).to_contain_text("1 match")
    press("Enter")
    expect(box(page, "agent.spans")).to_be_focused()


def test_a_class_and_a_file_named_like_markup_stay_text(visit, recorded):
    page = visit(recorded("<script>"))

    expect(page.locator("h1")).to_contain_text("<script>.py:step keeps")
    expect(page.locator("h3").first).to_contain_text("<script>.kept")
    expect(page.locator("#finding-1 dl")).to_contain_text(HOSTILE)
    expect(page.locator("#finding-1 dl pre")).to_contain_text('"<img src=x>" * 10')
    expect(page.locator("#flames")).to_contain_text(HOSTILE)
    page.get_by_text("By stack").click()
    expect(page.locator("#flames")).to_contain_text("<script>.py:4")
    assert page.title().startswith("Leak: <script>.py:step")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_theme_follows_the_system_and_then_the_reader(visit, recorded):
    page = visit(recorded("steady"), color_scheme="dark")

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0])

    assert brightness() < 40
    page.emulate_media(color_scheme="light")
    assert brightness() > 220
    page.get_by_label("Dark theme").press("Enter")
    assert brightness() < 40


def test_a_phone_shows_every_part_without_scrolling_sideways(visit, recorded):
    judged, other = recorded("after"), recorded("before")
    report = replace(
        compare(judged.report, other.report, "main"),
        program="very_long_name_" * 8,
        ending="The program was killed for memory (OOM) after 3 h 10 min.",
        platform=Platform("both", "The page cache grows too.", {"page_cache": 2048}),
        processes=[
            Process(pid, "worker", Verdict.LEAK, 60, each.seconds, each.resident_bytes)
            for pid, each in [(41, other.report), (42, judged.report)]
        ],
    )
    report.findings.append(leak("agent." + "x" * 150))

    page = visit(
        AnalysedRecording(report, judged.recordings + other.recordings),
        viewport={"width": 360, "height": 700},
    )

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator(".news")).to_have_text([report.ending, report.platform.summary])
    expect(page.locator(".changes .status")).to_have_text(["new", "worse", "better", "fixed"])
    expect(page.locator(".chart:visible .legend li")).to_have_text(["worker 42", "worker 41"])
    expect(page.locator("#run")).to_contain_text("60 calls in")


def test_near_limit_is_drawn_above_memory_and_the_forecast_meets_it(visit, recorded):
    judged = recorded("after")
    limit = 2 * judged.report.resident_bytes
    report = replace(
        judged.report,
        memory_limit_bytes=limit,
        limit_is_cgroup=True,
        memory_forecast=Forecast(limit, 360, 1),
    )
    page = visit(AnalysedRecording(report, judged.recordings))

    def position(selector, attribute):
        element = page.locator(f".chart:visible {selector}").last
        return float(element.get_attribute(attribute).rstrip("%"))

    height = 100 - position("line.limit", "y1")
    assert 100 - position(".resident circle", "cy") == pytest.approx(height / 2, rel=0.01)
    page.get_by_text("To the limit").click()
    assert position(".forecast circle", "cy") == position("line.limit", "y1")
    assert position(".resident circle", "cx") == 25


def test_measured_cgroup_is_what_stands_against_the_limit(visit, recorded):
    judged = recorded("after")
    report = replace(
        judged.report,
        unit_name="request",
        memory_limit_bytes=1 << 30,
        limit_is_cgroup=True,
        memory_forecast=Forecast(1 << 30, None, 3600),
    )
    usage = [Usage(n, n << 16, 0, 0, 0, 0, 0, n << 17) for n in range(3601)]
    usage.append(Usage(3601, *[0] * 7))  # as it shuts down

    chart = visit(AnalysedRecording(report, judged.recordings, usage)).locator(".chart:visible")

    expect(chart.locator("output")).to_have_text("The whole cgroup: 450 MiB at 1 h")
    expect(chart).to_contain_text("Limit, 1.0 GiB")
    expect(chart.locator(".forecast circle").last).to_have_attribute(
        "data-reading", "Forecast: 1.0 GiB at 2 h"
    )


def test_offered_entry_accepts_the_leak(visit, tmp_path):
    report = report_of(leak('agent.files["<b>"]', fds=2, advice="Call f(<b>), or <i>."))
    page = visit(AnalysedRecording(report, []))

    expect(page.locator("dd.fix")).to_have_text("Call f(<b>), or <i>.")
    page.get_by_text("Accept this leak").click()
    entry = page.locator("details pre").inner_text().replace('reason = ""', 'reason = "For now"')

    (tmp_path / "pyproject.toml").write_text(entry)
    assert not Gate(read_accepted(tmp_path / "pyproject.toml")).apply(report).fails


def test_outside_view_has_its_reason_and_no_empty_section(visit):
    page = visit(AnalysedRecording(unjudged(), []))

    expect(page.locator(".answer")).to_contain_text("Resident memory grew by 3 MiB.")
    expect(page.locator("h2")).to_have_count(0)


def test_answer_and_chart_need_no_script(visit, recorded):
    page = visit(recorded("before"), java_script_enabled=False)

    expect(page.locator(".chart:visible .series")).to_have_count(2)
    expect(page.locator("#finding-1 dd.fix")).to_be_visible()


LIMITED = {"memory_limit_bytes": 400 * MIB, "limit_is_cgroup": True}


def leaking_process():
    process = recording(units=400, seconds=60, **LIMITED)
    return process.holder("agent.history", each=10_000, site="agent.py:7")


def peaked(service, *peaks):
    judged = service.analyse()
    return replace(judged, report=with_peaks(judged.report, *peaks))


def percent(locator, attribute):
    return float(locator.get_attribute(attribute).rstrip("%"))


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
