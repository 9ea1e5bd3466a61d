"""The flame graph's search, names, colours and links, in a real browser."""

import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stanch._model.peak import PeakOutcome
from stanch._model.report import Verdict
from stanch._recording.analyse_recording import analyse_recording
from stanch._report.profiles import build_profile
from support.pages import box
from support.recordings import per_unit, recording
from support.reports import (
    MIB,
    peak,
    with_peaks,
)

pytestmark = pytest.mark.slow


LONG = "messages_that_were_never_summarised_" * 3 + "by_session"

WORKERS = """
import asyncio, threading
stop = threading.Event()
async def poll():
    reply = bytes(9000)
    await asyncio.sleep(1000)
async def step():
    asyncio.create_task(poll())
    threading.Thread(target=stop.wait, daemon=True).start()
"""


def agent():
    return recording(units=400).holder("agent.history", site="agent.py:7 in remember")


def follow(page, holder):
    page.locator(".finding", has=page.locator("h3", has_text=holder)).get_by_text(
        "Show in the flame graph"
    ).click(timeout=10_000)


def colour(locator, pseudo=None):
    return locator.evaluate("(it, pseudo) => getComputedStyle(it, pseudo).backgroundColor", pseudo)


def shows_its_end(locator):
    """Whether the last letter of the element's first text lies inside the element."""
    return locator.evaluate(
        """it => {
          const text = document.createTreeWalker(it, NodeFilter.SHOW_TEXT).nextNode();
          const last = new Range();
          last.setStart(text, text.length - 1);
          last.setEnd(text, text.length);
          const [inner, outer] = [last.getBoundingClientRect(), it.getBoundingClientRect()];
          return inner.left >= outer.left && inner.right <= outer.right + 1 && inner.bottom <= outer.bottom + 1;
        }"""
    )


def test_search_leads_to_the_view_that_has_the_name(visit):
    judged = agent().objects("agent.table", "bytes", each=MIB).analyse()
    page = visit(replace(judged, report=with_peaks(judged.report, peak(PeakOutcome.SURVIVED))))
    search, matches = page.locator("#search"), page.locator("#matches")

    search.fill("agent.table")
    expect(matches).to_contain_text("No match in this view")
    expect(matches.get_by_role("button")).to_have_text(["By holder, All memory"])
    matches.get_by_role("button").click()
    expect(box(page, "agent.table")).to_be_focused()
    expect(matches).to_contain_text("1 match, with 1.0 MiB.")

    search.fill("remember")
    matches.get_by_role("button", name="By stack, Growth").press("Enter")
    expect(box(page, "remember")).to_be_focused()

    search.fill("parse_upload")
    search.press("Enter")
    expect(box(page, "parse_upload")).to_be_focused()

    search.fill("<img src=x onerror=alert(1)>")
    expect(matches).to_contain_text("No match in any view")
    search.fill("")
    expect(matches).to_be_empty()


def test_a_long_name_keeps_its_end_on_a_phone(visit):
    page = visit(agent().holder(f"agent.{LONG}").analyse(), viewport={"width": 360, "height": 700})

    assert shows_its_end(box(page, f"agent.{LONG}"))
    box(page, f"agent.{LONG}").hover()
    expect(page.locator("#box code")).to_have_text(f"agent.{LONG}")
    assert shows_its_end(page.locator("#box code"))


def test_a_long_path_of_garbage_keeps_its_end():
    judged = agent().objects("garbage young: Agent.a.b.c.d.e.f.g.last", each=MIB).analyse()

    waiting, names = [build_profile(judged.report, judged.recordings).by_holder], []
    for branch in waiting:
        waiting += branch.children.values()
        names += [frame.name for frame in branch.children]
    assert "garbage Agent.a.….e.f.g.last" in names


def test_real_threads_and_tasks_lead_to_their_frames(visit, tmp_path):
    (tmp_path / "agent.py").write_text(WORKERS)
    command = [sys.executable, "-m", "stanch", "check", "agent.py:step", "--units", "120"]
    subprocess.run([*command, "--out", "recording", "--exit-zero"], cwd=tmp_path, check=True)
    page = visit(analyse_recording(tmp_path / "recording"))

    follow(page, "threads running Event.wait")
    expect(box(page, "<thread>")).to_be_focused()
    follow(page, "tasks running poll")
    expect(box(page, "agent.poll")).to_be_focused()
    page.locator("#search").fill("threads running")
    expect(page.locator("#matches")).to_contain_text("Go to the largest")


def test_native_memory_without_a_holder_leads_to_its_line(visit):
    page = visit(agent().native(per_unit(30_000), site="agent.py:9 in decode").analyse())

    follow(page, "memory allocated by leaky")
    expect(box(page, "decode")).to_be_focused()
    expect(page.get_by_label("By stack")).to_be_checked()


@pytest.mark.parametrize("verdict", [Verdict.BOUNDED, Verdict.INCONCLUSIVE])
def test_a_holder_that_is_no_leak_is_not_drawn_as_one(visit, verdict):
    judged = agent().holder("agent.cache", each=5000, site="agent.py:9").analyse()
    history, cache = judged.report.findings
    findings = [replace(history, also_held_by=["agent.cache"]), replace(cache, verdict=verdict)]
    page = visit(replace(judged, report=replace(judged.report, findings=findings)))

    drawn = colour(box(page, "agent.cache"))
    assert drawn != colour(box(page, "agent.history"))
    assert drawn == colour(page.locator("#finding-2 .number"))
    assert colour(box(page, "agent.cache[*]")) != colour(box(page, "agent.history[*]"))
    expect(page.locator(".legend .named")).to_have_text(["leak", verdict.value])
    assert drawn == colour(page.locator(".legend .named").last, "::before")
    box(page, "agent.cache").hover()
    expect(page.locator("#box")).to_contain_text(f"finding 2, {verdict.value}")
