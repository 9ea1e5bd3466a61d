"""Reading the chart by touch, and the limit that its forecast shows, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.pages import percent
from support.recordings import Service, per_unit, recording
from support.reports import (
    MIB,
)

pytestmark = pytest.mark.slow


def test_a_tap_reads_the_chart(visit, recorded):
    page = visit(recorded("before"), has_touch=True, viewport={"width": 360, "height": 900})
    point = page.locator(".chart:visible .heap circle").nth(3)
    at = point.bounding_box()

    page.touchscreen.tap(at["x"] + at["width"] / 2, at["y"] + at["height"] / 2)

    expect(page.locator(".chart:visible output")).to_have_text(point.get_attribute("data-reading"))


@pytest.mark.parametrize(
    ("descriptor_limit", "limit", "last_reading"),
    [
        (1024, "1,024 descriptors", "Forecast: 1,024 at 1,021 calls"),
        (1_000_000, "400 MiB", "Forecast: 400 MiB at"),
    ],
)
def test_the_forecast_shows_the_limit_that_comes_first(
    visit, descriptor_limit, limit, last_reading
):
    process = recording(units=400, memory_limit_bytes=400 * MIB, limit_is_cgroup=True)
    process.holder("agent.history", site="agent.py:7").descriptors(per_unit(1))
    page = visit(process.census(descriptor_limit=descriptor_limit).analyse())

    page.get_by_text("To the limit").click()

    chart = page.locator(".chart:visible")
    expect(page.locator(".lead")).to_contain_text(limit)
    expect(chart.locator("text.limit")).to_have_text(f"Limit, {limit}")
    end = chart.locator(".forecast circle").last
    assert end.get_attribute("data-reading").startswith(last_reading)
    assert percent(end, "cy") == percent(chart.locator("line.limit"), "y1")


def test_the_cgroup_keeps_a_view_when_descriptors_run_out_first(visit):
    process = recording(units=400, seconds=60, memory_limit_bytes=400 * MIB, limit_is_cgroup=True)
    process.holder("agent.history", site="agent.py:7").descriptors(per_unit(1))
    service = Service().process("main", process).cgroup(application=30 * MIB)
    page = visit(service.analyse(), viewport={"width": 360, "height": 700})

    page.get_by_text("To the limit").click()
    expect(page.locator(".chart:visible output")).to_have_text("Open descriptors: 403 at 60 s")
    page.get_by_text("Whole cgroup", exact=True).click()
    expect(page.locator(".chart:visible")).to_contain_text("Limit, 400 MiB")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_long_name_wraps_in_the_legend(visit):
    process = recording(units=400, seconds=60).holder("agent.history", site="agent.py:7")
    other = recording(units=400, seconds=61).holder("agent.history", site="agent.py:7")
    service = Service().process("worker" * 20, process).process("worker", other)
    page = visit(service.analyse(), viewport={"width": 360, "height": 700})

    names = page.locator(".chart:visible .legend li").all()
    assert [each.bounding_box()["width"] < 360 for each in names] == [True, True]
