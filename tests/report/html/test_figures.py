"""One quantity has one value across the page, or the page says why not."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stanch._model.quantities import format_size
from stanch._model.report import LargeHolder
from support.pages import box
from support.recordings import Service, recording
from support.reports import MIB

pytestmark = pytest.mark.slow


def worker(each):
    return recording(units=400, seconds=60).holder("agent.history", each=each, site="agent.py:7")


def test_a_lone_process_has_the_same_figures_everywhere_and_needs_no_excuse(visit, recorded):
    judged = recorded("before")
    page = visit(judged)
    resident = format_size(judged.report.resident_bytes)
    held = f"{format_size(judged.report.findings[0].held_bytes)} held"

    page.get_by_text("Whole run").click()
    expect(page.locator(".figures")).to_contain_text(resident)
    expect(page.locator(".chart:visible output")).to_contain_text(resident)
    expect(page.locator("#finding-1 .tags")).to_contain_text(held)
    box(page, "agent.history").hover()
    expect(page.locator("#box")).to_contain_text(f"finding 1, leak · {held} ·")
    expect(page.locator("#finding-1")).not_to_contain_text("The flame graph has")


def test_sums_and_means_of_several_processes_are_called_that(visit):
    service = Service().process("worker", worker(10_000)).process("worker", worker(30_000))
    page = visit(service.analyse(), java_script_enabled=False)

    expect(page.locator(".figures")).to_contain_text("summed over 2 processes")
    expect(page.locator("#finding-1")).to_contain_text("The rate is a mean of the processes.")
    expect(page.locator("#finding-1")).to_contain_text("The size is their sum.")
    expect(page.locator("#heap")).to_contain_text("memory that they share counts once for each")


def test_a_finding_that_is_larger_than_its_boxes_says_why(visit):
    judged = recording(units=400).threads("watch").analyse()
    page = visit(judged)
    held = format_size(judged.report.findings[0].held_bytes)

    card = page.locator("#finding-1")
    expect(card).to_contain_text(f"The flame graph has 1.6 MiB for it, not {held}.")
    expect(card).to_contain_text("the threads' native stacks")
    card.get_by_text("Show in the flame graph").click()
    expect(page.locator("#box")).to_contain_text(f"which counts {held} · 1.6 MiB held here")


def test_a_process_that_was_not_judged_is_left_out_openly_and_is_no_leak(visit):
    idle = recording(seconds=60, checkpoints=2)
    page = visit(Service().process("main", idle).process("worker", worker(10_000)).analyse())

    expect(page.locator(".figures")).to_contain_text("in worker 1002 alone")
    colours = page.locator("#run .status").evaluate_all(
        "all => all.map(it => getComputedStyle(it).color)"
    )
    assert len(set(colours)) == 2


def test_the_flame_graph_says_why_it_may_differ_from_the_largest_holders(visit, recorded):
    judged = recorded("steady")
    table = LargeHolder(holder="agent.table", holds="bytes", retained_bytes=99 * MIB, objects=9)
    page = visit(replace(judged, report=replace(judged.report, largest=[table])))

    expect(page.locator("#largest")).to_contain_text("99.0 MiB")
    expect(page.locator("#heap")).to_contain_text("can differ from what its holder retains")
    expect(page.locator("#heap")).to_contain_text("Unlike resident memory")
