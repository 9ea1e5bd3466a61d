"""A real browser. Every test also fails on a console message, a dialog or a request."""

import shutil

import pytest

from stanch._recording.analyse_recording import analyse_recording
from stanch._report.formats import render
from support.needs import require
from support.reports import record

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Playwright runs an event loop for as long as it is open, which other modules' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # The quick tests run without it.

    expect.set_options(timeout=60_000)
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
