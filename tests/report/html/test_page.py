"""The page, in a real browser."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stanch._analysis.verdict.compare import compare
from stanch._model.accepted import read_accepted
from stanch._model.journal import Usage
from stanch._model.report import Forecast, Platform, Process, Verdict
from stanch._recording.analyse_recording import AnalysedRecording
from stanch._report.gate import Gate
from support.pages import box, share
from support.reports import (
    HOSTILE,
    leak,
    report_of,
    unjudged,
)

pytestmark = pytest.mark.slow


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
    expect(page.locator("#matches")).to_contain_text("1 match")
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
